"""Updating the placement in a Workload's plan: how many replicas each cluster should have. No I/O.

The plan is the stored decision of the hub's scheduler, which calls this. Its `order` is the last
spec that could be placed, and `wanted` is its placement. A new spec takes effect whole or not at
all. If it does not fit, the plan's `problem` says why, and the old spec stays in force. The spec in
force is then checked against the fleet, and replicas are moved off clusters that are lost, draining
or no longer suitable. If they cannot be, `note` says why.

An offer is one cluster's answer to a spec: the most replicas that it can run, and what limits it.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime

from federation.errors import shortened, some
from workloads.kinds.manifests import has_volumes
from workloads.kinds.obstacle import NO_ELIGIBLE_CLUSTER
from workloads.kinds.workload_plan import PlacementRequest, WorkloadPlanSpec
from workloads.plan import failover
from workloads.plan.choice import PINNED, choose, data_is_gone, is_pinned, offers_for
from workloads.plan.offers import CROWDED, TENANT_ABSENT, Offer
from workloads.plan.snapshot import Snapshot
from workloads.plan.strategies import Counts
from workloads.plan.unplaceable import Unplaceable, explained


def placed(
    request: PlacementRequest, plan: WorkloadPlanSpec, snapshot: Snapshot
) -> WorkloadPlanSpec:
    plan = plan.without_explanations()
    if request != plan.order:
        try:
            return _with_new_spec(request, plan, snapshot).but(order=request)
        except Unplaceable as error:
            plan = plan.but(problem=str(error), problem_obstacle=error.obstacle)
    if plan.order is None or _has_finished(plan):
        return plan
    return _rebalanced(plan.order, plan, snapshot)


def _with_new_spec(
    request: PlacementRequest, plan: WorkloadPlanSpec, snapshot: Snapshot
) -> WorkloadPlanSpec:
    before, found = plan.order, offers_for(request, plan, snapshot)
    if before and _has_finished(plan) and before.version == request.version:
        return plan
    if before and before.version != request.version:
        # A cluster that could run the old manifests and cannot run these must not be given them.
        evicting = {offer.cluster for offer in offers_for(before, plan, snapshot) if offer.evicts}
        found = _without_room(found, lambda offer: offer.evicts and offer.cluster not in evicting)
        for offer in found if is_pinned(plan) else ():
            if offer.max_replicas < min(request.replicas, plan.wanted.get(offer.cluster, 0)):
                cause = f"{offer.explanation} ({PINNED.message})"
                message = f"{offer.cluster} cannot take the change: {cause}"
                raise Unplaceable(message, offer.limit.reason, offer.limit.subject, [offer])
    is_rearranged = before is not None and _arrangement(before) != _arrangement(request)
    counts = choose(request, plan, snapshot, found, {} if is_rearranged else plan.wanted)
    home = {} if is_rearranged or not request.replicas else plan.home
    return _with_counts(plan, counts).but(home=home)


def _without_room(found: list[Offer], is_excluded: Callable[[Offer], bool]) -> list[Offer]:
    """The offers, with those that are excluded set to take no replica."""
    return [offer._replace(max_replicas=0) if is_excluded(offer) else offer for offer in found]


def _has_finished(plan: WorkloadPlanSpec) -> bool:
    finished = {name for name, allotment in plan.allotments.items() if allotment.finished}
    return bool(plan.wanted) and plan.wanted.keys() <= finished


def _arrangement(request: PlacementRequest) -> object:
    """If these fields change, the replicas are divided afresh, however many that moves."""
    return request.placement.strategy, request.placement.weights, request.placement.preferences


def _rebalanced(
    request: PlacementRequest, plan: WorkloadPlanSpec, snapshot: Snapshot
) -> WorkloadPlanSpec:
    """The spec that is in force, placed in a fleet that may have changed."""
    policy, wanted = request.placement.failover, plan.wanted
    failing_over = _due(failover.failover_times(policy, plan, snapshot), snapshot.now)
    plan = plan.but(crowded=failover.crowded(policy, plan, snapshot))
    found = offers_for(request, plan, snapshot, failing_over)
    misplaced = _misplaced(wanted, found)
    if has_volumes(plan.versions[request.version].manifests):
        if gone := sorted(wanted.keys() - snapshot.clusters.keys()):
            return _with_note(plan, data_is_gone(gone))
        message = f"{PINNED.message}; see `tenantry workload move --help`"
        return _with_stuck_note(plan, misplaced, Unplaceable(message, PINNED.reason))
    if misplaced and snapshot.eviction_pause:
        message = f"nothing is moved while {snapshot.eviction_pause}"
        return _with_stuck_note(plan, misplaced, Unplaceable(message, "EvictionsPaused"))

    if not misplaced and _due(failover.failback_times(policy, plan, snapshot), snapshot.now):
        with suppress(Unplaceable):  # It is tried again when there is more room.
            return _failed_back(request, plan, snapshot, found)
    try:
        counts = _evacuated(request, plan, snapshot, found)
    except Unplaceable as error:
        if sum(wanted.values()) < request.replicas:
            return _with_note(plan, error.reworded(f"replicas were lost with a cluster; {error}"))
        return _with_stuck_note(plan, misplaced, error)
    if any(counts.get(name, 0) < wanted[name] for name in failing_over):
        plan = failover.with_failover(plan, snapshot.now)
    plan = _with_counts(plan, counts)
    has_other_copies = request.placement.strategy == "Duplicated" and len(counts) > len(misplaced)
    if has_other_copies or not (stuck := _misplaced(counts, found)):
        return plan
    others = [offer for offer in found if offer not in stuck]
    message = "no other cluster can take them" + (f" ({explained(others, 3)})" if others else "")
    return _with_stuck_note(plan, stuck, Unplaceable(message, NO_ELIGIBLE_CLUSTER, offers=others))


def _due(times: Mapping[str, datetime], now: datetime) -> list[str]:
    return [cluster for cluster, time in times.items() if time <= now]


def _evacuated(
    request: PlacementRequest, plan: WorkloadPlanSpec, snapshot: Snapshot, found: list[Offer]
) -> Counts:
    """Move as many replicas off evicting clusters as the tenant's quota allows. The rest stay."""
    wanted = plan.wanted
    movable = sum(wanted.get(offer.cluster, 0) for offer in found if offer.evicts)
    # What runs is never taken away because the budget or the nodes have become too small for it.
    found = [
        offer._replace(max_replicas=max(offer.max_replicas, wanted.get(offer.cluster, 0)))
        if offer.score is not None and offer.cluster not in plan.crowded
        else offer
        for offer in found
    ]
    while True:
        try:
            return choose(request, plan, snapshot, found, wanted)
        except Unplaceable:
            if movable <= 1:
                raise
        # Try again with offers that take only three quarters as many replicas.
        movable = movable * 3 // 4
        left, narrowed = movable, []
        for offer in sorted(found, key=lambda offer: -offer.max_replicas):
            current = wanted.get(offer.cluster, 0)
            more = 0 if offer.evicts else max(0, min(left, offer.max_replicas - current))
            narrowed.append(offer._replace(max_replicas=min(offer.max_replicas, current + more)))
            left -= more
        found = narrowed


