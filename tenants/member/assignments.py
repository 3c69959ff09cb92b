"""What a member worker remembers of each tenant's assignment from one pass to the next.

An assignment is the part of a TenantPlan that concerns one cluster: its namespaces there, and the
state that each is to have. A pass is one reconcile of a tenant. A tenant can have thousands of
namespaces, so a pass keeps the rendered objects, and skips each namespace that was settled (already
as planned) last time and has had no event since. All of this is only a cache. It is dropped when
the assignment changes, and losing it costs nothing but time.
"""

import time
from dataclasses import dataclass, field

from sync.runtime.member import Member
from tenants.guards.settings import format_node_pool
from tenants.kinds.isolation import NodePoolChoice
from tenants.kinds.plan import TenantAssignment, TenantPlan
from tenants.kinds.report import NamespaceUsage
from tenants.member.guards import GuardReconciler
from tenants.plan.render import Boundary

_BATCHING_STEP_SECONDS, _MAX_BATCHING_SECONDS = 0.01, 0.12


@dataclass
class TrackedAssignment:
    assignment: TenantAssignment
    pool: NodePoolChoice | None
    changed_at: float | None
    """When the assignment arrived, for the lag metric. None once the member is in sync with it."""
    boundaries: dict[str, Boundary] = field(default_factory=dict)
    """The rendered objects of each active namespace."""
    render_inputs: object = None
    """What they were rendered from, beside the plan and the Cluster. None before the first pass."""
    settled: dict[str, NamespaceUsage] = field(default_factory=dict)
    """The namespaces that the last pass found as planned."""
    dirty: set[str] = field(default_factory=set)
    """The namespaces that have had an event since the last pass began."""
    funded: set[str] = field(default_factory=set)
    """The namespaces whose quota has been in force, so that later changes of it delay nothing."""
    freed_quota_reported_at: float = float("-inf")
    """When the hub was last told that quota had been freed. This paces such reports."""
    _moving_since: float | None = None

    def unsettle_dirty(self) -> None:
        self.settled = {name: kept for name, kept in self.settled.items() if name not in self.dirty}
        self.dirty = set()

    def batching_delay(self, *, is_quota_moving: bool) -> float:
        """How long to put off a pass while ResourceQuotas change, so that one covers them all."""
        if is_quota_moving:
            self._moving_since = self._moving_since or time.monotonic()
            if time.monotonic() - self._moving_since < _MAX_BATCHING_SECONDS:
                return _BATCHING_STEP_SECONDS
        self._moving_since = None
        return 0


class Assignments:
    def __init__(self, member: Member, guards: GuardReconciler) -> None:
        self.by_tenant: dict[str, TrackedAssignment] = {}
        self._member = member
        self._guards = guards
        cluster = member.cluster
        self._plans_by_namespace = member.hub.view(TenantPlan).index(
            "namespace", lambda plan: own.slots if (own := plan.spec.assignment(cluster)) else ()
        )

    def track(self, tenant: str, plan: TenantPlan | None, at: float | None = None) -> set[str]:
        """Start afresh with a tenant's assignment. Returns the tenants that need a pass.

        Those include the tenants that share its node pool, or wait for one of its old namespaces.
        """
        cluster = self._member.cluster
        assignment = plan.spec.assignment(cluster) if plan else None
        pool = plan.spec.node_pool_on(cluster) if plan else None
        reserved = format_node_pool(pool.labels) if pool and pool.dedicated else None
        # The guards (admission policies) keep other tenants off a dedicated node pool.
        self._guards.reserve(tenant, reserved)
        affected = {tenant, *(self.tenants_with_pools() if pool else ())}
        if before := self.by_tenant.pop(tenant, None):
            affected.update(*map(self._tenants_assigned, before.assignment.slots))
        if assignment:
            self.by_tenant[tenant] = TrackedAssignment(assignment, pool, changed_at=at)
        return affected

    def mark_dirty(self, namespace: str) -> list[str]:
        """Returns the tenants whose next pass must look at this namespace."""
        tenants = self._tenants_assigned(namespace)
        for tenant in tenants:
            self.by_tenant[tenant].dirty.add(namespace)
        return tenants

    def tenants_with_pools(self, _node: object = None) -> list[str]:
        return [tenant for tenant, tracked in self.by_tenant.items() if tracked.pool]

    def _tenants_assigned(self, namespace: str) -> list[str]:
        plans = self._plans_by_namespace.lookup(namespace)
        return [tenant for _, tenant in plans if tenant in self.by_tenant]
