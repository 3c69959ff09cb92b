"""The Heartbeat kind, by which the agent beside a member cluster shows the hub that it is alive.

Only a cluster in Pull mode has such an agent. The hub cannot reach that cluster, so the agent calls
the hub.
"""

from federation.model.base import Model
from federation.model.clock import Timestamp, age
from federation.model.resource import Column, Kind, Resource


class HeartbeatStatus(Model):
    schema_name = "Beat"

    at: Timestamp
    """When the agent sent it, by the agent's clock. The hub does not rely on that clock."""
    version: str
    """The agent's version. Empty if the agent has so far only asked the hub for its objects."""
    protocol: int = 1
    """The protocol number that the agent speaks."""


class Heartbeat(Resource):
    """An agent's sign of life, named after its Cluster.

    It is not a part of the Cluster's status, so that it does not wake the controllers of Clusters.
    """

    kind = Kind(
        "Heartbeat",
        "heartbeats",
        read_only=True,
        columns=(
            Column("Last", lambda heartbeat: age(heartbeat.status.at)),
            Column("Version", lambda heartbeat: heartbeat.status.version),
            Column("Protocol", lambda heartbeat: heartbeat.status.protocol),
        ),
    )

    status: HeartbeatStatus
