"""The placement that an order gets in a scene: filter, score, choose, and check the budget."""

from collections.abc import Collection, Mapping, Sequence, Set

from federation.errors import some
from federation.model.base import Document
from federation.model.quantity import listed
from workloads.kinds.manifests import controller_in, has_volumes, is_indivisible
from workloads.kinds.placement import Spread
from workloads.kinds.workload_plan import PlacementRequest, WorkloadPlanSpec
from workloads.plan.offers import Offer, Request, offers
from workloads.plan.snapshot import Snapshot
from workloads.plan.strategies import Counts, Unplaceable, place
from workloads.plan.variant import claims_for

PINNED = "a workload with volumes stays where its data is"
WAY_OUT = "which has left the hub; join it again, or delete the Workload and make it anew"
ACCESS_DIFFERS = "the tenant's clusters differ in who has access, so set spec.placement.clusters"


def offers_for(
    order: PlacementRequest,
    schedule: WorkloadPlanSpec,
    scene: Snapshot,
    given_up: Collection[str] = (),
) -> list[Offer]:
    slots = {
        name: scene.slot(schedule, scene.variant(schedule.versions, order.version, name), name)
        for name in scene.terms
    }
    current = {
        name: max(each.replicas, schedule.wanted.get(name, 0))
        for name, each in schedule.allotments.items()
        if not each.removing
    }
    crowded = {name: each.most for name, each in schedule.crowded.items()}
    found = offers(Request(order.placement, slots, current, given_up, crowded), scene.own_sites)
    if scene.access and not order.placement.says_where:
        found = _without_new_readers(
            found, current.keys() | schedule.wanted.keys(), schedule, scene
        )
    manifests = schedule.versions[order.version].manifests
    if has_volumes(manifests) and not is_pinned(schedule):
        return _near_the_data(order, manifests, found, scene)
    return found


def _without_new_readers(
    found: list[Offer], occupied: Set[str], schedule: WorkloadPlanSpec, scene: Snapshot
) -> list[Offer]:
    """Where access differs, a workload that does not say where it goes stays on its clusters."""
    kinds_of_access = {
        scene.access[it] for it in scene.access if it in scene.terms or it in occupied
    }
    if schedule.order and occupied.isdisjoint(scene.access):
        # Its clusters have left the hub. Only those who have access everywhere surely had it there.
        kinds_of_access.add(frozenset())
    if len(kinds_of_access) <= 1:
        return found
    return [it if it.cluster in occupied else Offer(it.cluster, 0, ACCESS_DIFFERS) for it in found]


def is_pinned(schedule: WorkloadPlanSpec) -> bool:
    order = schedule.order
    return bool(
        order and schedule.wanted and has_volumes(schedule.versions[order.version].manifests)
    )


def _near_the_data(
    order: PlacementRequest, manifests: Sequence[Document], found: list[Offer], scene: Snapshot
) -> list[Offer]:
    """Claims may be there before the workload: kept from an earlier one, or made by hand."""
    claims, choice = claims_for(manifests, order.replicas), order.placement.clusters
    holders = [
        name
        for name in scene.terms
        if not claims.keys().isdisjoint(scene.claims.get(name, ()))
        and (choice is None or choice.matches(scene.sites[name].cluster))
    ]
    controller = controller_in(manifests)
    is_duplicated = order.placement.strategy == "Duplicated" or controller is None

    def refusal(cluster: str) -> str | None:
        there = scene.claims.get(cluster, ())
        if missing := [name for name, ours in claims.items() if not ours and name not in there]:
            return f"it has no claim {some(missing)}"
        if is_duplicated or not holders:
            return None
        if len(holders) > 1 and controller and is_indivisible(controller):
            return f"{some(holders)} each have its claims; choose one with placement.clusters"
        return None if cluster in holders else f"its claims are on {some(holders)}"

    return [Offer(it.cluster, 0, cause) if (cause := refusal(it.cluster)) else it for it in found]


def choose(
    order: PlacementRequest,
    schedule: WorkloadPlanSpec,
    scene: Snapshot,
    found: list[Offer],
    start: Mapping[str, int],
) -> Counts:
    """Raises `Unplaceable`. As few replicas as possible move from the placement `start`."""
    manifests, placement = schedule.versions[order.version].manifests, order.placement
    controller = controller_in(manifests)
    if controller is None:
        placement = placement.but(strategy="Duplicated")
    whole = controller is not None and is_indivisible(controller)
    if has_volumes(manifests) and is_pinned(schedule):
        if whole and len(schedule.wanted) > 1 and placement.strategy != "Duplicated":
            raise Unplaceable(f"replicas on several clusters cannot share a claim ({PINNED})")
        counts = _pinned(order, schedule, found, is_duplicated=placement.strategy == "Duplicated")
    else:
        counts = place(placement, order.replicas, found, start, whole=whole)

    costs = {
        name: scene.variant(schedule.versions, order.version, name).cost(count, count)
        for name, count in counts.items()
        if name in scene.terms
    }
    if lacking := scene.overdraft(schedule, costs):
        raise Unplaceable(
            f"cannot place {sum(counts.values())} replicas: the budget lacks {listed(lacking)}"
        )
    return counts


def _pinned(
    order: PlacementRequest, schedule: WorkloadPlanSpec, found: list[Offer], *, is_duplicated: bool
) -> Counts:
    """It only scales, on the clusters that it has, and first into the claims that it had before."""
    wanted, by_name = schedule.wanted, {each.cluster: each for each in found}
    goal = order.replicas * (len(wanted) if is_duplicated else 1)
    if goal == sum(wanted.values()):
        return wanted
    if gone := sorted(wanted.keys() - schedule.allotments.keys()):
        raise Unplaceable(f"its data is on {some(gone)}, {WAY_OUT}")
    staying = [
        offer._replace(most=max(offer.most, count), evicts=False, tier=0)
        for name, count in wanted.items()
        for offer in [by_name.get(name) or Offer(name, 0, "the tenant is not on it")]
    ]
    peaks = {name: schedule.allotments[name].peak for name in wanted}
    if goal <= sum(peaks.values()):
        staying = [each._replace(most=min(each.most, peaks[each.cluster])) for each in staying]
    placement = order.placement.but(spread=Spread())
    try:
        counts = place(
            placement, order.replicas, staying, peaks if goal > sum(peaks.values()) else wanted
        )
    except Unplaceable as error:
        raise Unplaceable(f"{error} ({PINNED})") from None
    return dict.fromkeys(wanted, 0) | counts
