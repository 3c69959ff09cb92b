"""Benchmarks of a tenant's budget in Dynamic mode, with Static mode as the baseline.

They measure how much of the budget one cluster can use, how soon quota follows a refusal, and
whether parallel bursts ever pass the budget. A team is a tenant that the benchmark has created.
"""

import asyncio
import itertools
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from statistics import median

from bench.move_kills import kill_at_each_step, summarized
from bench.results import Result, duration, quiet
from bench.team import Team, until
from federation.model.base import Document
from federation.model.paths import lookup
from federation.model.quantity import ZERO, Quantity, parse_amounts
from federation.runtime.tasks import running
from sync.kube.client import Client
from sync.kube.objects import CLAIM, EVENT, POD, RESOURCE_QUOTA, ObjectType
from testbed.hub import Hub
from testbed.members import MemberCluster
from testbed.simulated_nodes import add_default_storage_class

_MODES = ("Dynamic", "Static")
_CPU = "requests.cpu"
_BUDGET = {_CPU: "24", "requests.memory": "48Gi", "requests.storage": "600Gi", "pods": "120"}
_TIMEOUT_SECONDS = 5
_REFUSALS = 21
_BURST_BUDGET = 30
_BURST_SECONDS = 1.5
_BURSTS_AT_ONCE = 8
_STEADY_SECONDS = 60


