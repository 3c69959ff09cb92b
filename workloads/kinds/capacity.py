"""The CapacityReport kind: what is free on a cluster's nodes."""

from federation.model.resource import Column, Kind, Resource
from sync.kube.capacity import Capacity


class CapacityReport(Resource):
    """Where pods could go in the cluster that it is named after."""

    kind = Kind(
        "CapacityReport",
        "capacityreports",
        read_only=True,
        columns=(Column("Nodes", lambda it: sum(len(each.free) for each in it.status.groups)),),
    )

    status: Capacity
