"""The CapacityReport kind: what is free on a cluster's nodes.

Each member cluster's worker writes one to the hub, whose scheduler places Workloads by it.
"""

from federation.model.resource import Column, Kind, Resource
from sync.kube.capacity import Capacity


class CapacityReport(Resource):
    """What is free on the nodes of the cluster that it is named after. The scheduler reads it."""

    kind = Kind(
        "CapacityReport",
        "capacityreports",
        read_only=True,
        columns=(
            Column("Nodes", lambda report: sum(len(group.free) for group in report.status.groups)),
        ),
    )

    status: Capacity
