"""The informers, the applier and the controllers that the passes over tenants share in one member.

A pass is one reconcile of one tenant. A member cluster's worker has one `SyncContext` for each
connection to that cluster. It watches the tenants' boundaries, which are the objects that Tenantry
writes for them, and also the foreign objects: those of other people that can weaken a tenant's
isolation.

It also holds the controllers that enforce and meter each tenant's budget (its quota for the whole
fleet), and the one for the guards: the admission policies that stop a tenant's users from weakening
its isolation.
"""

from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

from federation.kinds.cluster import Exempt
from federation.model.base import Document
from sync.kube.applier import Applier
from sync.kube.informer import Informer, WatchSpec
from sync.kube.objects import (
    CILIUM_POLICY,
    CLUSTER_ROLE,
    CLUSTER_ROLE_BINDING,
    LIMIT_RANGE,
    NAMESPACE,
    NETWORK_POLICY,
    RESOURCE_QUOTA,
    ROLE_BINDING,
    ObjectType,
    metadata_only,
    name_of,
)
from sync.runtime.member import Member
from sync.runtime.survey import NODES
from tenants.budget.member.enforcer import QuotaEnforcer
from tenants.budget.member.refusals import RefusalTracker
from tenants.budget.member.replacements import ReplacementTracker
from tenants.budget.member.totals import CLAIMS
from tenants.budget.member.vacancy import VacancyDetector
from tenants.budget.member.webhook.holder import RequestHolder
from tenants.budget.member.webhook.slots import WatchedSlots
from tenants.history.member.metering import NamespaceMeter
from tenants.history.member.retained import RetainedUsageReporter
from tenants.kinds.deleted_tenant import DeletedTenant, members_on
from tenants.kinds.plan import TenantPlan
from tenants.kinds.spec import TenantMember
from tenants.labels import OUR_BINDINGS, OUR_QUOTAS, RESTRICTION_NAME, TENANT
from tenants.member.deploy_targets import DeployTargets
from tenants.member.guards import GuardReconciler
from tenants.member.offboarding.rights import TemporaryRights
from tenants.member.steps import Steps
from tenants.member.token_secrets import TOKEN_SECRETS
from tenants.plan.boundary_warnings import trimmed_quota
from tenants.plan.render import subject_of
from tenants.plan.subjects import Identity, Team, identity_of


def _with_shared_subjects(binding: Document) -> Document:
    """A tenant's members are bound in each of its namespaces, and need only one copy in memory."""
    if subjects := binding.get("subjects"):
        binding["subjects"] = [_shared_subject(*subject.items()) for subject in subjects]
    return binding


@lru_cache(maxsize=4096)
def _shared_subject(*fields: tuple[str, str]) -> Document:
    return dict(fields)


# Our objects are selected by name, since somebody could remove their labels.
BINDINGS = WatchSpec(
    ROLE_BINDING, names=OUR_BINDINGS, trim=_with_shared_subjects, indexed_by=TENANT
)


def watch_boundaries(member: Member) -> dict[str, Informer]:
    """An informer on each kind of object that Tenantry writes for a tenant, by kind."""
    specs = (
        WatchSpec(NAMESPACE, indexed_by=TENANT),
        BINDINGS,
        WatchSpec(RESOURCE_QUOTA, names=OUR_QUOTAS),
        *(WatchSpec(type_, names=[RESTRICTION_NAME]) for type_ in (LIMIT_RANGE, NETWORK_POLICY)),
        *map(WatchSpec, member.served & {CILIUM_POLICY}),
    )
    return {spec.type.kind: member.watch(spec) for spec in specs}


def _not_named(*names: str) -> dict[str, str]:
    return {"fieldSelector": ",".join(f"metadata.name!={name}" for name in names)}


_FOREIGN_QUOTAS = WatchSpec(RESOURCE_QUOTA, selectors=_not_named(*OUR_QUOTAS), trim=trimmed_quota)
_FOREIGN_POLICIES = WatchSpec(NETWORK_POLICY, selectors=_not_named(RESTRICTION_NAME))


