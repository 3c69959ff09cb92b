"""What the tenants' controller watches in one member, and writes through."""

from federation.kinds.cluster import Exempt
from federation.model.resource import View
from sync.applier import Applier
from sync.informer import Informer, Watched
from sync.member import Member
from sync.objects import (
    CILIUM_POLICY,
    CLAIM,
    CLUSTER_ROLE,
    NAMESPACE,
    NETWORK_POLICY,
    RESOURCE_QUOTA,
    ROLE_BINDING,
    metadata_only,
)
from sync.survey import NODES
from tenants.budget.enforcer import QuotaEnforcer
from tenants.budget.refusals import Refusals
from tenants.budget.vacancy import Vacancies
from tenants.guards.keeper import GuardKeeper
from tenants.kinds.plan import TenantPlan
from tenants.labels import BOUNDARY, FENCE_NAME, OUR_BINDINGS, TENANT
from tenants.render import FENCE_TYPES
from tenants.weaknesses import trimmed_quota

# Our objects are known by their names, which unlike labels cannot be taken off them.
BINDINGS = Watched(ROLE_BINDING, names=OUR_BINDINGS, indexed_by=TENANT)
WRITTEN = (
    Watched(NAMESPACE, indexed_by=TENANT),
    BINDINGS,
    *(Watched(type_, names=[FENCE_NAME]) for type_ in FENCE_TYPES),
)

_NOT_OURS = {"fieldSelector": f"metadata.name!={FENCE_NAME}"}


class Site:
    def __init__(self, member: Member) -> None:
        written = [*WRITTEN, *(Watched(type_) for type_ in member.served & {CILIUM_POLICY})]
        self.cluster = member.cluster.name
        self.informers: dict[str, Informer] = {
            each.type.kind: member.watch(each) for each in written
        }
        self.applier = Applier(member.client, self.informers)
        self.quotas = QuotaEnforcer(
            member,
            self.applier,
            self.informers[NAMESPACE.kind],
            self.informers[RESOURCE_QUOTA.kind],
        )
        self.refusals = Refusals(member)
        self.vacancies = Vacancies(member)
        self.guards = GuardKeeper(member)
        self.plans: View[TenantPlan] = member.hub.view(TenantPlan)
        self.cluster_roles = member.watch(Watched(CLUSTER_ROLE, trim=metadata_only))
        self.nodes = member.watch(NODES)
        self.foreign_quotas = member.watch(
            Watched(RESOURCE_QUOTA, selectors=_NOT_OURS, trim=trimmed_quota)
        )
        self.foreign_policies = member.watch(Watched(NETWORK_POLICY, selectors=_NOT_OURS))
        self.foreign_bindings = member.watch(
            Watched(ROLE_BINDING, selectors={"labelSelector": f"!{BOUNDARY}"})
        )
        self.claims = member.watch(Watched(CLAIM, trim=metadata_only))
        self.foreign = (
            self.foreign_quotas,
            self.foreign_policies,
            self.foreign_bindings,
            self.claims,
        )
        self._member = member

    @property
    def exempt(self) -> Exempt:
        return self._member.cluster.spec.platform.exempt
