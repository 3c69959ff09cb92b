"""The Heartbeat kind: an agent's sign of life."""

from federation.model.base import Model
from federation.model.clock import Timestamp, age
from federation.model.resource import Column, Kind, Resource


class Beat(Model):
    at: Timestamp
    """By the agent's clock, which the hub does not rely on."""
    version: str
    """Of the agent. Empty if the hub has only seen it ask for its feed."""
    protocol: int = 1
    """The protocol number that the agent speaks."""


class Heartbeat(Resource):
    """Named after its Cluster. A kind of its own, so that a beat wakes no other controller."""

    kind = Kind(
        "Heartbeat",
        "heartbeats",
        read_only=True,
        columns=(
            Column("Last", lambda it: age(it.status.at)),
            Column("Version", lambda it: it.status.version),
            Column("Protocol", lambda it: it.status.protocol),
        ),
    )

    status: Beat
