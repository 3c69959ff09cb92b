"""The scheduler's filter and score steps: what each cluster can do for one Workload. No I/O.

For each cluster the hub's scheduler computes an `Offer`: the most replicas that it can run, and
what sets that limit. A cluster that fails a filter has no score and takes no new replica. It may
still keep those that it has, as a cordoned cluster does, or want to evict them, as a draining one
does. The limit may be the budget, which is the tenant's quota for the whole fleet.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from sync.kube.capacity import INSUFFICIENT_CAPACITY, UNLIMITED, Milli, Restriction, quantity_of
from workloads.kinds.obstacle import CLUSTER_NOT_READY, INSUFFICIENT_BUDGET, REQUIRED_API_MISSING
from workloads.kinds.placement import Placement
from workloads.plan.cluster_info import ClusterInfo
from workloads.plan.variant import Variant

CROWDED = Restriction("ReplicasUnschedulable", "its lack of a node for some replicas")
TENANT_ABSENT = Restriction("TenantNotOnCluster", "the tenant is not on it")
_NOT_READY = Restriction(CLUSTER_NOT_READY, "it is not ready")
_NODE_CAPACITY = Restriction(INSUFFICIENT_CAPACITY, "the free capacity of its nodes")

_SCORE_FOR_FREE_NODES, _SCORE_FOR_FREE_QUOTA, _SCORE_FOR_STAYING = 40, 30, 30


class Slot(NamedTuple):
    """The Workload's namespace on one cluster."""

    variant: Variant
    """What the Workload needs there."""
    room: Milli | None = None
    """The quota that it could have there, including what it has. None without a budget."""
    headroom: float = 1
    """The fraction of the namespace's present quota that is unused."""


@dataclass(frozen=True)
class OfferQuery:
    placement: Placement
    slots: Mapping[str, Slot]
    """By cluster, for each cluster on which the tenant has the namespace."""
    current: Mapping[str, int] = field(default_factory=dict)
    """The replicas that each cluster has now."""
    failing_over: Collection[str] = ()
    """Clusters that have been lost for so long that their replicas are to go elsewhere."""
    crowded: Mapping[str, int] = field(default_factory=dict)
    """A cap on the replicas of each cluster in which some stayed unschedulable."""


class Offer(NamedTuple):
    cluster: str
    max_replicas: int
    """The most replicas that it can run, including those that it has."""
    limit: Restriction
    """What sets that: the filter that it failed, or the resource that runs out first."""
    evicts: bool = False
    """Its replicas are to go elsewhere, if another cluster can take them."""
    tier: int = 0
    """Its rank in the placement's preferences. Lower tiers are filled first."""
    score: float | None = None
    """None if it failed a filter."""
    group: str = ""
    """Its value of the label `spread.by`."""
    is_lost: bool = False
    shortage: str = ""
    """What it lacks, in figures, if it passed the filters and has room for no replica."""

    @property
    def explanation(self) -> str:
        if self.score is None:
            return self.limit.message
        return self.shortage or f"{self.limit.message} allows {self.max_replicas}"


