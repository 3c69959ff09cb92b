"""What a hub spends on retrying clusters that refuse every connection."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack

import psutil

from bench.results import Result, duration
from federation.kinds.cluster import Cluster
from testbed.hub import Hub
from testbed.ports import LOOPBACK

_CLUSTERS = 100
_WARM_UP_SECONDS = 12
_MEASURED_SECONDS = 20
_MAX_CPU_PERCENT = 20


async def dead_cluster_cost(hub: Hub) -> AsyncIterator[Result]:
    """The clusters have no caBundle, so the hub trusts the system's CAs for them."""
    with ExitStack() as stack:
        for number in range(_CLUSTERS):
            closed = stack.enter_context(socket.socket())  # Bound, so that nothing else listens.
            closed.bind((LOOPBACK, 0))
            spec = {"endpoint": f"https://{LOOPBACK}:{closed.getsockname()[1]}", "token": "unused"}
            document = {"metadata": {"name": f"dead-{number}"}, "spec": spec}
            hub.api.create(Cluster.kind.path(), document)
        await asyncio.sleep(_WARM_UP_SECONDS)

        process, slowest = psutil.Process(hub.process.pid), 0.0
        process.cpu_percent()
        deadline = time.monotonic() + _MEASURED_SECONDS
        while (started := time.monotonic()) < deadline:
            hub.api.get(Cluster.kind.path("dead-0"))
            slowest = max(slowest, time.monotonic() - started)
            await asyncio.sleep(0.1)
        percent = process.cpu_percent()
    yield Result(
        f"{_CLUSTERS} dead clusters",
        f"{percent:.0f}% of a core; the slowest GET takes {duration(slowest)}",
        f"under {_MAX_CPU_PERCENT}%",
        percent < _MAX_CPU_PERCENT,
    )
