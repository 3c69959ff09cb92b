"""Benchmarks of the quota webhook, which delays a create until the hub has moved quota for it.

They measure what it admits, what latency it adds, and what an outage of the hub does. A slot is one
namespace on one cluster, and a team is a tenant that the benchmark has created.
"""

import asyncio
import random
import signal
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import partial
from statistics import median, quantiles

from bench.results import Result, duration, quiet
from bench.team import Team, until
from federation.model.base import Document
from federation.model.quantity import Quantity, parse_amounts
from sync.kube.client import Client
from sync.kube.objects import CLAIM, POD, RESOURCE_QUOTA, ObjectType
from tenants.labels import RESTRICTION_NAME
from testbed.hub import Hub
from testbed.members import MemberCluster
from testbed.simulated_nodes import add_default_storage_class

_BUDGET = {
    "requests.cpu": "24",
    "requests.memory": "48Gi",
    "requests.storage": "600Gi",
    "pods": "120",
}
_NAMESPACES = 10
_MAX_LIVE_OBJECTS = 8
_ROUNDS = 5
_REPLICAS = 30


@dataclass(frozen=True)
class _Resource:
    name: str
    type_: ObjectType
    unit: Quantity

    @property
    def budget(self) -> int:
        return Quantity.parse(_BUDGET[self.name]).milli // self.unit.milli


_CPU = _Resource("requests.cpu", POD, Quantity.parse("10m"))
_STORAGE = _Resource("requests.storage", CLAIM, Quantity.parse("1Gi"))


@dataclass(frozen=True)
class _Created:
    member: Client
    document: Document
    resource: _Resource
    units: int


class DirectCreateBenchmark:
    def __init__(self, hub: Hub, members: Sequence[MemberCluster], creates: int) -> None:
        self._hub = hub
        self._members = members
        self._creates = creates

    async def run(self) -> AsyncIterator[Result]:
        for member in self._members:
            add_default_storage_class(member.api)
        async with AsyncExitStack() as stack:
            apis = [self._hub.api, *(member.api for member in self._members)]
            hub, *self._clients = [
                await stack.enter_async_context(Client(api.connection)) for api in apis
            ]
            self._team = partial(Team.founded, hub, self._clients)
            yield await self._cost_of_a_fit()
            for result in await self._any_size_anywhere():
                yield result
            for result in await self._with_the_hub_away():
                yield result

    async def _cost_of_a_fit(self) -> Result:
        """The webhook is not called for a static budget, so that is the baseline."""
        budget = {"requests.cpu": "9000", "pods": "90000"}
        teams = [await self._team(mode, budget) for mode in ("Dynamic", "Static")]
        times: list[list[float]] = [[], []]
        await quiet()
        for _ in range(self._creates):
            for team, taken in zip(teams, times, strict=True):
                started = time.perf_counter()
                await team.create_pod(self._clients[0])
                taken.append(time.perf_counter() - started)
                await asyncio.sleep(0.02)
        for team in teams:
            await self._clients[0].request("DELETE", POD.path("", team.name))
        hooked, plain = map(_p95, times)
        measured = (
            f"{duration(hooked - plain)} more ({duration(hooked)}; without {duration(plain)})"
        )
        work = f"A create that fits its slot, p95 of {self._creates}"
        return Result(work, measured, "≤ 5 ms more", hooked - plain <= 0.005)

    async def _any_size_anywhere(self) -> list[Result]:
        team, rng = await self._team("Dynamic", _BUDGET, _NAMESPACES), random.Random(0)
        live: list[_Created] = []
        moves, refused = [], 0
        await quiet()
        for _ in range(self._creates):
            resource = _STORAGE if rng.random() < 0.2 else _CPU
            while len(live) >= _MAX_LIVE_OBJECTS or _free(resource, live) < resource.budget // 10:
                await _delete(live.pop(rng.randrange(len(live))))
            free = _free(resource, live)
            units = free if rng.random() < 0.1 else rng.randint(1, free)
            member, size = rng.choice(self._clients), resource.unit * units
            slot = replace(team, namespace=rng.choice(team.namespaces))
            needs_a_move = not await _fits(member, slot.namespace, resource.name, size)
            create = slot.create_pod if resource is _CPU else slot.create_claim
            started = time.perf_counter()
            if document := await create(member, str(size)):
                moves += [time.perf_counter() - started] if needs_a_move else []
                live.append(_Created(member, document, resource, units))
            else:
                refused += 1
        slots = len(self._clients) * _NAMESPACES
        return [
            Result(
                f"Direct creates admitted at the first try, of {self._creates} over {slots} slots",
                str(self._creates - refused),
                "all",
                refused == 0,
            ),
            Result(
                f"One that needs a move, p95 of {len(moves)}",
                f"{duration(_p95(moves))} (median {duration(median(moves))})",
                "≤ 500 ms",
                _p95(moves) <= 0.5,
            ),
        ]

    async def _with_the_hub_away(self) -> list[Result]:
        team = await self._team("Dynamic", {"pods": "900"})
        usual = await self._time_to_scale(team)
        self._hub.process.send(signal.SIGSTOP)
        try:
            results = [await self._compared("hung", team, usual)]
        finally:
            self._hub.process.send(signal.SIGCONT)
        self._hub.process.stop()
        return [*results, await self._compared("stopped", team, usual)]

    async def _compared(self, state: str, team: Team, usual: float) -> Result:
        seconds, started = await self._time_to_scale(team), time.perf_counter()
        pod = await team.create_pod(self._clients[1])
        direct = f"works in {duration(time.perf_counter() - started)}" if pod else "is refused"
        measured = f"{seconds / usual:.2f}× ({duration(seconds)}); a direct create {direct}"
        work = f"Hub {state}: a Deployment's {_REPLICAS} pods, median of {_ROUNDS}"
        return Result(work, measured, "≤ 1.2×, and it works", seconds <= 1.2 * usual and bool(pod))

    async def _time_to_scale(self, team: Team) -> float:
        member, times = self._clients[0], []

        async def has_pods(count: int) -> bool:
            return len(await team.objects(member)) == count

        for _ in range(_ROUNDS):
            await quiet()
            started, path = time.perf_counter(), await team.deploy(member, _REPLICAS, "100m")
            await until(partial(has_pods, _REPLICAS))
            times.append(time.perf_counter() - started)
            await member.request("DELETE", path)
            await until(partial(has_pods, 0))
        return median(times)


def _free(resource: _Resource, live: Sequence[_Created]) -> int:
    return resource.budget - sum(created.units for created in live if created.resource is resource)


async def _fits(member: Client, namespace: str, resource: str, size: Quantity) -> bool:
    status = (await member.get(RESOURCE_QUOTA.path(RESTRICTION_NAME, namespace)))["status"]
    hard, used = (parse_amounts(status[part])[resource] for part in ("hard", "used"))
    return used + size <= hard


async def _delete(created: _Created) -> None:
    """Returns when the object is gone. Neither its quota nor the hub need have noticed yet."""
    path = created.resource.type_.path_of(created.document)
    await created.member.request("DELETE", path)

    async def is_gone() -> bool:
        return await created.member.find(path) is None

    await until(is_gone)


def _p95(times: Sequence[float]) -> float:
    return quantiles(times, n=20)[-1]
