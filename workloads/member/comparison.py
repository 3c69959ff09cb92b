"""Listing what a restored backup would change in one member's Workloads, for `restore diff`.

After a restore, the hub writes nothing to its members until an admin accepts the restored state.
Meanwhile the member's worker compares the cluster's objects with those that its allotment asks for:
its part of each restored WorkloadPlan.
"""

from collections.abc import Iterator

from sync.kube.drift import digest_of
from sync.kube.objects import CLAIM, JOB, full_title, labels_of, name_of
from sync.runtime.member import Member
from tenants.kinds.plan import TenantPlan
from tenants.labels import TENANT, WORKLOAD
from workloads.kinds.workload_plan import WorkloadPlan, WorkloadReport
from workloads.member.writer import WATCHED
from workloads.plan.objects import render


class WorkloadComparison:
    def __init__(self, member: Member) -> None:
        self._member = member
        self._informers = {spec.type.kind: member.watch(spec) for spec in WATCHED}

    async def differences(self) -> list[str]:
        hub, cluster, lines = self._member.hub, self._member.cluster, list[str]()
        for plan in hub.view(WorkloadPlan).list():
            owner, spec = hub.view(TenantPlan).get(plan.tenant), plan.spec
            if owner and spec.deploys and owner.spec.has_namespace(spec.namespace, cluster):
                lines += (f"{owner.name}: {line}" for line in self._of_workload(plan, owner))
        return [*lines, *self._unknown_workloads()]

    def _unknown_workloads(self) -> Iterator[str]:
        """Workloads that were deployed here after the backup was taken."""
        found = {
            (labels_of(live).get(TENANT, ""), labels_of(live)[WORKLOAD])
            for kind, informer in self._informers.items()
            for live in informer
            if kind != CLAIM.kind
        }
        for tenant, name in sorted(found):
            if not self._member.hub.view(WorkloadPlan).get(name, tenant):
                yield f"{tenant}: the Workload {name} would be left here, unknown to the hub"

    def _of_workload(self, plan: WorkloadPlan, owner: TenantPlan) -> Iterator[str]:
        cluster, titles = self._member.cluster, set[str]()
        allotment = plan.spec.allotments[cluster.name]
        reports = WorkloadReport.find((plan.tenant, plan.name), [cluster.name], self._member.hub)
        job_failed = any(report.status.job_failed(allotment) for report in reports)
        for wanted in [] if allotment.removing else render(plan, cluster, owner.spec):
            live = self._informers[wanted["kind"]].get(name_of(wanted), plan.spec.namespace)
            titles.add(title := full_title(wanted["kind"], wanted))
            has_ended = allotment.finished or (job_failed and wanted["kind"] == JOB.kind)
            if not has_ended and (live is None or digest_of(live) != digest_of(wanted)):
                yield f"{title} {'differs' if live else 'is missing'}"
        for kind, informer in self._informers.items():
            for live in informer.labelled(plan.name) if kind != CLAIM.kind else ():
                title = full_title(kind, live)
                if labels_of(live).get(TENANT) == plan.tenant and title not in titles:
                    yield f"{title} would be deleted"
