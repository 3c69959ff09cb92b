"""The loop around a reconciler: the one place that decides retries, timeouts, metrics and logs."""

import asyncio
import time
from collections import Counter as Tally
from collections.abc import Awaitable, Callable

import structlog
from prometheus_client import Counter, Gauge, Histogram

from federation.errors import TenantryError, WriteConflict
from federation.runtime.backoff import Backoff
from federation.runtime.queue import WorkQueue

Reconcile = Callable[[str], Awaitable[float | None]]
"""Bring one key to its wanted state. May return the seconds after which to look again."""

_BACKOFF = Backoff(first=0.1, longest=30)

_DEPTH = Gauge("tenantry_queue_depth", "Keys waiting for a worker.", ["controller", "cluster"])
_PASSES = Counter(
    "tenantry_reconciles", "Reconcile passes, by result.", ["controller", "cluster", "result"]
)
_DURATION = Histogram(
    "tenantry_reconcile_duration_seconds", "How long a reconcile pass takes.", ["controller"]
)

log = structlog.get_logger()


class Controller:
    def __init__(
        self,
        name: str,
        reconcile: Reconcile,
        *,
        workers: int = 8,
        cluster: str = "",
        timeout: float = 120,
        owns: Callable[[str], bool] = lambda _: True,
    ) -> None:
        """A key is passed over unless `owns` holds for its first step."""
        self._owns = owns
        self.queue = WorkQueue()
        self._name = name
        self._cluster = cluster
        self._reconcile = reconcile
        self._workers = workers
        self._timeout = timeout
        self._failures: Tally[str] = Tally()

    async def run(self) -> None:
        _DEPTH.labels(self._name, self._cluster).set_function(self.queue.__len__)
        try:
            async with asyncio.TaskGroup() as tasks:
                for number in range(self._workers):
                    tasks.create_task(self._work(), name=f"{self._name}-{number}")
        finally:
            self.queue.cancel_timers()
            _DEPTH.remove(self._name, self._cluster)

    async def _work(self) -> None:
        while True:
            key = await self.queue.take()
            if not self._owns(key.partition("/")[0]):
                self.queue.done(key)
                continue
            started = time.monotonic()
            with structlog.contextvars.bound_contextvars(controller=self._name, key=key):
                result = await self._attempt(key)
            self.queue.done(key)
            _PASSES.labels(self._name, self._cluster, result).inc()
            _DURATION.labels(self._name).observe(time.monotonic() - started)
            # A pass with nothing to do never suspends, and a run of them must not starve I/O.
            await asyncio.sleep(0)

    async def _attempt(self, key: str) -> str:
        try:
            async with asyncio.timeout(self._timeout):
                delay = await self._reconcile(key)
        except WriteConflict:
            # The store has caught up with the winner by now, so there is nothing to wait for.
            self.queue.add(key)
            return "conflict"
        except (TenantryError, TimeoutError) as error:
            log.warning("reconcile failed", error=str(error) or "timed out", retry=self._retry(key))
            return "error"
        except Exception:
            log.exception("reconcile crashed", retry=self._retry(key))
            return "error"
        self._failures.pop(key, None)
        if delay is not None:
            self.queue.add_after(key, delay)
        return "success"

    def _retry(self, key: str) -> float:
        self._failures[key] += 1
        delay = _BACKOFF.after(self._failures[key])
        self.queue.add_after(key, delay)
        return round(delay, 2)