class BudgetBenchmark:
    def __init__(self, hub: Hub, members: Sequence[MemberCluster], trials: int) -> None:
        self._hub = hub
        self._members = members
        self._trials = trials

    async def run(self) -> AsyncIterator[Result]:
        add_default_storage_class(self._members[0].api)
        async with AsyncExitStack() as stack:
            apis = [self._hub.api, *(member.api for member in self._members)]
            hub, *self._clients = [
                await stack.enter_async_context(Client(api.connection)) for api in apis
            ]
            self._team = partial(Team.founded, hub, self._clients)
            self._first = self._clients[0]
            yield await self._usable("Deployments of mixed pod sizes", self._by_deployments)
            yield await self._usable("bare pods of mixed sizes", self._by_bare_pods)
            yield await self._usable("claims", self._by_claims)
            yield await self._refusal_to_grant()
            yield await self._in_both_modes("A rolling update at 75% of the budget", self._rolls)
            yield await self._in_both_modes(
                "A namespace that is never quiet gets and gives", self._churns
            )
            yield await self._bursts()
            yield await self._steady()
            yield summarized(await kill_at_each_step(self._hub, hub, self._clients))

    async def _usable(self, what: str, fill: Callable[[Team], Awaitable[float]]) -> Result:
        dynamic, static = [await fill(await self._team(mode, _BUDGET)) for mode in _MODES]
        measured = f"{dynamic:.0%} (static {static:.0%})"
        return Result(
            f"Budget usable in one cluster, by {what}", measured, "≥ 95%", dynamic >= 0.95
        )

    async def _by_deployments(self, team: Team) -> float:
        for replicas, cpu in ((2, "4"), (8, "1"), (32, "250m")):
            await team.deploy(self._first, replicas, cpu)
        before, now = None, await team.use(self._first, _CPU)
        while now != before:
            await asyncio.sleep(2 * _TIMEOUT_SECONDS)
            before, now = now, await team.use(self._first, _CPU)
        return float(now) / float(_BUDGET[_CPU])

    async def _by_bare_pods(self, team: Team) -> float:
        for cpu in itertools.cycle(["2", "250m", "1", "750m"]):
            if not await until(partial(team.create_pod, self._first, cpu), _TIMEOUT_SECONDS):
                break
        return float(await team.use(self._first, _CPU)) / float(_BUDGET[_CPU])

    async def _by_claims(self, team: Team) -> float:
        for size in itertools.cycle(["50Gi", "10Gi", "40Gi"]):
            if not await until(partial(team.create_claim, self._first, size), _TIMEOUT_SECONDS):
                break
        used = await team.use(self._first, "requests.storage", CLAIM)
        return used.milli / Quantity.parse(_BUDGET["requests.storage"]).milli

    async def _refusal_to_grant(self) -> Result:
        """Each pod is larger than any share, so nothing but its refusal can move the budget."""
        size, raised, admitted = Quantity.parse("12"), [], []

        def has_room(quota: Document) -> bool:
            return parse_amounts(lookup(quota, ("status", "hard"))).get(_CPU, ZERO) >= size

        for _ in range(_REFUSALS):
            team = await self._team("Dynamic", _BUDGET)
            await quiet()
            async with asyncio.TaskGroup() as tasks:
                refusal, grant, pod = (
                    tasks.create_task(self._time_of_event(team, type_, matches))
                    for type_, matches in (
                        (EVENT, lambda event: "exceeded quota" in event["message"]),
                        (RESOURCE_QUOTA, has_room),
                        (POD, bool),
                    )
                )
                await asyncio.sleep(0.2)
                await team.deploy(self._first, 1, str(size))
            raised.append(grant.result() - refusal.result())
            admitted.append(pod.result() - refusal.result())
        measured = f"{duration(median(raised))} (to an admitted pod {duration(median(admitted))})"
        work = f"First refusal to raised `status.hard`, median of {_REFUSALS}"
        return Result(work, measured, "≤ 1 s", median(raised) <= 1)

    async def _time_of_event(
        self, team: Team, type_: ObjectType, matches: Callable[[Document], bool]
    ) -> float:
        async with self._first.watch(type_.path("", team.name), {}, 60) as events:
            async for event in events:
                if matches(event["object"]):
                    return time.perf_counter()
        raise TimeoutError(f"the awaited {type_.kind} did not come")

    async def _in_both_modes(
        self, work: str, finishes: Callable[[Team], Awaitable[bool]]
    ) -> Result:
        outcomes = []
        for mode in _MODES:
            team, started = await self._team(mode, _BUDGET), time.perf_counter()
            finished = await finishes(team)
            outcomes.append(duration(time.perf_counter() - started) if finished else "never")
        return Result(work, "{} (static: {})".format(*outcomes), "finishes", outcomes[0] != "never")

    async def _rolls(self, team: Team) -> bool:
        path = await team.deploy(self._first, 6, "3")
        update = {
            "strategy": {"rollingUpdate": {"maxUnavailable": 0}},
            "template": {"metadata": {"labels": {"version": "2"}}},
        }

        async def has_rolled_out() -> bool:
            ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
            for pod in await team.objects(self._first):
                if pod["status"]["phase"] == "Pending":
                    await self._first.merge(f"{POD.path_of(pod)}/status", {"status": ready})
            live = await self._first.get(path)
            counts = {
                lookup(live, ("status", field))
                for field in ("replicas", "updatedReplicas", "readyReplicas")
            }
            return (
                counts == {6}
                and live["status"]["observedGeneration"] == live["metadata"]["generation"]
            )

        if not await until(has_rolled_out, 4 * _TIMEOUT_SECONDS):
            return False
        await self._first.merge(path, {"spec": update})
        return await until(has_rolled_out)

    async def _churns(self, team: Team) -> bool:
        async def churn() -> None:
            while True:
                if pod := await team.create_pod(self._first):
                    await self._first.delete(POD.path_of(pod), pod["metadata"]["uid"])
                await asyncio.sleep(0.05)

        async def runs(member: Client) -> bool:
            return await team.use(member, _CPU) >= Quantity.parse("20")

        async with running(churn=churn()):
            for member in self._clients[:2]:
                path = await team.deploy(member, 4, "5")
                if not await until(partial(runs, member), 4 * _TIMEOUT_SECONDS):
                    return False
                await member.merge(path, {"spec": {"replicas": 0}})
        return True

    async def _bursts(self) -> Result:
        async def series(seed: int) -> list[int]:
            rng, team = random.Random(seed), await self._team("Dynamic", {"pods": _BURST_BUDGET})
            return [await self._burst(team, rng) for _ in range(self._trials // _BURSTS_AT_ONCE)]

        writes = self._quota_writes()
        ends = [*itertools.chain(*await asyncio.gather(*map(series, range(_BURSTS_AT_ONCE))))]
        above, writes = sum(pods > _BURST_BUDGET for pods in ends), self._quota_writes() - writes
        measured = (
            f"{above} (median {median(ends):g} pods of {_BURST_BUDGET}; {writes} quota writes)"
        )
        work = f"Trials above the budget, of {len(ends)} with parallel bursts"
        return Result(work, measured, "0", above == 0 and writes > 0)

    async def _burst(self, team: Team, rng: random.Random) -> int:
        """Four clients on each member. One member starts first, and the others while it draws."""

        async def client(member: Client, delay: float) -> None:
            deadline = time.monotonic() + _BURST_SECONDS
            await asyncio.sleep(delay)
            while time.monotonic() < deadline:
                if not await team.create_pod(member):
                    await asyncio.sleep(0.03)

        async def is_empty() -> bool:
            return bool((await team.status())["quota"]["used"] == {"pods": "0"})

        delays = [0, *(rng.uniform(0, 1) for _ in self._clients[1:])]
        rng.shuffle(delays)
        await asyncio.gather(
            *(client(*arguments) for arguments in [*zip(self._clients, delays, strict=True)] * 4)
        )
        pods = sum([len(await team.objects(member)) for member in self._clients])
        for member in self._clients:
            await member.request("DELETE", POD.path("", team.name))
        await until(is_empty)
        return pods

    async def _steady(self) -> Result:
        """Count quota writes while nothing changes. All earlier tenants still exist too."""
        team = await self._team("Dynamic", _BUDGET)
        for member, replicas, cpu in zip(self._clients, (12, 3, 1), ("1", "2", "20"), strict=False):
            await team.deploy(member, replicas, cpu)
        await asyncio.sleep(_TIMEOUT_SECONDS)
        before = self._quota_writes()
        await asyncio.sleep(_STEADY_SECONDS)
        writes = self._quota_writes() - before
        return Result(
            f"Quota writes in {_STEADY_SECONDS} s of steady demand", str(writes), "0", not writes
        )

    def _quota_writes(self) -> int:
        sent = (write["objectRef"] for member in self._members for write in member.hub_writes())
        return sum(target["resource"] == RESOURCE_QUOTA.plural for target in sent)
