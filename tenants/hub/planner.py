"""The hub controller that writes each tenant's TenantPlan, and finishes a tenant's deletion.

A plan says which namespaces the tenant has on which clusters, and which are being withdrawn:
closed to the tenant, and then kept or deleted. The workers that write to member clusters follow
only the plan. The decisions are made in `tenants.plan`; this module reads their inputs, and stores
the result in one transaction together with its audit records.

If a change to a Cluster would take it away from many tenants at once, the `RemovalGuard` keeps them
on it until an admin confirms the change.

The planner writes no Tenant's status. If a plan does not fit in etcd, it keeps that failure in
memory, and the status controller in the same process shows it.
"""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from federation.errors import TenantryError, TooLarge, some
from federation.kinds.audit import AuditRecord
from federation.kinds.cluster import CONFIRM_ANNOTATION, Cluster
from federation.model.resource import ObjectMeta, Resource
from federation.recorder import EventRecorder
from federation.rollout import is_paused
from federation.runtime.controller import Controller
from federation.runtime.events import changed
from federation.runtime.tasks import Subscribers
from federation.store import writes
from federation.store.store import Store
from federation.store.writes import Write
from tenants.hub.removal_guard import RemovalGuard
from tenants.kinds.deleted_tenant import DeletedTenant
from tenants.kinds.plan import BACKLOG, TenantPlan, TenantPlanSpec
from tenants.kinds.report import UsageReport
from tenants.kinds.tenant import Tenant
from tenants.kinds.tenant_class import TenantClass
from tenants.kinds.tenant_namespace import TenantNamespace
from tenants.plan.intent import Intent, gather_intent, planning_blocker
from tenants.plan.planning import next_plan
from tenants.plan.status import PLAN_TOO_LARGE
from tenants.plan.withdrawal import deletions, new_orders, new_withdrawals, with_deletions

_BACKLOG_AGE = timedelta(seconds=2)
"""A tenant that is older than this when it gets its first plan has waited in a backlog."""


class Planner:
    def __init__(self, store: Store, recorder: EventRecorder) -> None:
        self.failure_changes: Subscribers[[str]] = Subscribers()
        """Notified with a tenant's name when `failure_of` may have a new answer for it."""
        self._failures: dict[str, tuple[object, TenantryError]] = {}
        """By tenant: the version of it whose plan was too large, and the error."""
        self._store = store
        self._plans = store.view(TenantPlan)
        self._reports = store.view(UsageReport)
        self._guard = RemovalGuard(store, recorder)
        self.controller = (
            Controller("planner", self._reconcile, store, owns=store.owns, all_keys=self._resync)
            .handles(Tenant, self._tenant_changed)
            .watches(TenantNamespace, keys=lambda request: [request.tenant])
            .watches(UsageReport, keys=lambda report: [report.tenant], when=self._affects_plan)
            .resyncs_on(Cluster, when=changed(_planning_inputs))
            .resyncs_on(TenantClass)
            .also_runs(removal_guard=self._guard.controller.run)
        )

    def failure_of(self, tenant: Tenant) -> TenantryError | None:
        """Why the plan for this version of the tenant could not be stored, if it could not."""
        version, error = self._failures.get(tenant.name, (None, None))
        return error if version == _version(tenant) else None

    def _resync(self) -> Iterator[str]:
        """Discard the removal guard's cached answers, and list every name that has an object."""
        self._guard.invalidate()
        for model in (Tenant, TenantPlan, UsageReport, TenantNamespace):
            for namespace, name in self._store.view(model).list_keys():
                yield namespace or name

    def _tenant_changed(self, old: Tenant | None, new: Tenant | None) -> None:
        if (tenant := new or old) and (tenant.terminating or _version(old) != _version(new)):
            if self._guard.tenant_changed(tenant.name):
                self.controller.resync()
            queue = self.controller.queue
            (queue.add if old else queue.add_newcomer)(tenant.name)

    def _affects_plan(self, _: UsageReport | None, report: UsageReport | None) -> bool:
        """A report can change a plan only during a withdrawal or a rollout."""
        plan = self._plans.get(report.tenant) if report else None
        if not (report and plan and (assignment := plan.spec.clusters.get(report.name))):
            return report is not None
        is_rolled_out = plan.spec.rollout and plan.spec.rollout.phase == "Complete"
        return not is_rolled_out or len(assignment.namespaces("Active")) < len(assignment.slots)

    async def _reconcile(self, name: str) -> float | None:
        store, now = self._store, datetime.now(UTC)
        if planning_blocker(name, store):
            return None
        tenant, plan = store.view(Tenant).get(name), self._plans.get(name)
        tenant = None if tenant and tenant.is_finalized else tenant
        previous, record = plan.spec if plan else None, store.view(DeletedTenant).get(name)
        intent = None
        if tenant:
            intent = gather_intent(tenant, store, previous, self._guard.held_on(name))
        clusters = store.view(Cluster).list()
        reports = {report.name: report.status for report in self._reports.list(name)}
        decided = next_plan(intent, previous, clusters, reports, store.revision, now)
        deleted = deletions(intent, previous, record.spec if record else None)
        decided = decided and with_deletions(decided, deleted)

        is_backlog = tenant and now - (tenant.metadata.creation_timestamp or now) > _BACKLOG_AGE
        plan_metadata = ObjectMeta(name=name, annotations={BACKLOG: "true"} if is_backlog else {})
        batch = [
            *_spec_writes(TenantPlan, plan_metadata, plan, decided),
            *_spec_writes(DeletedTenant, ObjectMeta(name=name), record, deleted),
            *(_tenant_writes(tenant, previous, decided) if tenant else ()),
        ]
        await self._commit(name, tenant, batch)
        planned, stored = decided.clusters if decided else {}, self._reports.list(name)
        await store.delete_all([report for report in stored if report.name not in planned])
        await self._finalize_requests(name, intent, decided)
        if decided and decided.rollout and decided.rollout.soak_ends:
            return (decided.rollout.soak_ends - now).total_seconds()
        return tenant.seconds_until_forced if tenant else None

    async def _commit(self, name: str, tenant: Tenant | None, batch: list[Write[Any]]) -> None:
        """Store the batch, or remember that the tenant's plan is too large."""
        try:
            if batch:
                await self._store.commit(*batch)
        except TooLarge as error:
            if tenant is None:
                raise
            failure = TenantryError(str(error), reason=PLAN_TOO_LARGE)
            self._failures[name] = _version(tenant), failure
            self.failure_changes.notify(name)
        else:
            if self._failures.pop(name, None):
                self.failure_changes.notify(name)

    async def _finalize_requests(
        self, name: str, intent: Intent | None, decided: TenantPlanSpec | None
    ) -> None:
        """Finalize deleted TenantNamespaces once withdrawn. Remove all if the tenant is gone."""
        slots = decided.slots() if decided else ()
        unfinished = {namespace for namespace, slot in slots if slot.state != "Retained"}
        for request in self._store.view(TenantNamespace).list(name):
            if intent is None:
                await self._store.commit(Write(request, request, removes=True))
            elif request.name in intent.removed - unfinished and not request.is_finalized:
                await self._store.commit(writes.update(request, request.finalized()))


