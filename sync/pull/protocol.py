"""The routes and messages between a pull agent and the hub.

A pull agent runs Tenantry's controllers inside a member cluster, and opens every connection to the
hub itself. It reads one endless response from `FEED`, with the objects that concern its cluster,
and posts a `Report`, a `Note` or a `Credential` to the other routes.
"""

from typing import Annotated

from pydantic import Field

from federation.errors import ApiError
from federation.kinds.event import ObjectReference
from federation.model.base import Document, Model
from federation.model.names import DnsSubdomain

PROTOCOL = 2
"""The protocol's version. Raise it when an agent of the last version could not follow the hub."""
UNSTATED_PROTOCOL = 1
"""The protocol of a hub or an agent that sends no number."""
PROTOCOL_HEADER = "Tenantry-Protocol"
"""An agent sends its number with every request. The hub sends its own in every `Batch`."""

FEED = "/agent/v1/feed"
"""JSON lines, each a `Batch`. The first holds everything, and an empty one is a keep-alive."""
REPORTS = "/agent/v1/reports"
NOTES = "/agent/v1/notes"
CREDENTIALS = "/agent/v1/credentials"

BEAT_INTERVAL = 4
"""The seconds between an agent's heartbeats, and between the keep-alives of an idle feed."""
SILENCE = 15
"""After this many seconds without a heartbeat or a batch, the other side counts as gone."""


class Item(Model):
    """The current state of one object."""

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
    """New values for some fields of an object's status."""

    resource: str
    namespace: str
    name: DnsSubdomain
    status: Document
    fields: list[str]
    """The fields to replace. They are listed because an empty field is left out of `status`."""


class Note(Model):
    """An Event. If `action` is set, it is an audit record instead."""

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
