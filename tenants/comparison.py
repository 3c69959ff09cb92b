"""After a restore: what the hub would change in a member, if it were let. It writes nothing."""

import asyncio
from collections.abc import Iterator, Mapping
from typing import Any

from federation.errors import shortened, some
from federation.kinds.cluster import RestoreDifferences
from federation.model.base import Document
from sync import drift
from sync.member import Member
from sync.objects import CLAIM, NAMESPACE, ROLE_BINDING, labels_of, name_of
from tenants.kinds.plan import TenantPlan
from tenants.kinds.workload_plan import WorkloadPlan
from tenants.labels import BINDING_NAMES, TENANT, WORKLOAD
from tenants.render import render
from tenants.scheduling import objects
from tenants.scheduling.writer import WATCHED
from tenants.site import WRITTEN

_INTERVAL = 2
_MAX_LINES = 200


class Comparison:
    def __init__(self, member: Member) -> None:
        self._member = member
        self._boundary = {each.type.kind: member.watch(each) for each in WRITTEN}
        self._workloads = {each.type.kind: member.watch(each) for each in WATCHED}
        self._found: RestoreDifferences | None = None

    async def run(self) -> None:
        while True:
            informers = (*self._boundary.values(), *self._workloads.values())
            if self._member.cluster.status.essentials and not any(it.problem for it in informers):
                # What could let somebody in, or lose data, comes first.
                lines = sorted(self._differences(), key=lambda line: " would be " not in line)
                shown = [shortened(each, 300) for each in lines[:_MAX_LINES]]
                self._found = RestoreDifferences(count=len(lines), first=shown)
                self._member.changed.set()
            await asyncio.sleep(_INTERVAL)

    def cluster_status(self) -> Mapping[str, Any]:
        return {"restore_differences": self._found} if self._found else {}

    def has_let_go(self) -> bool:
        return False

    def _differences(self) -> Iterator[str]:
        hub, cluster = self._member.hub, self._member.cluster
        plans = {each.name: each for each in hub.view(TenantPlan).list()}
        for tenant in sorted(self._boundary[NAMESPACE.kind].label_values()):
            if tenant not in plans:
                yield f"{tenant}: is not in the backup, and is left as it is"
        for name, plan in sorted(plans.items()):
            yield from (f"{name}: {each}" for each in self._of_tenant(plan))
        for workload in hub.view(WorkloadPlan).list():
            owner = plans.get(workload.tenant)
            if (
                owner
                and workload.spec.deploys
                and owner.spec.has_namespace(workload.spec.namespace, cluster)
            ):
                yield from (f"{owner.name}: {each}" for each in self._of_workload(workload, owner))
        yield from self._strays()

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

    def _of_tenant(self, plan: TenantPlan) -> Iterator[str]:
        cluster, wanted = self._member.cluster, set[tuple[str, str]]()
        assignment = plan.spec.assignment(cluster)
        for name in assignment.namespaces("Deleting") if assignment else ():
            if self._boundary[NAMESPACE.kind].get(name):
                yield f"Namespace {name} would be deleted"
        for boundary in render(plan.name, plan.spec, cluster).values() if assignment else ():
            for each in (boundary.namespace, *boundary.fences, *boundary.access):
                namespace = each["metadata"].get("namespace", "")
                live = self._boundary[each["kind"]].get(name_of(each), namespace)
                if each["kind"] == ROLE_BINDING.kind:
                    wanted.add((namespace, name_of(each)))
                    yield from _of_access(each, live)
                elif live is None or not drift.satisfies(live, each):
                    yield f"{_title(each['kind'], each)} {'differs' if live else 'is missing'}"
        for live in self._boundary[ROLE_BINDING.kind].labelled(plan.name):
            is_of_a_role = name_of(live) in BINDING_NAMES.values()
            if is_of_a_role and (live["metadata"]["namespace"], name_of(live)) not in wanted:
                yield from _of_access(live | {"subjects": []}, live)

    def _of_workload(self, plan: WorkloadPlan, owner: TenantPlan) -> Iterator[str]:
        cluster, wanted = self._member.cluster, set[str]()
        allotment = plan.spec.allotment(cluster)
        if allotment is None:
            return
        isolation = owner.spec.version_on(cluster).on(cluster)[2]
        for each in [] if allotment.removing else objects.render(plan, cluster, isolation):
            live = self._workloads[each["kind"]].get(name_of(each), plan.spec.namespace)
            wanted.add(_title(each["kind"], each))
            if not allotment.finished and (live is None or live["digest"] != drift.digest_of(each)):
                yield f"{_title(each['kind'], each)} {'differs' if live else 'is missing'}"
        for kind, informer in self._workloads.items():
            for live in informer.labelled(plan.name) if kind != CLAIM.kind else ():
                if labels_of(live).get(TENANT) == plan.tenant and _title(kind, live) not in wanted:
                    yield f"{_title(kind, live)} would be deleted"


def _of_access(wanted: Document, live: Document | None) -> Iterator[str]:
    before, after = (
        {f"{it['kind']} {it['name']}" for it in (each or {}).get("subjects") or ()}
        for each in (live, wanted)
    )
    role = name_of(wanted).removeprefix("tenantry-")
    namespace = wanted["metadata"]["namespace"]
    for people, fate in ((after - before, "let in"), (before - after, "removed")):
        if people:
            yield f"{some(sorted(people), 10)} would be {fate} as {role} of {namespace}"


def _title(kind: str, document: Document) -> str:
    return f"{kind} {document['metadata'].get('namespace', '')}/{name_of(document)}".replace(
        " /", " "
    )
