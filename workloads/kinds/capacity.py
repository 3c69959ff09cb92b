"""The CapacityReport kind: what is free on a cluster's nodes."""

from federation.model.base import Model, OmitEmpty
from federation.model.resource import Column, Kind, Resource

Milli = dict[str, int]
"""Amounts in thousandths, by the resource names of a node."""


class NodeGroup(Model):
    """Nodes that are ready and schedulable, and alike to a pod that chooses among them."""

    labels: OmitEmpty[dict[str, str]] = {}
    taints: OmitEmpty[list[str]] = []
    """As key=value:effect."""
    allocatable: Milli
    """What one of them has."""
    free: list[Milli]
    """What each has left, the roomiest first. A long list is cut short."""


class Capacity(Model):
    groups: list[NodeGroup] = []
    ignored_labels: OmitEmpty[list[str]] = []
    """Left out, since nearly every node has its own value. A pod's wish for them is not checked."""


class CapacityReport(Resource):
    """Where pods could go in the cluster that it is named after."""

    kind = Kind(
        "CapacityReport",
        "capacityreports",
        read_only=True,
        columns=(Column("Nodes", lambda it: sum(len(each.free) for each in it.status.groups)),),
    )

    status: Capacity
