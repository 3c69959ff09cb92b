"""The measurements of a large fleet: bulk loads, overtaking them, and a restart."""

import asyncio
import time
from collections.abc import AsyncIterator

from bench.contestants import ThroughHub
from bench.results import Result, duration, quiet
from bench.sync_speed import SyncBenchmark, ratio_of
from sync.kube.client import Client
from tenants.kinds.tenant import Tenant
from testbed.waiting import wait_for

_NEWCOMER = "newcomer"


class ScaleBenchmark(SyncBenchmark):
    """A tenth of the tenants are loaded first, as the baseline for loading all of them."""

    async def run(self) -> AsyncIterator[Result]:
        async with self._contest():
            yield await self._costs("no tenants to speak of")
            for result in await self._loads():
                yield result
            yield await self._costs(f"{self._tenants:,} tenants")
            for result in await self._restart():
                yield result

    async def _loads(self) -> list[Result]:
        ours, direct = self._contestants
        await quiet()
        tenth = await self._provision(ours, self._names(ours, self._tenants // 10))
        await quiet()
        theirs = await self._provision(direct, self._names(direct, self._tenants))
        await quiet()
        names, started = self._names(ours, self._tenants), time.perf_counter()
        await ours.provision(names)
        alone = await self._provision(ours, self._names(ours, 1))
        overtaken = time.perf_counter()
        await self._observer.seen(names)
        whole, ahead = time.perf_counter() - started, time.perf_counter() - overtaken
        await asyncio.to_thread(wait_for, "every tenant", self._all_are_ready, 300)

        size, memory = f"{self._tenants:,} × {len(self._members)}", self._memory()
        growth = f"{whole / tenth:.1f}× ({duration(tenth)} for a tenth)"
        race = f"{duration(alone)}, {duration(ahead)} before its end"
        return [
            ratio_of(f"{size} in bulk", {ours: [whole], direct: [theirs]}, limit=1.5),
            Result("Against a tenth as many", growth, "≤ 11×", whole <= 11 * tenth),
            Result(
                "A new tenant, once those are accepted",
                race,
                "overtakes it",
                ahead > alone,
            ),
            Result(f"Hub and its etcd after {size}", f"{memory} MB", "≤ 600 MB", memory <= 600),
        ]

    def _all_are_ready(self) -> bool:
        time.sleep(1)
        tenants = self._hub.api.get(Tenant.kind.path())["items"]
        return all(Tenant.from_document(tenant).status.ready for tenant in tenants)

    async def _restart(self) -> list[Result]:
        await quiet()
        await asyncio.to_thread(self._hub.process.stop)
        before, started = self._member_writes(), time.perf_counter()
        await asyncio.to_thread(self._hub.start)
        ready = time.perf_counter() - started
        async with Client(self._hub.api.connection) as client:
            await self._provision(ThroughHub(client), [_NEWCOMER])
        working = time.perf_counter() - started
        await asyncio.sleep(45)
        sent = [event["objectRef"] for member in self._members for event in member.hub_writes()]
        writes = sum(ref.get("namespace") != _NEWCOMER for ref in sent) - before
        times = f"{duration(ready)}; a new tenant is on every member after {duration(working)}"
        return [
            Result("Restart, until /readyz passes", times, "≤ 10 s", ready <= 10),
            Result("Other member writes in the 45 s after it", str(writes), "0", writes == 0),
        ]


class WideBenchmark(SyncBenchmark):
    """The bulk load alone, for many members."""

    async def run(self) -> AsyncIterator[Result]:
        async with self._contest():
            yield await self._costs("no tenants to speak of")
            speed, _ = await self._in_bulk()
        yield speed
        yield await self._costs(f"{self._tenants} tenants")
