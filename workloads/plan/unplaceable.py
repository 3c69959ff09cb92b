"""Explaining why the clusters' offers do not add up to a placement. No I/O.

The hub's scheduler puts the explanation into the Workload's status, as a message and as an
`Obstacle` for programs. An offer is the most replicas that one cluster can run, with what sets that
limit. It has no score if the cluster failed a filter. The spread is the Workload's bounds on how
many clusters, or groups of clusters, run it.
"""

from collections.abc import Sequence

from federation.errors import TenantryError, shortened, some
from workloads.kinds.obstacle import (
    NO_ELIGIBLE_CLUSTER,
    SPREAD_UNSATISFIABLE,
    ClusterObstacle,
    Obstacle,
)
from workloads.kinds.placement import Placement, Spread
from workloads.plan.offers import Offer

_MAX_CLUSTERS_BLAMED = 10


class Unplaceable(TenantryError):
    """Replicas cannot go where the Workload's spec asks."""

    def __init__(
        self, message: str, reason: str, subject: str = "", offers: Sequence[Offer] = ()
    ) -> None:
        """`offers` are those of the clusters that contribute to the problem."""
        super().__init__(shortened(message, 1024), reason=reason, subject=subject)
        self.offers = offers

    def reworded(self, message: str) -> "Unplaceable":
        return Unplaceable(message, self.reason, self.subject, self.offers)

    @property
    def obstacle(self) -> Obstacle:
        clusters = [
            ClusterObstacle(cluster=name, reason=limit.reason, subject=limit.subject)
            for name, _, limit, *_ in self.offers[:_MAX_CLUSTERS_BLAMED]
        ]
        return Obstacle(reason=self.reason, subject=self.subject, clusters=clusters)


def shortfall(placement: Placement, replicas: int, offers: Sequence[Offer]) -> Unplaceable:
    """Blame the spread if more room would not help, and otherwise the limit that is in the way."""
    spread, is_duplicated = placement.spread, placement.strategy == "Duplicated"
    goal = f"cannot place {replicas} replica{'' if replicas == 1 else 's'}"
    goal += " on each cluster" if is_duplicated else ""
    offers = sorted(offers, key=lambda offer: (-offer.max_replicas, offer.cluster))
    eligible = [offer for offer in offers if offer.max_replicas or offer.score is not None]
    # If too few clusters have any room, those with none are to blame, and the others are not.
    is_too_narrow = _unmet_spread(spread, [offer for offer in eligible if offer.max_replicas])
    enough = 1 if is_too_narrow and not is_duplicated else replicas
    blamed = [offer for offer in offers if offer.score is None or offer.max_replicas < enough]
    limited = [offer.limit for offer in blamed if offer.score is not None]

    if eligible and (unmet := _unmet_spread(spread, eligible)):
        subject, demand = unmet
        refused = [offer for offer in offers if offer.score is None]
        message = "; ".join(filter(None, [f"{goal}: {demand}", explained(refused)]))
        return Unplaceable(message, SPREAD_UNSATISFIABLE, subject, refused)

    goal += f" over {spread.min_groups} values of {spread.by}" if spread.by else ""
    goal += f" on at least {spread.min_clusters} clusters" if spread.min_clusters else ""
    goal += f" on at most {spread.max_clusters} clusters" if spread.max_clusters else ""
    message = f"{goal}: {explained(blamed or offers) or 'the tenant is on no cluster'}"
    rooms = [offer.max_replicas for offer in eligible]
    if not is_duplicated and sum(rooms[: spread.max_clusters]) < replicas <= sum(rooms):
        return Unplaceable(message, SPREAD_UNSATISFIABLE, "maxClusters", blamed)
    if limited:
        return Unplaceable(message, limited[0].reason, limited[0].subject, blamed)
    return Unplaceable(message, NO_ELIGIBLE_CLUSTER, offers=blamed)


def explained(offers: Sequence[Offer], limit: int = 5) -> str:
    return some([f"{offer.cluster}: {offer.explanation}" for offer in offers], limit, "; ")


def _unmet_spread(spread: Spread, offers: Sequence[Offer]) -> tuple[str, str] | None:
    """The field of the spread for which these clusters are too few, and a sentence about it."""
    groups = {offer.group for offer in offers}
    for field, least, count, unit in (
        ("minClusters", spread.min_clusters, len(offers), "clusters"),
        ("minGroups", spread.min_groups, len(groups), f"values of {spread.by}"),
    ):
        if least and count < least:
            return field, f"spread.{field} needs {least} {unit}, and only {count} can be used"
    return None
