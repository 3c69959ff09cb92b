"""Parsing large bodies and writing YAML, in a child process.

PyYAML needs over a second for a large body and cannot be paused. In a thread it would still hold
the GIL against the event loop, so the hub runs this module as a program, once it first needs it.
A message in either direction is two frames, each with its length in front: a header in JSON, and
the content. The child ends when its input does, and so never outlives the hub.
"""

import asyncio
import os
import signal
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Literal, TypedDict

import orjson
import yaml

from federation.errors import BadRequest, TooLarge, Unavailable
from federation.model.parsing import parse_json, parse_yaml

_LENGTH = struct.Struct("!I")
_MAX_CPU_SECONDS = 10
_INLINE_BYTES = 2048
"""A job this small takes about a millisecond, unless it has YAML aliases."""
_INLINE_JSON_BYTES = 8192
_REFUSALS = {error.reason: error for error in (BadRequest, TooLarge)}


class Job(TypedDict):
    action: Literal["parse-json", "parse-yaml", "write-yaml"]
    max_values: int | None


class Converter:
    """Runs jobs in the order in which they come."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "converter")  # It only waits for the pipes.
        self._child: subprocess.Popen[bytes] | None = None

    async def run(self, job: Job, content: bytes) -> bytes:
        """Parsing gives a JSON list of the documents. Writing takes JSON."""
        return await asyncio.wrap_future(self._thread.submit(self._ask_child, job, content))

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._stop_child))
        self._thread.shutdown()

    def _ask_child(self, job: Job, content: bytes) -> bytes:
        if self._child is None or self._child.poll() is not None:
            self._stop_child()
            command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
            self._child = subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)
        assert self._child.stdin
        assert self._child.stdout
        try:
            _write_frames(self._child.stdin, orjson.dumps(job), content)
            refusal, result = (_read_frame(self._child.stdout) for _ in range(2))
        except (BrokenPipeError, EOFError) as error:
            if (status := self._stop_child()) == -signal.SIGPROF:
                limit = f"the limit of {_MAX_CPU_SECONDS} s of CPU time"
                raise TooLarge(f"the YAML takes more than {limit}; use JSON") from error
            problem = f"the hub's parser ended with status {status}; try again"
            raise Unavailable(problem) from error
        if reason := orjson.loads(refusal):
            raise _REFUSALS[reason](result.decode())
        return result

    def _stop_child(self) -> int | None:
        child, self._child = self._child, None
        if child is None:
            return None
        with suppress(BrokenPipeError), child:  # Leaving the block closes its pipes.
            child.kill()
        return child.wait()


def is_small(job: Job, content: bytes) -> bool:
    """Whether the job is better done on the event loop, with `convert`."""
    if job["action"] == "parse-json":
        return len(content) <= _INLINE_JSON_BYTES
    return len(content) <= _INLINE_BYTES and (job["action"] == "write-yaml" or b"*" not in content)


def convert(job: Job, content: bytes) -> bytes:
    match job["action"]:
        case "parse-json":
            return orjson.dumps([parse_json(content, job["max_values"])])
        case "parse-yaml":
            return orjson.dumps(parse_yaml(content, job["max_values"]))
        case "write-yaml":
            document = orjson.loads(content)
            return yaml.dump(document, Dumper=yaml.CSafeDumper, allow_unicode=True).encode()


def _write_frames(pipe: IO[bytes], *frames: bytes) -> None:
    for frame in frames:
        pipe.write(_LENGTH.pack(len(frame)))
        pipe.write(frame)
    pipe.flush()


def _read_frame(pipe: IO[bytes]) -> bytes:
    def exactly(length: int) -> bytes:
        if len(data := pipe.read(length)) < length:
            raise EOFError
        return data

    return exactly(*_LENGTH.unpack(exactly(_LENGTH.size)))


def _serve(requests: IO[bytes], answers: IO[bytes]) -> None:
    os.nice(5)
    with suppress(EOFError, BrokenPipeError):  # The hub has gone.
        while True:
            job, content = orjson.loads(_read_frame(requests)), _read_frame(requests)
            signal.setitimer(signal.ITIMER_PROF, _MAX_CPU_SECONDS)  # Its signal ends the process.
            try:
                reason, result = None, convert(job, content)
            except (BadRequest, TooLarge) as error:
                reason, result = error.reason, str(error).encode(errors="replace")
            _write_frames(answers, orjson.dumps(reason), result)


if __name__ == "__main__":
    _serve(sys.stdin.buffer, sys.stdout.buffer)
