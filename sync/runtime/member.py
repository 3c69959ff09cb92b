"""What a feature's controllers work with in one member cluster, and what they provide.

A feature is a part of Tenantry, such as tenants or admission. The member worker, which runs in the
hub or in an agent inside the cluster, builds one `Member` and passes it to each `MemberController`.
"""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from federation.kinds.cluster import Cluster
from federation.runtime.controller import Controller, Reconcile
from sync.kube.client import Client
from sync.kube.informer import Informer, WatchSpec
from sync.kube.objects import ObjectType
from sync.runtime.link import HubLink

T = TypeVar("T")


@dataclass
class Member:
    """A live connection to one cluster. If the connection is lost, a new `Member` replaces it."""

    cluster: Cluster
    """The latest version of this cluster's object on the hub."""
    hub: HubLink
    client: Client
    served: frozenset[ObjectType] = frozenset()
    """The optional types that the cluster serves. If they change, the worker reconnects."""
    informers: list[Informer] = field(default_factory=list)
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    """Set this when a controller's `cluster_status` or `cleanup_complete` may have changed."""
    _singletons: dict[type[Any], object] = field(default_factory=dict)

    def watch(self, spec: WatchSpec) -> Informer:
        """A shared informer. The worker runs it, and reports its failures on the Cluster."""
        if shared := next((informer for informer in self.informers if informer.spec == spec), None):
            return shared
        self.informers.append(Informer(self.client, spec))
        return self.informers[-1]

    def controller(
        self,
        name: str,
        reconcile: Reconcile,
        *,
        workers: int = 8,
        timeout: float = 120,
        all_keys: Callable[[], Iterable[str]] = tuple,
    ) -> Controller:
        """A controller for this cluster. A kind that it watches is this cluster's view of it."""
        cluster = self.cluster.name
        return Controller(name, reconcile, self.hub, workers, cluster, timeout, all_keys=all_keys)

    def singleton(self, type_: type[T]) -> T:
        """The one instance of a class that the controllers of several features share."""
        if type_ not in self._singletons:
            self._singletons[type_] = type_()
        return cast("T", self._singletons[type_])


class MemberController:
    """A feature's work in one member. A subclass sets `controller` in its constructor."""

    controller: Controller

    async def run(self) -> None:
        """Called once every informer has made its first attempt to list."""
        await self.controller.run()

    def cluster_status(self) -> Mapping[str, Any]:
        """The fields of the Cluster's status that this controller provides."""
        return {}

    def cleanup_complete(self) -> bool:
        """Whether a cluster that is leaving holds nothing more that this controller must remove."""
        return True


MemberControllerFactory = Callable[[Member], MemberController]
