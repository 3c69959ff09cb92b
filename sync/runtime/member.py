"""What a feature gets to work with in one member, and what it gives back."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from federation.kinds.cluster import Cluster
from sync.kube.client import Client
from sync.kube.informer import Informer, WatchSpec
from sync.kube.objects import ObjectType
from sync.runtime.link import HubLink


@dataclass
class Member:
    """A live connection to one cluster. It is replaced whole after the connection is lost."""

    cluster: Cluster
    """The hub's latest word on this cluster."""
    hub: HubLink
    client: Client
    served: frozenset[ObjectType] = frozenset()
    """The optional types that it serves. If they change, the connection is made anew."""
    informers: list[Informer] = field(default_factory=list)
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    """Set this when the cluster's status may have changed."""

    def watch(self, watched: WatchSpec) -> Informer:
        """An informer that the worker will run, and whose health counts toward the cluster's."""
        if shared := next((each for each in self.informers if each.watched == watched), None):
            return shared
        self.informers.append(Informer(self.client, watched))
        return self.informers[-1]


class MemberController(Protocol):
    """A feature's work in one member."""

    async def run(self) -> None:
        """Called once every informer has made its first attempt."""

    def cluster_status(self) -> Mapping[str, Any]:
        """The fields of the Cluster's status that this controller knows."""

    def cleanup_complete(self) -> bool:
        """Whether a leaving cluster holds nothing more that this controller must withdraw."""


MemberControllerFactory = Callable[[Member], MemberController]
