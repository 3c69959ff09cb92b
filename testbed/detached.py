"""Remembering a test bed's processes, so that a later command can stop exactly those."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import orjson
import psutil

from federation.errors import TenantryError
from federation.runtime.process import Process
from testbed import kind, real_node
from testbed.waiting import wait_for

_RECORD = "processes.json"


def claim(directory: Path) -> None:
    """Mark a directory as a test bed's, so that it can be torn down even if the start fails."""
    if (directory / _RECORD).exists():
        raise TenantryError(f"{directory} has a test bed; run `tenantry testbed down` first")
    if directory.exists() and any(directory.iterdir()):
        raise TenantryError(f"{directory} is not empty, and `tenantry testbed down` would erase it")
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    remember(directory, [])


def remember(directory: Path, processes: Iterable[Process]) -> None:
    pids = (process.pid for process in processes)
    started = [[pid, psutil.Process(pid).create_time()] for pid in pids]
    (directory / _RECORD).write_bytes(orjson.dumps(started))


def tear_down(directory: Path) -> None:
    if not (directory / _RECORD).exists():
        raise TenantryError(f"there is no test bed in {directory}")
    ours: list[psutil.Process] = []
    for pid, created in orjson.loads((directory / _RECORD).read_bytes()):
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            # The ID may since have gone to somebody else's process.
            if abs(process.create_time() - created) < 2:
                ours += [process, *process.children(recursive=True)]
                if real_node.__name__ in process.cmdline():
                    process.terminate()  # It has cgroups to remove.
                    psutil.wait_procs([process], timeout=15)
    for process in ours:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    wait_for("the test bed to stop", lambda: all(map(_has_ended, ours)))
    kind.delete(directory)
    shutil.rmtree(directory)


def _has_ended(process: psutil.Process) -> bool:
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
