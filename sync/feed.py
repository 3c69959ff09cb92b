"""Working out what one agent is to be sent."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import ExitStack

from federation.kinds.cluster import Cluster
from federation.kinds.restoration import Restoration
from federation.model.resource import Resource
from federation.runtime.tasks import Signal
from federation.store.store import Store
from federation.store.table import Key
from sync import agent_protocol as protocol
from sync.agent_protocol import Item
from sync.feature import Audience, Sharing


class Feed:
    """What one agent has been sent. Objects of one name are judged together."""

    def __init__(self, store: Store, shared: Mapping[type[Resource], Sharing]) -> None:
        self.closed = False
        self._store = store
        self._shared = shared
        self._sent: dict[tuple[type[Resource], Key], str] = {}
        self._touched: set[Key] = set()
        self._ready: list[Item] = []
        self._strangers: list[str] | None = None
        self._changed = Signal()

    def follow(self, stack: ExitStack) -> None:
        for model in self._shared:
            stack.enter_context(self._store.view(model).subscribed(self._touch))

    def close(self) -> None:
        self.closed = True
        self._changed.notify()

    def news(self, cluster: Cluster) -> list[Item]:
        self._collect(cluster)
        items, self._ready = self._ready, []
        return items

    async def wait(self, cluster: str) -> None:
        """Until there is something to send, or a sign of life is due."""
        clock = asyncio.get_running_loop().time
        due = clock() + protocol.BEAT_INTERVAL
        while not (self._ready or self.closed) and clock() < due:
            if not self._touched:
                await self._changed.wait(due - clock())
            if (current := self._store.view(Cluster).get(cluster)) is None:
                return
            self._collect(current)

    def _touch(self, old: Resource | None, new: Resource | None) -> None:
        if isinstance(old, Restoration):
            self._strangers = None  # Everything is looked at again.
        if changed := new or old:
            self._touched.add((changed.metadata.namespace, changed.name))
            self._changed.notify()

    def _collect(self, cluster: Cluster) -> None:
        if self._strangers is None:
            self._touched |= {
                it.key for model in self._shared for it in self._store.view(model).entries()
            }
        if self._strangers != cluster.status.unknown_tenants:
            self._strangers = cluster.status.unknown_tenants
            self._touched |= {("", name) for name in self._strangers}
        touched, self._touched = self._touched, set()
        self._ready += [item for key in touched for item in self._items(key, cluster)]

    def _items(self, key: Key, cluster: Cluster) -> Iterator[Item]:
        namespace, name = key
        for model, sharing in self._shared.items():
            found, before = (
                self._store.view(model).get(name, namespace),
                self._sent.get((model, key)),
            )
            shown = (
                sharing.shown(found, Audience(cluster, self._store, has_seen=bool(before)))
                if found
                else None
            )
            version = shown.metadata.resource_version if shown else None
            if version != before:
                self._sent.pop((model, key), None)
                self._sent |= {(model, key): version} if version else {}
                document = shown.document() if shown else None
                yield Item.model_construct(
                    resource=model.kind.resource, namespace=namespace, name=name, object=document
                )
