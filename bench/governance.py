"""How soon an isolation is in force, and what a storm of alerts does to the hub."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from statistics import median, quantiles

from bench.contestants import ThroughHub
from bench.observer import Observer
from bench.results import Result, duration, quiet
from federation.model.base import Document
from federation.model.paths import lookup
from federation.runtime.process import Process
from governance.intake.alertmanager import PATH
from governance.kinds.policy import SETTINGS, GovernancePolicy, GovernanceSettings
from governance.kinds.task import IsolationTask
from governance.kinds.violation import Violation
from sync.kube.client import Client
from sync.kube.objects import DEPLOYMENT, POD, SERVICE_ACCOUNT
from tenants.kinds.tenant import Tenant
from testbed import real_node
from testbed.hub import Hub
from testbed.members import MemberCluster
from testbed.node_agent import NodeAgent, PodGauge
from testbed.samples import alert, deployment, governance_policy
from testbed.waiting import wait_for

_ROUNDS = 100
_TENANTS, _PODS, _ALERTS, _BATCH = 20, 20, 10_000, 100
_MAX_ISOLATED_PERCENT, _RATE = 10, 30
_THROTTLE = {"type": "ThrottleCPU", "cpu": "50m"}
_SETTINGS = GovernanceSettings.kind.path(SETTINGS)


async def isolation_latency(
    hub: Hub, member: MemberCluster, node: Process
) -> AsyncIterator[Result]:
    _prepare(hub, member, ["team"], _ROUNDS * 2)
    hub.api.create(
        GovernancePolicy.kind.path(),
        governance_policy("cpu", _THROTTLE, release={"whenResolvedFor": "0"}),
    )
    spec = {"containers": [{"name": "main", "image": real_node.IMAGE}]}
    member.api.create(POD.path("", "team"), POD.new({"name": "hog"}, spec=spec))
    gauge, times = PodGauge(node, *_running(member, "team", 1)), []
    with NodeAgent(member, node) as agent:
        wait_for("the agent", lambda: "serving" in agent.log.read_text())
        await quiet()
        for _ in range(_ROUNDS):
            firing = alert(
                "cpu", datetime.now(UTC), cluster=member.name, namespace="team", pod="hog"
            )
            started = time.perf_counter()
            hub.api.create(PATH, {"alerts": [firing]})
            async with asyncio.timeout(30):
                while gauge.read("cpu.cfs_quota_us") != "5000":  # noqa: ASYNC110
                    await asyncio.sleep(0.002)
            times.append(time.perf_counter() - started)
            hub.api.create(PATH, {"alerts": [firing | {"status": "resolved"}]})
            wait_for("the release", lambda: gauge.read("cpu.cfs_quota_us") == "-1")
            await asyncio.sleep(0.2)
    p95 = quantiles(times, n=20)[-1]
    measured = f"{duration(p95)} (median {duration(median(times))})"
    yield Result(
        f"Alert sent until the throttle is in force, p95 of {_ROUNDS}",
        measured,
        "≤ 250 ms",
        p95 <= 0.25,
    )


class StormBenchmark:
    """The nodes have no node agents, so a task that begins stays Active, and keeps trying."""

    def __init__(self, hub: Hub, members: Sequence[MemberCluster]) -> None:
        self._hub = hub
        self._members = members
        self._names = (f"new-{serial}" for serial in itertools.count())

    async def run(self) -> AsyncIterator[Result]:
        member, tenants = self._members[0], [f"team-{index}" for index in range(_TENANTS)]
        _prepare(self._hub, member, tenants, _RATE)
        rules = governance_policy(
            "cpu", _THROTTLE, retryFor="1h", budget={"maxIsolated": f"{_MAX_ISOLATED_PERCENT}%"}
        )
        self._hub.api.create(GovernancePolicy.kind.path(), rules)
        for tenant in tenants:
            member.api.create(DEPLOYMENT.path("", tenant), deployment("app", _PODS, {}))
        pods = [pod["metadata"] for tenant in tenants for pod in _running(member, tenant, _PODS)]
        async with Client(self._hub.api.connection) as client, AsyncExitStack() as stack:
            clients = [
                await stack.enter_async_context(Client(other.api.connection))
                for other in self._members
            ]
            observer = Observer(clients)
            await stack.enter_async_context(observer.watching())
            await quiet()
            usual = [await self._sync_time(client, observer) for _ in range(21)]
            await client.merge(_SETTINGS, {"spec": {"paused": True}})
            storm, started, during = (
                asyncio.create_task(self._storm(client, pods)),
                time.perf_counter(),
                [],
            )
            while not storm.done():
                during.append(await self._sync_time(client, observer))
            await storm
            lasted = time.perf_counter() - started
        ratio = median(during) / median(usual)
        yield Result(f"{_ALERTS:,} alerts stored and routed", duration(lasted), "", True)
        measured = f"{ratio:.2f}× ({duration(median(during))}; usually {duration(median(usual))})"
        yield Result(
            f"A new tenant meanwhile, median of {len(during)}", measured, "≤ 2×", ratio <= 2
        )
        async for result in self._isolation_limits():
            yield result

    async def _isolation_limits(self) -> AsyncIterator[Result]:
        """All tasks are waiting when the pause ends, so their rank alone decides which begin."""
        self._hub.api.merge(_SETTINGS, {"spec": {"paused": False}})
        await asyncio.sleep(5)
        first = Counter(task.spec.severity for task in self._begun())
        yield Result(
            f"Begun at a rate of {_RATE} a minute",
            str(dict(first)),
            f"{_RATE}, all Critical",
            first == {"Critical": _RATE},
        )
        self._hub.api.merge(_SETTINGS, {"spec": {"maxPerMinute": _ALERTS}})
        await asyncio.sleep(5)
        most, allowed = (
            max(Counter(task.tenant for task in self._begun()).values()),
            _PODS * _MAX_ISOLATED_PERCENT // 100,
        )
        yield Result(
            "Most pods of one tenant, with the rate lifted",
            str(most),
            f"{allowed}",
            most == allowed,
        )

    async def _storm(self, client: Client, pods: Sequence[Document]) -> None:
        """Each pod is in many alerts of one severity. A fifth of the pods are Critical."""
        moment, severities = datetime.now(UTC), ("info", "warning", "info", "warning", "critical")
        alerts = [
            alert(
                "cpu",
                moment,
                severities[index % 5],
                namespace=pod["namespace"],
                pod=pod["name"],
                copy=str(index),
            )
            for index, pod in zip(range(_ALERTS), itertools.cycle(pods))
        ]
        for first in range(0, _ALERTS, _BATCH):
            body = {"alerts": alerts[first : first + _BATCH]}
            await client.request("POST", PATH, body, {"cluster": self._members[0].name})
        waiting = {"fieldSelector": "status.state=", "limit": "1"}
        while (await client.get(Violation.kind.path(), waiting))["items"]:  # noqa: ASYNC110
            await asyncio.sleep(1)

    async def _sync_time(self, client: Client, observer: Observer) -> float:
        await asyncio.sleep(0.3)
        names, started = [next(self._names)], time.perf_counter()
        await ThroughHub(client).provision(names)
        await observer.seen(names)
        return time.perf_counter() - started

    def _begun(self) -> list[IsolationTask]:
        tasks = map(
            IsolationTask.from_document, self._hub.api.get(IsolationTask.kind.path())["items"]
        )
        return [task for task in tasks if task.status.started_at]


def _prepare(hub: Hub, member: MemberCluster, tenants: Sequence[str], rate: int) -> None:
    settings = {"metadata": {"name": SETTINGS}, "spec": {"maxPerMinute": rate}}
    hub.api.create(GovernanceSettings.kind.path(), settings)
    for name in tenants:
        hub.api.create(Tenant.kind.path(), {"metadata": {"name": name}})
    accounts = [SERVICE_ACCOUNT.path("default", name) for name in tenants]
    wait_for("the tenants", lambda: all(map(member.api.find, accounts)))


def _running(member: MemberCluster, namespace: str, count: int) -> list[Document]:
    def found() -> list[Document] | None:
        pods = member.api.get(POD.path("", namespace))["items"]
        return (
            pods
            if sum(lookup(pod, ("status", "phase")) == "Running" for pod in pods) == count
            else None
        )

    return wait_for(f"the pods of {namespace}", found, 300)
