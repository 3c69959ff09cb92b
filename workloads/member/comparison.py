"""While a restore is pending: what accepting it would change in a member's Workloads."""

from collections.abc import Iterator

from sync.kube import drift
from sync.kube.objects import (
    CLAIM,
    full_title,
    labels_of,
    name_of,
)
from sync.runtime.member import Member
from tenants.kinds.plan import TenantPlan
from tenants.labels import TENANT, WORKLOAD
from workloads.kinds.workload_plan import WorkloadPlan
from workloads.member.writer import WATCHED
from workloads.plan import objects


class WorkloadComparison:
    def __init__(self, member: Member) -> None:
        self._member = member
        self._workloads = {spec.type.kind: member.watch(spec) for spec in WATCHED}

    async def differences(self) -> list[str]:
        hub, cluster, lines = self._member.hub, self._member.cluster, list[str]()
        for plan in hub.view(WorkloadPlan).list():
            owner = hub.view(TenantPlan).get(plan.tenant)
            if (
                owner
                and plan.spec.deploys
                and owner.spec.has_namespace(plan.spec.namespace, cluster)
            ):
                lines += (f"{owner.name}: {line}" for line in self._of_workload(plan, owner))
        return [*lines, *self._strays()]

    def _strays(self) -> Iterator[str]:
        """Workloads that came here after the backup."""
        hub, cluster = self._member.hub, self._member.cluster
        found = {
            (labels_of(live).get(TENANT, ""), labels_of(live)[WORKLOAD])
            for kind, informer in self._workloads.items()
            for live in informer
            if kind != CLAIM.kind
        }
        for tenant, name in sorted(found):
            plan = hub.view(WorkloadPlan).get(name, tenant)
            if not (plan and plan.spec.allotment(cluster)):
                yield f"{tenant}: the Workload {name} would be left here, unknown to the hub"

    def _of_workload(self, plan: WorkloadPlan, owner: TenantPlan) -> Iterator[str]:
        cluster, wanted = self._member.cluster, set[str]()
        allotment = plan.spec.allotment(cluster)
        if allotment is None:
            return
        for each in [] if allotment.removing else objects.render(plan, cluster, owner.spec):
            live = self._workloads[each["kind"]].get(name_of(each), plan.spec.namespace)
            wanted.add(full_title(each["kind"], each))
            if not allotment.finished and (
                live is None or drift.digest_of(live) != drift.digest_of(each)
            ):
                yield f"{full_title(each['kind'], each)} {'differs' if live else 'is missing'}"
        for kind, informer in self._workloads.items():
            for live in informer.labelled(plan.name) if kind != CLAIM.kind else ():
                if (
                    labels_of(live).get(TENANT) == plan.tenant
                    and full_title(kind, live) not in wanted
                ):
                    yield f"{full_title(kind, live)} would be deleted"
