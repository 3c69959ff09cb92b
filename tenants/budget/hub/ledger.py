"""The hub controller that keeps each tenant's ledger."""

from collections.abc import Mapping
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

from federation.errors import some
from federation.kinds.audit import AuditRecord
from federation.kinds.cluster import MAX_UNKNOWN_TENANTS, Cluster
from federation.model.quantity import listed, total
from federation.model.resource import ObjectMeta, Resource
from federation.recorder import EventRecorder
from federation.runtime.controller import Controller
from federation.store import writes
from federation.store.store import Store
from tenants.budget.plan.ledger import SlotObservation, balanced, opened
from tenants.budget.plan.observations import reclaim_times, sights_of
from tenants.budget.plan.reservations import with_availability
from tenants.kinds.ledger import LedgerSpec, Place, QuotaLedger, cluster_of
from tenants.kinds.plan import TenantPlan
from tenants.kinds.quota_request import QuotaRequest
from tenants.kinds.report import UsageReport
from tenants.kinds.tenant import Tenant

_REMEMBERED = timedelta(minutes=1)
"""A ledger outlives its plan until every cluster has surely listed the tenant as unknown."""
_TIME_TO_RECONNECT = timedelta(seconds=15)
_NEXT_STEP_SECONDS = 0.15
_CALM_AFTER = timedelta(seconds=2)
_REQUEST_LIFE = timedelta(seconds=10)
"""The webhook holds no request this long, so an older one was left by a server that has died."""


class LedgerReconciler:
    def __init__(self, store: Store, recorder: EventRecorder) -> None:
        self._store = store
        self._recorder = recorder
        self._plans = store.view(TenantPlan)
        self._ledgers = store.view(QuotaLedger)
        self._clusters = store.view(Cluster)
        self._reports = store.view(UsageReport)
        self._requests = store.view(QuotaRequest)
        self._requested_at: dict[tuple[str, str], datetime] = {}
        self._calm_at: dict[str, datetime] = {}
        self._last_saved: dict[str, LedgerSpec] = {}
        self._started = datetime.now(UTC)
        self._orphaned_at: dict[str, datetime] = {}
        self._controller = Controller("treasurer", self._reconcile, owns=store.owns)

    async def run(self) -> None:
        with ExitStack() as stack:
            stack.enter_context(self._plans.subscribed(self._changed))
            stack.enter_context(self._ledgers.subscribed(self._ledger_changed))
            stack.enter_context(self._reports.subscribed(self._report_changed))
            stack.enter_context(self._clusters.subscribed(self._cluster_changed))
            stack.enter_context(self._requests.subscribed(self._request_changed))
            self._resync()
            await self._controller.run()

    def _resync(self) -> None:
        for view in (self._plans, self._ledgers):
            for entry in view.entries():
                self._controller.queue.add(entry.key[1], bulk=True)

    def _changed(self, old: Resource | None, new: Resource | None) -> None:
        if changed := new or old:
            self._controller.queue.add(changed.name)

    def _ledger_changed(self, old: QuotaLedger | None, new: QuotaLedger | None) -> None:
        if old and new and self._last_saved.pop(new.name, None) == new.spec:
            # A further step is seldom due, and a report that comes meanwhile takes it too.
            self._controller.queue.add_after(new.name, _NEXT_STEP_SECONDS)
        elif old:
            self._changed(old, new)

    def _report_changed(self, old: UsageReport | None, new: UsageReport | None) -> None:
        ledger = self._ledgers.get(new.tenant) if new else None
        if new and ledger and (old or _is_eventful(new, ledger.spec)):
            self._controller.queue.add(new.tenant)

    def _request_changed(self, old: QuotaRequest | None, new: QuotaRequest | None) -> None:
        if request := new or old:
            self._requested_at.pop((request.tenant, request.name), None)
            if new and new.status.namespaces:
                self._requested_at[request.tenant, request.name] = datetime.now(UTC)
                self._calm_at[request.tenant] = datetime.now(UTC) + _CALM_AFTER
            self._controller.queue.add(request.tenant)

    def _expiry(self, request: QuotaRequest) -> datetime:
        """By the hub's own clock, since an agent's may differ."""
        return self._requested_at.get((request.tenant, request.name), self._started) + _REQUEST_LIFE

    def _cluster_changed(self, old: Cluster | None, new: Cluster | None) -> None:
        if old is None or new is None or old.status.readiness != new.status.readiness:
            self._resync()

    async def _reconcile(self, name: str) -> float | None:
        plan, ledger, moment = self._plans.get(name), self._ledgers.get(name), datetime.now(UTC)
        if plan is None or plan.spec.tenant.quota is None:
            return await self._retire(ledger, moment) if ledger else None
        self._orphaned_at.pop(name, None)
        tenant, quota = self._store.view(Tenant).get(name), plan.spec.tenant.quota
        if tenant is None or tenant.terminating:
            return None  # Its namespaces are retained as they stand, or are about to go.

        clusters = {each.name: each for each in self._clusters.list() if plan.spec.assignment(each)}
        reports = {each.name: each.status for each in self._reports.list(name)}
        # A cluster that came back while the hub was down must get the chance to say so.
        due = {
            cluster: max(time, self._started + _TIME_TO_RECONNECT)
            for cluster, time in reclaim_times(quota, clusters).items()
        }
        before = ledger.spec if ledger and ledger.spec.tenant_uid == plan.spec.tenant_uid else None
        lent = {cluster_of(at) for at, it in before.entries.items() if it.lent} if before else set()
        reclaimed = frozenset(it for it, time in due.items() if time <= moment or it in lent)
        requests = [
            it
            for it in self._requests.list(name)
            if it.status.namespaces and moment < self._expiry(it)
        ]
        sights = sights_of(plan.spec, clusters, reports, reclaimed, requests)

        books = before or self._opened(plan, ledger, clusters, sights)
        calm_at = self._calm_at.get(name, moment)
        if calm_at <= moment:
            self._calm_at.pop(name, None)
        books = balanced(quota, _on(books, clusters), sights, is_calm=calm_at <= moment)
        books = with_availability(quota, books, sights)
        books = books.but(plan_generation=plan.metadata.generation)
        if books != before:
            await self._save(tenant, ledger, books)
        upcoming = [time for cluster, time in due.items() if cluster not in reclaimed]
        upcoming += [*map(self._expiry, requests), *([calm_at] if calm_at > moment else [])]
        return (min(upcoming) - moment).total_seconds() if upcoming else None

    def _opened(
        self,
        plan: TenantPlan,
        earlier: QuotaLedger | None,
        clusters: Mapping[str, Cluster],
        sights: Mapping[Place, SlotObservation],
    ) -> LedgerSpec:
        """A tenant that was here before may still have quotas and pods, which count."""
        strangers = [each.status.unknown_tenants for each in clusters.values()]
        has_a_past = earlier is not None or any(
            plan.name in names or len(names) >= MAX_UNKNOWN_TENANTS for names in strangers
        )
        is_new = not (has_a_past or plan.spec.tenant.adopt or self._reports.list(plan.name))
        return opened(
            plan.spec.tenant_uid,
            max(self._store.revision, earlier.spec.fence.epoch + 1 if earlier else 0),
            empty=[at for at in sights if is_new and clusters[cluster_of(at)].status.conditions],
            awaited=sights if has_a_past else (),
        ).but(clusters=_uids(clusters))

    async def _save(self, tenant: Tenant, ledger: QuotaLedger | None, books: LedgerSpec) -> None:
        new = (
            ledger.but(spec=books)
            if ledger
            else QuotaLedger(metadata=ObjectMeta(name=tenant.name), spec=books)
        )
        steps = _notable_steps(ledger.spec, books) if ledger else []
        records = (AuditRecord.of(tenant, action, detail) for _, action, detail in steps)
        self._last_saved |= {tenant.name: books} if ledger else {}
        await self._store.commit(writes.save(ledger, new), *map(writes.create, records))
        for reason, _, detail in steps:
            self._recorder.record(tenant, reason, detail, warning=reason == "QuotaLent")

    async def _retire(self, ledger: QuotaLedger, moment: datetime) -> float | None:
        if self._plans.get(ledger.name) is None:
            left = self._orphaned_at.setdefault(ledger.name, moment) + _REMEMBERED - moment
            if left > timedelta():
                return left.total_seconds()
        await self._store.commit(writes.delete(ledger))
        self._orphaned_at.pop(ledger.name, None)
        return None


