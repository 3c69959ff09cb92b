"""The hub controller that keeps each tenant's plan, and lets a deleted tenant go."""

from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from federation.errors import TooLarge, some
from federation.kinds.audit import AuditRecord
from federation.kinds.cluster import CONFIRM_ANNOTATION, Cluster
from federation.model.conditions import Finding
from federation.model.resource import UNKNOWN_FIELD, ObjectMeta
from federation.recorder import EventRecorder
from federation.rollout import is_paused
from federation.runtime.controller import Controller
from federation.runtime.tasks import running
from federation.store import writes
from federation.store.store import MAX_WRITES, Store
from federation.store.writes import Write
from tenants.hub.removal_guard import RemovalGuard
from tenants.kinds.deleted_tenant import DeletedTenant, DeletedTenantSpec
from tenants.kinds.plan import BACKLOG, TenantPlan, TenantPlanSpec
from tenants.kinds.report import UsageReport
from tenants.kinds.tenant import Tenant
from tenants.kinds.tenant_class import TenantClass
from tenants.kinds.tenant_namespace import TenantNamespace
from tenants.plan.intent import Intent, gather, unknown_inputs
from tenants.plan.planning import decide
from tenants.plan.status import PLACED
from tenants.plan.withdrawal import deletions, new_orders, new_withdrawals, with_deletions

_PROMPT = timedelta(seconds=2)


class Planner:
    def __init__(self, store: Store, recorder: EventRecorder) -> None:
        self._store = store
        self._tenants = store.view(Tenant)
        self._plans = store.view(TenantPlan)
        self._clusters = store.view(Cluster)
        self._reports = store.view(UsageReport)
        self._requests = store.view(TenantNamespace)
        self._deleted = store.view(DeletedTenant)
        self._brake = RemovalGuard(store, recorder)
        self._controller = Controller("planner", self._reconcile, owns=store.owns)

    async def run(self) -> None:
        with ExitStack() as stack:
            stack.enter_context(self._tenants.subscribed(self._tenant_changed))
            stack.enter_context(self._clusters.subscribed(self._cluster_changed))
            stack.enter_context(self._reports.subscribed(self._report_changed))
            stack.enter_context(self._requests.subscribed(self._request_changed))
            stack.enter_context(self._store.view(TenantClass).subscribed(lambda *_: self._resync()))
            self._resync()
            async with running(brake=self._brake.controller.run()):
                await self._controller.run()

    def _resync(self) -> None:
        self._brake.reconsider()
        for view in (self._tenants, self._plans, self._reports, self._requests):
            for namespace, name in (entry.key for entry in view.entries()):
                self._controller.queue.add(namespace or name, bulk=True)

    def _tenant_changed(self, old: Tenant | None, new: Tenant | None) -> None:
        if (tenant := new or old) and (tenant.terminating or _version(old) != _version(new)):
            if self._brake.tenant_changed(tenant.name):
                self._resync()
            queue = self._controller.queue
            (queue.add if old else queue.add_newcomer)(tenant.name)

    def _request_changed(self, old: TenantNamespace | None, new: TenantNamespace | None) -> None:
        if request := new or old:
            self._controller.queue.add(request.tenant)

    def _cluster_changed(self, old: Cluster | None, new: Cluster | None) -> None:
        if _planning_inputs(old) != _planning_inputs(new):
            self._resync()

    def _report_changed(self, _: UsageReport | None, report: UsageReport | None) -> None:
        """Only a withdrawal or a rollout waits for reports."""
        if report:
            plan = self._plans.get(report.tenant)
            assignment = plan.spec.clusters.get(report.name) if plan else None
            at_rest = assignment and len(assignment.namespaces("Active")) == len(assignment.slots)
            if not (
                at_rest and plan and plan.spec.rollout and plan.spec.rollout.phase == "Complete"
            ):
                self._controller.queue.add(report.tenant)

    async def _reconcile(self, name: str) -> float | None:
        tenant, plan = self._tenants.get(name), self._plans.get(name)
        tenant = None if tenant and tenant.is_finalized else tenant
        if problem := unknown_inputs(name, self._store):
            if tenant:
                await self._give_up(tenant, UNKNOWN_FIELD, problem)
            return None
        if (
            tenant
            and tenant.spec.class_
            and not tenant.class_in(self._store)
            and not tenant.terminating
        ):
            # Planning without it would silently lift every restriction that it held.
            cause = f'there is no TenantClass "{tenant.spec.class_}"'
            await self._give_up(tenant, "ClassNotFound", cause)
            return None
        previous = plan.spec if plan else None
        intent = gather(tenant, self._store, previous, self._brake.holds(name)) if tenant else None
        reports = {report.name: report.status for report in self._reports.list(name)}
        moment = datetime.now(UTC)
        decided = decide(
            intent, previous, self._clusters.list(), reports, self._store.revision, moment
        )
        record = self._deleted.get(name)
        deleted = deletions(intent, previous, record.spec if record else None)
        decided = decided and with_deletions(decided, deleted)

        batch = _plan_writes(name, plan, decided)
        if (
            tenant
            and plan is None
            and moment - (tenant.metadata.creation_timestamp or moment) > _PROMPT
        ):
            batch = [
                replace(it, after=it.after.with_metadata(annotations={BACKLOG: "true"}))
                for it in batch
            ]
        batch += _record_writes(name, record, deleted)
        if tenant:
            batch += _tenant_writes(tenant, previous, decided)
        if batch:
            await self._commit(tenant, batch)
        await self._drop_reports(name, decided)
        await self._release_requests(name, intent, decided)
        if decided and decided.rollout and decided.rollout.soak_ends:
            return (decided.rollout.soak_ends - moment).total_seconds()
        return tenant.seconds_until_forced if tenant else None

    async def _commit(self, tenant: Tenant | None, batch: list[Write[Any]]) -> None:
        try:
            await self._store.commit(*batch)
        except TooLarge as error:
            if tenant is None:
                raise
            await self._give_up(tenant, "PlanTooLarge", str(error))

    async def _give_up(self, tenant: Tenant, reason: str, cause: str) -> None:
        finding = Finding(
            PLACED,
            False,
            reason,
            f"{cause}; the last plan stays in force",
            stalls=reason == "PlanTooLarge",
        )
        generation = tenant.metadata.generation
        conditions = tenant.status.concluding([finding], generation)
        status = tenant.status.but(conditions=conditions, observed_generation=generation)
        if status != tenant.status:
            await self._store.commit(writes.update(tenant, tenant.but(status=status)))

    async def _release_requests(
        self, name: str, intent: Intent | None, decided: TenantPlanSpec | None
    ) -> None:
        """A TenantNamespace goes once it has been withdrawn, and always with its tenant."""
        assignments = decided.clusters.values() if decided else ()
        pending = {
            n for each in assignments for n, slot in each.slots.items() if slot.state != "Retained"
        }
        for request in self._requests.list(name):
            if intent is None:
                await self._store.commit(Write(request, request, removes=True))
            elif request.name in intent.given_up - pending and not request.is_finalized:
                await self._store.commit(writes.update(request, request.finalized()))

    async def _drop_reports(self, name: str, decided: TenantPlanSpec | None) -> None:
        planned = decided.clusters if decided else {}
        while spent := [each for each in self._reports.list(name) if each.name not in planned]:
            await self._store.commit(*map(writes.delete, spent[:MAX_WRITES]))


