"""Dividing a Workload's replicas among clusters, while moving as few as possible. No I/O.

The hub's scheduler calls this. The input is one offer from each cluster: the most replicas that it
can run, its score, and whether it wants to evict those that it has. There are three strategies.
`Duplicated` runs all replicas on each cluster. `Divided` shares them out by weight, or else by
room. `Packed` fills one cluster before it uses the next. The placement's `spread` bounds the number
of clusters under all three. The "anchors" are the clusters that are picked first to meet that
spread, and so each get a replica.

An offer's tier is its rank in the placement's preferences, and lower tiers are filled first.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import attrgetter

from tenants.budget.plan.pool import Claimant, water_fill
from workloads.kinds.placement import Placement, Spread
from workloads.plan.offers import Offer
from workloads.plan.unplaceable import shortfall

Counts = dict[str, int]
"""Replicas by cluster."""

_BY_TIER = attrgetter("tier")


def place(
    placement: Placement,
    replicas: int,
    offers: Sequence[Offer],
    current: Mapping[str, int],
    *,
    indivisible: bool = False,
) -> Counts:
    """Raises `Unplaceable`. `indivisible` keeps all replicas on one cluster, unless duplicated."""

    def rank(offer: Offer) -> tuple[bool, bool, int, float, str]:
        is_new = offer.cluster not in current
        return offer.evicts, is_new, offer.tier, -(offer.score or 0), offer.cluster

    usable = [
        offer
        for offer in offers
        if offer.max_replicas or (not replicas and _can_idle(offer, current))
    ]
    usable.sort(key=rank)
    if placement.strategy == "Duplicated":
        counts = _duplicated(placement.spread, replicas, usable, current)
    elif replicas == 0:
        # Its other objects stay where they are, or else go to the best cluster.
        idle = [offer for offer in usable if offer.cluster in current and not offer.evicts]
        counts = {offer.cluster: 0 for offer in idle or usable[:1]}
    elif indivisible:
        large_enough = [offer.cluster for offer in usable if offer.max_replicas >= replicas]
        counts = dict.fromkeys(large_enough[:1], replicas)
    else:
        counts = _divided(placement, replicas, usable, current)
    if not counts:
        raise shortfall(placement, replicas, offers)
    return dict(sorted(counts.items()))


def _can_idle(offer: Offer, current: Mapping[str, int]) -> bool:
    """Whether the cluster can hold the other objects of a Workload that is scaled to zero."""
    return offer.score is not None or (offer.is_lost and offer.cluster in current)


def _duplicated(
    spread: Spread, replicas: int, offers: Sequence[Offer], current: Mapping[str, int]
) -> Counts:
    able = [offer for offer in offers if offer.max_replicas >= replicas]
    willing = [offer for offer in able if not offer.evicts]
    chosen = _anchors(spread, willing)
    best_tier = min(map(_BY_TIER, willing), default=0)
    more = [
        offer
        for offer in willing
        if offer not in chosen and (offer.tier <= best_tier or offer.cluster in current)
    ]
    chosen += more[: (spread.max_clusters or len(offers)) - len(chosen)]
    # An evicting cluster is dropped if another takes its place, or if the spread can spare it.
    newcomers = sum(offer.cluster not in current for offer in chosen)
    for offer in [offer for offer in able if offer.evicts][newcomers:]:
        if offer.is_lost or not (chosen and _meets_spread(spread, chosen)):
            chosen.append(offer)
    # A cluster that runs it now is not dropped just because it cannot grow to the new size.
    cannot_grow = any(
        current.get(offer.cluster, replicas) <= offer.max_replicas < replicas and not offer.evicts
        for offer in offers
    )
    if cannot_grow or not _meets_spread(spread, chosen):
        return {}
    return {offer.cluster: replicas for offer in chosen}


def _divided(
    placement: Placement, replicas: int, offers: Sequence[Offer], current: Mapping[str, int]
) -> Counts:
    def packing_rank(offer: Offer) -> tuple[bool, int, int]:
        return offer.cluster not in current, offer.tier, -min(offer.max_replicas, replicas)

    spread = placement.spread
    willing = [offer for offer in offers if offer.max_replicas and not offer.evicts]
    evicting = [offer for offer in offers if offer.max_replicas and offer.evicts]
    if placement.strategy == "Packed":
        willing.sort(key=packing_rank)
    anchors = _anchors(spread, willing)
    if not _meets_spread(spread, anchors):
        # A draining cluster keeps one replica for the spread's sake. A lost one does not: too few
        # clusters for a while are better than replicas on a dead one.
        draining = [offer._replace(max_replicas=1) for offer in evicting if not offer.is_lost]
        anchors = _anchors(spread, willing + draining)
        if not (_meets_spread(spread, anchors) or any(offer.is_lost for offer in evicting)):
            return {}
    chosen = _anchors_and_others(spread, anchors, willing)
    if spread.max_clusters and sum(offer.max_replicas for offer in chosen) < replicas:
        by_room = sorted(willing, key=lambda offer: -offer.max_replicas)
        anchors = _anchors(spread, by_room)
        chosen = _anchors_and_others(spread, anchors, by_room)
    least = {offer.cluster: 1 for offer in anchors}
    counts = {
        name: max(least.get(name, 0), min(current.get(name, 0), most)) for name, most, *_ in chosen
    }

    # Replicas are added to the best tier first, and taken from the worst first.
    tiers = [list(tier) for _, tier in groupby(sorted(chosen, key=_BY_TIER), _BY_TIER)]
    for tier in tiers if sum(counts.values()) < replicas else reversed(tiers):
        counts |= _resized_tier(placement, tier, counts, least, replicas - sum(counts.values()))
    for offer in evicting:
        staying = counts.pop(offer.cluster, 0)
        unplaced = replicas - sum(counts.values())
        counts[offer.cluster] = max(staying, min(offer.max_replicas, unplaced))
    if sum(counts.values()) != replicas:
        return {}
    return {name: count for name, count in counts.items() if count}


def _anchors_and_others(
    spread: Spread, anchors: list[Offer], offers: Sequence[Offer]
) -> list[Offer]:
    """The anchors, and as many other offers as `spread.maxClusters` allows."""
    others = [offer for offer in offers if offer not in anchors]
    return (anchors + others)[: spread.max_clusters]


def _resized_tier(
    placement: Placement, tier: list[Offer], counts: Counts, least: Counts, change: int
) -> Counts:
    """Add `change` replicas to one tier, or take them away. None moves within the tier."""
    if change == 0:
        return {}
    if not placement.weights:
        # Each newcomer takes at least one replica, so no more than `change` of them are needed.
        newcomers = [offer for offer in tier if not counts[offer.cluster]][: max(0, change)]
        tier = [offer for offer in tier if counts[offer.cluster]] + newcomers
    bounds = {
        name: (counts[name], most) if change > 0 else (least.get(name, 0), counts[name])
        for name, most, *_ in tier
    }
    if placement.strategy == "Packed":
        adjusted = {}
        for name in sorted(bounds, key=lambda name: counts[name] * -change):
            low, high = bounds[name]
            adjusted[name] = max(low, min(high, counts[name] + change))
            change -= adjusted[name] - counts[name]
        return adjusted
    goal = sum(counts[name] for name in bounds) + change
    amount = max(goal, sum(low for low, _ in bounds.values()))
    claimants = [
        Claimant(*bounds[name], placement.weights.get(name) or most) for name, most, *_ in tier
    ]
    return dict(zip(bounds, water_fill(amount, claimants), strict=True))


def _anchors(spread: Spread, offers: Sequence[Offer]) -> list[Offer]:
    """The first offers that together meet the spread, or as much of it as they can."""
    if spread.least == 1:
        return []
    first_by_group: dict[str, Offer] = {}
    for offer in offers if spread.min_groups else ():
        first_by_group.setdefault(offer.group, offer)
    chosen = [*first_by_group.values()][: spread.min_groups]
    others = [offer for offer in offers[: spread.least] if offer not in chosen]
    return (chosen + others)[: spread.least]


def _meets_spread(spread: Spread, chosen: Sequence[Offer]) -> bool:
    groups = {offer.group for offer in chosen}
    has_enough = len(chosen) >= spread.least and len(groups) >= (spread.min_groups or 1)
    return spread.least == 1 or has_enough
