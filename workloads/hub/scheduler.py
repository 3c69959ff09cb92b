"""The scheduler: the hub controller that decides on which clusters each Workload runs.

For each Workload it takes a snapshot of the fleet, calls the pure function `decide`, and stores the
result as the Workload's WorkloadPlan. The plan has one allotment for each cluster, which says what
that cluster is to run. The members' deployers carry the allotments out and report back, and each
report brings the Workload here again. The Workload's status is written by another controller.

One replica of the hub runs the scheduler, with one worker, so each decision sees all earlier ones.
Two things keep decisions from counting on the same resources. Room on nodes is held in memory by
`SchedulerCache`. Quota is reserved in the tenant's QuotaLedger, in the transaction that stores the
plan, so a concurrent change to the ledger makes that write fail and the decision is made again.

A Workload that could use more room is remembered, and requeued whenever capacity or quota changes.
Evictions are rate-limited, and paused while a hub that has just started reconnects to its members.
"""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from prometheus_client import Counter

from federation.errors import some
from federation.fairness import fair_among_tenants, has_run_for
from federation.kinds.audit import AuditRecord
from federation.kinds.cluster import Cluster
from federation.model.index import Key
from federation.model.quantity import Amounts
from federation.model.resource import ObjectMeta, Resource
from federation.recorder import EventRecorder
from federation.rollout import is_paused
from federation.runtime.controller import Controller, queue_key
from federation.runtime.events import changed, not_deleted
from federation.store import writes
from federation.store.store import Store
from federation.store.writes import Write
from tenants.budget.plan.reservations import with_reservations
from tenants.kinds.ledger import QuotaLedger, SlotKey
from tenants.kinds.plan import TenantPlan
from tenants.kinds.report import UsageReport
from tenants.kinds.tenant import Tenant
from workloads.hub.cache import LedgerBehind, SchedulerCache
from workloads.kinds.capacity import CapacityReport
from workloads.kinds.workload import Workload
from workloads.kinds.workload_move import WorkloadMove
from workloads.kinds.workload_plan import WorkloadPlan, WorkloadPlanSpec, WorkloadReport
from workloads.plan import changes
from workloads.plan.decision import decide, size_variants
from workloads.plan.failover import seconds_until_next_deadline
from workloads.plan.snapshot import Snapshot

_EVICTION_BURST = 50
"""How many Workloads may be moved off clusters at once, before the rate below applies."""
_EVICTIONS_PER_SECOND = 5
_RECONNECT_SECONDS = 10
"""For this long after the scheduler starts, nothing is evicted."""
_RETRY_SECONDS = 0.5
_MAX_SIZING_SECONDS = 0.02
"""How long a reconcile may patch and size manifests before it yields to other Workloads."""
_REWORDING_SECONDS = 10
"""The least time between two writes of a plan that change only its messages."""

_DECISIONS = Counter("tenantry_placements", "Changes of a workload's placement.", ["reason"])


