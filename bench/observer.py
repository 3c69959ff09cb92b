"""Watches on the members, which time both the hub and the direct client that it is compared to."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager
from functools import partial

from federation.model.base import Document
from federation.runtime.tasks import Signal, running
from sync.kube.client import Client
from sync.kube.informer import Informer, WatchSpec
from sync.kube.objects import NAMESPACE, ROLE_BINDING, ObjectType
from tenants.plan.render import RESTRICTION_TYPES

TYPES = (NAMESPACE, *RESTRICTION_TYPES, ROLE_BINDING)
_TIMEOUT_SECONDS = 300


class Observer:
    def __init__(self, members: Sequence[Client], types: Sequence[ObjectType] = TYPES) -> None:
        self._informers = [
            Informer(member, WatchSpec(type_)) for member in members for type_ in types
        ]
        self._changed = Signal()

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        with ExitStack() as subscriptions:
            for informer in self._informers:
                notify = informer.changes.subscribed(lambda _old, _new: self._changed.notify())
                subscriptions.enter_context(notify)
            watches = {str(index): informer.run() for index, informer in enumerate(self._informers)}
            async with running(**watches):
                for informer in self._informers:
                    await informer.tried.wait()
                yield

    async def seen(self, namespaces: Sequence[str]) -> None:
        """Return once every member has shown an object of each type for each namespace."""
        for informer in self._informers:
            for namespace in namespaces:
                if informer.type is NAMESPACE:
                    await self._until(partial(informer.get, namespace))
                else:
                    await self._until(partial(informer.list, namespace))

    async def seen_objects(self, places: Sequence[tuple[str, str]]) -> None:
        """Return once every member shows an object of each type with each namespace and name."""
        for informer in self._informers:
            for namespace, name in places:
                await self._until(partial(informer.get, name, namespace))

    def in_first_member(self, type_: ObjectType, namespace: str) -> Document | None:
        informer = next(informer for informer in self._informers if informer.type is type_)
        return next(iter(informer.list(namespace)), None)

    async def replaced(self, type_: ObjectType, old: Document) -> None:
        """Return once the first member has shown a successor to this object."""

        def has_successor() -> bool:
            new = self.in_first_member(type_, old["metadata"]["namespace"])
            return new is not None and new["metadata"]["uid"] != old["metadata"]["uid"]

        await self._until(has_successor)

    async def _until(self, condition: Callable[[], object]) -> None:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            while not condition():
                await self._changed.wait()