def _failed_back(
    request: PlacementRequest, plan: WorkloadPlanSpec, snapshot: Snapshot, found: list[Offer]
) -> WorkloadPlanSpec:
    """Return to `home`, the placement from before the failover, as far as that is possible."""
    home = plan.home
    # A cluster that is still lost must not get its old replicas back.
    found = _without_room(found, lambda offer: offer.is_lost and offer.cluster not in plan.wanted)
    if request.placement.strategy == "Duplicated":
        home = {name: request.replicas for name, most, *_ in found if name in home and most}
    counts = choose(request, plan, snapshot, found, home or plan.wanted)
    still_away = any(
        offer.max_replicas < home.get(offer.cluster, 0)
        or (offer.is_lost and offer.cluster in plan.home)
        for offer in found
    )
    return _with_counts(plan, counts).but(home=plan.home if still_away else {})


def _misplaced(counts: Mapping[str, int], found: list[Offer]) -> list[Offer]:
    """The offers of the clusters that have replicas which they should not have."""
    by_name, misplaced = {offer.cluster: offer for offer in found}, []
    for name, count in counts.items():
        offer = by_name.get(name) or Offer(name, 0, TENANT_ABSENT)
        is_refusing = offer.score is None or offer.limit == CROWDED
        if offer.evicts or (is_refusing and offer.max_replicas < count):
            misplaced.append(offer)
    return misplaced


def _with_stuck_note(
    plan: WorkloadPlanSpec, stuck: list[Offer], why: Unplaceable
) -> WorkloadPlanSpec:
    """Note that replicas stay on these clusters, if there are any, and why they cannot move."""
    if not stuck:
        return plan
    places = some([f"{offer.cluster} ({offer.limit.message})" for offer in stuck], 3)
    message = f"replicas stay on {places}: {shortened(str(why), 600)}"
    blamed = {offer.cluster: offer for offer in (*stuck, *why.offers)}
    return _with_note(plan, Unplaceable(message, why.reason, why.subject, [*blamed.values()]))


def _with_note(plan: WorkloadPlanSpec, error: Unplaceable) -> WorkloadPlanSpec:
    return plan.but(note=str(error), note_obstacle=error.obstacle)


def _with_counts(plan: WorkloadPlanSpec, counts: Counts) -> WorkloadPlanSpec:
    """If replicas move, the clusters that gain them are awaited before any other scales down."""
    before = plan.wanted
    has_losers = any(counts.get(name, 0) < count for name, count in before.items())
    gainers = {name for name, count in counts.items() if count > before.get(name, 0)}
    awaited = set(plan.awaited) | (gainers if has_losers or plan.awaited else set())
    return plan.but(wanted=counts, awaited=sorted(awaited & counts.keys()))
