"""The hub controller that keeps each workload's status."""

from contextlib import ExitStack

from federation.fairness import fair_among_tenants
from federation.kinds.cluster import Cluster
from federation.model.conditions import READY
from federation.recorder import EventRecorder
from federation.runtime.controller import Controller
from federation.store import writes
from federation.store.store import Store
from workloads.kinds.capacity import CapacityReport
from workloads.kinds.workload import Workload
from workloads.kinds.workload_plan import WorkloadPlan, WorkloadReport
from workloads.plan.status import summarize

_PATIENCE = 0.1
_WORKLOADS_A_SECOND = 20
_TROUBLE = ("Pending", "Misplaced", "Failed", "RolloutFailed")


class WorkloadStatusReconciler:
    def __init__(self, store: Store, recorder: EventRecorder) -> None:
        self._store = store
        self._recorder = recorder
        self._plans = store.view(WorkloadPlan)
        self._reports = store.view(WorkloadReport)
        self._clusters = store.view(Cluster)
        self._controller = Controller(
            "workload-status", fair_among_tenants(self._reconcile), workers=4, owns=store.owns
        )

    async def run(self) -> None:
        with ExitStack() as stack:
            stack.enter_context(self._plans.subscribed(self._plan_changed))
            stack.enter_context(self._reports.subscribed(self._report_changed))
            stack.enter_context(self._clusters.subscribed(self._cluster_changed))
            self._cluster_changed(None, None)
            await self._controller.run()

    def _soon(self, tenant: str, name: str) -> None:
        """One write covers several reports, and the more is going on, the more it covers."""
        queue = self._controller.queue
        queue.add_after(f"{tenant}/{name}", min(5, _PATIENCE + queue.delayed / _WORKLOADS_A_SECOND))

    def _plan_changed(self, _: WorkloadPlan | None, plan: WorkloadPlan | None) -> None:
        if plan:
            self._soon(plan.tenant, plan.name)

    def _report_changed(self, _: WorkloadReport | None, report: WorkloadReport | None) -> None:
        if report:
            self._soon(report.tenant, report.workload)

    def _cluster_changed(self, old: Cluster | None, new: Cluster | None) -> None:
        if old is None or new is None or old.status.conditions != new.status.conditions:
            for entry in self._plans.entries():
                self._controller.queue.add("/".join(entry.key), bulk=True)
            self._controller.queue.add("")

    async def _reconcile(self, key: str) -> None:
        if not key:
            await self._drop_capacity_of_those_that_left()
            return
        tenant, name = key.split("/")
        workload, plan = self._store.view(Workload).get(name, tenant), self._plans.get(name, tenant)
        if workload is None or plan is None or plan.spec.workload_uid != workload.metadata.uid:
            return
        clusters = {
            it: found
            for it in {*plan.spec.allotments, *plan.spec.wanted}
            if (found := self._clusters.get(it))
        }
        reports = (self._reports.get(WorkloadReport.name_for(name, it), tenant) for it in clusters)
        status = summarize(
            workload, plan.spec, clusters, {it.cluster: it.status for it in reports if it}
        )
        if status != workload.status:
            await self._store.commit(writes.update(workload, workload.but(status=status)))
            before, after = workload.status.condition(READY), status.condition(READY)
            if (
                after
                and after.reason in _TROUBLE
                and not (before and before.reason == after.reason)
            ):
                self._recorder.record(workload, after.reason, after.message, warning=True)

    async def _drop_capacity_of_those_that_left(self) -> None:
        for report in self._store.view(CapacityReport).list():
            if self._clusters.get(report.name) is None:
                await self._store.commit(writes.delete(report))
