"""Sharing the event loop, so that one user or tenant cannot keep it from the others.

One thread serves the API and runs the controllers. Work is timed in steps, each from one
suspension of a coroutine to the next, and charged to a `LoopShare`. After a step, its share has to
rest for a multiple of the time that the step took. A step cannot be interrupted, so a long loop
calls `pause_if_due`, and the size limits bound the steps that cannot be divided.
"""

import asyncio
import gc
import threading
import time
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")

_SLICE_SECONDS = 0.003
"""For how long a loop that can pause runs without one."""
_CREDIT_SECONDS = 0.6
"""Rest that idleness earns in advance. It pays only for steps that are shorter than a slice."""
_TENANT_SHARE = 0.2
_LIGHT_PASS_SECONDS = 0.005


class LoopShare:
    """A fraction of the event loop's time. Steps shorter than `free_below` cost nothing."""

    def __init__(self, fraction: float, free_below: float = 0) -> None:
        self._fraction = fraction
        self._free_below = free_below
        self._rested_at = 0.0
        self._queue = asyncio.Lock()

    @property
    def rest_due(self) -> float:
        return max(0, self._rested_at - time.monotonic())

    def charge(self, seconds: float) -> None:
        if seconds >= self._free_below:
            credit = _CREDIT_SECONDS if seconds < _SLICE_SECONDS else 0
            start = max(self._rested_at, time.monotonic() - seconds - credit)
            self._rested_at = start + seconds / self._fraction

    async def rest(self) -> None:
        """Waiters leave one at a time, so each is charged before the next may go on."""
        if self.rest_due or self._queue.locked():
            async with self._queue:
                while seconds := self.rest_due:  # noqa: ASYNC110
                    await asyncio.sleep(max(seconds, 0.001))


class _CpuClock(threading.local):
    """The thread's CPU time without garbage collection, which interrupts whoever is running."""

    _collecting = 0.0

    def now(self) -> float:
        return time.thread_time() - self._collecting

    def note_collection(self, phase: str, _: object) -> None:
        self._collecting += time.thread_time() * (1 if phase == "stop" else -1)


_cpu = _CpuClock()
gc.callbacks.append(_cpu.note_collection)


@dataclass
class _Timer:
    share: LoopShare | None
    step_started: float = 0


_TIMER: ContextVar[_Timer | None] = ContextVar("timer", default=None)


async def charged_to(share: LoopShare | None, work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine at a share's cost. Without a share it pauses, but never has to rest."""
    timer = _Timer(share)
    token = _TIMER.set(timer)
    try:
        return await _timed(timer, work)
    finally:
        _TIMER.reset(token)


@types.coroutine
def _timed(timer: _Timer, work: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
    """What `await work` does, with a clock around each step."""
    thrown: BaseException | None = None
    while True:
        timer.step_started, cpu_before = time.monotonic(), _cpu.now()
        try:
            awaited = work.throw(thrown) if thrown else work.send(None)
        except StopIteration as finished:
            result: T = finished.value
            return result
        finally:
            thrown = None
            if timer.share:
                timer.share.charge(_cpu.now() - cpu_before)
        try:
            yield awaited
        except BaseException as error:  # noqa: BLE001 (It is thrown into the coroutine.)
            thrown = error


def has_run_for(seconds: float) -> bool:
    """Whether the current step of work under `charged_to` has lasted that long."""
    timer = _TIMER.get()
    return timer is not None and time.monotonic() - timer.step_started > seconds


async def pause_if_due() -> None:
    """Let others run, if this step has lasted long enough or its share has to rest."""
    if has_run_for(_SLICE_SECONDS):
        await asyncio.sleep(0)
    if (timer := _TIMER.get()) and timer.share:
        await timer.share.rest()


_tenant_shares: dict[str, LoopShare] = {}
"""One for all controllers of the process, since they run on one loop."""


def fair_among_tenants(
    reconcile: Callable[[str], Coroutine[Any, Any, float | None]],
) -> Callable[[str], Awaitable[float | None]]:
    """Put a key off while its tenant has to rest. A key is `tenant` or `tenant/name`."""

    async def attempt(key: str) -> float | None:
        tenant = key.partition("/")[0]
        if tenant not in _tenant_shares:
            _tenant_shares[tenant] = LoopShare(_TENANT_SHARE, free_below=_LIGHT_PASS_SECONDS)
        share = _tenant_shares[tenant]
        return share.rest_due or await charged_to(share, reconcile(key))

    return attempt
