"""The measurements of provisioning, drift repair, memory and idleness."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from statistics import median

import psutil

from bench.contestants import Contestant, Direct, ThroughHub
from bench.observer import TYPES, Observer
from bench.results import Result, duration, quiet
from federation import backup
from sync.kube.client import Client
from sync.kube.objects import NAMESPACE, NETWORK_POLICY
from testbed.hub import Hub
from testbed.members import MemberCluster

_SAMPLE = "sample-tenant"
_SINGLES = 21
_IDLE_SECONDS = 60

Times = dict[Contestant, list[float]]


class SyncBenchmark:
    def __init__(
        self, hub: Hub, members: Sequence[MemberCluster], tenants: int, rounds: int
    ) -> None:
        self._hub = hub
        self._members = members
        self._tenants = tenants
        self._rounds = rounds
        self._serial = itertools.count()

    async def run(self) -> AsyncIterator[Result]:
        async with self._contest():
            for result in await self._in_bulk():
                yield result
            for result in await self._one_by_one():
                yield result
        for result in await self._idle_writes():
            yield result

    @asynccontextmanager
    async def _contest(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            connections = [
                self._hub.api.connection,
                *(member.api.connection for member in self._members),
            ]
            hub, *members = [
                await stack.enter_async_context(Client(server)) for server in connections
            ]
            self._first_member = members[0]
            self._observer = Observer(members)
            await stack.enter_async_context(self._observer.watching())

            ours = ThroughHub(hub)
            await self._provision(ours, [_SAMPLE])
            samples = [await members[0].get(NAMESPACE.path(_SAMPLE))]
            samples += [
                (await members[0].list(type_.path("", _SAMPLE)))[0][0] for type_ in TYPES[1:]
            ]
            self._contestants: list[Contestant] = [ours, Direct(members, _SAMPLE, samples)]
            # Connections are opened and caches warmed for both before either is timed.
            for contestant in self._contestants:
                await self._provision(contestant, self._names(contestant, 16))
            yield

    def _names(self, contestant: Contestant, count: int) -> list[str]:
        return [f"{contestant.label}-{next(self._serial)}" for _ in range(count)]

    async def _provision(self, contestant: Contestant, names: Sequence[str]) -> float:
        started = time.perf_counter()
        await contestant.provision(names)
        await self._observer.seen(names)
        return time.perf_counter() - started

    async def _in_bulk(self) -> list[Result]:
        times: Times = {contestant: [] for contestant in self._contestants}
        memory = []
        for number in range(self._rounds):
            # They take turns at going first, as each round leaves the members fuller.
            for contestant in self._contestants[:: -1 if number % 2 else 1]:
                await quiet()
                names = self._names(contestant, self._tenants)
                times[contestant].append(await self._provision(contestant, names))
            await quiet()
            memory.append(self._memory())
        size = f"{self._tenants} × {len(self._members)}"
        return [
            ratio_of(f"{size} in bulk, median of {self._rounds}", times, limit=1.5),
            Result(
                f"Hub and its etcd after {size}", f"{memory[0]} MB", "≤ 300 MB", memory[0] <= 300
            ),
        ]

    async def _one_by_one(self) -> list[Result]:
        provisions: Times = {contestant: [] for contestant in self._contestants}
        repairs: Times = {contestant: [] for contestant in self._contestants}
        for _, contestant in itertools.product(range(_SINGLES), self._contestants):
            [name] = self._names(contestant, 1)
            provisions[contestant].append(await self._provision(contestant, [name]))
            await asyncio.sleep(0.3)
            repairs[contestant].append(await self._repair(contestant, name))
            await asyncio.sleep(0.1)
        return [
            ratio_of(f"One tenant, median of {_SINGLES}", provisions, limit=2),
            ratio_of(f"Deleted object restored, median of {_SINGLES}", repairs, limit=2),
        ]

    async def _repair(self, contestant: Contestant, namespace: str) -> float:
        victim = self._observer.in_first_member(NETWORK_POLICY, namespace)
        assert victim is not None
        started = time.perf_counter()
        await self._first_member.delete(NETWORK_POLICY.path_of(victim), victim["metadata"]["uid"])
        await contestant.restore(NETWORK_POLICY, victim)
        await self._observer.replaced(NETWORK_POLICY, victim)
        return time.perf_counter() - started

    async def _idle_writes(self) -> list[Result]:
        await quiet()
        at_first = self._member_writes()
        await asyncio.sleep(_IDLE_SECONDS)
        when_idle = self._member_writes()
        self._hub.process.stop()
        self._hub.start()
        await asyncio.sleep(_IDLE_SECONDS / 4)
        idle, restart = when_idle - at_first, self._member_writes() - when_idle
        return [
            Result(f"Member writes in {_IDLE_SECONDS} s of idleness", str(idle), "0", idle == 0),
            Result("Member writes after a restart", str(restart), "0", restart == 0),
        ]

    async def _costs(self, what: str) -> Result:
        """The hub's memory, storage and CPU, from which the sizing guide is worked out."""
        await asyncio.sleep(5)
        await quiet()
        hub = psutil.Process(self._hub.process.pid)
        idle = await asyncio.to_thread(hub.cpu_percent, 20)
        stored = len(self._hub.api.send("GET", backup.PATH).data) * 3 / 4
        figures = (
            f"{hub.memory_info().rss // 1_000_000} MB; {stored / 1e6:.1f} MB stored; "
            f"{sum(hub.cpu_times()[:2]):.0f} s of CPU so far; {idle:.1f}% of a core when idle"
        )
        return Result(
            f"The hub alone, with {len(self._members)} members and {what}", figures, "", True
        )

    def _member_writes(self) -> int:
        return sum(len(member.hub_writes()) for member in self._members)

    def _memory(self) -> int:
        hub = psutil.Process(self._hub.process.pid)
        return sum(part.memory_info().rss for part in (hub, *hub.children())) // 1_000_000


def ratio_of(work: str, times: Times, limit: float) -> Result:
    ours, direct = times.values()
    ratio = median(ours) / median(direct)
    measured = f"{ratio:.2f}× ({duration(median(ours))}; direct {duration(median(direct))})"
    return Result(work, measured, f"≤ {limit:g}×", ratio <= limit)
