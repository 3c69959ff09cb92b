"""Choosing the clusters for one spec of a Workload, within the tenant's budget. No I/O.

This is part of the hub's scheduler. `offers_for` computes an offer for each of the tenant's
clusters: the most replicas that it can run. `choose` divides the replicas among those offers. A
Workload with volumes goes where its PersistentVolumeClaims already are, and once it is placed it is
pinned to those clusters.

In the Workload's plan, `order` is the last spec that could be placed, `wanted` is its replicas by
cluster, and an allotment is what one cluster has been told to run.
"""

from collections.abc import Collection, Mapping, Sequence, Set

from federation.errors import some
from federation.model.base import Document
from federation.model.quantity import listed
from sync.kube.capacity import Restriction
from workloads.kinds.manifests import controller_in, has_volumes, is_indivisible
from workloads.kinds.obstacle import INSUFFICIENT_BUDGET
from workloads.kinds.placement import Spread
from workloads.kinds.workload_plan import PlacementRequest, WorkloadPlanSpec
from workloads.plan.offers import TENANT_ABSENT, Offer, OfferQuery, offers
from workloads.plan.snapshot import Snapshot
from workloads.plan.strategies import Counts, place
from workloads.plan.unplaceable import Unplaceable
from workloads.plan.variant import claims_for

PINNED = Restriction("PinnedByVolumes", "a workload with volumes stays where its data is")
ACCESS_DIFFERS = Restriction(
    "AccessDiffers",
    "the tenant's clusters differ in who has access, so set spec.placement.clusters",
)


def offers_for(
    request: PlacementRequest,
    plan: WorkloadPlanSpec,
    snapshot: Snapshot,
    failing_over: Collection[str] = (),
) -> list[Offer]:
    slots = {name: snapshot.slot(plan, request.version, name) for name in snapshot.tenant_rules}
    current = {
        name: max(allotment.replicas, plan.wanted.get(name, 0))
        for name, allotment in plan.allotments.items()
        if not allotment.removing
    }
    crowded = {name: crowding.most for name, crowding in plan.crowded.items()}
    query = OfferQuery(request.placement, slots, current, failing_over, crowded)
    found = offers(query, [snapshot.clusters[name] for name in slots])
    if snapshot.access and not request.placement.names_clusters:
        found = _without_new_readers(found, current.keys() | plan.wanted.keys(), plan, snapshot)
    manifests = plan.versions[request.version].manifests
    if has_volumes(manifests) and not is_pinned(plan):
        return _restricted_by_claims(request, manifests, found, snapshot)
    return found


def _without_new_readers(
    found: list[Offer], occupied: Set[str], plan: WorkloadPlanSpec, snapshot: Snapshot
) -> list[Offer]:
    """Refuse all new clusters if they differ in who could read the Workload's Secrets there."""
    relevant = snapshot.access.keys() & (snapshot.tenant_rules.keys() | occupied)
    kinds_of_access = {snapshot.access[name] for name in relevant}
    if plan.order and occupied.isdisjoint(snapshot.access):
        # The clusters that it ran on have left the hub. Assume that they gave nobody extra access.
        kinds_of_access.add(frozenset())
    if len(kinds_of_access) <= 1:
        return found
    return [
        offer if offer.cluster in occupied else Offer(offer.cluster, 0, ACCESS_DIFFERS)
        for offer in found
    ]


def is_pinned(plan: WorkloadPlanSpec) -> bool:
    manifests = plan.versions[plan.order.version].manifests if plan.order and plan.wanted else []
    return has_volumes(manifests)


def data_is_gone(clusters: Sequence[str]) -> Unplaceable:
    fix = "join it again, or delete the Workload and create it again"
    message = f"its data is on {some(clusters)}, which has left the hub; {fix}"
    return Unplaceable(message, "DataClusterLeft", clusters[0])


