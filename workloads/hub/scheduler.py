"""The hub controller that keeps each workload's plan. It makes one decision at a time."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from prometheus_client import Counter

from federation.errors import some
from federation.fairness import fair_among_tenants, has_run_for
from federation.kinds.audit import AuditRecord
from federation.kinds.cluster import Cluster
from federation.model.quantity import Amounts
from federation.model.resource import ObjectMeta, Resource
from federation.recorder import EventRecorder
from federation.rollout import is_paused
from federation.runtime.controller import Controller
from federation.store import writes
from federation.store.store import MAX_WRITES, Store
from federation.store.writes import Write
from tenants.budget.plan.reservations import with_reservations
from tenants.kinds.ledger import Place, QuotaLedger
from tenants.kinds.plan import TenantPlan
from tenants.kinds.report import UsageReport
from tenants.kinds.tenant import Tenant
from workloads.hub.cache import Key, SchedulerCache, Unsettled
from workloads.kinds.capacity import CapacityReport
from workloads.kinds.workload import Workload
from workloads.kinds.workload_move import WorkloadMove
from workloads.kinds.workload_plan import WorkloadPlan, WorkloadPlanSpec, WorkloadReport
from workloads.plan import failover
from workloads.plan.decision import decide
from workloads.plan.preparation import size_variants
from workloads.plan.snapshot import Snapshot

_EVICTIONS_AT_ONCE = 50
_EVICTIONS_A_SECOND = 5
_TIME_TO_RECONNECT = 10
_RETRY = 0.5
_PREPARATION_SECONDS = 0.02

_DECISIONS = Counter("tenantry_placements", "Changes of a workload's placement.", ["reason"])


class Scheduler:
    def __init__(self, store: Store, recorder: EventRecorder) -> None:
        self._store = store
        self._recorder = recorder
        self._workloads = store.view(Workload)
        self._plans = store.view(WorkloadPlan)
        self._board = SchedulerCache(store)
        self._wanting: set[Key] = set()
        """Those whose decision more room could change."""
        self._started = time.monotonic()
        self._evictions_paid_until = 0.0
        self._controller = Controller("scheduler", fair_among_tenants(self._reconcile), workers=1)

    async def run(self) -> None:
        subscriptions: dict[type[Resource], Any] = {
            Workload: self._workload_changed,
            WorkloadMove: self._move_changed,
            WorkloadReport: self._report_changed,
            Cluster: self._cluster_changed,
            CapacityReport: self._capacity_changed,
            TenantPlan: self._tenant_changed,
            Tenant: self._tenant_went,
            QuotaLedger: self._budget_changed,
            UsageReport: self._budget_changed,
        }
        with ExitStack() as stack:
            for model, callback in subscriptions.items():
                stack.enter_context(self._store.view(model).subscribed(callback))
            self._board.load()
            self._resync()
            await self._controller.run()

    def _add(self, key: Key, *, bulk: bool = False) -> None:
        self._controller.queue.add("/".join(key), bulk=bulk)

    def _resync(self, tenant: str | None = None) -> None:
        for view in (self._workloads, self._plans, self._store.view(WorkloadMove)):
            for entry in view.entries(tenant):
                self._add(entry.key, bulk=True)

    def _retry_the_wanting(self, tenant: str | None = None) -> None:
        for key in self._wanting:
            if tenant in (None, key[0]):
                self._controller.queue.add_after("/".join(key), _RETRY)

    def _workload_changed(self, old: Workload | None, new: Workload | None) -> None:
        if (workload := new or old) and (workload.terminating or _version(old) != _version(new)):
            self._add((workload.tenant, workload.name))

    def _move_changed(self, old: WorkloadMove | None, new: WorkloadMove | None) -> None:
        if move := new or old:
            self._add((move.tenant, move.name))

    def _report_changed(self, _: WorkloadReport | None, report: WorkloadReport | None) -> None:
        if report:
            self._add((report.tenant, report.workload), bulk=True)

    def _cluster_changed(self, old: Cluster | None, new: Cluster | None) -> None:
        if (cluster := new or old) and _inputs(old) != _inputs(new):
            self._board.cluster_changed(cluster.name, in_kind=True)
            self._resync()

    def _capacity_changed(self, old: CapacityReport | None, new: CapacityReport | None) -> None:
        if report := new or old:
            self._board.cluster_changed(report.name)
            self._retry_the_wanting()
            if _kinds_of_node(old) != _kinds_of_node(new):
                self._resync()

    def _tenant_changed(self, old: TenantPlan | None, new: TenantPlan | None) -> None:
        if plan := new or old:
            self._resync(plan.name)

    def _tenant_went(self, old: Tenant | None, new: Tenant | None) -> None:
        if old and new is None:
            self._resync(old.name)

    def _budget_changed(self, _: Resource | None, new: Resource | None) -> None:
        if new:
            self._retry_the_wanting(new.metadata.namespace or new.name)

    async def _reconcile(self, text: str) -> float | None:
        tenant, name = key = text.partition("/")[0], text.partition("/")[2]
        workload, plan = self._workloads.get(name, tenant), self._plans.get(name, tenant)
        owner = self._store.view(Tenant).get(tenant)
        self._wanting.discard(key)
        if owner is None or owner.terminating or workload is None or workload.is_finalized:
            await self._forget(key, workload if owner is None or owner.terminating else None)
            return None

        previous = plan.spec if plan else None
        try:
            scene = self._board.scene(key, workload.target_namespace, previous)
        except Unsettled:
            return _RETRY / 10
        for _ in size_variants(workload, previous, scene):
            if has_run_for(_PREPARATION_SECONDS):
                return 0  # The board keeps those that are done, and other tenants get their turn.
        if not scene.no_evictions:
            scene = replace(scene, no_evictions=self._brake())
        move = self._store.view(WorkloadMove).get(name, tenant)
        schedule = decide(workload, previous, scene, self._store.revision, move)
        if workload.terminating and _can_go(workload, schedule, scene):
            await self._let_go(key, workload, schedule)
            return None

        # Before anything is awaited, or room that comes free meanwhile would go unnoticed.
        if schedule.problem or schedule.note or schedule.home or move or _is_duplicated(schedule):
            self._wanting.add(key)
        await self._save(workload, plan, schedule, scene)
        if self._board.note(key, schedule, scene):
            self._retry_the_wanting()
        await self._drop_reports(
            key,
            [
                it
                for it in (previous.allotments if previous else ())
                if it not in schedule.allotments
            ],
        )
        if (
            move
            and schedule.move
            and schedule.move.uid == move.metadata.uid
            and schedule.move.status != move.status
        ):
            await self._store.commit(writes.update(move, move.but(status=schedule.move.status)))
        delays = [
            (it - scene.now).total_seconds()
            for it in failover.alarms(schedule, scene)
            if it > scene.now
        ]
        delays += [_RETRY] if schedule.note and self._brake() else []
        delays += filter(None, [workload.seconds_until_forced])
        return min(delays, default=None)

    def _brake(self) -> str | None:
        moment = time.monotonic()
        if moment - self._started < _TIME_TO_RECONNECT:
            return "the hub, which has just started, is reaching the clusters"
        if self._evictions_paid_until - moment > _EVICTIONS_AT_ONCE / _EVICTIONS_A_SECOND:
            return "many other workloads are being moved"
        return None

    async def _save(
        self,
        workload: Workload,
        plan: WorkloadPlan | None,
        schedule: WorkloadPlanSpec,
        scene: Snapshot,
    ) -> None:
        """The quota is reserved in the transaction that makes the decision."""
        batch: list[Write[Any]] = self._reserving(
            workload.tenant, workload.name, scene.reservations(schedule)
        )
        previous = plan.spec if plan else None
        if schedule != previous:
            metadata = ObjectMeta(name=workload.name, namespace=workload.tenant)
            batch.append(
                writes.save(
                    plan,
                    plan.but(spec=schedule)
                    if plan
                    else WorkloadPlan(metadata=metadata, spec=schedule),
                )
            )
        batch += [
            writes.create(AuditRecord.of(workload, *step, result="Ordered"))
            for step in _steps(previous, schedule)
        ]
        if batch:
            await self._store.commit(*batch)
        if previous and previous.wanted and schedule.wanted not in ({}, previous.wanted):
            reason = _reason(previous, schedule)
            _DECISIONS.labels(reason).inc()
            self._recorder.record(
                workload,
                reason,
                f"now on {_spelled(schedule.wanted)}",
                warning=reason == "FailedOver",
            )
            if reason in ("FailedOver", "Moved"):
                self._evictions_paid_until = (
                    max(self._evictions_paid_until, time.monotonic()) + 1 / _EVICTIONS_A_SECOND
                )

    def _reserving(
        self, tenant: str, name: str, amounts: Mapping[Place, Amounts]
    ) -> list[Write[Any]]:
        ledger = self._store.view(QuotaLedger).get(tenant)
        books = with_reservations(ledger.spec, name, amounts) if ledger else None
        return (
            [writes.update(ledger, ledger.but(spec=books))]
            if ledger and books != ledger.spec
            else []
        )

    async def _let_go(self, key: Key, workload: Workload, schedule: WorkloadPlanSpec) -> None:
        batch: list[Write[Any]] = [writes.update(workload, workload.finalized())]
        if schedule.allotments:
            detail = f"its objects stay on {some(list(schedule.allotments), 50)}"
            batch.append(writes.create(AuditRecord.of(workload, "abandon-workload", detail)))
        await self._store.commit(*batch)
        await self._forget(key, None)

    async def _forget(self, key: Key, orphan: Workload | None) -> None:
        """What runs in the members stays. A tenant's deletion policy alone decides about that."""
        tenant, name = key
        reports = self._store.view(WorkloadReport).entries(tenant)
        await self._drop_reports(
            key, [it.key[1].partition(".")[2] for it in reports if it.key[1].startswith(f"{name}.")]
        )
        leftovers: list[Resource | None] = [
            orphan,
            self._plans.get(name, tenant),
            self._store.view(WorkloadMove).get(name, tenant),
        ]
        batch = [Write(each, each, removes=True) for each in leftovers if each]
        if batch := batch + self._reserving(tenant, name, {}):
            await self._store.commit(*batch)
        if self._board.note(key, None, None):
            self._retry_the_wanting()

    async def _drop_reports(self, key: Key, clusters: list[str]) -> None:
        view = self._store.view(WorkloadReport)
        for at in range(0, len(clusters), MAX_WRITES):
            found = (
                view.get(WorkloadReport.name_for(key[1], it), key[0])
                for it in clusters[at : at + MAX_WRITES]
            )
            if batch := [writes.delete(each) for each in found if each]:
                await self._store.commit(*batch)