class SyncContext:
    def __init__(self, member: Member) -> None:
        self.cluster = member.cluster.name
        self.client = member.client
        self.informers = watch_boundaries(member)
        self.applier = Applier(member.client, self.informers)
        self.namespaces = namespaces = self.informers[NAMESPACE.kind]
        self.quota_objects = quotas = self.informers[RESOURCE_QUOTA.kind]
        self.bindings = self.informers[ROLE_BINDING.kind]
        """Only the RoleBindings that Tenantry writes. `all_bindings` has everybody's."""
        self.replacements = ReplacementTracker(
            member, lambda name: bool(quotas.get(RESTRICTION_NAME, name))
        )
        self.quotas = QuotaEnforcer(member, self.applier, namespaces, quotas, self.replacements)
        self.refusals = RefusalTracker(member, self.quotas.granted_and_used)
        """Finds the objects that a quota has refused to controllers, to ask the hub for more."""
        slots = WatchedSlots(self.cluster, self.quotas, quotas)
        self.direct_requests = RequestHolder(member.hub, slots, self.cluster)
        """Keeps an admission request waiting until its namespace's quota has room for it."""
        self.metering = NamespaceMeter(member)
        self.retained_usage = RetainedUsageReporter(member, namespaces, self.metering)
        self.vacancies = VacancyDetector(member)
        """Finds out when a namespace that was taken from its tenant, but kept, is empty."""
        self.guards = GuardReconciler(member)
        self.deploy_targets = member.singleton(DeployTargets)
        self.plans = member.hub.view(TenantPlan)
        self.deleted = member.hub.view(DeletedTenant)
        self.cluster_roles = member.watch(WatchSpec(CLUSTER_ROLE, trim=metadata_only))
        self.nodes = member.watch(NODES)
        self.foreign_quotas = member.watch(_FOREIGN_QUOTAS)
        self.foreign_policies = member.watch(_FOREIGN_POLICIES)
        self.all_bindings = member.watch(WatchSpec(ROLE_BINDING, trim=_with_shared_subjects))
        self.cluster_bindings = member.watch(WatchSpec(CLUSTER_ROLE_BINDING))
        self.rights = TemporaryRights(member.client, self.applier, self.all_bindings)
        self.token_secrets = member.watch(TOKEN_SECRETS)
        self.claims = member.watch(CLAIMS)
        foreign = (self.foreign_quotas, self.foreign_policies, self.all_bindings)
        tenant_objects = (self.token_secrets, self.claims)
        self.namespace_contents = (*self.informers.values(), *foreign, *tenant_objects)
        """An event from one of these informers has the object's namespace reconciled again."""
        self._member = member

    @property
    def exempt(self) -> Exempt:
        return self._member.cluster.spec.platform.exempt

    @property
    def exempt_identities(self) -> set[Identity]:
        users, groups = self.exempt.users, self.exempt.groups
        return {("User", name) for name in users} | {("Group", name) for name in groups}

    def identities(self, members: Iterable[TenantMember]) -> set[Identity]:
        """The names that this cluster knows the members by, of those who have access on it."""
        cluster = self._member.cluster
        return {identity_of(subject_of(member, cluster)) for member in members_on(cluster, members)}

    def team(self, plan: TenantPlan, namespaces: Collection[str]) -> Team:
        """The tenant's members, and the service accounts of these namespaces."""
        members = self.identities(plan.spec.tenant.members)
        return Team(plan.name, plan.spec.tenant_uid, namespaces, members)

    def existing(self, namespaces: Iterable[str]) -> Iterator[Document]:
        return filter(None, map(self.namespaces.get, namespaces))

    async def prune(
        self, steps: Steps, type_: ObjectType, namespace: str, keep: Collection[str] = ()
    ) -> bool:
        """Delete Tenantry's objects of one type from a namespace, except those named in `keep`."""
        informer = self.informers[type_.kind]
        unwanted = [live for live in informer.list(namespace) if name_of(live) not in keep]
        deletions = (self.applier.delete(type_, live) for live in unwanted)
        return steps.check(informer.error) and await steps.attempt(*deletions)
