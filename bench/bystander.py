"""A user of another tenant, who times GETs while the noisy user floods the hub.

It runs in a process of its own, so that the noisy client cannot delay it.
"""

import asyncio
import math
import multiprocessing
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import NamedTuple

import uvloop

from bench.noise import session_of
from testbed.api import Api

_GETS_PER_SECOND = 40


class Get(NamedTuple):
    due: float
    """When it was to start, by `time.monotonic`, which is the same in every process."""
    seconds: float
    """From then until it was answered. Infinite if it was refused."""


@contextmanager
def getting(api: Api, path: str) -> Iterator[list[Get]]:
    """GET the path at a steady rate during the block. The list is filled when the block ends."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_run, args=(api, path, theirs))
    process.start()
    theirs.close()
    gets: list[Get] = []
    try:
        ours.recv()
        yield gets
        ours.send("stop")
        gets += ours.recv()
    finally:
        process.kill()
        process.join()


def _run(api: Api, path: str, parent: Connection) -> None:
    parent.send(uvloop.run(_keep_getting(api, path, parent)))


async def _keep_getting(api: Api, path: str, parent: Connection) -> list[Get]:
    """GETs start on a schedule and are timed from it, so a stall delays all that it covers."""
    gets: list[Get] = []

    async def get(due: float) -> None:
        async with session.get(path) as response:
            await response.read()
        gets.append(Get(due, time.monotonic() - due if response.ok else math.inf))

    async with session_of(api) as session, asyncio.TaskGroup() as tasks:
        await get(time.monotonic())
        parent.send("started")
        due = time.monotonic()
        while not parent.poll():
            tasks.create_task(get(due))
            due += 1 / _GETS_PER_SECOND
            await asyncio.sleep(max(0, due - time.monotonic()))
    return gets
