"""Working out what one agent is to be sent."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack

from federation.kinds.cluster import Cluster
from federation.kinds.restoration import Restoration
from federation.model.base import digest
from federation.model.resource import Resource
from federation.runtime.tasks import Signal
from federation.store.store import Store
from federation.store.table import Key
from sync.pull import protocol as protocol
from sync.pull.protocol import Item
from sync.runtime.feature import Audience, Sharing


class Feed:
    """Sends one agent each change in what it is shown.

    What is shown of an object also depends on the agent's Cluster, and on objects of other kinds
    that have the same name. So a change to one object has all of its namesakes filtered again, a
    change to the Cluster has everything filtered again, and the results are compared by digest.
    """

    def __init__(self, store: Store, shared: Mapping[type[Resource], Sharing]) -> None:
        self.closed = False
        self._store = store
        self._shared = shared
        self._sent: dict[tuple[type[Resource], Key], str] = {}
        """A digest of each object as the agent has it."""
        self._touched: set[Key] = set()
        self._ready: list[Item] = []
        self._filtered_for: object = None
        self._unknown_tenants: list[str] = []
        self._changed = Signal()

    def follow(self, stack: AsyncExitStack) -> None:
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
        if isinstance(old, Restoration) and new is None:
            self._filtered_for = None  # Secrets are withheld until a restore is accepted.
        if changed := new or old:
            self._touched.add((changed.metadata.namespace, changed.name))
            self._changed.notify()

    def _collect(self, cluster: Cluster) -> None:
        if self._filtered_for != _filter_inputs(cluster):
            self._filtered_for = _filter_inputs(cluster)
            self._touched |= {
                it.key for model in self._shared for it in self._store.view(model).entries()
            }
        if self._unknown_tenants != cluster.status.unknown_tenants:
            self._unknown_tenants = cluster.status.unknown_tenants
            self._touched |= {("", name) for name in self._unknown_tenants}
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
            document = shown.document() if shown else None
            current = digest(document) if document else None
            if current != before:
                self._sent.pop((model, key), None)
                self._sent |= {(model, key): current} if current else {}
                yield Item.model_construct(
                    resource=model.kind.resource, namespace=namespace, name=name, object=document
                )


def _filter_inputs(cluster: Cluster) -> object:
    """All of a Cluster that a `Sharing` may depend on, apart from `status.unknownTenants`."""
    metadata = cluster.metadata
    return metadata.generation, metadata.labels, metadata.annotations, cluster.terminating
