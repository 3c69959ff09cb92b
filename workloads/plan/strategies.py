"""Choosing among the offers, moving as few replicas as possible. No I/O."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from federation.errors import some
from tenants.budget.plan.pool import Claimant, level
from workloads.kinds.placement import Placement, Spread
from workloads.plan.offers import Offer

Counts = dict[str, int]
"""Replicas by cluster."""


class Unplaceable(Exception):
    """Its message says what stands in the way."""


def place(
    placement: Placement,
    replicas: int,
    offers: Sequence[Offer],
    current: Mapping[str, int],
    *,
    whole: bool = False,
) -> Counts:
    """`whole` keeps all replicas on one cluster, unless they are duplicated."""
    usable = [each for each in offers if each.most or (replicas == 0 and _can_idle(each, current))]
    usable.sort(
        key=lambda it: (it.evicts, it.cluster not in current, it.tier, -(it.score or 0), it.cluster)
    )
    if placement.strategy == "Duplicated":
        counts = _duplicated(placement.spread, replicas, usable, current)
    elif replicas == 0:
        # Its other objects stay where they are, or at least have somewhere to be.
        idle = [it for it in usable if it.cluster in current and not it.evicts] or usable[:1]
        counts = {each.cluster: 0 for each in idle}
    elif whole:
        counts = {
            it.cluster: replicas for it in [each for each in usable if each.most >= replicas][:1]
        }
    else:
        counts = _divided(placement, replicas, usable, current)
    if not counts:
        raise Unplaceable(_shortfall(placement, replicas, offers))
    return dict(sorted(counts.items()))


def _can_idle(offer: Offer, current: Mapping[str, int]) -> bool:
    return offer.score is not None or (offer.is_lost and offer.cluster in current)


def _duplicated(
    spread: Spread, replicas: int, offers: Sequence[Offer], current: Mapping[str, int]
) -> Counts:
    able = [each for each in offers if each.most >= replicas]
    willing = [each for each in able if not each.evicts]
    chosen = _spanning(spread, willing)
    if willing:
        best = min(each.tier for each in willing)
        more = [
            it for it in willing if it not in chosen and (it.tier <= best or it.cluster in current)
        ]
        chosen += more[: (spread.max_clusters or len(offers)) - len(chosen)]
    # A cluster that evicts is let go if another takes its place, or else if it can be spared.
    newcomers = sum(each.cluster not in current for each in chosen)
    for offer in [each for each in able if each.evicts][newcomers:]:
        if offer.is_lost or not (chosen and _spans(spread, chosen)):
            chosen.append(offer)
    too_big = any(
        current.get(it.cluster, replicas) <= it.most < replicas and not it.evicts for it in offers
    )
    return {it.cluster: replicas for it in chosen} if _spans(spread, chosen) and not too_big else {}


def _divided(
    placement: Placement, replicas: int, offers: Sequence[Offer], current: Mapping[str, int]
) -> Counts:
    spread, willing = placement.spread, [each for each in offers if each.most and not each.evicts]
    if placement.strategy == "Packed":
        willing.sort(key=lambda it: (it.cluster not in current, it.tier, -min(it.most, replicas)))
    anchors = _spanning(spread, willing)
    evicting = [each for each in offers if each.evicts and each.most]
    # Running on too few clusters for a while is better than leaving replicas on a dead one.
    if not _spans(spread, anchors):
        draining = [it._replace(most=1) for it in evicting if not it.is_lost]
        anchors = _spanning(spread, willing + draining)
        if not (_spans(spread, anchors) or any(each.is_lost for each in evicting)):
            return {}
    chosen = _candidates(spread, replicas, anchors, willing)
    least = {each.cluster: 1 for each in anchors}
    counts = {
        it.cluster: max(least.get(it.cluster, 0), min(current.get(it.cluster, 0), it.most))
        for it in chosen
    }

    tiers = [list(tier) for _, tier in groupby(sorted(chosen, key=_tier), _tier)]
    for tier in tiers if sum(counts.values()) < replicas else reversed(tiers):
        counts |= _adjusted(placement, tier, counts, least, replicas - sum(counts.values()))
    for offer in evicting:
        staying = counts.pop(offer.cluster, 0)
        counts[offer.cluster] = max(staying, min(offer.most, replicas - sum(counts.values())))
    return (
        {name: count for name, count in counts.items() if count}
        if sum(counts.values()) == replicas
        else {}
    )


def _tier(offer: Offer) -> int:
    return offer.tier


def _candidates(
    spread: Spread, replicas: int, anchors: list[Offer], willing: Sequence[Offer]
) -> list[Offer]:
    others = [each for each in willing if each not in anchors]
    if spread.max_clusters is None:
        return anchors + others
    chosen = anchors + others[: spread.max_clusters - len(anchors)]
    if sum(each.most for each in chosen) >= replicas:
        return chosen
    by_room = sorted(willing, key=lambda each: -each.most)
    anchors[:] = _spanning(spread, by_room)
    return (
        anchors + [it for it in by_room if it not in anchors][: spread.max_clusters - len(anchors)]
    )


def _adjusted(
    placement: Placement, tier: list[Offer], counts: Counts, least: Counts, change: int
) -> Counts:
    """Only adds or only takes away, so that no replica moves from one of these to another."""
    if change == 0:
        return {}
    if not placement.weights:
        # Each newcomer takes at least one, so no more than that many are needed.
        newcomers = [each for each in tier if not counts[each.cluster]][: max(0, change)]
        tier = [each for each in tier if counts[each.cluster]] + newcomers
    bounds = [
        (counts[it.cluster], it.most)
        if change > 0
        else (least.get(it.cluster, 0), counts[it.cluster])
        for it in tier
    ]
    if placement.strategy == "Packed":
        adjusted = {}
        for offer, (low, high) in sorted(
            zip(tier, bounds, strict=True), key=lambda it: counts[it[0].cluster] * -change
        ):
            adjusted[offer.cluster] = max(low, min(high, counts[offer.cluster] + change))
            change -= adjusted[offer.cluster] - counts[offer.cluster]
        return adjusted
    weights = [placement.weights.get(it.cluster) or it.most for it in tier]
    amount = max(sum(low for low, _ in bounds), sum(counts[it.cluster] for it in tier) + change)
    claimants = [
        Claimant(low, high, weight) for (low, high), weight in zip(bounds, weights, strict=True)
    ]
    return {it.cluster: part for it, part in zip(tier, level(amount, claimants), strict=True)}


def _spanning(spread: Spread, offers: Sequence[Offer]) -> list[Offer]:
    """The first offers that meet the spread, or as much of it as they can."""
    if spread.least == 1:
        return []
    first_of_each: dict[str, Offer] = {}
    for offer in offers if spread.min_groups else ():
        first_of_each.setdefault(offer.group, offer)
    chosen = [*first_of_each.values()][: spread.min_groups]
    return (
        chosen
        + [it for it in offers[: spread.least] if it not in chosen][: spread.least - len(chosen)]
    )


def _spans(spread: Spread, chosen: Sequence[Offer]) -> bool:
    groups = {each.group for each in chosen}
    return spread.least == 1 or (
        len(chosen) >= spread.least and len(groups) >= (spread.min_groups or 1)
    )


def _shortfall(placement: Placement, replicas: int, offers: Sequence[Offer]) -> str:
    spread = placement.spread
    wish = f"{replicas} replicas" + (
        " on each cluster" if placement.strategy == "Duplicated" else ""
    )
    wish += f" over {spread.min_groups} values of {spread.by}" if spread.by else ""
    wish += f" on at least {spread.min_clusters} clusters" if spread.min_clusters else ""
    wish += f" on at most {spread.max_clusters} clusters" if spread.max_clusters else ""
    causes = [
        f"{it.cluster}: {it.limit if it.score is None else f'{it.limit} allows {it.most}'}"
        for it in sorted(offers, key=lambda each: (-each.most, each.cluster))
    ]
    return f"cannot place {wish}: {some(causes, 5, '; ') or 'the tenant is on no cluster'}"
