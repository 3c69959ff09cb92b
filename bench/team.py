"""A tenant for the quota benchmarks, which creates pods and claims directly in the members."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Self

from federation.model.base import Document
from federation.model.paths import lookup
from federation.model.quantity import ZERO, Quantity
from sync.kube.client import Client
from sync.kube.errors import QUOTA_EXCEEDED, StatusError
from sync.kube.objects import CLAIM, DEPLOYMENT, POD, SERVICE_ACCOUNT, ObjectType
from tenants.budget.plan.counting import use_of
from tenants.kinds.tenant import Tenant
from testbed.samples import deployment, pod_spec

_serial = itertools.count()


async def until(condition: Callable[[], Awaitable[object]], seconds: float = 60) -> bool:
    deadline = time.monotonic() + seconds
    while not await condition():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.05)
    return True


@dataclass(frozen=True)
class Team:
    hub: Client
    members: Sequence[Client]
    name: str
    namespaces: Sequence[str]
    namespace: str
    """The namespace in which it creates objects."""

    @classmethod
    async def founded(
        cls, hub: Client, members: Sequence[Client], mode: str, hard: Document, namespaces: int = 1
    ) -> Self:
        name = f"team-{next(_serial)}"
        names = [name, *(f"{name}-{number}" for number in range(1, namespaces))]
        team = cls(hub, members, name, names, name)
        spec = {"namespaces": names, "quota": {"mode": mode, "hard": hard}}
        await hub.create(Tenant.kind.path(), {"metadata": {"name": team.name}, "spec": spec})
        if not await until(team._can_start):
            raise TimeoutError(f"{team.name} did not become Ready")
        return team

    async def status(self) -> Document:
        return dict((await self.hub.get(Tenant.kind.path(self.name)))["status"])

    async def create_pod(self, member: Client, cpu: str = "100m") -> Document | None:
        """None if the quota refuses it."""
        return await self._create(member, POD, pod_spec({"requests": {"cpu": cpu}}))

    async def create_claim(self, member: Client, size: str) -> Document | None:
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
        return await self._create(member, CLAIM, spec)

    async def deploy(self, member: Client, replicas: int, cpu: str) -> str:
        document = deployment(f"app-{next(_serial)}", replicas, {"requests": {"cpu": cpu}})
        return DEPLOYMENT.path_of(
            await member.create(DEPLOYMENT.path("", self.namespace), document)
        )

    async def objects(self, member: Client, type_: ObjectType = POD) -> list[Document]:
        return (await member.list(type_.path("", self.namespace)))[0]

    async def use(self, member: Client, resource: str, type_: ObjectType = POD) -> Quantity:
        """The usage counted from the objects themselves, and not from a ResourceQuota's status."""
        return use_of(type_, await self.objects(member, type_)).get(resource, ZERO)

    async def _create(self, member: Client, type_: ObjectType, spec: Document) -> Document | None:
        try:
            document = type_.new({"generateName": "bare-"}, spec=spec)
            return await member.create(type_.path("", self.namespace), document)
        except StatusError as error:
            if error.reason != QUOTA_EXCEEDED and error.code != 409:
                raise
            return None

    async def _can_start(self) -> bool:
        accounts = [
            await member.find(SERVICE_ACCOUNT.path("default", name))
            for member in self.members
            for name in self.namespaces
        ]
        conditions = lookup(await self.status(), ("conditions",)) or [{}]
        return all(accounts) and conditions[0].get("status") == "True"