def _is_eventful(report: UsageReport, books: LedgerSpec) -> bool:
    """Most first reports say only that a new, empty namespace has its share."""
    is_at_rest = not any(it.draining or it.promised for it in books.entries.values())
    is_routine = report.status.state == "Synced" and not any(
        each.asks or any(amount.milli for amount in each.used.values())
        for each in report.status.namespaces
    )
    return bool(books.awaited) or not (is_at_rest and is_routine)


def _uids(clusters: Mapping[str, Cluster]) -> dict[str, str]:
    return {name: cluster.metadata.uid for name, cluster in clusters.items()}


def _on(books: LedgerSpec, clusters: Mapping[str, Cluster]) -> LedgerSpec:
    """A cluster that has left and joined again is surveyed like any other newcomer."""
    uids = _uids(clusters)
    if uids == books.clusters:
        return books
    same = {name for name, uid in uids.items() if books.clusters.get(name) == uid}
    entries = {where: entry for where, entry in books.entries.items() if cluster_of(where) in same}
    return books.but(clusters=uids, entries=entries)


def _notable_steps(before: LedgerSpec, after: LedgerSpec) -> list[tuple[str, str, str]]:
    """For each, the reason of its Event, the action of its audit record, and what to say."""
    was_lent, is_lent = (
        {at for at, it in each.entries.items() if it.lent} for each in (before, after)
    )
    steps = []
    if lent := sorted(is_lent - was_lent):
        held = listed(total(after.entries[where].hold for where in lent)) or "an unknown amount"
        detail = f"{some(lent)} may still use {held}, which no longer counts against the budget"
        steps.append(("QuotaLent", "lend-quota", detail))
    if back := sorted((was_lent - is_lent) & after.entries.keys()):
        steps.append(
            ("QuotaCounted", "count-quota", f"{some(back)} counts against the budget again")
        )
    if after.fence.epoch != before.fence.epoch:
        detail = f"epoch {after.fence.epoch} begins with what the members enforce"
        steps.append(("QuotaEpoch", "new-quota-epoch", detail))
    return steps
