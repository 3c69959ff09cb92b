"""Runs the hub's slow parsing and YAML writing in a child process.

PyYAML needs over a second for a large body and cannot be paused. In a thread it would still hold
the GIL and stall the event loop. So the hub starts the module `conversion` as a program when it
first needs it, and starts it again if it has died.
"""

import asyncio
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import orjson

from federation.api import conversion
from federation.api.conversion import MAX_CPU_SECONDS, Job, read_frame, write_frames
from federation.errors import BadRequest, TooLarge, Unavailable

_INLINE_BYTES = 2048
"""A job this small takes about a millisecond, unless it has YAML aliases (`*name`)."""
_INLINE_JSON_BYTES = 8192
_ERRORS_BY_REASON = {error.reason: error for error in (BadRequest, TooLarge)}


class Converter:
    """Sends jobs to the child process one at a time, first come first served."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "converter")  # It only waits for the pipes.
        self._child: subprocess.Popen[bytes] | None = None

    async def run(self, job: Job, content: bytes) -> bytes:
        return await asyncio.wrap_future(self._thread.submit(self._ask_child, job, content))

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._stop_child))
        self._thread.shutdown()

    def _ask_child(self, job: Job, content: bytes) -> bytes:
        if self._child is None or self._child.poll() is not None:
            self._stop_child()
            command, pipe = [sys.executable, "-P", "-m", conversion.__name__], subprocess.PIPE
            self._child = subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)
        assert self._child.stdin
        assert self._child.stdout
        try:
            write_frames(self._child.stdin, orjson.dumps(job), content)
            header, result = (read_frame(self._child.stdout) for _ in range(2))
        except (BrokenPipeError, EOFError) as error:
            if (status := self._stop_child()) == -signal.SIGPROF:
                limit = f"the limit of {MAX_CPU_SECONDS} s of CPU time"
                raise TooLarge(f"the YAML takes more than {limit}; use JSON") from error
            problem = f"the hub's parser ended with status {status}; try again"
            raise Unavailable(problem) from error
        if reason := orjson.loads(header):
            raise _ERRORS_BY_REASON[reason](result.decode())
        return result

    def _stop_child(self) -> int | None:
        child, self._child = self._child, None
        if child is None:
            return None
        with suppress(BrokenPipeError), child:  # Leaving the block closes its pipes.
            child.kill()
        return child.wait()


def is_small(job: Job, content: bytes) -> bool:
    """Whether the job is so quick that it should run on the event loop, not in the child."""
    if job["action"] == "parse-json":
        return len(content) <= _INLINE_JSON_BYTES
    return len(content) <= _INLINE_BYTES and (job["action"] == "write-yaml" or b"*" not in content)
