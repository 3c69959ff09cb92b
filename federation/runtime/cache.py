"""The in-memory cache of one kind of object, with indexes and change events.

Everything that holds objects by namespace and name is built on `Cache`: the hub's copy of etcd, a
pull agent's copy of the hub's objects, the subset of those that each cluster's worker may see, and
the informers on a member cluster.

Storing a change and announcing it are separate steps. The owner of a cache first stores every
change of one transaction with `put`, and then notifies `changes`. So a handler never sees half of
a transaction. Indexes are updated by `put`, and are therefore current in every handler.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from federation.model.index import Index, Key
from federation.model.resource import R, Resource
from federation.runtime.tasks import Subscribers

T = TypeVar("T")


class Cache(Generic[T]):
    def __init__(self) -> None:
        self.changes: Subscribers[[T | None, T | None]] = Subscribers()
        """Notified with the old and the new object. None stands for one that does not exist."""
        self.subscribed = self.changes.subscribed
        self._namespaces: dict[str, dict[str, T]] = {}
        self._indexes: dict[str, tuple[Index, Callable[[T], Iterable[str]]]] = {}

    def __iter__(self) -> Iterator[T]:
        for objects in self._namespaces.values():
            yield from objects.values()

    def get(self, name: str, namespace: str = "") -> T | None:
        return self._namespaces.get(namespace, {}).get(name)

    def list(self, namespace: str | None = None) -> Sequence[T]:
        """The objects of one namespace, or of all."""
        return [*(self if namespace is None else self._namespaces.get(namespace, {}).values())]

    def list_keys(self, namespace: str | None = None) -> Sequence[Key]:
        namespaces = self._namespaces if namespace is None else [namespace]
        return [(space, name) for space in namespaces for name in self._namespaces.get(space, ())]

    def index(self, name: str, values_of: Callable[[T], Iterable[str]]) -> Index:
        """The index of this name. It is built on the first call, and kept current from then on."""
        index, _ = self._indexes.get(name, (None, None))
        if index is None:
            index = Index()
            for namespace, objects in self._namespaces.items():
                for object_name, item in objects.items():
                    index.update((namespace, object_name), values_of(item))
        # Always take the new function: the old one may belong to a controller that has stopped.
        self._indexes[name] = index, values_of
        return index

    def put(self, key: Key, new: T | None) -> T | None:
        """Store an object, or remove it if `new` is None. Returns the object that was there."""
        namespace, name = key
        objects = self._namespaces.setdefault(namespace, {})
        old = objects.pop(name, None)
        if new is not None:
            objects[name] = new
        elif not objects:
            del self._namespaces[namespace]
        for index, values_of in self._indexes.values():
            index.update(key, () if new is None else values_of(new))
        return old


class FixedViews:
    """Views of objects that were read once, so that the CLI can run the hub's logic on them.

    If two objects have the same kind, namespace and name, the later one is kept.
    """

    def __init__(self, resources: Iterable[Resource] = ()) -> None:
        self.resources = list(resources)
        self._caches: dict[type[Resource], Cache[Any]] = {}
        for resource in self.resources:
            self.view(type(resource)).put((resource.metadata.namespace, resource.name), resource)

    def view(self, model: type[R]) -> Cache[R]:
        return self._caches.setdefault(model, Cache())
