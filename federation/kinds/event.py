"""The hub's own core/v1 Events, which `kubectl describe` lists under an object of the hub."""

from typing import Literal, Self

from federation.model.base import Model, OmitEmpty
from federation.model.clock import Timestamp, age
from federation.model.resource import Column, Kind, Resource

_REFERENCE_FIELDS = ("apiVersion", "kind", "name", "namespace", "uid")


class ObjectReference(Model):
    """Points to an object of the hub."""

    api_version: str
    kind: str
    name: str
    namespace: OmitEmpty[str] = ""
    uid: OmitEmpty[str] = ""

    @classmethod
    def to(cls, target: Resource) -> Self:
        return cls(
            api_version=target.kind.api_version,
            kind=target.kind.name,
            name=target.name,
            namespace=target.metadata.namespace,
            uid=target.metadata.uid,
        )

    def __str__(self) -> str:
        return f"{self.kind.lower()}/{self.name}"


class EventSource(Model):
    component: str = "tenantry"


class Event(Resource):
    """Something that happened to an object. Kept for an hour after it last happened."""

    kind = Kind(
        "Event",
        "events",
        group="",
        version="v1",
        namespaced=True,
        read_only=True,
        short_names=("ev",),
        selectable=(*(f"involvedObject.{field}" for field in _REFERENCE_FIELDS), "reason", "type"),
        bare_columns=True,
        columns=(
            Column("Last Seen", lambda event: age(event.last_timestamp)),
            Column("Type", lambda event: event.type),
            Column("Reason", lambda event: event.reason),
            Column("Object", lambda event: str(event.involved_object)),
            Column("Message", lambda event: event.message),
            Column("Count", lambda event: event.count, wide=True),
        ),
    )

    involved_object: ObjectReference
    type: Literal["Normal", "Warning"]
    reason: str
    message: str
    source: EventSource = EventSource()
    count: int = 1
    first_timestamp: Timestamp
    last_timestamp: Timestamp
