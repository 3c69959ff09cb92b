"""The child process that parses large request bodies and writes YAML for the hub's API.

The hub sends it jobs on standard input and reads the results from standard output. A message in
either direction is two length-prefixed frames: a JSON header, and the content. The process exits
when its input is closed, so it never outlives the hub. It imports little, to use little memory.
"""

import os
import signal
import struct
import sys
from contextlib import suppress
from typing import IO, Literal, TypedDict

import orjson
import yaml

from federation.errors import BadRequest, TooLarge
from federation.model.parsing import parse_json, parse_yaml

MAX_CPU_SECONDS = 10

_LENGTH = struct.Struct("!I")


class Job(TypedDict):
    action: Literal["parse-json", "parse-yaml", "write-yaml"]
    max_values: int | None


def convert(job: Job, content: bytes) -> bytes:
    """Parse content into a JSON list of its documents, or turn JSON content into YAML."""
    match job["action"]:
        case "parse-json":
            return orjson.dumps([parse_json(content, job["max_values"])])
        case "parse-yaml":
            return orjson.dumps(parse_yaml(content, job["max_values"]))
        case "write-yaml":
            document = orjson.loads(content)
            return yaml.dump(document, Dumper=yaml.CSafeDumper, allow_unicode=True).encode()


def write_frames(pipe: IO[bytes], *frames: bytes) -> None:
    for frame in frames:
        pipe.write(_LENGTH.pack(len(frame)))
        pipe.write(frame)
    pipe.flush()


def read_frame(pipe: IO[bytes]) -> bytes:
    def exactly(length: int) -> bytes:
        if len(data := pipe.read(length)) < length:
            raise EOFError
        return data

    return exactly(*_LENGTH.unpack(exactly(_LENGTH.size)))


def _serve(requests: IO[bytes], responses: IO[bytes]) -> None:
    os.nice(5)
    with suppress(EOFError, BrokenPipeError):  # The hub has gone.
        while True:
            job, content = orjson.loads(read_frame(requests)), read_frame(requests)
            signal.setitimer(signal.ITIMER_PROF, MAX_CPU_SECONDS)  # SIGPROF ends the process.
            try:
                reason, result = None, convert(job, content)
            except (BadRequest, TooLarge) as error:
                reason, result = error.reason, str(error).encode(errors="replace")
            write_frames(responses, orjson.dumps(reason), result)


if __name__ == "__main__":
    _serve(sys.stdin.buffer, sys.stdout.buffer)