def _restricted_by_claims(
    request: PlacementRequest, manifests: Sequence[Document], found: list[Offer], snapshot: Snapshot
) -> list[Offer]:
    """Rule out the clusters that lack the Workload's claims.

    Claims may exist before the Workload does: kept from an earlier one, or made by hand.
    """
    claims, choice = claims_for(manifests, request.replicas), request.placement.clusters
    holders = [
        name
        for name in snapshot.tenant_rules
        if not claims.keys().isdisjoint(snapshot.claims.get(name, ()))
        and (choice is None or choice.matches(snapshot.clusters[name].cluster))
    ]
    controller = controller_in(manifests)
    is_duplicated = request.placement.strategy == "Duplicated" or controller is None

    def narrowed(offer: Offer) -> Offer:
        existing = snapshot.claims.get(offer.cluster, ())
        if missing := [name for name, ours in claims.items() if not ours and name not in existing]:
            refusal = Restriction("ClaimMissing", f"it has no claim {some(missing)}", missing[0])
        elif is_duplicated or not holders:
            return offer
        elif len(holders) > 1 and controller and is_indivisible(controller):
            message = f"{some(holders)} each have its claims; choose one with placement.clusters"
            refusal = Restriction("ClaimsAmbiguous", message)
        elif offer.cluster in holders:
            return offer
        else:
            refusal = Restriction("ClaimsElsewhere", f"its claims are on {some(holders)}")
        return Offer(offer.cluster, 0, refusal)

    return [*map(narrowed, found)]


def choose(
    request: PlacementRequest,
    plan: WorkloadPlanSpec,
    snapshot: Snapshot,
    found: list[Offer],
    start: Mapping[str, int],
) -> Counts:
    """The placement that moves the fewest replicas from `start`. Raises `Unplaceable`."""
    manifests, placement = plan.versions[request.version].manifests, request.placement
    controller = controller_in(manifests)
    if controller is None:
        placement = placement.but(strategy="Duplicated")
    is_duplicated = placement.strategy == "Duplicated"
    indivisible = controller is not None and is_indivisible(controller)
    if has_volumes(manifests) and is_pinned(plan):
        if indivisible and len(plan.wanted) > 1 and not is_duplicated:
            message = f"replicas on several clusters cannot share a claim ({PINNED.message})"
            raise Unplaceable(message, PINNED.reason)
        counts = _scaled_in_place(request, plan, found, is_duplicated=is_duplicated)
    else:
        counts = place(placement, request.replicas, found, start, indivisible=indivisible)

    # Each offer fits the budget alone, but they all draw on the same one.
    costs = {
        name: snapshot.variant(plan, request.version, name).cost(count, count)
        for name, count in counts.items()
        if name in snapshot.tenant_rules
    }
    if lacking := snapshot.overdraft(plan, costs):
        replicas = sum(counts.values())
        message = f"cannot place {replicas} replicas: the budget is short by {listed(lacking)}"
        raise Unplaceable(message, INSUFFICIENT_BUDGET, min(lacking))
    return counts


def _scaled_in_place(
    request: PlacementRequest, plan: WorkloadPlanSpec, found: list[Offer], *, is_duplicated: bool
) -> Counts:
    """Scale a pinned Workload on its own clusters, first reusing claims left by a scale-down."""
    wanted, by_name = plan.wanted, {offer.cluster: offer for offer in found}
    goal = request.replicas * (len(wanted) if is_duplicated else 1)
    if goal == sum(wanted.values()):
        return wanted
    if gone := sorted(wanted.keys() - plan.allotments.keys()):
        raise data_is_gone(gone)
    peaks = {name: plan.allotments[name].peak for name in wanted}
    fits_old_claims, staying = goal <= sum(peaks.values()), []
    for name, count in wanted.items():
        offer = by_name.get(name) or Offer(name, 0, TENANT_ABSENT)
        most = max(offer.max_replicas, count)
        most = min(most, peaks[name]) if fits_old_claims else most
        staying.append(offer._replace(max_replicas=most, evicts=False, tier=0))
    placement = request.placement.but(spread=Spread())
    try:
        counts = place(placement, request.replicas, staying, wanted if fits_old_claims else peaks)
    except Unplaceable as error:
        raise error.reworded(f"{error} ({PINNED.message})") from None
    return dict.fromkeys(wanted, 0) | counts
