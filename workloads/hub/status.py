"""The hub controller that writes each Workload's status, and is its only writer.

It sums up the scheduler's WorkloadPlan (where the replicas should run) and the members'
WorkloadReports (how they are doing). It also deletes the CapacityReports of clusters that have left
the hub.
"""

from federation.fairness import fair_among_tenants
from federation.kinds.cluster import Cluster
from federation.model.conditions import Condition
from federation.recorder import EventRecorder
from federation.runtime.controller import Controller
from federation.runtime.events import changed, not_deleted
from federation.status import EventType, StatusWriter
from federation.store.store import Store
from workloads.kinds.capacity import CapacityReport
from workloads.kinds.workload import Workload
from workloads.kinds.workload_plan import WorkloadPlan, WorkloadReport
from workloads.plan.status import summarize

_DEBOUNCE_SECONDS = 0.1
_WRITES_PER_SECOND = 20
_WARNING_REASONS = ("Pending", "Misplaced", "Failed", "RolloutFailed")
_CAPACITY_CLEANUP = ""
"""The queue key for deleting CapacityReports. No Workload has it."""


class WorkloadStatusReconciler:
    def __init__(self, store: Store, recorder: EventRecorder) -> None:
        self._store = store
        self._writer = StatusWriter(store, recorder, _event_type)
        keys = WorkloadReport.workload_keys
        self.controller = (
            Controller(
                "workload-status",
                fair_among_tenants(self._reconcile),
                store,
                workers=4,
                owns=store.owns,
                all_keys=lambda: [_CAPACITY_CLEANUP],
            )
            .watches(WorkloadPlan, when=not_deleted, delay=self._debounce)
            .watches(WorkloadReport, keys, when=not_deleted, delay=self._debounce)
            .resyncs_on(Cluster, when=changed(lambda cluster: cluster.status.conditions))
        )

    def _debounce(self, _: str) -> float:
        """One write covers several reports. The wait grows with the number of busy Workloads."""
        return min(5, _DEBOUNCE_SECONDS + self.controller.queue.delayed / _WRITES_PER_SECOND)

    async def _reconcile(self, key: str) -> None:
        view = self._store.view
        if key == _CAPACITY_CLEANUP:
            stored = view(CapacityReport).list()
            orphans = (report for report in stored if not view(Cluster).get(report.name))
            await self._store.delete_all(orphans)
            return
        tenant, name = key.split("/")
        workload, plan = view(Workload).get(name, tenant), view(WorkloadPlan).get(name, tenant)
        if workload is None or plan is None or plan.spec.workload_uid != workload.metadata.uid:
            return
        involved = map(view(Cluster).get, {*plan.spec.allotments, *plan.spec.wanted})
        clusters = {cluster.name: cluster for cluster in involved if cluster}
        found = WorkloadReport.find((tenant, name), clusters, self._store)
        reports = {report.cluster: report.status for report in found}
        await self._writer.write(workload, summarize(workload, plan.spec, clusters, reports))


def _event_type(_: Workload, ready: Condition) -> EventType | None:
    return "Warning" if ready.reason in _WARNING_REASONS else None
