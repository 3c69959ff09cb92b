"""What the tenants' controller would change in a member if a restored backup were accepted.

After a restore, the hub's TenantPlans (what each cluster is to have for a tenant) may be older than
the member's objects, so nothing is written until an admin accepts. This runs in the member's worker
meanwhile, renders each plan, and describes how the result differs from what is there. `tenantry
restore diff` shows the lines. The guards are the admission policies that all tenants share. A
boundary is the objects rendered for one namespace: the Namespace, its restrictions (such as the
LimitRange and the NetworkPolicy) and its RoleBindings.
"""

from collections.abc import Iterator, Sequence
from itertools import filterfalse

from federation.errors import some
from federation.model.base import Document
from federation.model.quantity import listed
from federation.model.quota_names import is_extended
from sync.kube import drift
from sync.kube.informer import WatchSpec
from sync.kube.objects import (
    CILIUM_POLICY,
    NAMESPACE,
    RESOURCE_QUOTA,
    ROLE_BINDING,
    STORAGE_CLASS,
    ObjectType,
    full_title,
    labels_of,
    name_of,
)
from sync.runtime.member import Member
from tenants.budget.plan.extended import extended_with_room
from tenants.budget.plan.quota_object import read_quota
from tenants.guards.objects import guard_objects
from tenants.guards.settings import format_node_pool
from tenants.guards.storage import provisioned_classes
from tenants.kinds.deleted_tenant import DeletedTenant
from tenants.kinds.plan import TenantPlan
from tenants.kinds.report import UsageReport
from tenants.labels import BINDING_NAMES, POD_SECURITY, RESTRICTION_NAME
from tenants.member.context import watch_boundaries
from tenants.member.guards import watch_guards
from tenants.plan.ownership import Ownership, namespaces_of
from tenants.plan.render import RESTRICTION_TYPES, cilium_name, render, render_cilium
from tenants.plan.subjects import subjects_of


