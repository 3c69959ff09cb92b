"""The AuditRecord kind: who did what to which object."""

import secrets
from datetime import UTC, datetime
from typing import Self

from federation.errors import shortened
from federation.kinds.event import ObjectReference
from federation.model.base import Model, OmitEmpty
from federation.model.resource import Column, Kind, ObjectMeta, Resource

HUB_ACTOR = "system:tenantry"


class AuditEntry(Model):
    """What was done."""

    actor: str
    """The user, or system:tenantry for the hub's own controllers."""
    action: str
    """An API verb, or a controller's step such as force-delete."""
    object: ObjectReference
    """What it was done to."""
    generation: OmitEmpty[int] = 0
    """The object's generation at the time."""
    detail: OmitEmpty[str] = ""
    """The fields that changed, never their values, or a controller's explanation."""


class AuditRecord(Resource):
    """One change, stored in the same transaction as the change itself."""

    kind = Kind(
        "AuditRecord",
        "auditrecords",
        read_only=True,
        selectable=("spec.actor", "spec.action", "spec.object.kind", "spec.object.name"),
        columns=(
            Column("Actor", lambda record: record.spec.actor),
            Column("Action", lambda record: record.spec.action),
            Column("Object", lambda record: str(record.spec.object)),
            Column("Detail", lambda record: record.spec.detail),
        ),
    )

    spec: AuditEntry

    @classmethod
    def of(cls, target: Resource, action: str, detail: str = "", actor: str = HUB_ACTOR) -> Self:
        """A new record, named so that records list in the order of time."""
        name = f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{secrets.token_hex(3)}"
        entry = AuditEntry(
            actor=actor,
            action=action,
            object=ObjectReference.to(target),
            generation=target.metadata.generation,
            detail=shortened(detail, 1024),
        )
        return cls(metadata=ObjectMeta(name=name), spec=entry)
