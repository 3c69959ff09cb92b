"""The hub controller that writes the status of each Tenant and TenantNamespace.

It compares a tenant's TenantPlan (what each cluster is to do) with the UsageReports (what each has
done) and the QuotaLedger (how the budget is shared among them). It also marks the reports of a
cluster that is not Ready as stale. An alarm is a condition that warns about the budget, such as
QuotaNearLimit.

One change of a tenant brings a plan, a ledger and a report from each cluster in quick succession.
Events are therefore debounced, so that one write of the status usually covers them all.
"""

from federation.kinds.audit import AuditRecord
from federation.kinds.cluster import Cluster
from federation.model.conditions import Condition
from federation.model.resource import Resource
from federation.recorder import EventRecorder
from federation.runtime.controller import Controller
from federation.runtime.events import changed, not_deleted
from federation.status import EventType, StatusWriter
from federation.store import writes
from federation.store.store import Store
from tenants.budget.plan.status import ALARMS, TAMPERED
from tenants.hub.planner import Planner
from tenants.kinds.ledger import QuotaLedger
from tenants.kinds.plan import TenantPlan
from tenants.kinds.report import UsageReport
from tenants.kinds.tenant import Tenant, TenantStatus
from tenants.kinds.tenant_class import TenantClass
from tenants.kinds.tenant_namespace import TenantNamespace
from tenants.plan.intent import planning_blocker
from tenants.plan.status import PROGRESSING, request_status, tenant_status, unplanned_status

_TAMPERING_RECHECK_SECONDS = 60
"""The QuotaTampered condition expires with time, and no event says when."""
_TENANTS_SYNCED_PER_SECOND = 5
"""An estimate of the workers' speed, by which a backlog lengthens the delay."""
_DEBOUNCE_SECONDS, _MAX_DEBOUNCE_SECONDS = 1.0, 10.0
"""The delay while some cluster has yet to report on the current TenantPlan."""
_ANSWERED_DEBOUNCE_SECONDS = 0.02
_READY_DEBOUNCE_SECONDS = 0.3
"""The reports of a Ready tenant bring only new figures, and moving quota causes many of them."""


class StatusReconciler:
    def __init__(self, store: Store, recorder: EventRecorder, planner: Planner) -> None:
        self._store = store
        self._recorder = recorder
        self._planner = planner
        self._tenants = store.view(Tenant)
        self._plans = store.view(TenantPlan)
        self._clusters = store.view(Cluster)
        self._reports = store.view(UsageReport)
        self._writer = StatusWriter(store, recorder, _event_type)
        self.controller = (
            Controller("tenant-status", self._reconcile, store, workers=4, owns=store.owns)
            .watches(Tenant, when=not_deleted, delay=self._debounce)
            .watches(TenantPlan, when=not_deleted, delay=self._debounce)
            .watches(TenantNamespace, _tenant_name, when=not_deleted, delay=self._debounce)
            .watches(UsageReport, _tenant_name, when=not_deleted, delay=self._answer_debounce)
            .watches(QuotaLedger, _tenant_name, when=not_deleted, delay=self._answer_debounce)
            .resyncs_on(Cluster, when=changed(lambda cluster: cluster.status.conditions))
            .resyncs_on(TenantClass, when=changed(lambda class_: class_.unknown_fields))
        )
        self.controller.handles(planner.failure_changes, self.controller.queue.add)

    def _debounce(self, _: str) -> float:
        """The more tenants are being synced, the later the reports for each of them arrive."""
        backlog = self.controller.queue.delayed / _TENANTS_SYNCED_PER_SECOND
        return min(_DEBOUNCE_SECONDS + backlog, _MAX_DEBOUNCE_SECONDS)

    def _answer_debounce(self, name: str) -> float:
        """The delay is short once every cluster has answered the tenant's current plan."""
        tenant, plan = self._tenants.get(name), self._plans.get(name)
        answered = {report.name: report.status.sequence for report in self._reports.list(name)}
        assignments = plan.spec.clusters.items() if plan else ()
        if any(answered.get(cluster) != assigned.sequence for cluster, assigned in assignments):
            return self._debounce(name)
        is_current = tenant and tenant.status.observed_generation == tenant.metadata.generation
        is_ready = tenant and is_current and tenant.status.ready
        return _READY_DEBOUNCE_SECONDS if is_ready else _ANSWERED_DEBOUNCE_SECONDS

    async def _reconcile(self, name: str) -> float | None:
        await self._mark_stale_reports(name)
        tenant, plan = self._tenants.get(name), self._plans.get(name)
        if tenant is None:
            return None
        if error := planning_blocker(name, self._store) or self._planner.failure_of(tenant):
            await self._writer.write(tenant, unplanned_status(tenant, error))
            return None
        if plan is None or not plan.spec.is_from(tenant):
            return None
        stored = self._store.view(QuotaLedger).get(name)
        ledger = stored.spec if stored and stored.spec.tenant_uid == tenant.metadata.uid else None
        is_behind = ledger is None or ledger.plan_generation != plan.metadata.generation
        if plan.spec.tenant.quota and is_behind and not tenant.terminating:
            return None
        clusters = {cluster.name: cluster for cluster in self._clusters.list()}
        reports = {report.name: report.status for report in self._reports.list(name)}
        status = tenant_status(tenant, plan.spec, clusters, reports, ledger)
        await self._write_with_alarms(tenant, status)
        for request in self._store.view(TenantNamespace).list(name):
            await self._writer.write(request, request_status(request, plan.spec, reports))
        return _TAMPERING_RECHECK_SECONDS if status.holds(TAMPERED) else None

    async def _write_with_alarms(self, tenant: Tenant, status: TenantStatus) -> None:
        """Write the status, and record each budget alarm and each quota denial that is new."""
        before = {(condition.type, condition.reason) for condition in tenant.status.conditions}
        alarms = (condition for condition in status.conditions if condition.type in ALARMS)
        raised = [alarm for alarm in alarms if (alarm.type, alarm.reason) not in before]
        records = [
            writes.create(AuditRecord.of(tenant, action, alarm.message))
            for alarm in raised
            if (action := ALARMS[alarm.type])
        ]
        await self._writer.write(tenant, status, *records)
        for alarm in raised:
            self._recorder.record(tenant, alarm.type, alarm.message, warning=True)
        for denial in _denials(status) - _denials(tenant.status):
            self._recorder.record(tenant, "QuotaDenied", denial, warning=True)

    async def _mark_stale_reports(self, tenant: str) -> None:
        for report in self._reports.list(tenant):
            cluster = self._clusters.get(report.name)
            stale = cluster is None or not cluster.status.ready
            if stale != report.status.stale:
                marked = report.but(status=report.status.but(stale=stale))
                await self._store.commit(writes.update(report, marked))


def _tenant_name(resource: Resource) -> list[str]:
    return [resource.tenant or resource.name]


def _event_type(resource: Resource, ready: Condition) -> EventType | None:
    if ready.reason == PROGRESSING or not isinstance(resource, Tenant):
        return None
    is_expected = ready.status == "True" or resource.terminating or ready.reason == "RollingOut"
    return "Normal" if is_expected else "Warning"


def _denials(status: TenantStatus) -> set[str]:
    return {
        f"{shortage.owner} in {shortage.cluster}/{shortage.namespace}: {shortage.message}"
        for shortage in (status.quota.shortages if status.quota else ())
        if shortage.state == "Denied"
    }
