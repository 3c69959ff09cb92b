"""What passes between a member's worker and a node agent: JSON, over gRPC with mutual TLS."""

from federation.errors import TenantryError
from federation.model.base import Model
from federation.model.clock import Timestamp
from federation.model.names import DnsLabel
from governance.kinds.rules import Action
from governance.kinds.task import IsolationReceipt
from governance.kinds.violation import Uid

SERVICE = "tenantry.v1alpha1.NodeAgent"
METHOD = "Enforce"

AGENT = "tenantry-node-agent"
CALLER = "member-worker"
"""The names in the two certificates."""
AGENT_SECRET = AGENT
AUTHORITY_SECRET = "tenantry-node-authority"

LEASE_PREFIX = "tenantry-node."
LABEL = "tenantry.io/node-agent"
"""Marks an agent's Lease. The annotation of that name holds its `Announcement`."""


class Refusal(TenantryError):
    """An order that will not be carried out, however often it is sent."""


class Hold(Model):
    """One task's grip on one pod."""

    task: Uid
    pod: Uid
    sequence: int
    deadline: Timestamp


class NodeOrder(Hold):
    """All that the task wants of the pod now. With no actions, it is a release."""

    tenant: str = ""
    container: DnsLabel | None = None
    actions: list[Action] = []


class Outcome(Model):
    receipts: list[IsolationReceipt] = []


class Announcement(Model):
    address: str
    run: str
    """Tells this process from the last."""
    plain_runtimes: list[str]
    holds: list[Hold]


def encode(message: Model) -> bytes:
    return message.model_dump_json(exclude_none=True).encode()
