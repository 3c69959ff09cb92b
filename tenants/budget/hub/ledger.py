"""The hub controller that keeps each tenant's QuotaLedger.

A ledger records how much of the tenant's budget (its quota across all clusters) each slot has. A
slot is one namespace on one cluster, and its part is its share. The controller gathers what is
known of the slots from the TenantPlan (the tenant's resolved spec and clusters), the members' usage
reports and the requests of the quota webhook, which holds a create in a member while it asks for
more quota. It then takes the ledger one step further with the pure functions of
`tenants.budget.plan`, and stores the result by compare-and-swap. Its keys are tenant names.

A share is "lent" when its cluster is unreachable for too long, or an admin releases it, so that it
no longer counts against the budget. A new slot is first "surveyed": its member reports what the
namespace enforces and uses. A slot's hold is the most that it might still enforce or use. Each
entry carries a fencing token (a fence), whose epoch rises when the ledger has to start again from
what the members enforce.
"""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from federation.errors import some
from federation.kinds.audit import AuditRecord
from federation.kinds.cluster import MAX_UNKNOWN_TENANTS, Cluster
from federation.model.quantity import listed, total
from federation.model.resource import ObjectMeta
from federation.recorder import EventRecorder
from federation.runtime.controller import Controller
from federation.runtime.events import changed
from federation.store import writes
from federation.store.store import Store
from tenants.budget.plan.ledger import Observations, new_ledger, rebalance
from tenants.budget.plan.observations import observe_slots, reclaim_times
from tenants.budget.plan.reservations import with_availability
from tenants.kinds.ledger import LedgerSpec, QuotaLedger, SlotKey, cluster_of
from tenants.kinds.plan import TenantPlan
from tenants.kinds.quota import Quota
from tenants.kinds.quota_request import QuotaRequest
from tenants.kinds.report import UsageReport
from tenants.kinds.tenant import Tenant

_ORPHAN_LIFETIME = timedelta(minutes=1)
"""How long a ledger outlives its TenantPlan: time for each cluster to report the namespaces that
the tenant left behind. Until then, only the ledger shows that the name was in use."""
_TIME_TO_RECONNECT = timedelta(seconds=15)
_NEXT_STEP_SECONDS = 0.15
_QUIET_PERIOD = timedelta(seconds=2)
"""For this long after a request from the webhook, spare quota is not spread to empty slots."""
_REQUEST_LIFETIME = timedelta(seconds=10)
"""The webhook holds no request this long, so an older one was left by a server that has died."""


class _LedgerEvent(NamedTuple):
    reason: str
    audit_action: str
    message: str


