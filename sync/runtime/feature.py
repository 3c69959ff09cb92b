"""What a feature, such as tenants or admission, hands to the hub and to the member workers.

A member worker runs the controllers for one member cluster, either in the hub or in an agent inside
that cluster. Each feature declares one `Feature`, from which both sides are put together.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from federation.auth.authorizer import Grant
from federation.model.base import Document
from federation.model.resource import DynamicKinds, Resource
from sync.runtime.comparison import ComparisonFactory
from sync.runtime.member import MemberControllerFactory
from sync.runtime.sharing import SHARED_BY_THE_HUB, Sharing
from sync.runtime.webhooks import Reviewer

if TYPE_CHECKING:
    from federation.api.endpoints import Endpoint
    from federation.recorder import EventRecorder
    from federation.replicas import HubService
    from federation.retention import Rule
    from federation.store.store import Store


@dataclass(frozen=True)
class HubSide:
    """What a feature does in the hub."""

    services: Sequence["HubService"]
    endpoints: Sequence["Endpoint"] = ()
    reviewer: Reviewer | None = None
    """Answers the webhook calls of a cluster whose worker runs in another process."""


@dataclass(frozen=True)
class Feature:
    name: str
    kinds: Sequence[type[Resource]]
    in_hub: Callable[["Store", "EventRecorder"], HubSide]
    """Builds its hub controllers and endpoints."""
    member_controllers: Sequence[MemberControllerFactory]
    member_rules: Sequence[Document]
    """The RBAC rules that its member controllers need."""
    grants: Sequence[Grant]
    """Who may do what with its kinds."""
    shared: Mapping[type[Resource], Sharing] = field(default_factory=dict)
    """The kinds that its member controllers read or report, and what they see of each."""
    comparisons: Sequence[ComparisonFactory] = ()
    """List what its member controllers would change, while a restore awaits acceptance."""
    retention: Sequence["Rule"] = ()
    """Rules that list the old objects which the hub deletes."""
    families: Sequence[DynamicKinds] = ()
    """Groups of kinds that are served only while an object defines them."""


def shared_kinds(features: Sequence[Feature]) -> dict[type[Resource], Sharing]:
    """Every kind in a cluster's view of the hub."""
    return SHARED_BY_THE_HUB | {
        model: sharing for feature in features for model, sharing in feature.shared.items()
    }
