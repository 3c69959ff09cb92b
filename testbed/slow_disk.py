"""Making a running process's disk syncs slow, with strace."""

import os
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from federation.runtime.process import Process
from testbed.waiting import wait_for


def obstacle() -> str | None:
    """Why syncs cannot be slowed on this machine, if they cannot."""
    if os.geteuid() != 0 or not shutil.which("strace"):
        return "slowing a disk needs root and strace"
    return None


@contextmanager
def slow_syncs(pid: int, seconds: float, log: Path) -> Iterator[None]:
    """Delay each fsync and fdatasync of a process that we have started."""
    calls, delay = "fsync,fdatasync", round(seconds * 1_000_000)
    options = ["-f", "-o", "/dev/null", f"--trace={calls}", f"--inject={calls}:delay_enter={delay}"]
    log.unlink(missing_ok=True)
    tracer = Process(["/usr/bin/env", "strace", *options, "-p", str(pid)], log)

    def is_attached() -> bool:
        tracer.require_alive()
        return "attached" in log.read_text()

    try:
        wait_for("strace", is_attached)
        yield
    finally:
        tracer.send(signal.SIGINT)
        tracer.stop()
