"""The TenantNamespace kind: a namespace that one of a tenant's owners adds, without an admin.

It is created on the hub, in the namespace that is named after the tenant. The new namespace gets
the tenant's boundary (its access, limits and network rules) in each of the tenant's clusters.

On a write, the hub's API calls `objections` for validation errors, and `claims` to reserve the name
among all tenants. The claim is `discreet`: a conflict does not reveal who has the name.
"""

from collections.abc import Iterable, Iterator
from typing import Self

from pydantic import Field

from federation.errors import Cause
from federation.model.base import Model
from federation.model.conditions import ConditionedStatus
from federation.model.limits import METADATA_LIMITS
from federation.model.names import dns_label
from federation.model.resource import Claim, Column, Kind, Resource, Views
from tenants.kinds.plan import TenantPlan
from tenants.kinds.spec import not_a_system_namespace
from tenants.kinds.tenant import Tenant


class TenantNamespaceSpec(Model):
    """Empty: the namespace takes everything from its tenant."""


class TenantNamespace(Resource):
    """One more namespace for the tenant, with the same boundary and a share of the same budget."""

    kind = Kind(
        "TenantNamespace",
        "tenantnamespaces",
        namespaced=True,
        short_names=("tns",),
        finalizer="tenantry.io/withdraw",
        check_name=lambda name: not_a_system_namespace(dns_label(name)),
        columns=(
            Column("Ready", lambda request: request.status.readiness),
            Column("Status", lambda request: request.status.explanation),
        ),
    )
    size_limits = METADATA_LIMITS

    spec: TenantNamespaceSpec = TenantNamespaceSpec()
    status: ConditionedStatus = Field(default_factory=ConditionedStatus)

    def objections(self, old: Self | None, views: Views) -> Iterator[Cause]:
        tenants, prefix = views.view(Tenant), f"{self.tenant}-"
        tenant = tenants.get(self.tenant)
        if tenant is None or tenant.terminating:
            yield Cause("metadata.namespace", f'there is no tenant "{self.tenant}"')
            return
        allowance = tenant.effective_spec(views).self_service
        if allowance is None:
            yield Cause("metadata.namespace", "the tenant has no selfService; ask a platform admin")
        elif not self.name.startswith(prefix):
            yield Cause("metadata.name", f'must start with "{prefix}"')
        elif any(tenants.get(name) for name in self._longer_prefixes()):
            yield Cause("metadata.name", f'namespace "{self.name}" is not available')
        elif len(taken := self._other_added_namespaces(tenant, views)) >= allowance.max_namespaces:
            limit = f"the tenant may add {allowance.max_namespaces} namespaces"
            count = f"{len(taken)}, counting retained ones until an admin removes them"
            yield Cause("metadata.name", f"{limit}, and has {count}")

    def claims(self) -> Iterable[Claim]:
        return [Claim("namespace", self.name, "metadata.name", discreet=True)]

    def _longer_prefixes(self) -> list[str]:
        """The tenant names that would take precedence: `pay-eu-db` is for `pay-eu`, not `pay`."""
        words = self.name.split("-")
        names = ("-".join(words[:count]) for count in range(1, len(words) + 1))
        return [name for name in names if len(name) > len(self.tenant)]

    def _other_added_namespaces(self, tenant: Tenant, views: Views) -> set[str]:
        # The TenantPlan also lists retained namespaces, which were given up but not deleted. They
        # still run pods, so they count against the limit.
        plan = views.view(TenantPlan).get(tenant.name)
        names = {name for name, slot in plan.spec.slots() if slot.requested} if plan else set()
        names |= {request.name for request in views.view(TenantNamespace).list(tenant.name)}
        return names - {self.name}