def offers(query: OfferQuery, clusters: Iterable[ClusterInfo]) -> list[Offer]:
    placement, found = query.placement, []
    has_filters = bool(placement.clusters or placement.required_apis or placement.spread.by)
    is_ranked, spread_by = bool(placement.preferences or placement.weights), placement.spread.by
    for cluster in clusters:
        name, slot = cluster.name, query.slots.get(cluster.name)
        current = query.current.get(name, 0)
        group = cluster.labels.get(spread_by, "") if spread_by else ""
        if slot is None:
            offer = Offer(name, 0, TENANT_ABSENT)
        elif has_filters and (refusal := _placement_mismatch(placement, cluster)):
            offer = Offer(name, 0, refusal)
        elif not cluster.ready:
            evicts = name in query.failing_over
            offer = Offer(name, current, _NOT_READY, evicts, group=group, is_lost=True)
        elif (cluster.taints or cluster.scheduling != "Open") and (
            closed := _closed_because(placement, cluster)
        ):
            offer = Offer(name, current, *closed, group=group)
        elif refusal := slot.variant.objection or cluster.refusal(slot.variant):
            offer = Offer(name, current, refusal, evicts=True, group=group)
        else:
            most, limit, shortage = _max_replicas(slot, cluster, current)
            if query.crowded and query.crowded.get(name, most) < most:
                most, limit = query.crowded[name], CROWDED
            score = _SCORE_FOR_FREE_NODES * cluster.free_fraction
            score += _SCORE_FOR_FREE_QUOTA * slot.headroom
            score += _SCORE_FOR_STAYING if current else 0
            tier = _tier(placement, cluster) if is_ranked else 0
            offer = Offer(name, most, limit, False, tier, score, group, False, shortage)
        found.append(offer)
    return found


def _max_replicas(slot: Slot, cluster: ClusterInfo, current: int) -> tuple[int, Restriction, str]:
    """The most replicas that the nodes and the budget allow, the limit, and the shortage."""
    variant, limit, shortage = slot.variant, _NODE_CAPACITY, ""
    most = min(cluster.fit(variant) + current, UNLIMITED)
    if not most and (full := cluster.shortage(variant)):
        limit, shortage = limit._replace(subject=full.subject), full.message
    for name, room in slot.room.items() if slot.room else ():
        fixed = variant.fixed_cost.get(name, 0)
        per_replica = variant.pod_cost.get(name) or variant.claims_cost.get(name, 0)
        if room - fixed < per_replica * most:
            most = max(0, (room - fixed) // per_replica) if per_replica else 0
            limit = _budget_limit(name)
            if not most:
                need, free = quantity_of(name, fixed + per_replica), quantity_of(name, room)
                shortage = f"one replica needs {need} of {name}, and the budget has {free} free"
    return most, limit, shortage


@lru_cache
def _budget_limit(resource: str) -> Restriction:
    return Restriction(INSUFFICIENT_BUDGET, f"the budget for {resource}", resource)


def _placement_mismatch(placement: Placement, cluster: ClusterInfo) -> Restriction | None:
    if placement.clusters and not placement.clusters.matches(cluster.cluster):
        return Restriction("ClusterNotSelected", "placement.clusters does not select it")
    if (label := placement.spread.by) and label not in cluster.labels:
        return Restriction("SpreadLabelMissing", f"it has no label {label}", label)
    for api in placement.required_apis:
        if api not in cluster.cluster.status.apis:
            return Restriction(REQUIRED_API_MISSING, f"it does not serve {api}", api)
    return None


def _closed_because(placement: Placement, cluster: ClusterInfo) -> tuple[Restriction, bool] | None:
    """Why a tainted, cordoned or draining cluster takes no replica, and whether it evicts."""
    causes = []
    for taint in cluster.taints:
        if not any(toleration.covers(taint) for toleration in placement.tolerations):
            message, evicts = f"its taint {taint.key} is not tolerated", taint.effect == "NoExecute"
            causes.append((Restriction("ClusterTaintNotTolerated", message, taint.key), evicts))
    if cluster.scheduling == "Draining":
        causes.append((Restriction("ClusterDraining", "it is draining"), True))
    elif cluster.scheduling != "Open":
        causes.append((Restriction("ClusterCordoned", "it is cordoned"), False))
    return max(causes, key=lambda cause: cause[1], default=None)


def _tier(placement: Placement, cluster: ClusterInfo) -> int:
    """Clusters rank by the first preference that they match, then by whether they have a weight."""
    matches = [choice.matches(cluster.cluster) for choice in placement.preferences]
    rank = [*matches, True].index(True)
    return 2 * rank + bool(placement.weights and cluster.name not in placement.weights)
