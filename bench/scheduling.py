"""The measurements of the scheduler: alone, on real members, and when one is lost."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta
from functools import partial
from statistics import median

from bench.observer import Observer
from bench.results import Result, duration, quiet
from bench.team import Team, until
from federation.kinds.cluster import Cluster
from federation.model.base import Document
from federation.model.conditions import Finding
from sync.kube.capacity import Capacity, NodeGroup
from sync.kube.client import Client
from sync.kube.objects import DEPLOYMENT, SERVICE
from tenants.kinds.isolation import Isolation
from testbed import samples
from testbed.hub import Hub
from testbed.members import MemberCluster
from testbed.proxy import FaultProxy
from testbed.simulated_nodes import add_node
from workloads.kinds.placement import Placement, Spread
from workloads.kinds.workload import Workload
from workloads.kinds.workload_plan import WorkloadVersion
from workloads.plan.cluster_info import ClusterInfo
from workloads.plan.offers import OfferQuery, Slot, offers
from workloads.plan.strategies import place
from workloads.plan.variant import TenantRules, variant_of

_DECISIONS = 5000
_CLUSTERS, _NODES = 100, 20
_WORKLOADS, _TENANTS = 200, 10
_IN_FLIGHT = 48
_BUDGET = {"requests.cpu": "600", "requests.memory": "1200Gi", "pods": "3000"}
_FAILOVER_AFTER = 3
_FAILOVERS = 20


def pure_decisions() -> Result:
    """Each filters and scores every cluster, chooses, and reserves the nodes' capacity."""
    rng = random.Random(0)
    infos = {
        info.name: info for info in (_cluster_info(number, rng) for number in range(_CLUSTERS))
    }
    cluster, terms = infos["c0"].cluster, TenantRules(Isolation(), [])
    sizes = [
        {"cpu": f"{cpu}m", "memory": f"{memory}Mi"}
        for cpu in (100, 250, 500, 2000)
        for memory in (128, 512, 2048)
    ]
    contents = [
        WorkloadVersion(manifests=[samples.deployment("web", 1, {"requests": size})])
        for size in sizes
    ]
    placements = [
        Placement(),
        Placement(strategy="Packed"),
        Placement(spread=Spread(by="region", min_groups=3)),
        Placement(strategy="Duplicated", spread=Spread(max_clusters=3)),
    ]
    room = {"requests.cpu": 600_000, "requests.memory": 1200 * 2**30 * 1000, "pods": 3_000_000}

    started = time.perf_counter()
    for _ in range(_DECISIONS):
        variant, placement = (
            variant_of(rng.choice(contents), cluster, terms),
            rng.choice(placements),
        )
        request = OfferQuery(placement, dict.fromkeys(infos, Slot(variant, room)))
        for name, count in place(
            placement, rng.randint(3, 9), offers(request, infos.values()), {}
        ).items():
            infos[name].reserve(variant, count)
    rate = _DECISIONS / (time.perf_counter() - started)
    return Result(
        f"Decisions a second over {_CLUSTERS} clusters", f"{rate:,.0f}", "≥ 1,000", rate >= 1000
    )


def _cluster_info(number: int, rng: random.Random) -> ClusterInfo:
    metadata = {"name": f"c{number}", "labels": {"region": f"r{number % 5}"}}
    cluster = Cluster.from_document(
        {"metadata": metadata, "spec": {"endpoint": "https://c.invalid", "token": "t"}}
    )
    conditions = cluster.status.conditions_from([Finding("Connected", True, "Connected")], 1)
    size = {"cpu": 64_000, "memory": 256 * 2**30 * 1000, "pods": 110_000}
    free = [
        {name: int(total * rng.uniform(0.3, 1)) for name, total in size.items()}
        for _ in range(_NODES)
    ]
    ready = cluster.but(status=cluster.status.but(conditions=conditions))
    return ClusterInfo(ready, Capacity(groups=[NodeGroup(allocatable=size, free=free)]))


def _manifests(name: str) -> list[Document]:
    return [samples.deployment(name, 1, {"requests": {"cpu": "100m"}}), samples.service(name)]


