"""What a member worker does about one tenant each time that the tenant is queued.

If the tenant's TenantPlan has an assignment for this cluster (a list of namespaces, each with the
state that it is to have), the worker renders their objects, applies them, and reports to the hub.
If it has none, the worker ends whatever access the tenant still has here. A tenant that the hub
neither knows nor has deleted is left untouched, since absence is never an order to delete.

A pass is one such run over the tenant's namespaces. A slot is one namespace in the assignment, and
its boundary is the objects rendered for it: the Namespace, its restrictions and its RoleBindings.
"""

import time

from prometheus_client import Histogram

from federation.model.resource import unknown_spec
from sync.kube.informer import NotSynced
from sync.kube.objects import CILIUM_POLICY
from sync.runtime.member import Member
from tenants.budget.plan.extended import extended_with_room
from tenants.kinds.plan import TenantPlan
from tenants.member.assignments import Assignments, TrackedAssignment
from tenants.member.change_records import record_changes, record_tenant_changes
from tenants.member.context import SyncContext
from tenants.member.converge import TenantPass
from tenants.member.namespaces import TenantNamespaces
from tenants.member.offboarding.leftovers import Leftovers, close_deleted
from tenants.member.reporting import UsageReporter
from tenants.member.steps import Steps
from tenants.plan.render import render, render_cilium

_LAG = Histogram(
    "tenantry_sync_lag_seconds", "From a change of plan until a member is in sync.", ["cluster"]
)


class TenantReconciler:
    def __init__(self, member: Member, context: SyncContext, assignments: Assignments) -> None:
        self.leftovers = Leftovers(context)
        self.reporter = UsageReporter(member, context, self.leftovers)
        self.closing: set[str] = set()
        """Tenants that have no assignment here, and whose access may not have ended yet."""
        self._member = member
        self._context = context
        self._assigned = assignments.by_tenant

    async def reconcile(self, tenant: str) -> float | None:
        plan, tracked = self._context.plans.get(tenant), self._assigned.get(tenant)
        steps, delay = Steps(), None
        try:
            if plan and tracked:
                self.closing.discard(tenant)
                delay = await self._sync(plan, tracked, steps)
            else:
                await self._end_access(tenant, plan, steps)
        finally:
            self._context.retained_usage.refresh(tenant)
            active = tracked.assignment.namespaces("Active") if tracked else ()
            has_changed = self.leftovers.refresh(tenant, active)
            if has_changed or self._member.cluster.terminating or tenant not in self._assigned:
                self._member.changed.set()
        if steps.failures and (error := steps.summary()):
            raise error
        return delay

    async def _end_access(self, tenant: str, plan: TenantPlan | None, steps: Steps) -> None:
        context, record = self._context, self._context.deleted.get(tenant)
        self.closing.add(tenant)
        if plan is None and record and not unknown_spec(record):
            await close_deleted(context, steps, record)
            record_changes(self._member, record, steps.changes)
        elif plan and not unknown_spec(plan):
            is_about_to_be_placed = plan.spec.tenant.selects(self._member.cluster)
            if plan.spec.is_deleted or not is_about_to_be_placed:
                namespaces = TenantNamespaces(context, plan, reported={})
                await TenantPass(context, steps, namespaces).run({}, {}, {})
                record_tenant_changes(self._member, plan, steps.changes, was_synced=False)
        if not (steps.failures or steps.waits):
            self.closing.discard(tenant)

    async def _sync(
        self, plan: TenantPlan, tracked: TrackedAssignment, steps: Steps
    ) -> float | None:
        context, cluster, slots = self._context, self._member.cluster, tracked.assignment.slots
        if problem := unknown_spec(plan):
            await self.reporter.send_unknown_field(plan.name, tracked.assignment, problem)
            return None
        if cluster.status.essentials is None:
            return None  # Until the cluster's DNS has been found, a NetworkPolicy would block it.
        was_synced = self.reporter.is_synced(plan.name)
        is_quota_moving = was_synced and context.quotas.is_busy_with(slots)
        if delay := tracked.batching_delay(is_quota_moving=is_quota_moving):
            return delay

        namespaces = TenantNamespaces(context, plan, self.reporter.last_namespaces(plan))
        has_new_inputs = self._render(namespaces, tracked)
        tracked.unsettle_dirty()
        uses_cilium = CILIUM_POLICY in self._member.served
        cilium = render_cilium(plan.name, plan.spec, cluster) if uses_cilium else None
        try:
            tenant_pass = TenantPass(context, steps, namespaces, tracked.funded)
            usages = await tenant_pass.run(slots, tracked.boundaries, tracked.settled, cilium)
        except NotSynced as error:
            steps.failures.append(error)
            usages = [usage.but(phase="Pending") for usage in namespaces.reported.values()]
        tracked.settled = {usage.name: usage for usage in usages if usage.phase == "Active"}

        record_tenant_changes(self._member, plan, steps.changes, was_synced and not has_new_inputs)
        if tracked.changed_at is not None and not (steps.failures or steps.waits):
            _LAG.labels(cluster.name).observe(time.monotonic() - tracked.changed_at)
            tracked.changed_at = None
        return await self.reporter.send(namespaces, tracked, usages, steps)

    def _render(self, namespaces: TenantNamespaces, tracked: TrackedAssignment) -> bool:
        """Render the tenant's objects, unless those from an earlier pass are still right.

        Returns whether earlier ones were replaced, in which case the next writes are not drift.
        """
        plan, slots, before = namespaces.plan, tracked.assignment.slots, tracked.render_inputs
        inputs = (
            namespaces.foreign(slots),
            self._context.deploy_targets.namespaces_of(plan.name),
            extended_with_room(slots, self._context.quota_objects.get, plan.spec.budget),
        )
        if inputs != before:
            tracked.boundaries = render(plan.name, plan.spec, self._member.cluster, *inputs)
            tracked.render_inputs, tracked.settled = inputs, {}
        return before not in (None, inputs)
