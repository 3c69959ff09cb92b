"""How much a killed hub replica, or a member that hangs, delays the other members."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from statistics import median

from bench.contestants import ThroughHub
from bench.observer import Observer
from bench.results import Result, duration, quiet
from federation.keys import Keys
from sync.kube.client import Client
from testbed.etcd import EtcdServer
from testbed.hub import Hub
from testbed.members import MemberCluster
from testbed.proxy import FaultProxy

_SINGLES = 15


class OutageBenchmark:
    def __init__(self, directory: Path, members: Sequence[MemberCluster], rounds: int) -> None:
        self._directory = directory
        self._members = members
        self._rounds = rounds
        self._names = (f"team-{serial}" for serial in itertools.count())

    async def run(self) -> AsyncIterator[Result]:
        with ExitStack() as stack:
            etcd = stack.enter_context(EtcdServer(self._directory / "shared-etcd"))
            Keys.load(keys := self._directory / "keys")
            shared = f"--etcd={etcd.url}", f"--keys-dir={keys}"
            front, *workers = (
                stack.enter_context(
                    Hub(self._directory / f"hub-{index}", *shared, f"--roles={role}")
                )
                for index, role in enumerate(["api", "controllers", "controllers"])
            )
            *others, last = self._members
            proxy = stack.enter_context(FaultProxy(last.port))
            for member in others:
                front.join(member.name, member.kubeconfig, {})
            front.join(last.name, last.kubeconfig, {}, f"--endpoint=https://127.0.0.1:{proxy.port}")
            async with Client(front.api.connection) as client:
                self._hub = ThroughHub(client)
                yield await self._replica_killed(workers)
                yield await self._member_hung(proxy)

    async def _replica_killed(self, workers: Sequence[Hub]) -> Result:
        times = []
        async with AsyncExitStack() as stack:
            observer = await _observing(stack, self._members)
            await self._provision(observer, 100)
            for victim in [*workers] * self._rounds:
                await quiet()
                victim.process.kill()
                times.append(await self._provision(observer, 4))
                await asyncio.to_thread(victim.start)
                await self._provision(observer, 4)
        work = f"Replica killed, until every cluster syncs again, worst of {len(times)}"
        return Result(work, duration(max(times)), "≤ 10 s", max(times) <= 10)

    async def _member_hung(self, proxy: FaultProxy) -> Result:
        times: dict[bool, list[float]] = {False: [], True: []}
        async with AsyncExitStack() as stack:
            observer = await _observing(stack, self._members[:-1])
            for hangs in [False, True] * self._rounds:
                proxy.switch("hang" if hangs else "pass")
                await asyncio.sleep(0 if hangs else 10)
                await quiet()
                for _ in range(_SINGLES):
                    times[hangs].append(await self._provision(observer, 1))
                    await asyncio.sleep(0.5)
        usual, hung = map(median, times.values())
        measured = f"{hung / usual:.2f}× ({duration(hung)}; usually {duration(usual)})"
        work = f"One member hung: a tenant on the others, median of {len(times[True])}"
        return Result(work, measured, "≤ 1.2×", hung <= 1.2 * usual)

    async def _provision(self, observer: Observer, count: int) -> float:
        names, started = [*itertools.islice(self._names, count)], time.perf_counter()
        await self._hub.provision(names)
        await observer.seen(names)
        return time.perf_counter() - started


async def _observing(stack: AsyncExitStack, members: Sequence[MemberCluster]) -> Observer:
    clients = [await stack.enter_async_context(Client(member.api.connection)) for member in members]
    observer = Observer(clients)
    await stack.enter_async_context(observer.watching())
    return observer
