"""One cluster's filtered view of the hub.

A member worker, which runs the controllers for one member cluster, sees only the objects that
concern its cluster, and of each only its own part. Each feature declares that filter for its kinds,
as a `Sharing`. A worker in the hub reads this view directly, and a pull agent (a worker that runs
in the member) is streamed a copy of it. So a controller need not check in either mode whether an
event is about its own cluster.

An object is filtered again when it changes, and when an object that its `Sharing` depends on does.
Everything is filtered again when the cluster's spec or labels change. Subscribers are notified only
if the filtered object differs from the one before.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from federation.kinds.cluster import Cluster
from federation.kinds.restoration import Restoration
from federation.model.index import Key
from federation.model.resource import R, Resource, Views
from federation.runtime.cache import Cache
from sync.runtime.sharing import Audience, Sharing

Address = tuple[type[Resource], Key]


@dataclass(eq=False)
class ClusterView:
    hub: Views
    cluster: Cluster
    shared: Mapping[type[Resource], Sharing]
    is_agent: bool

    def __post_init__(self) -> None:
        self._caches: dict[type[Resource], Cache[Any]] = {model: Cache() for model in self.shared}

    def view(self, model: type[R]) -> Cache[R]:
        return self._caches[model]

    @contextmanager
    def following(self) -> Iterator[None]:
        """Fill the view, and keep it current for the length of the block."""
        with ExitStack() as subscriptions:
            for model in self.shared:
                dependents = [
                    kind for kind, rule in self.shared.items() if model in rule.depends_on
                ]
                handler = partial(self._object_changed, [model, *dependents])
                subscriptions.enter_context(self.hub.view(model).subscribed(handler))
            self.cluster = self.hub.view(Cluster).get(self.cluster.name) or self.cluster
            self._filter(self._everything())
            yield

    def _object_changed(
        self, models: list[type[Resource]], old: Resource | None, new: Resource | None
    ) -> None:
        if isinstance(new, Cluster) and new.name == self.cluster.name:
            self._cluster_changed(new)
        elif isinstance(old, Restoration) and new is None:
            self._filter(self._everything())  # Secrets are withheld until a restore is accepted.
        elif resource := new or old:
            self._filter((model, (resource.metadata.namespace, resource.name)) for model in models)

    def _cluster_changed(self, new: Cluster) -> None:
        old, self.cluster = self.cluster, new
        if _filter_inputs(old) != _filter_inputs(new):
            self._filter(self._everything())
            return
        # When the member reports namespaces labelled with a tenant that it does not know, that
        # tenant's objects may become visible to it.
        found = set(new.status.unknown_tenants) - set(old.status.unknown_tenants)
        tenants = [(model, ("", tenant)) for model in self.shared for tenant in found]
        self._filter([(Cluster, ("", new.name)), *tenants])

    def _everything(self) -> list[Address]:
        return [
            (model, key)
            for model, cache in self._caches.items()
            for key in dict.fromkeys([*self.hub.view(model).list_keys(), *cache.list_keys()])
        ]

    def _filter(self, addresses: Iterable[Address]) -> None:
        """Filter these objects again. All are stored before the first subscriber is notified."""
        changes = []
        for model, (namespace, name) in addresses:
            cache, source = self._caches[model], self.hub.view(model).get(name, namespace)
            old = cache.get(name, namespace)
            audience = Audience(self.cluster, self.hub, self.is_agent, has_seen=old is not None)
            new = self.shared[model].shown(source, audience) if source else None
            if new is not old and new != old:
                cache.put((namespace, name), new)
                changes.append((cache, old, new))
        for cache, old, new in changes:
            cache.changes.notify(old, new)


def _filter_inputs(cluster: Cluster) -> object:
    """The parts of a Cluster that a `Sharing` may depend on, beside `status.unknownTenants`."""
    metadata = cluster.metadata
    return metadata.uid, metadata.generation, metadata.labels, metadata.annotations
