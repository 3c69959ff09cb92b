"""A cluster as the scheduler sees it: what it offers, and what is left on its nodes. No I/O.

The hub's scheduler asks it whether a Workload can run on the cluster, and how many replicas fit. A
`Variant` is what the Workload needs on this cluster, after its per-cluster patches. A `Restriction`
is a reason why replicas cannot go there.
"""

from datetime import datetime

from federation.kinds.cluster import Cluster
from federation.model.conditions import READY
from sync.kube.capacity import Capacity, NodeRoom, Restriction
from workloads.plan.variant import NOT_ALLOWED, Variant


class ClusterInfo(NodeRoom):
    """Replicas that were placed here but have no node yet are subtracted with `reserve`."""

    def __init__(self, cluster: Cluster, capacity: Capacity) -> None:
        self.cluster = cluster
        self.name = cluster.name
        self.labels = cluster.metadata.labels
        self.scheduling = cluster.spec.scheduling or "Open"
        self.taints = cluster.spec.taints
        self.ready = cluster.status.ready
        self.is_lost = cluster.status.is_lost
        condition = cluster.status.condition(READY)
        self.since: datetime | None = condition.last_transition_time if condition else None
        """When it became ready, or was lost."""
        self._class_refusals: dict[str, Restriction | None] = {}
        super().__init__(capacity)

    def refusal(self, variant: Variant) -> Restriction | None:
        """Why no replica could ever run here, however empty the cluster were."""
        if variant.key not in self._class_refusals:
            self._class_refusals[variant.key] = self._class_refusal(variant)
        return self._class_refusals[variant.key] or self.node_refusal(variant)

    def _class_refusal(self, variant: Variant) -> Restriction | None:
        status = self.cluster.status
        if variant.runtime_class and variant.runtime_class not in status.runtime_classes:
            message = f"it has no runtime class {variant.runtime_class}"
            return Restriction("RuntimeClassMissing", message, variant.runtime_class)
        for stated in sorted(variant.storage_classes, key=str):
            name = status.default_storage_class if stated is None else stated
            if name is None:
                return Restriction("StorageClassMissing", "it has no default storage class")
            if variant.allowed_storage is not None and name not in variant.allowed_storage:
                message = f'the tenant may not use the storage class "{name}" here'
                return Restriction(NOT_ALLOWED, message, "storageClasses")
            if name and name not in status.storage_classes:
                return Restriction("StorageClassMissing", f"it has no storage class {name}", name)
        return None
