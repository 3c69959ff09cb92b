"""The planner's input: all that users have asked for one tenant. No I/O.

The planner is the hub controller that decides which namespaces a tenant has on which clusters, and
stores that as its TenantPlan. The input is gathered from the Tenant, its TenantClass, and the
TenantNamespaces by which the tenant's owners add namespaces themselves.
"""

from dataclasses import dataclass

from federation.errors import TenantryError
from federation.kinds.cluster import Cluster
from federation.model.base import digest
from federation.model.resource import UNKNOWN_FIELD, Views, unknown_spec
from federation.rollout import is_paused
from tenants.kinds.deleted_tenant import DeletedTenant
from tenants.kinds.plan import TenantPlan, TenantPlanSpec
from tenants.kinds.spec import TenantSpec
from tenants.kinds.tenant import Tenant
from tenants.kinds.tenant_namespace import TenantNamespace


@dataclass(frozen=True)
class Intent:
    tenant: Tenant
    spec: TenantSpec
    """The tenant's own spec, laid over its class."""
    class_generation: int
    requested: list[str]
    """The namespaces that owners have added."""
    removed: frozenset[str]
    """The namespaces whose TenantNamespace is being deleted."""
    paused: bool
    held_on: frozenset[str]
    """Clusters that the tenant no longer selects, but stays on until an admin confirms that."""

    @property
    def namespaces(self) -> list[str]:
        return [*self.spec.namespace_names, *self.requested]

    def selects(self, cluster: Cluster) -> bool:
        return self.spec.selects(cluster) or cluster.name in self.held_on


def gather_intent(
    tenant: Tenant,
    views: Views,
    previous: TenantPlanSpec | None,
    held_on: frozenset[str] = frozenset(),
) -> Intent:
    spec, class_ = tenant.effective_spec(views), tenant.class_in(views)
    requests = views.view(TenantNamespace).list(tenant.name)
    wanted = [request.name for request in requests if not request.terminating]
    # The API enforces selfService.maxNamespaces, but two simultaneous requests can both pass it.
    # Lowering that limit takes away no namespace that was already admitted.
    admitted = [name for name in previous.requested if name in wanted] if previous else []
    room = max(0, (spec.self_service.max_namespaces if spec.self_service else 0) - len(admitted))
    return Intent(
        tenant=tenant,
        spec=spec,
        class_generation=class_.metadata.generation if class_ else 0,
        requested=admitted + sorted(set(wanted) - set(admitted))[:room],
        removed=frozenset(request.name for request in requests if request.terminating),
        paused=is_paused(tenant, class_),
        held_on=held_on,
    )


def planning_blocker(name: str, views: Views) -> TenantryError | None:
    """Why the tenant must keep its last plan: a new one might silently lift a restriction."""
    tenant = views.view(Tenant).get(name)
    class_, requests = tenant and tenant.class_in(views), views.view(TenantNamespace).list(name)
    plan, record = views.view(TenantPlan).get(name), views.view(DeletedTenant).get(name)
    if problem := unknown_spec(tenant, class_, *requests, plan, record):
        return TenantryError(problem, reason=UNKNOWN_FIELD)
    if tenant and (wanted := tenant.spec.class_) and not class_ and not tenant.terminating:
        return TenantryError(f'there is no TenantClass "{wanted}"', reason="ClassNotFound")
    return None


def own_choice(tenant: Tenant) -> str:
    """A digest of the Tenant's own fields that choose its clusters: `clusters` and `class`."""
    return digest(tenant.spec.model_dump(mode="json", include={"clusters", "class_"}))
