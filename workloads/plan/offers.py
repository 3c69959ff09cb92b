"""Filtering and scoring: what each cluster can do for one workload. No I/O."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from sync.kube.capacity import UNLIMITED, Milli
from workloads.kinds.placement import Placement
from workloads.plan.cluster_info import ClusterInfo
from workloads.plan.variant import Variant

CROWDED = "its lack of a node for some replicas"

_FOR_FREE_NODES, _FOR_FREE_QUOTA, _FOR_STAYING = 40, 30, 30


class Slot(NamedTuple):
    """The workload's namespace on one cluster."""

    variant: Variant
    room: Milli | None = None
    """The quota that the workload could have there, what it already has included."""
    headroom: float = 1
    """The part of the slot's present share that is unused."""


@dataclass(frozen=True)
class Request:
    placement: Placement
    slots: Mapping[str, Slot]
    """By cluster, for those that the tenant is on."""
    current: Mapping[str, int] = field(default_factory=dict)
    given_up: Collection[str] = ()
    """Lost clusters whose time is up."""
    crowded: Mapping[str, int] = field(default_factory=dict)


class Offer(NamedTuple):
    cluster: str
    most: int
    """The most replicas that it can have, those that it has included."""
    limit: str
    """What sets that."""
    evicts: bool = False
    """What it has is to go elsewhere, if there is anywhere."""
    tier: int = 0
    score: float | None = None
    """None if a filter has refused it."""
    group: str = ""
    is_lost: bool = False


def offers(request: Request, sites: Iterable[ClusterInfo]) -> list[Offer]:
    placement, found = request.placement, []
    is_choosy = bool(placement.clusters or placement.required_apis or placement.spread.by)
    is_ranked = bool(placement.preferences or placement.weights)
    for site in sites:
        name, slot = site.name, request.slots.get(site.name)
        has = request.current.get(name, 0)
        group = (
            site.labels.get(placement.spread.by, "") if is_choosy and placement.spread.by else ""
        )
        if slot is None:
            found.append(Offer(name, 0, "the tenant is not on it"))
        elif is_choosy and (cause := _mismatch(placement, site)):
            found.append(Offer(name, 0, cause))
        elif not site.ready:
            found.append(
                Offer(
                    name,
                    has,
                    "it is not ready",
                    name in request.given_up,
                    group=group,
                    is_lost=True,
                )
            )
        elif (site.taints or site.scheduling != "Open") and (bar := _bar(placement, site)):
            found.append(Offer(name, has, *bar, group=group))
        elif cause := slot.variant.objection or site.refusal(slot.variant):
            found.append(Offer(name, has, cause, evicts=True, group=group))
        else:
            most, limit = _capacity(slot, site.fit(slot.variant) + has)
            if request.crowded and request.crowded.get(name, most) < most:
                most, limit = request.crowded[name], CROWDED
            score = _FOR_FREE_NODES * site.spare + _FOR_FREE_QUOTA * slot.headroom
            score += _FOR_STAYING if has else 0
            tier = _tier(placement, site) if is_ranked else 0
            found.append(Offer(name, most, limit, False, tier, score, group))
    return found


def _capacity(slot: Slot, on_nodes: int) -> tuple[int, str]:
    most, limit, variant = min(on_nodes, UNLIMITED), "the room on its nodes", slot.variant
    for name, room in slot.room.items() if slot.room else ():
        left = room - variant.fixed.get(name, 0)
        each = variant.each.get(name) or variant.claims_each.get(name, 0)
        if left < each * most:
            most, limit = max(0, left // each) if each else 0, f"the budget for {name}"
    return most, limit


def _mismatch(placement: Placement, site: ClusterInfo) -> str | None:
    if placement.clusters and not placement.clusters.matches(site.cluster):
        return "placement.clusters does not select it"
    if placement.spread.by and placement.spread.by not in site.labels:
        return f"it has no label {placement.spread.by}"
    served = site.cluster.status.apis
    return next(
        (f"it does not serve {it}" for it in placement.required_apis if it not in served), None
    )


def _bar(placement: Placement, site: ClusterInfo) -> tuple[str, bool] | None:
    """Why it takes no more, and whether it gives up what it has."""
    bars = [
        (f"its taint {taint.key} is not tolerated", taint.effect == "NoExecute")
        for taint in site.taints
        if not any(each.covers(taint) for each in placement.tolerations)
    ]
    if site.scheduling != "Open":
        bars.append((f"it is {site.scheduling.lower()}", site.scheduling == "Draining"))
    return max(bars, key=lambda bar: bar[1], default=None)


def _tier(placement: Placement, site: ClusterInfo) -> int:
    choices = placement.preferences
    rank = next((at for at, each in enumerate(choices) if each.matches(site.cluster)), len(choices))
    return 2 * rank + bool(placement.weights and site.name not in placement.weights)
