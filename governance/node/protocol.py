"""The messages between a member worker and a node agent: JSON, over gRPC with mutual TLS.

The worker sends a `NodeOrder`, which lists the actions (throttle, cut off, pause or kill) to have
in force on one pod that breaches an SLO. The agent answers with a `NodeResponse`, whose receipts
give the old and the new value of each limit, or with the status FAILED_PRECONDITION for
`OrderRefused` and ABORTED for any other failure. Agents and workers of different releases talk to
each other, and may reject a message with an unknown field.
"""

import base64

from federation.errors import TenantryError
from federation.model.base import Document, Model
from federation.model.clock import Timestamp
from federation.model.names import DnsLabel
from governance.kinds.rules import Action
from governance.kinds.task import IsolationReceipt
from governance.kinds.violation import Uid

SERVICE = "tenantry.v1alpha1.NodeAgent"
METHOD = "Enforce"
REASON_METADATA = "tenantry-reason"
"""The key of the trailing gRPC metadata that holds the reason of an error."""
ACTION_UNSUPPORTED = "ActionUnsupported"

AGENT = "tenantry-node-agent"
CALLER = "member-worker"
"""The common names in the agents' certificate and in the worker's."""
AGENT_SECRET = AGENT
AUTHORITY_SECRET = "tenantry-node-authority"

LEASE_PREFIX = "tenantry-node."
LABEL = "tenantry.io/node-agent"
"""Marks an agent's Lease. The annotation of that name holds its `Announcement`."""


class OrderRefused(TenantryError):
    """An order that will not be carried out, however often it is sent."""

    reason = "OrderRefused"


class EnforcementFailed(TenantryError):
    """An order that the node could not carry out. Sending it again may succeed."""

    reason = "EnforcementFailed"


class Hold(Model):
    """Says that an order of one IsolationTask is in force on one pod. Both are given by UID."""

    task: Uid
    pod: Uid
    sequence: int
    deadline: Timestamp


class NodeOrder(Hold):
    """Every action that the task wants in force on the pod now. With none, it is a release."""

    tenant: str = ""
    container: DnsLabel | None = None
    actions: list[Action] = []


class NodeResponse(Model):
    receipts: list[IsolationReceipt] = []


class Announcement(Model):
    """What an agent publishes on its Lease."""

    address: str
    run: str
    """A random ID of the agent's process, by which the worker notices a restart."""
    plain_runtimes: list[str]
    """The runtime classes that use the node's own cgroups and network stack, as runc does."""
    holds: list[Hold]


def reason_of(error: Exception) -> str:
    return error.reason if isinstance(error, TenantryError) else EnforcementFailed.reason


def encode(message: Model) -> bytes:
    return message.model_dump_json(exclude_none=True).encode()


def files_in(secret: Document) -> dict[str, bytes]:
    return {name: base64.b64decode(text) for name, text in (secret.get("data") or {}).items()}
