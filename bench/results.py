"""The result of a benchmark, and waiting for an idle machine between measurements."""

import asyncio
from dataclasses import dataclass

import psutil

_QUIET_PERCENT = 25


@dataclass(frozen=True)
class Result:
    work: str
    measured: str
    target: str
    met: bool


async def quiet() -> None:
    """Wait until the CPUs are nearly idle, so that one measurement does not slow the next."""
    for _ in range(60):
        if await asyncio.to_thread(psutil.cpu_percent, 0.5) < _QUIET_PERCENT:
            return


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.1f} ms"
