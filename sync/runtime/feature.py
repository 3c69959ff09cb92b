"""How a feature plugs into the hub."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from federation.auth.authorizer import Grant
from federation.kinds.cluster import Cluster
from federation.model.base import Document
from federation.model.resource import Family, Resource, Views
from sync.runtime.comparison import ComparisonFactory
from sync.runtime.member import MemberControllerFactory
from sync.runtime.webhooks import Reviewer

if TYPE_CHECKING:
    from federation.api.endpoints import Endpoint
    from federation.replicas import HubService
    from federation.retention import Rule
    from federation.store.store import Store


@dataclass(frozen=True)
class HubSide:
    """What a feature does in the hub."""

    duties: Sequence["HubService"]
    endpoints: Sequence["Endpoint"] = ()
    reviewer: Reviewer | None = None
    """Answers the webhook calls of a cluster whose worker runs in another process."""


@dataclass(frozen=True)
class Audience:
    """An agent, to which the hub shows some of its objects."""

    cluster: Cluster
    views: Views
    has_seen: bool = False
    """It holds an earlier version of the object in question."""


@dataclass(frozen=True)
class Sharing:
    """What an agent may do with one kind."""

    shown: Callable[[Any, Audience], Resource | None]
    """The part of an object that concerns its cluster, if any does."""
    reportable: Callable[[str, str, Audience], bool] = lambda name, namespace, audience: False
    """Whether it may write the status of the object with this name and namespace."""


@dataclass(frozen=True)
class Feature:
    name: str
    kinds: Sequence[type[Resource]]
    in_hub: Callable[["Store", "EventRecorder"], HubSide]
    member_controllers: Sequence[MemberControllerFactory]
    member_rules: Sequence[Document]
    """The RBAC rules that its member controllers need."""
    grants: Sequence[Grant]
    """Who may do what with its kinds."""
    shared: Mapping[type[Resource], Sharing] = field(default_factory=dict)
    """The kinds that its member controllers read, as an agent gets them."""
    comparisons: Sequence[ComparisonFactory] = ()
    """List what its member controllers would change, while a restore awaits acceptance."""
    retention: Sequence["Rule"] = ()
    families: Sequence[Family] = ()
