"""Limiting the hub's CPU time that a storm of Violations can take from other controllers.

A Violation reports that a tenant's pod breaches an SLO. Storing and acting on thousands of them
shares one event loop with the rest of the hub, so that work runs in `async with pacer.paced()`
blocks.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_IDLE_RATIO = 9
"""The seconds to wait for each second of CPU time. So a paced loop takes a tenth of a core."""


class CpuPacer:
    """Delays each block in proportion to the CPU time of the last, which is tiny on a quiet hub."""

    def __init__(self) -> None:
        self._free_at = 0.0

    @asynccontextmanager
    async def paced(self) -> AsyncIterator[None]:
        await asyncio.sleep(self._free_at - time.monotonic())
        started = time.thread_time()
        yield
        self._free_at = time.monotonic() + min(1, (time.thread_time() - started) * _IDLE_RATIO)
