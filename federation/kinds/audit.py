"""The kinds of the hub's audit log: AuditRecord, and AuditChain for the two ends of the log.

The records form a hash chain, so that a change or a removal shows. Each record's seal holds its
number, and an HMAC of the record and of the previous seal.

An isolation, which some fields refer to, is Tenantry throttling, cutting off, pausing or killing a
pod that breaches an SLO.
"""

import secrets
from datetime import UTC, datetime
from typing import Literal, Self

from federation.errors import shortened
from federation.kinds.event import ObjectReference
from federation.model.base import Model, OmitEmpty
from federation.model.clock import Timestamp
from federation.model.resource import Column, Kind, ObjectMeta, Resource

HUB_ACTOR = "system:tenantry"


class AuditEntry(Model):
    """What was done."""

    actor: str
    """The user, or system:tenantry for the hub's own controllers."""
    role: Literal["admin", "gitops", "reporter", "tenant"] | None = None
    """For a write through the API, the highest role that the user had on the hub."""
    action: str
    """An API verb, or a controller's step such as force-delete."""
    object: ObjectReference
    """What it was done to."""
    tenant: OmitEmpty[str] = ""
    """The tenant that the object is, or belongs to."""
    generation: OmitEmpty[int] = 0
    """The object's generation at the time."""
    result: Literal["Done", "Ordered", "Failed"] = "Done"
    """Ordered if members have yet to carry it out. Each then adds a record of its own."""
    detail: OmitEmpty[str] = ""
    """The fields that changed, never their values, or a controller's explanation."""
    revision: OmitEmpty[str] = ""
    """The Revision that holds the new spec, or the policy under which a step was taken."""
    breached_at: Timestamp | None = None
    """For a step of an isolation, when the breach began."""
    receipt: OmitEmpty[str] = ""
    """For a step of an isolation, the values that it replaced or put back."""
    undo: OmitEmpty[str] = ""
    """A command that takes the change back, if there is one."""


class Link(Model):
    """A position in the audit log's hash chain."""

    sequence: int = 0
    """The number of the record there, counted from 1."""
    mac: str = ""
    """An HMAC of the record there, and of the link before it."""


class Gap(Model):
    """A run of records that retention has removed from the middle of the chain."""

    first: int
    """The number of the first of them."""
    last: Link
    """The place of the last of them."""
    mac: str
    """An HMAC of the other fields."""


class AuditRecord(Resource):
    """One change, stored in the same transaction as the change itself."""

    kind = Kind(
        "AuditRecord",
        "auditrecords",
        read_only=True,
        selectable=(
            "spec.actor",
            "spec.action",
            "spec.tenant",
            "spec.object.kind",
            "spec.object.name",
        ),
        columns=(
            Column("Actor", lambda record: record.spec.actor),
            Column("Action", lambda record: record.spec.action),
            Column("Object", lambda record: str(record.spec.object)),
            Column("Detail", lambda record: record.spec.detail),
        ),
    )

    spec: AuditEntry
    seal: Link | None = None
    """Added a moment after the record is stored."""
    gap: Gap | None = None
    """The records just before this one, if retention has removed them."""

    @classmethod
    def of(cls, target: Resource, action: str, detail: str = "", **more: str) -> Self:
        """A new record, named so that records list in the order of time."""
        name = f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{secrets.token_hex(3)}"
        entry = {
            "actor": HUB_ACTOR,
            "action": action,
            "object": ObjectReference.to(target),
            "tenant": target.tenant,
            "generation": target.metadata.generation,
            "detail": shortened(detail, 1024),
        }
        return cls(metadata=ObjectMeta(name=name), spec=AuditEntry.model_validate(entry | more))


class AuditChain(Resource):
    """Where the chain of records starts and ends, so that a cut at either end shows."""

    kind = Kind(
        "AuditChain",
        "auditchains",
        read_only=True,
        columns=(
            Column("Dropped", lambda chain: chain.dropped.sequence),
            Column("Newest", lambda chain: chain.newest.sequence),
        ),
    )

    dropped: Link = Link()
    """The last record that retention has removed from the start."""
    newest: Link = Link()
    """The last record that has been sealed."""
    lost_at: Timestamp | None = None
    """When the chain was found to be gone, and was begun anew."""
    mac: str = ""
    """An HMAC of the other fields."""
