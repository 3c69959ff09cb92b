"""The controller: it turns events into keys, and calls a reconciler with each key.

A controller's wiring is one declaration, as with controller-runtime's builder:

    self.controller = (
        Controller("tenant-status", self._reconcile, store, owns=store.owns)
        .watches(Tenant)
        .watches(UsageReport, keys=lambda report: [report.tenant])
        .resyncs_on(Cluster, when=changed(lambda cluster: cluster.status.conditions))
    )

A key is `name` or `namespace/name`. The queue holds each key once and gives it to one worker at a
time, so a reconciler needs no locks. A failed reconcile is retried with backoff. If an event
handler raises an exception, the controller is restarted, and so resyncs every key.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeVar, cast

import structlog
from prometheus_client import Counter, Gauge, Histogram

from federation.errors import TenantryError, WriteConflict
from federation.model.index import Key
from federation.model.resource import Resource, View, Views
from federation.runtime.backoff import Backoff
from federation.runtime.events import Events, ObjectEvents, Predicate
from federation.runtime.queue import WorkQueue
from federation.runtime.tasks import running

T = TypeVar("T")

Reconcile = Callable[[str], Awaitable[float | None]]
"""Brings one key to its desired state. It may return the seconds after which to requeue it."""

_BACKOFF = Backoff(first=0.1, longest=30)

_DEPTH = Gauge("tenantry_queue_depth", "Keys waiting for a worker.", ["controller", "cluster"])
_RECONCILES = Counter(
    "tenantry_reconciles", "Reconcile passes, by result.", ["controller", "cluster", "result"]
)
_DURATION = Histogram(
    "tenantry_reconcile_duration_seconds", "How long a reconcile pass takes.", ["controller"]
)

log = structlog.get_logger()


def queue_key(key: Key) -> str:
    """The key of an object in a controller's queue: `name`, or `namespace/name`."""
    namespace, name = key
    return f"{namespace}/{name}" if namespace else name


