"""Long-lived tasks, and waking them."""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Generic, ParamSpec

P = ParamSpec("P")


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
    """Callbacks that each stay subscribed for the length of a `with` block."""

    def __init__(self) -> None:
        self._callbacks: list[Callable[P, None]] = []

    def __bool__(self) -> bool:
        return bool(self._callbacks)

    @contextmanager
    def including(self, callback: Callable[P, None]) -> Iterator[None]:
        self._callbacks.append(callback)
        try:
            yield
        finally:
            self._callbacks.remove(callback)

    def notify(self, *args: P.args, **kwargs: P.kwargs) -> None:
        for callback in self._callbacks:
            callback(*args, **kwargs)


async def until_signalled(work: Coroutine[Any, Any, None]) -> None:
    task = asyncio.create_task(work)
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
