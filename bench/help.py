"""How long a person waits for `--help`."""

import asyncio
import subprocess
import time
from collections.abc import AsyncIterator
from statistics import median

from bench.results import Result, duration, quiet
from testbed.hub import TENANTRY

_ROUNDS = 21


async def help_times() -> AsyncIterator[Result]:
    await quiet()
    for command in ("--help", "serve --help"):
        taken = median([await asyncio.to_thread(_time, command) for _ in range(_ROUNDS)])
        work = f"`tenantry {command}`, median of {_ROUNDS}"
        yield Result(work, duration(taken), "< 300 ms", taken < 0.3)


def _time(command: str) -> float:
    started = time.perf_counter()
    subprocess.run([*TENANTRY, *command.split()], capture_output=True, check=True)
    return time.perf_counter() - started
