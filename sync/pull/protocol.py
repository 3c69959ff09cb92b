"""What passes between an agent and the hub."""

from typing import Annotated

from pydantic import Field

from federation.errors import ApiError
from federation.kinds.event import ObjectReference
from federation.model.base import Document, Model
from federation.model.names import DnsSubdomain

PROTOCOL = 2
"""Raise it when an agent of the previous number could not follow what the hub sends."""
UNSTATED_PROTOCOL = 1
"""That of a hub or an agent which sends no number."""
PROTOCOL_HEADER = "Tenantry-Protocol"
"""An agent sends its number with every request. The hub sends its own in every `Batch`."""

FEED = "/agent/v1/feed"
"""JSON lines, each a `Batch`. The first holds everything, and an empty one is a sign of life."""
REPORTS = "/agent/v1/reports"
NOTES = "/agent/v1/notes"
CREDENTIALS = "/agent/v1/credentials"

BEAT_INTERVAL = 4
SILENCE = 15
"""After so many seconds without a beat or a batch, the other side is taken to be gone."""


class Item(Model):
    resource: str
    namespace: str
    name: str
    object: Document | None = None
    """Absent if it is gone, or no longer concerns the cluster."""


class Batch(Model):
    protocol: int
    hub: str
    items: list[Item]


class Report(Model):
    resource: str
    namespace: str
    name: DnsSubdomain
    status: Document
    fields: list[str]
    """Those that it replaces. An empty one is not in the JSON."""


class Note(Model):
    """An Event, or with an action an audit record."""

    about: ObjectReference
    message: str
    reason: Annotated[str, Field(pattern="^[A-Za-z]{0,64}$")] = ""
    warning: bool = False
    action: Annotated[str, Field(pattern="^[a-z-]{0,64}$")] = ""


class Credential(Model):
    """A token that the agent has made. The hub never sees the token itself."""

    name: Annotated[str, Field(pattern="^[0-9a-f]{12}$")]
    digest: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class ProtocolMismatch(ApiError):
    """Agents of every protocol take this status as a reason to keep running and to try again."""

    code, reason = 426, "UpgradeRequired"

    def __init__(self, *, agent: int, hub: int) -> None:
        older = "agent" if agent < hub else "hub"
        super().__init__(
            f"the agent speaks protocol {agent} and the hub speaks {hub}; upgrade the {older}"
        )
