"""The stream of changes that the hub sends to one pull agent.

A pull agent runs Tenantry's controllers inside a member cluster. Its feed runs in the hub, and
belongs to one HTTP connection. It follows the agent's `ClusterView`, which holds the hub's objects
that concern its cluster, and remembers which have changed since the last batch. An object that
changes several times while a batch is being written is sent once, in its latest state, so a slow
agent costs no more than a set of keys.

The first batch holds the whole view. Nothing is kept between connections: an agent that connects
again gets everything again, and drops what is no longer there.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial

from federation.kinds.cluster import Cluster
from federation.model.resource import Resource, Views
from federation.runtime.tasks import Signal
from sync.pull.protocol import BEAT_INTERVAL, Item
from sync.runtime.sharing import Sharing
from sync.runtime.view import Address, ClusterView


class Feed:
    def __init__(
        self, hub: Views, cluster: Cluster, shared: Mapping[type[Resource], Sharing]
    ) -> None:
        self.closed = False
        self._view = ClusterView(hub, cluster, shared, is_agent=True)
        self._unsent: dict[Address, Resource | None] = {}
        self._changed = Signal()

    @contextmanager
    def following(self) -> Iterator[None]:
        with ExitStack() as stack:
            for model in self._view.shared:
                stack.enter_context(
                    self._view.view(model).subscribed(partial(self._mark_unsent, model))
                )
            stack.enter_context(self._view.following())
            yield

    def close(self) -> None:
        self.closed = True
        self._changed.notify()

    def take_changes(self) -> list[Item]:
        unsent, self._unsent = self._unsent, {}
        return [_item(address, shown) for address, shown in unsent.items()]

    async def wait(self) -> None:
        """Return when there is something to send, or when an empty batch is due as a keep-alive."""
        if not (self._unsent or self.closed):
            await self._changed.wait(BEAT_INTERVAL)

    def _mark_unsent(
        self, model: type[Resource], old: Resource | None, new: Resource | None
    ) -> None:
        if resource := new or old:
            self._unsent[model, (resource.metadata.namespace, resource.name)] = new
            self._changed.notify()


def _item(address: Address, shown: Resource | None) -> Item:
    model, (namespace, name) = address
    resource, document = model.kind.resource, shown.document() if shown else None
    return Item.model_construct(resource=resource, namespace=namespace, name=name, object=document)
