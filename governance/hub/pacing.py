"""Keeping a storm of violations from taking the hub's time from tenants."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_REST = 9
"""For each second of deciding, so many are left to others."""


class Pace:
    """On a quiet hub a decision takes microseconds, and so nothing waits."""

    def __init__(self) -> None:
        self._free_at = 0.0

    @asynccontextmanager
    async def deciding(self) -> AsyncIterator[None]:
        await asyncio.sleep(self._free_at - time.monotonic())
        started = time.thread_time()
        yield
        self._free_at = time.monotonic() + min(1, (time.thread_time() - started) * _REST)
