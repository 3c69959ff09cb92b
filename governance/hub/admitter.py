"""Letting tasks begin. One of these runs in a hub, since the budgets span the fleet."""

from contextlib import ExitStack
from datetime import UTC, datetime
from itertools import islice

from federation.kinds.cluster import Cluster
from federation.kinds.restoration import Restoration
from federation.runtime.controller import Controller
from federation.store.store import MAX_WRITES, Store
from governance.hub import metrics
from governance.hub.committing import commit_in_order, writes_for
from governance.hub.pacing import Pace
from governance.kinds.policy import GovernanceSettings
from governance.kinds.report import IsolationReport
from governance.kinds.task import IsolationTask
from governance.plan.budget import admissions

_KEY = "fleet"
_INTERVAL = 1
"""While any task waits, since the rate comes back with time alone."""


class IsolationAdmitter:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._pace = Pace()
        self._controller = Controller("isolation-gate", self._reconcile, workers=1)

    async def run(self) -> None:
        with ExitStack() as stack:
            for model in (IsolationTask, IsolationReport, GovernanceSettings, Restoration, Cluster):
                stack.enter_context(self._store.view(model).subscribed(self._wake))
            self._wake()
            await self._controller.run()

    def _wake(self, *_: object) -> None:
        self._controller.queue.add(_KEY)

    async def _reconcile(self, _: str) -> float | None:
        async with self._pace.deciding():
            if not any(each.is_waiting for each in self._store.view(IsolationTask).list()):
                return None
            found = admissions(self._store, datetime.now(UTC))
            steps = [*islice((each for each in found if not each.is_idle), MAX_WRITES)]
        await commit_in_order(self._store, map(writes_for, steps))
        for step in steps:
            metrics.count(step)
        return _INTERVAL
