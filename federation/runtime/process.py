"""Runs child processes, such as etcd and OPA, so that they do not outlive this process.

`Process` is a long-running program that logs to a file. `completed` runs a short one, and returns
its output.
"""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from federation.errors import TenantryError

_KILL_AFTER_SECONDS = 2

# Runs in the child, then becomes the program. A `preexec_fn` would do the same without a second
# interpreter, but is unsafe in a process that has threads, as gRPC's have.
_DIE_WITH_PARENT = """
import ctypes, os, signal, sys
PR_SET_PDEATHSIG = 1
ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
if os.getppid() == int(sys.argv[1]):
    os.execv(sys.argv[2], sys.argv[2:])
"""


class Exited(TenantryError):
    """A process that should be running has ended."""


class Process:
    def __init__(
        self,
        command: Sequence[str | Path],
        log: Path,
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        detached: bool = False,
    ) -> None:
        """Start a program. On Linux it is killed when we die, however we die, unless detached."""
        self.log = log
        if sys.platform == "linux" and not detached:
            command = [sys.executable, "-IS", "-c", _DIE_WITH_PARENT, str(os.getpid()), *command]
        with log.open("ab") as output:
            # In its own session it misses the terminal's Ctrl-C, so that we decide when it stops.
            self._child = subprocess.Popen(
                command,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def exit_code(self) -> int | None:
        return self._child.poll()

    def require_alive(self) -> None:
        if self.exit_code is not None:
            lines = self.log.read_text(errors="replace").strip().splitlines() or ["no output"]
            raise Exited(
                f"{self.log.stem} exited with status {self.exit_code}: {lines[-1]} (see {self.log})"
            )

    def send(self, number: signal.Signals) -> None:
        self._child.send_signal(number)

    def stop(self, grace: float = 10) -> None:
        self._child.terminate()
        try:
            self._child.wait(grace)
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()


async def completed(
    command: Sequence[str | Path], given: bytes = b"", cwd: str | None = None
) -> subprocess.CompletedProcess[bytes]:
    """Run a program, with `given` as its standard input, until it ends or we are cancelled.

    asyncio's own subprocesses would fork this process, and gRPC's threads do not survive that.
    """
    pipe = subprocess.PIPE
    child = subprocess.Popen(  # noqa: ASYNC220
        command, cwd=cwd, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
    )
    with ThreadPoolExecutor(1) as thread:  # The default executor is needed for DNS lookups.
        waiting = asyncio.wrap_future(thread.submit(child.communicate, given))
        try:
            output, errors = await asyncio.shield(waiting)
        finally:
            child.terminate()
            await asyncio.wait([waiting], timeout=_KILL_AFTER_SECONDS)
            child.kill()
    return subprocess.CompletedProcess(command, child.returncode, output, errors)
