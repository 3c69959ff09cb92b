"""A Workload's `spec.placement`: which clusters may run it, and how its replicas are divided.

A Workload is an application that a tenant submits to the hub, whose scheduler follows these rules.
"""

from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from federation.kinds.cluster import ClusterChoice, Taint
from federation.model.base import FieldError, Model, OmitEmpty
from federation.model.clock import Duration, parse_duration
from federation.model.names import DnsLabel, LabelValue, PrintableName, QualifiedName

Count = Annotated[int, Field(ge=1, le=2000)]


class Spread(Model):
    """Bounds on the number of clusters, or groups of clusters, that run replicas."""

    min_clusters: Count | None = None
    """At least so many clusters."""
    max_clusters: Count | None = None
    """At most so many clusters."""
    by: QualifiedName | None = None
    """A cluster label, such as region. Clusters without it are not used."""
    min_groups: Count | None = None
    """At least so many values of that label."""

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if bool(self.by) != bool(self.min_groups):
            missing = "by" if self.min_groups else "minGroups"
            raise FieldError(missing, message="by and minGroups go together")
        if self.max_clusters and self.least > self.max_clusters:
            raise FieldError("maxClusters", message=f"is below the {self.least} that are required")
        return self

    @property
    def least(self) -> int:
        """The fewest clusters that can satisfy this spread."""
        return max(self.min_clusters or 1, self.min_groups or 1)


class Toleration(Model):
    """Lets the workload use clusters with this taint."""

    key: QualifiedName
    value: LabelValue | None = None
    """Any value is tolerated if this is omitted."""

    def covers(self, taint: Taint) -> bool:
        return self.key == taint.key and self.value in (None, taint.value)


class Failover(Model):
    """When replicas leave a cluster, and when they return."""

    enabled: bool = True
    """Whether replicas leave a lost cluster, or one on which they cannot be scheduled."""
    after: Duration = "5m"
    """How long the cluster must be lost, or the replicas unschedulable, before they leave."""
    back_after: Duration | None = None
    """How long the cluster must be ready again before they return. It defaults to after."""

    @property
    def failover_delay(self) -> timedelta:
        return parse_duration(self.after)

    @property
    def failback_delay(self) -> timedelta:
        return parse_duration(self.back_after or self.after)


class Placement(Model):
    """Where the workload may run, and how its replicas are divided."""

    strategy: Literal["Divided", "Duplicated", "Packed"] = "Divided"
    """Duplicated runs all replicas on each cluster. Packed uses as few clusters as it can."""
    clusters: ClusterChoice | None = None
    """Only these of the tenant's clusters. Required where those differ in who has access."""
    weights: OmitEmpty[dict[DnsLabel, Annotated[int, Field(ge=1, le=1_000_000)]]] = {}
    """For Divided: each cluster's weight. A cluster without one takes only the overflow.

    If this is omitted, replicas are divided in proportion to each cluster's room.
    """
    preferences: OmitEmpty[Annotated[list[ClusterChoice], Field(max_length=20)]] = []
    """Each is used only as far as those before it have no room. Other clusters come last."""
    spread: Spread = Spread()
    """Bounds on the number of clusters, or groups of clusters, that run replicas."""
    tolerations: OmitEmpty[list[Toleration]] = []
    """For the taints of clusters. Those of nodes go in the pod template."""
    required_apis: Annotated[OmitEmpty[list[PrintableName]], Field(alias="requiredAPIs")] = []
    """Such as monitoring.coreos.com/v1. A cluster must serve them all."""
    failover: Failover = Failover()
    """When replicas leave a cluster, and when they return."""

    @property
    def names_clusters(self) -> bool:
        """Whether `clusters` is set. Weights and preferences do not keep it off other clusters."""
        choice = self.clusters
        return choice is not None and (choice.names is not None or choice.selector is not None)

    @model_validator(mode="after")
    def _weights_are_for_dividing(self) -> Self:
        if self.weights and self.strategy != "Divided":
            raise FieldError("weights", message="only the strategy Divided takes them")
        return self