class Comparison:
    def __init__(self, member: Member) -> None:
        self._member = member
        self._informers = watch_boundaries(member)
        self._namespaces = self._informers[NAMESPACE.kind]
        self._bindings = self._informers[ROLE_BINDING.kind]
        self._storage_classes = member.watch(WatchSpec(STORAGE_CLASS))
        self._guards = watch_guards(member)

    async def differences(self) -> list[str]:
        return [*self._diff_guards(), *self._diff_tenants()]

    def _diff_guards(self) -> Iterator[str]:
        cluster = self._member.cluster
        plans = self._member.hub.view(TenantPlan).list()
        chosen = filter(None, (plan.spec.node_pool_on(cluster) for plan in plans))
        pools = {format_node_pool(pool.labels) for pool in chosen if pool.dedicated}
        classes = provisioned_classes(self._storage_classes)
        _, wanted = guard_objects(cluster.spec.platform, sorted(pools), classes)
        live = (self._guards[guard["kind"]].get(name_of(guard)) or {} for guard in wanted)
        if not all(map(drift.satisfies, live, wanted)):
            yield "the guards would be rewritten from the backup's spec.platform and node pools"

    def _diff_tenants(self) -> Iterator[str]:
        hub = self._member.hub
        plans = {plan.name: plan for plan in hub.view(TenantPlan).list()}
        for tenant in sorted(self._namespaces.label_values()):
            if tenant in plans or hub.view(DeletedTenant).get(tenant):
                yield from self._withdrawals(tenant, plans.get(tenant))
            else:
                yield f"{tenant}: is not in the backup, and is left as it is"
        for name, plan in sorted(plans.items()):
            yield from (f"{name}: {line}" for line in self._diff_tenant(plan))

    def _withdrawals(self, tenant: str, plan: TenantPlan | None) -> Iterator[str]:
        """The tenant's namespaces that are in use now, and that it does not have in the backup."""
        for name in sorted(namespaces_of(self._bindings.labelled(tenant))):
            if not (plan and plan.spec.has_namespace(name, self._member.cluster)):
                effect = "its members and service accounts lose their access"
                yield f"{tenant}: Namespace {name} would be withdrawn, so that {effect}"

    def _diff_tenant(self, plan: TenantPlan) -> Iterator[str]:
        cluster, wanted = self._member.cluster, set[tuple[str, str]]()
        assignment = plan.spec.assignment(cluster)
        for name in assignment.namespaces("Deleting") if assignment else ():
            if self._namespaces.get(name):
                yield f"Namespace {name} would be deleted"
        quotas, slots = self._informers[RESOURCE_QUOTA.kind], assignment.slots if assignment else ()
        extended = extended_with_room(slots, quotas.get, plan.spec.budget)
        boundaries = render(plan.name, plan.spec, cluster, (), (), extended) if assignment else {}
        ownership = self._ownership(plan)
        for name, boundary in boundaries.items():
            if (found := self._namespaces.get(name)) and not ownership.owns(found):
                if not (plan.spec.tenant.adopt or ownership.is_offered(found)):
                    yield f"Namespace {name} is not this tenant's, and is not taken over"
                    continue
                yield f"Namespace {name} would be adopted"
            yield from self._diff_namespace(boundary.namespace)
            yield from self._diff_restrictions(name, boundary.restrictions)
            yield from self._diff_quota(plan, name)
            for binding in boundary.access:
                wanted.add((name, name_of(binding)))
                yield from _diff_access(binding, self._bindings.get(name_of(binding), name))
        for live in self._bindings.labelled(plan.name):
            is_of_a_role = name_of(live) in BINDING_NAMES.values()
            if is_of_a_role and (live["metadata"]["namespace"], name_of(live)) not in wanted:
                yield from _diff_access(live | {"subjects": []}, live)
        if boundaries and CILIUM_POLICY.kind in self._informers:
            policy = render_cilium(plan.name, plan.spec, cluster)
            yield from self._diff_object(CILIUM_POLICY, cilium_name(plan.name), "", policy)

    def _ownership(self, plan: TenantPlan) -> Ownership:
        report = self._member.hub.view(UsageReport).get(self._member.cluster.name, plan.name)
        reported = {usage.name: usage for usage in report.status.namespaces} if report else {}
        return Ownership(plan, reported, namespaces_of(self._bindings.labelled(plan.name)))

    def _diff_namespace(self, wanted: Document) -> Iterator[str]:
        name, level = name_of(wanted), f"{POD_SECURITY}enforce"
        live = self._namespaces.get(name)
        before, after = (labels_of(found).get(level, "none") for found in (live or wanted, wanted))
        if before != after:
            yield f"Pod Security of {name} would be changed from {before} to {after}"
        yield from self._diff_object(NAMESPACE, name, "", wanted)

    def _diff_restrictions(self, namespace: str, wanted: Sequence[Document]) -> Iterator[str]:
        by_kind = {document["kind"]: document for document in wanted}
        for type_ in RESTRICTION_TYPES:
            if type_ is not RESOURCE_QUOTA:
                document = by_kind.get(type_.kind)
                yield from self._diff_object(type_, RESTRICTION_NAME, namespace, document)

    def _diff_quota(self, plan: TenantPlan, namespace: str) -> Iterator[str]:
        """The budget is divided anew on acceptance, so this lists only what is sure to change."""
        live = self._informers[RESOURCE_QUOTA.kind].get(RESTRICTION_NAME, namespace)
        title, quota = f"ResourceQuota {namespace}/{RESTRICTION_NAME}", plan.spec.tenant.quota
        if quota is None or not plan.spec.has_quota_on(self._member.cluster.name):
            yield from self._diff_object(RESOURCE_QUOTA, RESTRICTION_NAME, namespace, None)
        elif live is None:
            yield f"{title} is missing"
        else:
            share = read_quota(plan.name, live).terms.hard
            if unlimited := sorted(filterfalse(is_extended, share.keys() - quota.hard.keys())):
                yield f"the limit on {some(unlimited, 10)} would be removed from {title}"
            lower = {
                name: budget
                for name, budget in quota.hard.items()
                if name not in share or share[name].milli > budget.milli
            }
            if lower:
                yield f"{title} would be lowered to fit the backup's budget ({listed(lower)})"

    def _diff_object(
        self, type_: ObjectType, name: str, namespace: str, wanted: Document | None
    ) -> Iterator[str]:
        live = self._informers[type_.kind].get(name, namespace)
        if live and wanted is None:
            yield f"{full_title(type_.kind, live)} would be deleted"
        elif wanted and not (live and drift.satisfies(live, wanted)):
            yield f"{full_title(type_.kind, wanted)} {'differs' if live else 'is missing'}"


def _diff_access(wanted: Document, live: Document | None) -> Iterator[str]:
    before, after = _subject_names(live or {}), _subject_names(wanted)
    role = name_of(wanted).removeprefix("tenantry-")
    namespace = wanted["metadata"]["namespace"]
    for subjects, outcome in ((after - before, "let in"), (before - after, "removed")):
        if subjects:
            yield f"{some(sorted(subjects), 10)} would be {outcome} as {role} of {namespace}"
    if live and after and live["roleRef"] != wanted["roleRef"]:
        old, new = live["roleRef"]["name"], wanted["roleRef"]["name"]
        yield f"each {role} of {namespace} would be bound to the ClusterRole {new}, not {old}"


def _subject_names(binding: Document) -> set[str]:
    return {f"{subject['kind']} {subject['name']}" for subject in subjects_of(binding)}
