"""The hub controller that lets waiting IsolationTasks begin, as far as the isolation limits allow.

An IsolationTask throttles, cuts off, pauses or kills pods that breach an SLO. The limits cap how
many pods are isolated at once, and how many isolations begin each minute in the whole fleet. So
only one replica of the hub runs this controller, and a reconcile considers all tasks together.

`admissions` decides a step for each waiting task: to begin, defer or complete it. This module
commits those steps. Its `CpuPacer` spaces out reconciles that take much CPU time.
"""

from datetime import UTC, datetime
from itertools import islice

from federation.kinds.cluster import Cluster
from federation.kinds.restoration import Restoration
from federation.runtime.controller import Controller
from federation.store.store import MAX_WRITES, Store
from governance.hub import metrics
from governance.hub.committing import commit_in_order, writes_for
from governance.hub.pacing import CpuPacer
from governance.kinds.policy import GovernanceSettings
from governance.kinds.report import IsolationReport
from governance.kinds.task import IsolationTask
from governance.plan.isolation_limits import admissions

_RECHECK_SECONDS = 1
"""How often to reconcile while any task waits, since the rate limit frees up without an event."""


class IsolationAdmitter:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._pacer = CpuPacer()
        self.controller = Controller(
            "isolation-gate", self._reconcile, store, workers=1, all_keys=lambda: ["fleet"]
        ).resyncs_on(IsolationTask, IsolationReport, GovernanceSettings, Restoration, Cluster)

    async def _reconcile(self, _: str) -> float | None:
        async with self._pacer.paced():
            if not any(task.is_waiting for task in self._store.view(IsolationTask).list()):
                return None
            decided = admissions(self._store, datetime.now(UTC))
            steps = [*islice((step for step in decided if not step.changes_nothing), MAX_WRITES)]
        await commit_in_order(self._store, map(writes_for, steps))
        for step in steps:
            metrics.count_step(step)
        return _RECHECK_SECONDS
