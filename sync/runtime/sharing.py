"""How a feature declares what a member worker may read and report of each kind.

A feature is a part of Tenantry, such as tenants or admission. A member worker runs the controllers
for one member cluster, in the hub or in an agent inside that cluster. The hub applies these rules,
so that a cluster sees, and reports on, only what concerns it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from federation.kinds.cluster import Cluster
from federation.kinds.heartbeat import Heartbeat
from federation.kinds.restoration import Restoration
from federation.model.resource import Resource, Views


@dataclass(frozen=True)
class Audience:
    """The worker of one cluster, for which an object is being filtered."""

    cluster: Cluster
    views: Views
    """The whole hub, unfiltered."""
    is_agent: bool = True
    """The worker runs in the member, where the cluster's admins can read whatever it is sent."""
    has_seen: bool = False
    """The worker holds an earlier version of the object."""


@dataclass(frozen=True)
class Sharing:
    """What a member worker may do with one kind."""

    shown: Callable[[Any, Audience], Resource | None]
    """Returns the part of an object that concerns the cluster, or None to hide the object."""
    reportable: Callable[[str, str, Audience], bool] = lambda name, namespace, audience: False
    """Whether an agent may write the status of the object with this name and namespace."""
    depends_on: tuple[type[Resource], ...] = ()
    """Other kinds of which `shown` reads the object with the same namespace and name."""


def if_named_after_cluster(resource: Resource, audience: Audience) -> Resource | None:
    return resource if resource.name == audience.cluster.name else None


def is_named_after_cluster(name: str, namespace: str, audience: Audience) -> bool:
    return (name, namespace) == (audience.cluster.name, "")


def _without_differences(restoration: Restoration, _: Audience) -> Restoration:
    return restoration.but(spec=restoration.spec.but(shown={}))


# Cluster comes first, so that a worker learns of its own change before it learns of the effects.
SHARED_BY_THE_HUB: dict[type[Resource], Sharing] = {
    Cluster: Sharing(if_named_after_cluster, is_named_after_cluster),
    Heartbeat: Sharing(lambda *_: None, is_named_after_cluster),
    Restoration: Sharing(_without_differences),
}
