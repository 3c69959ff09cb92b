"""The hub controller that keeps each tenant's plan, and lets a deleted tenant go."""

from contextlib import ExitStack
from typing import Any

from federation.errors import TooLarge, some
from federation.kinds.audit import AuditRecord
from federation.kinds.cluster import Cluster
from federation.model.conditions import Finding
from federation.model.resource import ObjectMeta
from federation.runtime.controller import Controller
from federation.store import writes
from federation.store.store import MAX_WRITES, Store
from federation.store.writes import Write
from tenants.kinds.plan import Decisions, TenantPlan
from tenants.kinds.report import UsageReport
from tenants.kinds.tenant import Tenant
from tenants.planning import decide, new_orders
from tenants.summary import PLACED


class Planner:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._tenants = store.view(Tenant)
        self._plans = store.view(TenantPlan)
        self._clusters = store.view(Cluster)
        self._reports = store.view(UsageReport)
        self._controller = Controller("planner", self._reconcile)

    async def run(self) -> None:
        with ExitStack() as stack:
            stack.enter_context(self._tenants.subscribed(self._tenant_changed))
            stack.enter_context(self._clusters.subscribed(self._cluster_changed))
            stack.enter_context(self._reports.subscribed(self._report_changed))
            self._resync()
            await self._controller.run()

    def _resync(self) -> None:
        names = [each.name for each in (*self._tenants.list(), *self._plans.list())]
        for name in names + [report.metadata.namespace for report in self._reports.list()]:
            self._controller.queue.add(name, bulk=True)

    def _tenant_changed(self, old: Tenant | None, new: Tenant | None) -> None:
        if (tenant := new or old) and (tenant.terminating or _version(old) != _version(new)):
            self._controller.queue.add(tenant.name)

    def _cluster_changed(self, old: Cluster | None, new: Cluster | None) -> None:
        if _planning_inputs(old) != _planning_inputs(new):
            self._resync()

    def _report_changed(self, _: UsageReport | None, report: UsageReport | None) -> None:
        """Only a withdrawal waits for reports."""
        if report:
            plan = self._plans.get(report.metadata.namespace)
            assignment = plan.spec.clusters.get(report.name) if plan else None
            if assignment is None or len(assignment.namespaces("Active")) < len(assignment.slots):
                self._controller.queue.add(report.metadata.namespace)

    async def _reconcile(self, name: str) -> float | None:
        tenant, plan = self._tenants.get(name), self._plans.get(name)
        tenant = None if tenant and tenant.is_finalized else tenant
        previous = plan.spec if plan else None
        reports = {report.name: report.status for report in self._reports.list(name)}
        decided = decide(tenant, previous, self._clusters.list(), reports, self._store.revision)

        batch = _plan_writes(name, plan, decided)
        if tenant:
            batch += _tenant_writes(tenant, previous, decided)
        if batch:
            await self._commit(tenant, batch)
        await self._drop_reports(name, decided)
        return tenant.seconds_until_forced if tenant else None

    async def _commit(self, tenant: Tenant | None, batch: list[Write[Any]]) -> None:
        try:
            await self._store.commit(*batch)
        except TooLarge as error:
            if tenant is None:
                raise
            finding = Finding(
                PLACED, False, "PlanTooLarge", f"{error}; the last plan stays in force"
            )
            generation = tenant.metadata.generation
            conditions = tenant.status.concluding([finding], generation)
            status = tenant.status.but(conditions=conditions, observed_generation=generation)
            if status != tenant.status:
                await self._store.commit(writes.update(tenant, tenant.but(status=status)))

    async def _drop_reports(self, name: str, decided: Decisions | None) -> None:
        planned = decided.clusters if decided else {}
        while spent := [each for each in self._reports.list(name) if each.name not in planned]:
            await self._store.commit(*map(writes.delete, spent[:MAX_WRITES]))


def _plan_writes(name: str, plan: TenantPlan | None, decided: Decisions | None) -> list[Write[Any]]:
    if decided is None:
        return [writes.delete(plan)] if plan else []
    if plan is None:
        return [writes.create(TenantPlan(metadata=ObjectMeta(name=name), spec=decided))]
    return [writes.update(plan, plan.but(spec=decided))] if decided != plan.spec else []


def _tenant_writes(
    tenant: Tenant, previous: Decisions | None, decided: Decisions | None
) -> list[Write[Any]]:
    """The audit records of destructive steps, and the release of a tenant that is deleted."""
    batch: list[Write[Any]] = []
    if orders := list(new_orders(previous, decided)):
        batch.append(writes.create(AuditRecord.of(tenant, "delete-namespaces", some(orders, 12))))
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
    return tenant and (tenant.metadata.uid, tenant.metadata.generation)


def _planning_inputs(cluster: Cluster | None) -> object:
    if cluster is None:
        return None
    return cluster.metadata.uid, cluster.metadata.labels, cluster.terminating, cluster.status.id
