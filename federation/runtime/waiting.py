"""The one polling loop, for a condition that cannot be watched."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, overload

T = TypeVar("T")


@overload
async def wait_until(
    check: Callable[[], Awaitable[T]], *, timeout: float | None, interval: float
) -> T: ...


@overload
async def wait_until(check: Callable[[], T], *, timeout: float | None, interval: float) -> T: ...


async def wait_until(check: Callable[[], Any], *, timeout: float | None, interval: float) -> Any:
    """Call `check` every `interval` seconds until its result is true, and return that result.

    After `timeout` seconds, the last result is returned although it is false, so that the caller
    can raise an error which says what it was waiting for. A running check is never interrupted.
    """
    deadline = None if timeout is None else time.monotonic() + timeout
    while True:
        result = check()
        if inspect.isawaitable(result):
            result = await result
        if result or (deadline is not None and time.monotonic() >= deadline):
            return result
        await asyncio.sleep(interval)