class _EvictionLimiter:
    """A token bucket for the Workloads that are moved off clusters."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._full_again_at = 0.0

    def count(self) -> None:
        self._full_again_at = max(self._full_again_at, time.monotonic()) + 1 / _EVICTIONS_PER_SECOND

    def pause(self) -> str | None:
        """Why nothing may be evicted just now."""
        if time.monotonic() - self._started < _RECONNECT_SECONDS:
            return "the hub, which has just started, is reaching the clusters"
        if self._full_again_at - time.monotonic() > _EVICTION_BURST / _EVICTIONS_PER_SECOND:
            return "many other workloads are being moved"
        return None


class Scheduler:
    def __init__(self, store: Store, recorder: EventRecorder) -> None:
        self._store = store
        self._recorder = recorder
        self._plans = store.view(WorkloadPlan)
        self._cache = SchedulerCache(store)
        self._evictions = _EvictionLimiter()
        self._waiting: set[Key] = set()
        """Workloads to requeue when capacity or quota is freed."""
        self._reworded_at: dict[Key, float] = {}
        reconcile = fair_among_tenants(self._reconcile)
        self.controller = (
            Controller("scheduler", reconcile, store, workers=1, all_keys=self._keys)
            .on_start(self._load_cache)
            .handles(Cluster, self._invalidate_cluster)
            .handles(CapacityReport, self._invalidate_capacity)
            .watches(Workload, when=changed(_workload_inputs))
            .watches(WorkloadMove)
            .watches(WorkloadReport, WorkloadReport.workload_keys, when=not_deleted, bulk=True)
            .watches(TenantPlan, lambda plan: self._keys(plan.name), bulk=True)
            .watches(Tenant, lambda tenant: self._keys(tenant.name), when=_deleted, bulk=True)
            .watches(QuotaLedger, self._waiting_for_quota, when=not_deleted, delay=_RETRY_SECONDS)
            .watches(UsageReport, self._waiting_for_quota, when=not_deleted, delay=_RETRY_SECONDS)
            .resyncs_on(Cluster, when=_cluster_inputs_changed)
            .resyncs_on(CapacityReport, when=changed(_node_shapes))
        )

    def _keys(self, tenant: str | None = None) -> list[str]:
        views = (self._store.view(Workload), self._plans, self._store.view(WorkloadMove))
        return [queue_key(key) for view in views for key in view.list_keys(tenant)]

    def _waiting_for_quota(self, ledger_or_report: Resource) -> list[str]:
        tenant = ledger_or_report.metadata.namespace or ledger_or_report.name
        return [queue_key(key) for key in self._waiting if key[0] == tenant]

    def _requeue_waiting(self) -> None:
        for key in self._waiting:
            self.controller.queue.add_after(queue_key(key), _RETRY_SECONDS)

    def _load_cache(self) -> None:
        for plan in self._plans.list():
            self._cache.load(plan)

    def _invalidate_cluster(self, old: Cluster | None, new: Cluster | None) -> None:
        if (cluster := new or old) and _cluster_inputs_changed(old, new):
            self._cache.cluster_changed(cluster.name)

    def _invalidate_capacity(self, old: CapacityReport | None, new: CapacityReport | None) -> None:
        if report := new or old:
            self._cache.capacity_changed(report.name)
            self._requeue_waiting()

    async def _reconcile(self, queued: str) -> float | None:
        tenant, name = queued.split("/", 1)
        key, view = (tenant, name), self._store.view
        workload, owner = view(Workload).get(name, tenant), view(Tenant).get(tenant)
        self._waiting.discard(key)
        if owner is None or owner.terminating:
            await self._forget(key, orphan=workload)
            return None
        if workload is None or workload.is_finalized:
            await self._forget(key)
            return None

        stored, move = self._plans.get(name, tenant), view(WorkloadMove).get(name, tenant)
        previous = stored.spec if stored else None
        try:
            snapshot = self._cache.snapshot(key, workload.target_namespace, previous)
        except LedgerBehind:
            return _RETRY_SECONDS / 10
        for _ in size_variants(workload, previous, snapshot):
            if has_run_for(_MAX_SIZING_SECONDS):
                return 0  # The cache keeps what is done, and other tenants get their turn.
        pause = snapshot.eviction_pause or self._evictions.pause()
        snapshot = replace(snapshot, eviction_pause=pause)
        plan = decide(workload, previous, snapshot, self._store.revision, move)
        if workload.terminating and _can_finalize(workload, plan, snapshot):
            await self._finalize(workload, plan)
            await self._forget(key)
            return None

        # This comes before any await, or room that is freed meanwhile would go unnoticed.
        if move or _could_use_more_room(plan):
            self._waiting.add(key)
        if previous and (wait := self._rewording_delay(key, previous, plan)):
            plan = previous
            self.controller.queue.add_after(queued, wait)
        await self._save(workload, stored, plan, snapshot)
        if self._cache.assume(key, plan, snapshot):
            self._requeue_waiting()
        left = previous.allotments.keys() - plan.allotments.keys() if previous else ()
        await self._store.delete_all(WorkloadReport.find(key, left, self._store))
        planned = plan.move
        if move and planned and planned.uid == move.metadata.uid and planned.status != move.status:
            await self._store.commit(writes.update(move, move.but(status=planned.status)))
        retry = _RETRY_SECONDS if plan.note and self._evictions.pause() else None
        delays = (seconds_until_next_deadline(plan, snapshot), retry, workload.seconds_until_forced)
        return min(filter(None, delays), default=None)

    def _rewording_delay(self, key: Key, old: WorkloadPlanSpec, new: WorkloadPlanSpec) -> float:
        """The seconds to wait before storing a plan in which only the messages have changed.

        Messages quote what is free, which keeps changing.
        """
        is_reworded = (old.problem, old.note) != (new.problem, new.note)
        if not is_reworded or old != new.but(problem=old.problem, note=old.note):
            return 0
        now = time.monotonic()
        if key in self._reworded_at and (due := self._reworded_at[key] + _REWORDING_SECONDS) > now:
            return due - now
        self._reworded_at[key] = now
        return 0

    async def _save(
        self,
        workload: Workload,
        stored: WorkloadPlan | None,
        plan: WorkloadPlanSpec,
        snapshot: Snapshot,
    ) -> None:
        """Store the plan, its quota reservations and its audit records in one transaction."""
        batch = self._ledger_writes(workload.tenant, workload.name, snapshot.reservations(plan))
        if stored is None:
            metadata = ObjectMeta(name=workload.name, namespace=workload.tenant)
            batch.append(writes.save(None, WorkloadPlan(metadata=metadata, spec=plan)))
        elif plan != stored.spec:
            batch.append(writes.save(stored, stored.but(spec=plan)))
            for action, detail in changes.destructive_steps(stored.spec, plan):
                record = AuditRecord.of(workload, action, detail, result="Ordered")
                batch.append(writes.create(record))
        if batch:
            await self._store.commit(*batch)
        if stored and (reason := changes.placement_change(stored.spec, plan)):
            _DECISIONS.labels(reason).inc()
            message = f"now on {changes.listed_counts(plan.wanted)}"
            self._recorder.record(workload, reason, message, warning=reason == "FailedOver")
            if reason in ("FailedOver", "Moved"):
                self._evictions.count()

    def _ledger_writes(
        self, tenant: str, name: str, amounts: Mapping[SlotKey, Amounts]
    ) -> list[Write[Any]]:
        """The write, if one is needed, that replaces a Workload's reservations in the ledger."""
        ledger = self._store.view(QuotaLedger).get(tenant)
        if ledger and (spec := with_reservations(ledger.spec, name, amounts)) != ledger.spec:
            return [writes.update(ledger, ledger.but(spec=spec))]
        return []

    async def _finalize(self, workload: Workload, plan: WorkloadPlanSpec) -> None:
        batch: list[Write[Any]] = [writes.update(workload, workload.finalized())]
        if plan.allotments:
            detail = f"its objects stay on {some(list(plan.allotments), 50)}"
            batch.append(writes.create(AuditRecord.of(workload, "abandon-workload", detail)))
        await self._store.commit(*batch)

    async def _forget(self, key: Key, orphan: Workload | None = None) -> None:
        """Delete the hub's records of a Workload, and the Workload too if its tenant is going.

        What runs in the members stays. Only the tenant's deletion policy decides about that.
        """
        tenant, name = key
        prefix = WorkloadReport.name_for(name, "")
        names = (report for _, report in self._store.view(WorkloadReport).list_keys(tenant))
        clusters = [report.removeprefix(prefix) for report in names if report.startswith(prefix)]
        await self._store.delete_all(WorkloadReport.find(key, clusters, self._store))
        move = self._store.view(WorkloadMove).get(name, tenant)
        records: list[Resource | None] = [orphan, self._plans.get(name, tenant), move]
        removals = [Write(record, record, removes=True) for record in records if record]
        if batch := removals + self._ledger_writes(tenant, name, {}):
            await self._store.commit(*batch)
        self._reworded_at.pop(key, None)
        if self._cache.forget(key):
            self._requeue_waiting()


