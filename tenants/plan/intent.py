"""Everything that people have asked for a tenant, gathered from the objects that say it."""

from dataclasses import dataclass

from federation.model.base import digest
from federation.model.resource import Views, unknown_spec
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
    given_up: frozenset[str]
    """Those that they are removing."""
    paused: bool
    held_on: frozenset[str]
    """Clusters that it no longer selects, but stays on until somebody confirms that."""

    @property
    def namespaces(self) -> list[str]:
        return [*self.spec.namespace_names, *self.requested]


def gather(
    tenant: Tenant,
    views: Views,
    previous: TenantPlanSpec | None,
    held_on: frozenset[str] = frozenset(),
) -> Intent:
    spec, class_ = tenant.effective_spec(views), tenant.class_in(views)
    asked = views.view(TenantNamespace).list(tenant.name)
    wanted = [each.name for each in asked if not each.terminating]
    # The API holds owners to their count, but two requests at the same moment can both pass it.
    # A count that is lowered takes nothing away.
    admitted = [name for name in previous.requested if name in wanted] if previous else []
    room = max(0, (spec.self_service.max_namespaces if spec.self_service else 0) - len(admitted))
    return Intent(
        tenant=tenant,
        spec=spec,
        class_generation=class_.metadata.generation if class_ else 0,
        requested=admitted + sorted(set(wanted) - set(admitted))[:room],
        given_up=frozenset(each.name for each in asked if each.terminating),
        paused=is_paused(tenant, class_),
        held_on=held_on,
    )


def unknown_inputs(name: str, views: Views) -> str | None:
    """Why a tenant cannot be planned, if a later release wrote one of the objects for that."""
    tenant = views.view(Tenant).get(name)
    return unknown_spec(
        tenant,
        tenant.class_in(views) if tenant else None,
        *views.view(TenantNamespace).list(name),
        views.view(TenantPlan).get(name),
        views.view(DeletedTenant).get(name),
    )


def own_choice(tenant: Tenant) -> str:
    """A digest of what the tenant itself says about where it is."""
    return digest(tenant.spec.model_dump(mode="json", include={"clusters", "class_"}))
