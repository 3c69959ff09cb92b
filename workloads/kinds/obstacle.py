"""Why the scheduler cannot place a Workload as its spec asks, in a form that programs can read.

The scheduler stores an `Obstacle` beside each message that it writes for people, and the Workload's
status repeats it. `tenantry doctor` reads the obstacle, so messages can be reworded freely.
"""

from federation.model.base import Model, OmitEmpty

INSUFFICIENT_BUDGET = "InsufficientBudget"
"""The tenant's budget has too little left. The subject is a resource, such as requests.cpu."""
SPREAD_UNSATISFIABLE = "SpreadUnsatisfiable"
"""The subject is the field of spec.placement.spread that cannot be met."""
NO_ELIGIBLE_CLUSTER = "NoEligibleCluster"
"""Every cluster was ruled out, each for a reason of its own, or the tenant has no cluster."""
CLUSTER_NOT_READY = "ClusterNotReady"
REQUIRED_API_MISSING = "RequiredAPIMissing"
"""The cluster does not serve the subject, which is one of spec.placement.requiredAPIs."""


class ClusterObstacle(Model):
    """Why one cluster takes too few replicas, or should not keep those that it has."""

    cluster: str
    reason: str
    """The cause, as one CamelCase word."""
    subject: OmitEmpty[str] = ""
    """What the reason blames, such as a resource, a taint or an API."""


class Obstacle(Model):
    """Why the Workload is not placed as its spec asks."""

    reason: str
    """The main cause, as one CamelCase word."""
    subject: OmitEmpty[str] = ""
    """What the reason blames, such as a resource or a field of spec.placement.spread."""
    clusters: OmitEmpty[list[ClusterObstacle]] = []
    """Up to ten of the clusters that contribute to it."""