def _can_go(workload: Workload, schedule: WorkloadPlanSpec, scene: Snapshot) -> bool:
    """Where the tenant has left a cluster, the hub has no right to delete anything for it."""
    return workload.seconds_until_forced == 0 or not schedule.allotments.keys() & scene.terms.keys()


def _is_duplicated(schedule: WorkloadPlanSpec) -> bool:
    return schedule.order is not None and schedule.order.placement.strategy == "Duplicated"


def _steps(before: WorkloadPlanSpec | None, after: WorkloadPlanSpec) -> list[tuple[str, str]]:
    """The destructive ones, each as an action and its detail."""
    if before is None:
        return []
    steps = []
    earlier = before.allotments
    if removed := [
        it
        for it, each in after.allotments.items()
        if each.removing and it in earlier and not earlier[it].removing
    ]:
        steps.append(("remove-replicas", some(removed, 12)))
    if after.failovers != before.failovers:
        steps.append(("fail-over", f"from {_spelled(before.wanted)} to {_spelled(after.wanted)}"))
    phases = [each.move.status.phase if each.move else None for each in (before, after)]
    if after.move and phases[0] != phases[1] and phases[1] in ("Stopping", "Completed"):
        action = "stop-writers" if phases[1] == "Stopping" else "cut-over"
        steps.append((action, f"from {after.move.source} to {after.move.target}"))
    return steps


def _reason(before: WorkloadPlanSpec, after: WorkloadPlanSpec) -> str:
    if after.order != before.order:
        return "Rescheduled"
    if after.failovers != before.failovers:
        return "FailedOver"
    return "FailedBack" if before.home and not after.home else "Moved"


def _spelled(counts: Mapping[str, int]) -> str:
    return some([f"{name} ({count})" for name, count in counts.items()], 12)


def _version(workload: Workload | None) -> object:
    return workload and (workload.metadata.uid, workload.metadata.generation, is_paused(workload))


def _inputs(cluster: Cluster | None) -> object:
    if cluster is None:
        return None
    metadata, status = cluster.metadata, cluster.status
    offered = (
        status.apis,
        status.storage_classes,
        status.default_storage_class,
        status.runtime_classes,
    )
    return metadata.uid, metadata.generation, metadata.labels, status.readiness, offered


def _kinds_of_node(report: CapacityReport | None) -> object:
    return report and [each.but(free=[]) for each in report.status.groups]
