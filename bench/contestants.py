"""The two ways to get a tenant's five objects onto every member: through the hub, or directly."""

import asyncio
from collections.abc import Sequence
from typing import Protocol

import orjson
from tenacity import retry, retry_if_exception, stop_after_attempt

from bench.observer import TYPES
from federation.model.base import Document
from sync.kube.client import Client
from sync.kube.errors import StatusError
from sync.kube.objects import NAMESPACE, NETWORK_POLICY, ObjectType
from tenants.kinds.tenant import Tenant
from tenants.labels import TENANT

_IN_FLIGHT = 48


def _is_unavailable(error: BaseException) -> bool:
    return isinstance(error, StatusError) and error.code == 503


class Contestant(Protocol):
    label: str

    async def provision(self, names: Sequence[str]) -> None: ...

    async def restore(self, type_: ObjectType, deleted: Document) -> None:
        """Do whatever it takes for an object that was just deleted to come back."""


class ThroughHub:
    label = "hub"

    def __init__(self, hub: Client) -> None:
        self._hub = hub
        self._in_flight = asyncio.Semaphore(_IN_FLIGHT)

    async def provision(self, names: Sequence[str]) -> None:
        await asyncio.gather(*map(self._apply, names))

    async def restore(self, type_: ObjectType, deleted: Document) -> None:
        """The hub notices by itself."""

    # With many members on few cores the hub is starved at times, and answers 503.
    @retry(retry=retry_if_exception(_is_unavailable), stop=stop_after_attempt(5), reraise=True)
    async def _apply(self, name: str) -> None:
        spec = {
            "members": [{"kind": "Group", "name": f"{name}-team", "role": "owner"}],
            "quota": {"hard": {"requests.cpu": "12", "requests.memory": "24Gi", "pods": "60"}},
        }
        async with self._in_flight:
            await self._hub.apply(
                Tenant.kind.path(name), {"metadata": {"name": name}, "spec": spec}
            )


class Direct:
    """Applies copies of what the hub wrote for a sample tenant, as the members' administrator.

    It waits for nothing but each namespace, and keeps no state.
    """

    label = "direct"

    def __init__(self, members: Sequence[Client], sample: str, objects: Sequence[Document]) -> None:
        self._members = members
        self._sample = sample.encode()
        self._templates = {
            type_: _template(type_, document)
            for type_, document in zip(TYPES, objects, strict=True)
        }
        self._in_flight = asyncio.Semaphore(_IN_FLIGHT)

    async def provision(self, names: Sequence[str]) -> None:
        await asyncio.gather(
            *(self._provision_in(member, name) for name in names for member in self._members)
        )

    async def restore(self, type_: ObjectType, deleted: Document) -> None:
        await self._apply(self._members[0], type_, deleted["metadata"]["namespace"])

    async def _provision_in(self, member: Client, name: str) -> None:
        await self._apply(member, NAMESPACE, name)
        await asyncio.gather(*(self._apply(member, type_, name) for type_ in TYPES[1:]))

    async def _apply(self, member: Client, type_: ObjectType, name: str) -> None:
        document = orjson.loads(self._templates[type_].replace(self._sample, name.encode()))
        async with self._in_flight:
            await member.apply(type_.path_of(document), document)


def _template(type_: ObjectType, live: Document) -> bytes:
    kept = ("name", "namespace", "labels", "annotations")
    metadata = {key: value for key, value in live["metadata"].items() if key in kept}
    fields = {key: live[key] for key in ("spec", "roleRef", "subjects") if key in live}
    # Under our own names and labels the hub would work on the copies too, and slow this side down.
    # Only the network policy keeps its name, since a guard refuses its rules under any other.
    if type_ is not NETWORK_POLICY:
        metadata["name"] = metadata["name"].replace("tenantry", "a-direct")
    return orjson.dumps(type_.new(metadata, **fields)).replace(TENANT.encode(), b"direct-id")