def _plan_writes(
    name: str, plan: TenantPlan | None, decided: TenantPlanSpec | None
) -> list[Write[Any]]:
    if decided is None:
        return [writes.delete(plan)] if plan else []
    if plan is None:
        return [writes.create(TenantPlan(metadata=ObjectMeta(name=name), spec=decided))]
    return [writes.update(plan, plan.but(spec=decided))] if decided != plan.spec else []


def _record_writes(
    name: str, record: DeletedTenant | None, deleted: DeletedTenantSpec | None
) -> list[Write[Any]]:
    if deleted is None or (record and record.spec == deleted):
        return []
    if record is None:
        return [writes.create(DeletedTenant(metadata=ObjectMeta(name=name), spec=deleted))]
    return [writes.update(record, record.but(spec=deleted))]


def _tenant_writes(
    tenant: Tenant, previous: TenantPlanSpec | None, decided: TenantPlanSpec | None
) -> list[Write[Any]]:
    """The audit records of destructive steps, and the release of a tenant that is deleted."""
    batch: list[Write[Any]] = []
    if places := list(new_withdrawals(previous, decided)):
        record = AuditRecord.of(tenant, "withdraw-access", some(places, 12), result="Ordered")
        batch.append(writes.create(record))
    if orders := list(new_orders(previous, decided)):
        batch.append(
            writes.create(
                AuditRecord.of(tenant, "delete-namespaces", some(orders, 12), result="Ordered")
            )
        )
    if decided and tenant.seconds_until_forced == 0:
        detail = f"left behind on {some(list(decided.clusters), 50)}"
        batch.append(writes.create(AuditRecord.of(tenant, "force-delete", detail)))
    if decided is None or tenant.seconds_until_forced == 0:
        batch.append(writes.update(tenant, tenant.finalized()))
    elif orders:
        # An order to delete must not outrun a user who takes it back at this very moment.
        batch.append(writes.update(tenant, tenant))
    return batch


def _version(tenant: Tenant | None) -> object:
    return tenant and (tenant.metadata.uid, tenant.metadata.generation, is_paused(tenant))


def _planning_inputs(cluster: Cluster | None) -> object:
    if cluster is None:
        return None
    metadata, status = cluster.metadata, cluster.status
    confirmation = metadata.annotations.get(CONFIRM_ANNOTATION)
    return metadata.uid, metadata.generation, metadata.labels, confirmation, status.id, status.ready
