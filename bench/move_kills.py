"""Killing the hub at each step of a change to a busy namespace's quota, to see that it recovers.

During such a change, a second, interim ResourceQuota keeps the true count for a moment.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from bench.results import Result
from bench.team import Team, until
from federation.kinds.cluster import Cluster
from federation.model.paths import lookup
from federation.runtime.process import Process
from sync.kube.client import Client
from sync.kube.objects import POD, RESOURCE_QUOTA, name_of
from tenants.kinds.tenant import Tenant
from tenants.labels import RESTRICTION_NAME
from testbed.hub import Hub

STEPS = 5
"""The interim quota is created and published, the main one is changed and published, and the
interim one is deleted."""
_REPLICAS = 4
_ALARMS = {"QuotaTampered", "QuotaStalled", "QuotaOverBudget"}


@dataclass(frozen=True)
class KilledMove:
    left_an_interim_quota: bool
    replaced_its_pods: bool
    was_finished_quietly: bool
    """After the restart the new share is in force, nothing is left over, and no alarm is raised."""


async def kill_at_each_step(
    hub: Hub, hub_client: Client, members: Sequence[Client]
) -> list[KilledMove]:
    """The first member's share is raised from a third of the budget, or lowered."""
    return [
        await _kill_during_a_move(
            hub, await Team.founded(hub_client, members, "Static", {"pods": 60}), step, limit
        )
        for limit in (30, 10)
        for step in range(1, STEPS + 1)
    ]


def summarized(moves: Sequence[KilledMove]) -> Result:
    good = sum(move.replaced_its_pods and move.was_finished_quietly for move in moves)
    halfway = sum(move.left_an_interim_quota for move in moves)
    work = f"Hub killed at each step of a move: pods replaced and move finished, of {len(moves)}"
    measured = f"{good} ({halfway} left an interim quota)"
    return Result(work, measured, "all", good == len(moves) and halfway > 0)


async def _kill_during_a_move(hub: Hub, team: Team, step: int, limit: int) -> KilledMove:
    member = team.members[0]
    first = min(map(name_of, (await team.hub.list(Cluster.kind.path()))[0]))

    async def runs_others_than(uids: set[str]) -> bool:
        pods = await team.objects(member)
        return len({pod["metadata"]["uid"] for pod in pods} - uids) == _REPLICAS

    async def is_finished() -> bool:
        quotas = await team.objects(member, RESOURCE_QUOTA)
        limits = {name_of(quota): lookup(quota, ("status", "hard")) for quota in quotas}
        listed = (await team.status())["conditions"]
        conditions = {condition["type"]: condition["status"] for condition in listed}
        return limits == {RESTRICTION_NAME: {"pods": str(limit)}} and conditions["Ready"] == "True"

    await team.deploy(member, _REPLICAS, "100m")
    await until(lambda: runs_others_than(set()))
    bounds = {"name": first, "min": {"pods": limit}, "max": {"pods": limit}}
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(_kill_at_event(hub.process, member, team.name, step))
        await asyncio.sleep(0.1)
        await team.hub.merge(
            Tenant.kind.path(team.name), {"spec": {"quota": {"clusters": [bounds]}}}
        )

    has_interim = len(await team.objects(member, RESOURCE_QUOTA)) > 1
    before = {pod["metadata"]["uid"] for pod in await team.objects(member)}
    await member.request("DELETE", POD.path("", team.name), {"gracePeriodSeconds": 0})
    replaced = await until(lambda: runs_others_than(before), 20)
    await asyncio.to_thread(hub.start)
    finished = await until(is_finished)
    alarms = _ALARMS & {condition["type"] for condition in (await team.status())["conditions"]}
    return KilledMove(has_interim, replaced, finished and not alarms)


async def _kill_at_event(process: Process, member: Client, namespace: str, count: int) -> None:
    path = RESOURCE_QUOTA.path("", namespace)
    _, version = await member.list(path)
    async with member.watch(path, {"resourceVersion": version}, 5) as events:
        async for _ in events:
            if not (count := count - 1):
                break
    process.kill()