def _spec_writes(
    model: type[Resource], metadata: ObjectMeta, stored: Resource | None, spec: object
) -> list[Write[Any]]:
    """Create, update or delete an object so that it has this spec. `metadata` is for a new one."""
    if spec is None:
        return [writes.delete(stored)] if stored else []
    if stored is None:
        return [writes.create(model.model_validate({"metadata": metadata, "spec": spec}))]
    return [writes.update(stored, stored.but(spec=spec))] if spec != dict(stored)["spec"] else []


def _tenant_writes(
    tenant: Tenant, previous: TenantPlanSpec | None, decided: TenantPlanSpec | None
) -> Iterator[Write[Any]]:
    """The audit records of destructive steps, and the removal of a deleted tenant's finalizer."""
    withdrawals, to_delete = [*new_withdrawals(previous, decided)], [*new_orders(previous, decided)]
    for action, slots in (("withdraw-access", withdrawals), ("delete-namespaces", to_delete)):
        if slots:
            yield writes.create(AuditRecord.of(tenant, action, some(slots, 12), result="Ordered"))
    if decided and tenant.seconds_until_forced == 0:
        detail = f"left behind on {some(list(decided.clusters), 50)}"
        yield writes.create(AuditRecord.of(tenant, "force-delete", detail))
    if decided is None or tenant.seconds_until_forced == 0:
        yield writes.update(tenant, tenant.finalized())
    elif to_delete:
        # This write changes nothing. It fails the transaction if a user has just edited the
        # tenant, perhaps to take the deletion of a namespace back.
        yield writes.update(tenant, tenant)


def _version(tenant: Tenant | None) -> object:
    return tenant and (tenant.metadata.uid, tenant.metadata.generation, is_paused(tenant))


def _planning_inputs(cluster: Cluster) -> object:
    metadata, status = cluster.metadata, cluster.status
    confirmation = metadata.annotations.get(CONFIRM_ANNOTATION)
    return metadata.uid, metadata.generation, metadata.labels, confirmation, status.id, status.ready
