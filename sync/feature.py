"""How a feature plugs into the hub."""

from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from federation.api.endpoints import Endpoint
from federation.auth.authorizer import Grant
from federation.model.base import Document
from federation.model.resource import Resource
from federation.recorder import Recorder
from federation.retention import Rule
from federation.store.store import Store
from sync.member import MemberControllerFactory


@dataclass(frozen=True)
class HubSide:
    """What a feature does in the hub."""

    controllers: Mapping[str, Callable[[], Coroutine[Any, Any, None]]]
    endpoints: Sequence[Endpoint] = ()


@dataclass(frozen=True)
class Feature:
    name: str
    kinds: Sequence[type[Resource]]
    in_hub: Callable[[Store, Recorder], HubSide]
    member_controllers: Sequence[MemberControllerFactory]
    member_rules: Sequence[Document]
    """The RBAC rules that its member controllers need."""
    grants: Sequence[Grant]
    """Who may do what with its kinds."""
    retention: Sequence[Rule] = ()