class LedgerReconciler:
    def __init__(self, store: Store, recorder: EventRecorder) -> None:
        self._store = store
        self._recorder = recorder
        self._plans = store.view(TenantPlan)
        self._ledgers = store.view(QuotaLedger)
        self._reports = store.view(UsageReport)
        self._requested_at: dict[tuple[str, str], datetime] = {}
        self._quiet_at: dict[str, datetime] = {}
        self._last_saved: dict[str, LedgerSpec] = {}
        self._started = datetime.now(UTC)
        self._orphaned_at: dict[str, datetime] = {}
        self.controller = (
            Controller(
                "treasurer", self._reconcile, store, owns=store.owns, all_keys=self._ledger_names
            )
            .watches(TenantPlan)
            .watches(UsageReport, keys=lambda report: [report.tenant], when=self._report_matters)
            .resyncs_on(Cluster, when=changed(lambda cluster: cluster.status.readiness))
            .handles(QuotaLedger, self._ledger_changed)
            .handles(QuotaRequest, self._request_changed)
        )

    def _ledger_names(self) -> list[str]:
        return [name for _, name in self._ledgers.list_keys()]

    def _report_matters(self, old: UsageReport | None, new: UsageReport | None) -> object:
        ledger = self._ledgers.get(new.tenant) if new else None
        return new and ledger and (old or _first_report_matters(new, ledger.spec))

    def _ledger_changed(self, old: QuotaLedger | None, new: QuotaLedger | None) -> None:
        if old and new and self._last_saved.pop(new.name, None) == new.spec:
            # This is our own write. A further step is seldom due, and the next report takes it too.
            self.controller.queue.add_after(new.name, _NEXT_STEP_SECONDS)
        elif old:
            self.controller.queue.add(old.name)

    def _request_changed(self, old: QuotaRequest | None, new: QuotaRequest | None) -> None:
        if request := new or old:
            self._requested_at.pop((request.tenant, request.name), None)
            if new and new.status.namespaces:
                self._requested_at[request.tenant, request.name] = datetime.now(UTC)
                self._quiet_at[request.tenant] = datetime.now(UTC) + _QUIET_PERIOD
            self.controller.queue.add(request.tenant)

    async def _reconcile(self, name: str) -> float | None:
        plan, stored, now = self._plans.get(name), self._ledgers.get(name), datetime.now(UTC)
        if plan is None or plan.spec.tenant.quota is None:
            return await self._delete(stored, now) if stored else None
        self._orphaned_at.pop(name, None)
        tenant, quota = self._store.view(Tenant).get(name), plan.spec.tenant.quota
        if tenant is None or tenant.terminating:
            return None  # Its namespaces are retained as they stand, or are about to be deleted.

        before = stored.spec if stored and stored.spec.tenant_uid == plan.spec.tenant_uid else None
        assigned = filter(plan.spec.assignment, self._store.view(Cluster).list())
        clusters = {cluster.name: cluster for cluster in assigned}
        reports = {report.name: report.status for report in self._reports.list(name)}
        reclaimed, deadlines = self._reclaimed_clusters(quota, clusters, before, now)
        requests = self._open_requests(name, now)
        observations = observe_slots(plan.spec, clusters, reports, reclaimed, requests)
        deadlines += map(self._expiry, requests)
        if is_quiet := self._quiet_at.get(name, now) <= now:
            self._quiet_at.pop(name, None)
        else:
            deadlines.append(self._quiet_at[name])

        ledger = before or self._new_ledger(plan, stored, clusters, observations)
        ledger = rebalance(
            quota, _restricted_to_clusters(ledger, clusters), observations, is_quiet=is_quiet
        )
        ledger = with_availability(quota, ledger, observations)
        ledger = ledger.but(plan_generation=plan.metadata.generation)
        if ledger != before:
            await self._save(tenant, stored, ledger)
        return (min(deadlines) - now).total_seconds() if deadlines else None

    def _reclaimed_clusters(
        self, quota: Quota, clusters: dict[str, Cluster], ledger: LedgerSpec | None, now: datetime
    ) -> tuple[frozenset[str], list[datetime]]:
        """The lost clusters whose shares are lent to the rest, and when the others' will be."""
        # A cluster that came back while the hub was down must get the chance to reconnect.
        earliest = self._started + _TIME_TO_RECONNECT
        due = {name: max(time, earliest) for name, time in reclaim_times(quota, clusters).items()}
        lent = set(map(cluster_of, _lent_slots(ledger) if ledger else ()))
        reclaimed = frozenset(name for name, time in due.items() if time <= now or name in lent)
        return reclaimed, [due[name] for name in due.keys() - reclaimed]

    def _open_requests(self, tenant: str, now: datetime) -> list[QuotaRequest]:
        stored = self._store.view(QuotaRequest).list(tenant)
        waiting = (request for request in stored if request.status.namespaces)
        return [request for request in waiting if now < self._expiry(request)]

    def _expiry(self, request: QuotaRequest) -> datetime:
        """When a request stops counting. This goes by the hub's clock, as an agent's may differ."""
        received = self._requested_at.get((request.tenant, request.name), self._started)
        return received + _REQUEST_LIFETIME

    def _new_ledger(
        self,
        plan: TenantPlan,
        earlier: QuotaLedger | None,
        clusters: Mapping[str, Cluster],
        slots: Observations,
    ) -> LedgerSpec:
        """An earlier tenant of the same name may have left quotas and pods, which must count."""
        unknown = [cluster.status.unknown_tenants for cluster in clusters.values()]
        existed_before = earlier is not None or any(
            plan.name in names or len(names) >= MAX_UNKNOWN_TENANTS for names in unknown
        )
        is_new = not (existed_before or plan.spec.tenant.adopt or self._reports.list(plan.name))
        connected = {name for name, cluster in clusters.items() if cluster.status.conditions}
        return new_ledger(
            plan.spec.tenant_uid,
            max(self._store.revision, earlier.spec.fence.epoch + 1 if earlier else 0),
            empty=[slot for slot in slots if is_new and cluster_of(slot) in connected],
            awaited=slots if existed_before else (),
        ).but(clusters=_uids(clusters))

    async def _save(self, tenant: Tenant, stored: QuotaLedger | None, spec: LedgerSpec) -> None:
        if stored:
            new, events = stored.but(spec=spec), _events(stored.spec, spec)
            self._last_saved[tenant.name] = spec
        else:
            new, events = QuotaLedger(metadata=ObjectMeta(name=tenant.name), spec=spec), []
        records = (AuditRecord.of(tenant, event.audit_action, event.message) for event in events)
        await self._store.commit(writes.save(stored, new), *map(writes.create, records))
        for reason, _, message in events:
            self._recorder.record(tenant, reason, message, warning=reason == "QuotaLent")

    async def _delete(self, ledger: QuotaLedger, now: datetime) -> float | None:
        if self._plans.get(ledger.name) is None:
            left = self._orphaned_at.setdefault(ledger.name, now) + _ORPHAN_LIFETIME - now
            if left > timedelta():
                return left.total_seconds()
        await self._store.commit(writes.delete(ledger))
        self._orphaned_at.pop(ledger.name, None)
        return None


