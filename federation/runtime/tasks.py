"""Running long-lived asyncio tasks, restarting them, and notifying them of events."""

import asyncio
import signal
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any, Generic, NoReturn, ParamSpec

import structlog
from prometheus_client import Counter

from federation.errors import TenantryError
from federation.runtime.backoff import Backoff

P = ParamSpec("P")

_RESTART_BACKOFF = Backoff(first=0.1, longest=10)
_HEALTHY_AFTER_SECONDS = 30
"""A controller that ran this long before it failed starts again with the shortest backoff."""

_HANDLER_FAILURES = Counter(
    "tenantry_handler_failures", "Exceptions in the handlers of watch events.", ["handler"]
)
_RESTARTS = Counter("tenantry_controller_restarts", "Restarts after a failure.", ["controller"])
_handler_failed: ContextVar[asyncio.Event | None] = ContextVar("handler_failed", default=None)

log = structlog.get_logger()


class HandlerFailed(TenantryError):
    """An event handler raised an exception, so its owner has missed an event and must resync."""


@asynccontextmanager
async def running(**services: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run named services for as long as the block lasts. If one fails, the block is interrupted.

    A lone failure is raised as itself, so that callers can catch it by its type.
    """
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(service, name=name) for name, service in services.items()]
            yield
            for task in tasks:
                task.cancel()
    except BaseExceptionGroup as failures:
        if len(failures.exceptions) > 1:
            raise
        raise failures.exceptions[0] from failures.exceptions[0].__cause__


@asynccontextmanager
async def interrupted_by_failed_handlers() -> AsyncIterator[None]:
    """Raise `HandlerFailed` from the block when a handler that was subscribed within it fails.

    That includes handlers of the tasks that the block starts, unless a nested block covers them.
    """
    failed = asyncio.Event()

    async def interrupt() -> NoReturn:
        await failed.wait()
        raise HandlerFailed("an event handler failed; see the log")

    token = _handler_failed.set(failed)
    try:
        async with running(handlers=interrupt()):
            yield
    finally:
        _handler_failed.reset(token)


async def restarted_on_failure(name: str, start: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Run a controller, and start it again if it or one of its handlers fails.

    A controller begins by listing what it watches, so the restart makes up for missed events.
    """
    failures = 0
    _RESTARTS.labels(name)  # An alert on its increase sees the first restart only after a 0.
    while True:
        started = time.monotonic()
        try:
            async with interrupted_by_failed_handlers():
                return await start()
        except HandlerFailed:
            log.warning("restarting a controller whose handler failed", controller=name)
        except Exception:
            log.exception("restarting a controller that crashed", controller=name)
        _RESTARTS.labels(name).inc()
        failures = 1 if time.monotonic() - started > _HEALTHY_AFTER_SECONDS else failures + 1
        await asyncio.sleep(_RESTART_BACKOFF.after(failures))


async def stop(task: asyncio.Task[None]) -> None:
    """Cancel a task and wait until it has cleaned up."""
    task.cancel()
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()


class Signal:
    """Wakes whoever is waiting at the moment. Waiters check their own condition in a loop."""

    def __init__(self) -> None:
        self._waiters: set[asyncio.Future[None]] = set()

    def notify(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def wait(self, timeout: float | None = None) -> None:
        """Return on the next notification, or when the time is up."""
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.add(waiter)
        try:
            await asyncio.wait([waiter], timeout=timeout)
        finally:
            self._waiters.remove(waiter)


class Subscribers(Generic[P]):
    """Callbacks that each stay subscribed for the length of a `with` block.

    An exception in one is logged and counted, and reaches neither the notifier nor the others.
    Its subscriber learns of it through `interrupted_by_failed_handlers`.
    """

    def __init__(self) -> None:
        self._callbacks: list[tuple[Callable[P, None], asyncio.Event | None]] = []

    def __bool__(self) -> bool:
        return bool(self._callbacks)

    @contextmanager
    def subscribed(self, callback: Callable[P, None]) -> Iterator[None]:
        subscription = callback, _handler_failed.get()
        self._callbacks.append(subscription)
        try:
            yield
        finally:
            self._callbacks.remove(subscription)

    def notify(self, *args: P.args, **kwargs: P.kwargs) -> None:
        for callback, failed in self._callbacks:
            try:
                callback(*args, **kwargs)
            except Exception:
                handler = getattr(callback, "__qualname__", type(callback).__name__)
                log.exception("an event handler failed", handler=handler)
                _HANDLER_FAILURES.labels(handler).inc()
                if failed:
                    failed.set()


async def until_signalled(work: Coroutine[Any, Any, None]) -> None:
    """Run the work until it ends, or until SIGINT or SIGTERM cancels it."""
    task = asyncio.create_task(work)
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