class SchedulingBenchmark:
    def __init__(self, hub: Hub, members: Sequence[MemberCluster], rounds: int) -> None:
        self._hub = hub
        self._members = members
        self._rounds = rounds

    async def run(self) -> AsyncIterator[Result]:
        yield pure_decisions()
        for member in self._members:
            add_node(member.api, "large", size={"cpu": "999", "memory": "999Gi", "pods": "9999"})
        async with AsyncExitStack() as stack:
            apis = [self._hub.api, *(member.api for member in self._members)]
            self._api, *self._clients = [
                await stack.enter_async_context(Client(api.connection)) for api in apis
            ]
            self._in_flight = asyncio.Semaphore(_IN_FLIGHT)
            self._observer = Observer(self._clients, (DEPLOYMENT, SERVICE))
            await stack.enter_async_context(self._observer.watching())
            yield await self._failover()
            yield await self._in_bulk()

    async def _teams(self, count: int) -> list[Team]:
        return [
            await Team.founded(self._api, self._clients, "Dynamic", _BUDGET) for _ in range(count)
        ]

    async def _through_hub(self, tenant: str, name: str, **placement: object) -> None:
        spec = {"strategy": "Duplicated", **placement}
        async with self._in_flight:
            document = samples.workload(name, tenant, *_manifests(name), placement=spec)
            await self._api.apply(Workload.kind.path(name, tenant), document)

    async def _directly(self, tenant: str, name: str) -> None:
        async def apply(member: Client, path: str, document: Document) -> None:
            async with self._in_flight:
                await member.apply(path, document)

        paths = [type_.path(name, tenant) for type_ in (DEPLOYMENT, SERVICE)]
        pairs = list(zip(paths, _manifests(name), strict=True))
        await asyncio.gather(*(apply(member, *pair) for member in self._clients for pair in pairs))

    async def _timed(self, write: Callable[[str, str], Awaitable[None]]) -> float:
        teams = await self._teams(_TENANTS)
        places = [(teams[at % _TENANTS].name, f"app-{at}") for at in range(_WORKLOADS)]
        await quiet()
        started = time.perf_counter()
        await asyncio.gather(*(write(*where) for where in places))
        await self._observer.seen_objects(places)
        return time.perf_counter() - started

    async def _in_bulk(self) -> Result:
        times: list[list[float]] = [[], []]
        for number in range(self._rounds):
            for side in (0, 1)[:: -1 if number % 2 else 1]:
                times[side].append(await self._timed(self._directly if side else self._through_hub))
        ours, direct = map(median, times)
        measured = f"{ours / direct:.2f}× ({duration(ours)}; direct {duration(direct)})"
        work = f"{_WORKLOADS} Workloads on {len(self._clients)} members, median of {self._rounds}"
        return Result(work, measured, "≤ 2×", ours <= 2 * direct)

    async def _failover(self) -> Result:
        first, second = (member.name for member in self._members[:2])
        [team], names = await self._teams(1), [f"app-{at}" for at in range(_FAILOVERS)]
        placement = {
            "strategy": "Packed",
            "preferences": [{"names": [first]}, {"names": [second]}],
            "failover": {"after": f"{_FAILOVER_AFTER}s", "backAfter": "1h"},
        }
        with FaultProxy(self._members[0].port) as proxy:
            await self._reach_through(first, proxy.port)
            await asyncio.gather(
                *(self._through_hub(team.name, name, **placement) for name in names)
            )
            await until(partial(_has_all, team, self._clients[0]))
            await asyncio.sleep(10)  # A hub that has just started moves nothing.
            proxy.switch("refuse")
            await until(partial(_has_all, team, self._clients[1]))
            done = datetime.now(UTC)
            lost = (await self._api.get(Cluster.kind.path(first)))["status"]["conditions"][0]
            await self._reach_through(first, self._members[0].port)
        deadline = datetime.fromisoformat(lost["lastTransitionTime"]) + timedelta(
            seconds=_FAILOVER_AFTER
        )
        late = (done - deadline).total_seconds()
        work = f"From the deadline until {_FAILOVERS} failovers are written to the next member"
        return Result(work, duration(late), "≤ 2 s", 0 <= late <= 2)

    async def _reach_through(self, name: str, port: int) -> None:
        endpoint = f"--endpoint=https://127.0.0.1:{port}"
        await asyncio.to_thread(self._hub.join, name, self._members[0].kubeconfig, {}, endpoint)


async def _has_all(team: Team, member: Client) -> bool:
    return len(await team.objects(member, DEPLOYMENT)) == _FAILOVERS