def _first_report_matters(report: UsageReport, ledger: LedgerSpec) -> bool:
    """Most first reports say only that a new, empty namespace has its share."""
    is_routine = report.status.state == "Synced" and not any(
        usage.asks or any(amount.milli for amount in usage.used.values())
        for usage in report.status.namespaces
    )
    return bool(ledger.awaited or ledger.moving_slots() or not is_routine)


def _uids(clusters: Mapping[str, Cluster]) -> dict[str, str]:
    return {name: cluster.metadata.uid for name, cluster in clusters.items()}


def _restricted_to_clusters(ledger: LedgerSpec, clusters: Mapping[str, Cluster]) -> LedgerSpec:
    """Drop the entries of clusters that have left. One that has joined again is surveyed anew."""
    uids = _uids(clusters)
    if uids == ledger.clusters:
        return ledger
    same = {name for name, uid in uids.items() if ledger.clusters.get(name) == uid}
    entries = {slot: entry for slot, entry in ledger.entries.items() if cluster_of(slot) in same}
    return ledger.but(clusters=uids, entries=entries)


def _lent_slots(ledger: LedgerSpec) -> set[SlotKey]:
    return {slot for slot, entry in ledger.entries.items() if entry.lent}


def _events(before: LedgerSpec, after: LedgerSpec) -> list[_LedgerEvent]:
    """The changes that get an Event on the tenant and an audit record."""
    was_lent, is_lent, events = _lent_slots(before), _lent_slots(after), []
    if lent := sorted(is_lent - was_lent):
        held = listed(total(after.entries[slot].hold for slot in lent)) or "an unknown amount"
        message = f"{some(lent)} may still use {held}, which no longer counts against the budget"
        events.append(_LedgerEvent("QuotaLent", "lend-quota", message))
    if returned := sorted((was_lent - is_lent) & after.entries.keys()):
        message = f"{some(returned)} counts against the budget again"
        events.append(_LedgerEvent("QuotaCounted", "count-quota", message))
    if after.fence.epoch != before.fence.epoch:
        message = f"epoch {after.fence.epoch} begins with what the members enforce"
        events.append(_LedgerEvent("QuotaEpoch", "new-quota-epoch", message))
    return events
