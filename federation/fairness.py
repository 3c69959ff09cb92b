"""Shares the event loop fairly, so that one user or tenant cannot starve the others.

One thread serves the hub's API and runs its controllers. Each user, and each tenant's reconciles,
get a `LoopShare`: a fraction of that thread's time.

Work is measured in steps. A step lasts from one suspension of a coroutine to the next, and its CPU
time is charged to the share. The share then has to rest until its use is back to its fraction. With
a fraction of 0.2, a step of 10 ms is followed by 40 ms of rest.

A step cannot be interrupted. So a long loop calls `pause_if_due`, and the size limits on objects
bound the steps that cannot be divided.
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
"""How long a step may run before `pause_if_due` suspends it."""
_CREDIT_SECONDS = 0.6
"""A share that was idle may skip this much rest, but only for steps under `_SLICE_SECONDS`."""
_TENANT_SHARE = 0.2
_FREE_STEP_SECONDS = 0.005
"""Shorter steps of a reconcile are not charged to the tenant."""


class LoopShare:
    """A fraction of the event loop's time. Steps shorter than `free_below` cost nothing."""

    def __init__(self, fraction: float, free_below: float = 0) -> None:
        self._fraction = fraction
        self._free_below = free_below
        self._rested_at = 0.0
        self._queue = asyncio.Lock()

    @property
    def rest_due(self) -> float:
        """The seconds until this share's work may run again."""
        return max(0, self._rested_at - time.monotonic())

    def charge(self, seconds: float) -> None:
        if seconds >= self._free_below:
            credit = _CREDIT_SECONDS if seconds < _SLICE_SECONDS else 0
            start = max(self._rested_at, time.monotonic() - seconds - credit)
            self._rested_at = start + seconds / self._fraction

    async def rest(self) -> None:
        """Wait until no rest is due. Waiters resume one by one, so each is charged in turn."""
        if self.rest_due or self._queue.locked():
            async with self._queue:
                while seconds := self.rest_due:  # noqa: ASYNC110
                    await asyncio.sleep(max(seconds, 0.001))


class _CpuClock(threading.local):
    """The thread's CPU time, less garbage collection, which is not the running task's fault."""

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
    """Run a coroutine, and charge its steps to a share. With None, it pauses but never rests."""
    timer = _Timer(share)
    token = _TIMER.set(timer)
    try:
        return await _timed(timer, work)
    finally:
        _TIMER.reset(token)


@types.coroutine
def _timed(timer: _Timer, work: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
    """Drive a coroutine as `await work` would, and measure each of its steps."""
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
"""Each tenant has one share for all controllers of the process, since they run on one loop."""


def fair_among_tenants(
    reconcile: Callable[[str], Coroutine[Any, Any, float | None]],
) -> Callable[[str], Awaitable[float | None]]:
    """Wrap a reconciler to requeue a key (`tenant` or `tenant/name`) while its tenant rests."""

    async def attempt(key: str) -> float | None:
        tenant = key.partition("/")[0]
        if tenant not in _tenant_shares:
            _tenant_shares[tenant] = LoopShare(_TENANT_SHARE, free_below=_FREE_STEP_SECONDS)
        share = _tenant_shares[tenant]
        return share.rest_due or await charged_to(share, reconcile(key))

    return attempt