def _deleted(_old: Tenant | None, new: Tenant | None) -> bool:
    return new is None


def _can_finalize(workload: Workload, plan: WorkloadPlanSpec, snapshot: Snapshot) -> bool:
    """Clusters that the tenant has left are not waited for: the hub may delete nothing there."""
    is_withdrawn = plan.allotments.keys().isdisjoint(snapshot.tenant_rules)
    return is_withdrawn or workload.seconds_until_forced == 0


def _could_use_more_room(plan: WorkloadPlanSpec) -> bool:
    """Whether it is unplaced, misplaced or failed over, or is duplicated on all that fit it."""
    is_duplicated = plan.order and plan.order.placement.strategy == "Duplicated"
    return bool(plan.problem or plan.note or plan.home or is_duplicated)


def _workload_inputs(workload: Workload) -> object:
    """Any change counts while it is being deleted, since an annotation can force the deletion."""
    metadata = workload.metadata
    version = metadata.resource_version if workload.terminating else None
    return metadata.uid, metadata.generation, is_paused(workload), version


def _cluster_inputs(cluster: Cluster) -> object:
    metadata, status = cluster.metadata, cluster.status
    classes = status.storage_classes, status.default_storage_class, status.runtime_classes
    configuration = metadata.uid, metadata.generation, metadata.labels
    return configuration, status.readiness, status.apis, classes


_cluster_inputs_changed = changed(_cluster_inputs)


def _node_shapes(report: CapacityReport) -> object:
    return [group.but(free=[]) for group in report.status.groups]
