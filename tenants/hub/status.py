"""The hub controller that keeps each tenant's status, and marks reports as stale."""

from contextlib import ExitStack

from federation.kinds.audit import AuditRecord
from federation.kinds.cluster import Cluster
from federation.model.conditions import READY
from federation.model.resource import Resource
from federation.recorder import EventRecorder
from federation.runtime.controller import Controller
from federation.store import writes
from federation.store.store import Store
from tenants.budget.plan.status import ALARMS, TAMPERED
from tenants.kinds.ledger import QuotaLedger
from tenants.kinds.plan import TenantPlan
from tenants.kinds.report import UsageReport
from tenants.kinds.tenant import Tenant, TenantStatus
from tenants.kinds.tenant_namespace import TenantNamespace
from tenants.plan.intent import unknown_inputs
from tenants.plan.status import PROGRESSING, request_status, summarize

_TAMPERING_RECHECK = 60
_TENANTS_A_SECOND = 5
_SOON = 0.02
_WHEN_READY = 0.3
"""Then reports bring only new figures, and a quota move brings many of them."""
_PATIENCE = 1.0
"""If the awaited reports come sooner than this, one write of the status covers them all."""


class StatusReconciler:
    def __init__(self, store: Store, recorder: EventRecorder) -> None:
        self._store = store
        self._recorder = recorder
        self._tenants = store.view(Tenant)
        self._plans = store.view(TenantPlan)
        self._ledgers = store.view(QuotaLedger)
        self._clusters = store.view(Cluster)
        self._reports = store.view(UsageReport)
        self._controller = Controller("tenant-status", self._reconcile, workers=4, owns=store.owns)

    async def run(self) -> None:
        with ExitStack() as stack:
            stack.enter_context(self._tenants.subscribed(self._input_changed))
            stack.enter_context(self._plans.subscribed(self._input_changed))
            stack.enter_context(self._ledgers.subscribed(self._ledger_changed))
            stack.enter_context(self._reports.subscribed(self._report_changed))
            stack.enter_context(self._clusters.subscribed(self._cluster_changed))
            stack.enter_context(self._store.view(TenantNamespace).subscribed(self._input_changed))
            for plan in self._plans.list():
                self._controller.queue.add(plan.name, bulk=True)
            await self._controller.run()

    @property
    def _patience(self) -> float:
        """The more tenants are on their way, the later each is done."""
        return min(_PATIENCE + self._controller.queue.delayed / _TENANTS_A_SECOND, 10 * _PATIENCE)

    def _input_changed(self, _: Resource | None, new: Resource | None) -> None:
        if new:
            self._controller.queue.add_after(new.tenant or new.name, self._patience)

    def _report_changed(self, _: UsageReport | None, new: UsageReport | None) -> None:
        if new:
            self._answered(new.tenant)

    def _ledger_changed(self, _: QuotaLedger | None, new: QuotaLedger | None) -> None:
        if new:
            self._answered(new.name)

    def _answered(self, tenant: str) -> None:
        stored = self._tenants.get(tenant)
        is_current = stored and stored.status.observed_generation == stored.metadata.generation
        soon = _WHEN_READY if stored and is_current and stored.status.ready else _SOON
        self._controller.queue.add_after(tenant, soon if self._all_in(tenant) else self._patience)

    def _all_in(self, tenant: str) -> bool:
        """Whether every cluster has answered the tenant's current plan."""
        plan = self._plans.get(tenant)
        answered = {each.name: each.status.sequence for each in self._reports.list(tenant)}
        assignments = plan.spec.clusters.items() if plan else ()
        return all(answered.get(cluster) == each.sequence for cluster, each in assignments)

    def _cluster_changed(self, old: Cluster | None, new: Cluster | None) -> None:
        if old is None or new is None or old.status.conditions != new.status.conditions:
            for plan in self._plans.list():
                self._controller.queue.add(plan.name, bulk=True)

    async def _reconcile(self, name: str) -> float | None:
        await self._mark_stale_reports(name)
        tenant, plan = self._tenants.get(name), self._plans.get(name)
        if tenant is None or plan is None or not plan.spec.is_from(tenant):
            return None
        lacks_its_class = tenant.spec.class_ and not tenant.class_in(self._store)
        if lacks_its_class or unknown_inputs(name, self._store):
            return None  # The planner has said so, and the plan is only the last good one.
        ledger = self._ledgers.get(name)
        books = ledger.spec if ledger and ledger.spec.tenant_uid == plan.spec.tenant_uid else None
        is_behind = books is None or books.plan_generation != plan.metadata.generation
        if plan.spec.tenant.quota and is_behind and not tenant.terminating:
            return None
        clusters = {cluster.name: cluster for cluster in self._clusters.list()}
        reports = {report.name: report.status for report in self._reports.list(name)}
        status = summarize(tenant, plan.spec, clusters, reports, books)
        if status != tenant.status:
            await self._save(tenant, status)
        for request in self._store.view(TenantNamespace).list(name):
            if (state := request_status(request, plan.spec, reports)) != request.status:
                await self._store.commit(writes.update(request, request.but(status=state)))
        return _TAMPERING_RECHECK if status.holds(TAMPERED) else None

    async def _save(self, tenant: Tenant, status: TenantStatus) -> None:
        raised = [
            each
            for each in status.conditions
            if each.type in ALARMS and each.reason != _reason(tenant.status, each.type)
        ]
        records = [
            writes.create(AuditRecord.of(tenant, action, each.message))
            for each in raised
            if (action := ALARMS[each.type])
        ]
        await self._store.commit(writes.update(tenant, tenant.but(status=status)), *records)
        self._announce(tenant, status)
        for alarm in raised:
            self._recorder.record(tenant, alarm.type, alarm.message, warning=True)
        for shortage in _denied(status).items() - _denied(tenant.status).items():
            self._recorder.record(tenant, "QuotaDenied", ": ".join(shortage), warning=True)

    async def _mark_stale_reports(self, tenant: str) -> None:
        for report in self._reports.list(tenant):
            cluster = self._clusters.get(report.name)
            stale = cluster is None or not cluster.status.ready
            if stale != report.status.stale:
                marked = report.but(status=report.status.but(stale=stale))
                await self._store.commit(writes.update(report, marked))

    def _announce(self, tenant: Tenant, status: TenantStatus) -> None:
        before, after = tenant.status.condition(READY), status.condition(READY)
        if after and after.reason != PROGRESSING and (not before or before.reason != after.reason):
            trouble = not (status.ready or tenant.terminating or after.reason == "RollingOut")
            self._recorder.record(tenant, after.reason, after.message, warning=trouble)


def _reason(status: TenantStatus, type_: str) -> str | None:
    condition = status.condition(type_)
    return condition.reason if condition else None


def _denied(status: TenantStatus) -> dict[str, str]:
    return {
        f"{each.owner} in {each.cluster}/{each.namespace}": each.message
        for each in (status.quota.shortages if status.quota else ())
        if each.state == "Denied"
    }