@dataclass(eq=False)
class Controller:
    name: str
    reconcile: Reconcile
    views: Views | None = None
    """Where a watched kind is looked up."""
    workers: int = 8
    cluster: str = ""
    """A label for the metrics."""
    timeout: float = 120
    owns: Callable[[str], bool] = lambda _: True
    """A key is skipped unless this is true of its first segment. That shards the work among the
    hub's replicas."""
    all_keys: Callable[[], Iterable[str]] = tuple
    """Lists keys for a resync, beside those of `watches`."""

    def __post_init__(self) -> None:
        self.queue = WorkQueue()
        self._key_listers = [self.all_keys]
        self._contexts: list[Callable[[], AbstractContextManager[object]]] = []
        self._start_hooks: list[Callable[[], object]] = []
        self._services: dict[str, Callable[[], Coroutine[Any, Any, None]]] = {}
        self._failures: dict[str, int] = {}

    def watches(
        self,
        source: type[T] | ObjectEvents[T],
        keys: Callable[[T], Iterable[str]] | None = None,
        *,
        when: Predicate[T] | None = None,
        delay: float | Callable[[str], float] = 0,
        bulk: bool | Callable[[T], bool] = False,
    ) -> Self:
        """Queue `keys` of the old and the new object whenever one changes and `when` passes.

        The source is a kind of the hub, or an informer. A kind that is given without `keys` is
        queued under each object's own key, and all of its objects are queued in a resync.
        `delay` is the seconds to wait, so that one reconcile covers several events.
        `bulk` queues behind all other work. It can depend on the object.
        """
        if keys is None:
            view = cast("View[Resource]", self._events_of(source))
            self._key_listers.append(lambda: map(queue_key, view.list_keys()))
        keys_of: Callable[[Any], Iterable[str]] = keys or _own_key

        def enqueue(old: T | None, new: T | None) -> None:
            if when is None or when(old, new):
                versions = [version for version in (old, new) if version is not None]
                for key in dict.fromkeys(key for version in versions for key in keys_of(version)):
                    if seconds := delay(key) if callable(delay) else delay:
                        self.queue.add_after(key, seconds)
                    else:
                        self.queue.add(key, bulk=bulk(versions[-1]) if callable(bulk) else bulk)

        return self.handles(source, enqueue)

    def resyncs_on(
        self, *sources: type[Resource] | Events, when: Predicate[Any] | None = None
    ) -> Self:
        """Queue every key whenever one of these sources has an event that `when` passes."""

        def resync(*event: Any) -> None:
            if when is None or when(*event):
                self.resync()

        for source in sources:
            self.handles(source, resync)
        return self

    def handles(
        self, source: type[Any] | Events, handler: Callable[..., None], *, replay: bool = False
    ) -> Self:
        """Call a handler with each event. This is for a handler that keeps state of its own.

        With `replay`, it is first called for each existing object, as if that had been created.
        """
        events = self._events_of(source)

        def replay_existing() -> None:
            for existing in cast("View[Any]", events).list():
                handler(None, existing)

        if replay:
            self.on_start(replay_existing)
        return self.within(partial(events.subscribed, handler))

    def on_start(self, hook: Callable[[], object]) -> Self:
        """Call this once everything is subscribed, and before the first resync."""
        self._start_hooks.append(hook)
        return self

    def within(self, context: Callable[[], AbstractContextManager[object]]) -> Self:
        """Keep this context entered for as long as the controller runs."""
        self._contexts.append(context)
        return self

    def also_runs(self, **services: Callable[[], Coroutine[Any, Any, None]]) -> Self:
        """Run other controllers or loops beside this one. If one of them fails, all stop."""
        self._services |= services
        return self

    def resync(self) -> None:
        """Queue every key, behind the keys of fresh events."""
        for list_keys in self._key_listers:
            for key in list_keys():
                self.queue.add(key, bulk=True)

    async def run(self) -> None:
        with ExitStack() as stack:
            _DEPTH.labels(self.name, self.cluster).set_function(self.queue.__len__)
            stack.callback(_DEPTH.remove, self.name, self.cluster)
            stack.callback(self.queue.cancel_timers)
            for context in self._contexts:
                stack.enter_context(context())
            for hook in self._start_hooks:
                hook()
            self.resync()
            services = {name: start() for name, start in self._services.items()}
            workers = {f"{self.name}-{number}": self._work() for number in range(self.workers)}
            async with running(**services, **workers):
                await asyncio.Future()

    def _events_of(self, source: type[Any] | Events) -> Events:
        if not isinstance(source, type):
            return source
        assert self.views, f"the controller {self.name} needs views to watch a kind"
        return self.views.view(source)

    async def _work(self) -> None:
        while True:
            key = await self.queue.take()
            try:
                if self.owns(key.partition("/")[0]):
                    with structlog.contextvars.bound_contextvars(controller=self.name, key=key):
                        started = time.monotonic()
                        result = await self._attempt(key)
                    _RECONCILES.labels(self.name, self.cluster, result).inc()
                    _DURATION.labels(self.name).observe(time.monotonic() - started)
            finally:
                self.queue.done(key)  # Also when cancelled, since a controller can be run again.
            # A reconcile with nothing to do never suspends, and many in a row must not starve I/O.
            await asyncio.sleep(0)

    async def _attempt(self, key: str) -> str:
        """Reconcile a key, and requeue it if needed. Returns the `result` label for the metrics."""
        try:
            async with asyncio.timeout(self.timeout):
                delay = await self.reconcile(key)
        except WriteConflict:
            # The cache already shows the conflicting write, so retry without a delay.
            self.queue.add(key)
            return "conflict"
        except (TenantryError, TimeoutError) as error:
            log.warning(
                "reconcile failed", error=str(error) or "timed out", retry=self._schedule_retry(key)
            )
            return "error"
        except Exception:
            log.exception("reconcile crashed", retry=self._schedule_retry(key))
            return "error"
        self._failures.pop(key, None)
        if delay is not None:
            self.queue.add_after(key, delay)
        return "success"

    def _schedule_retry(self, key: str) -> float:
        self._failures[key] = self._failures.get(key, 0) + 1
        delay = _BACKOFF.after(self._failures[key])
        self.queue.add_after(key, delay)
        return round(delay, 2)


def _own_key(resource: Resource) -> list[str]:
    return [queue_key((resource.metadata.namespace, resource.name))]
