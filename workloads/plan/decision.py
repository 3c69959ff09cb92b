"""The next schedule of a workload: its placement, and how far each cluster follows it. No I/O."""

from collections.abc import Mapping
from contextlib import suppress

from federation.errors import shortened, some
from federation.model.base import digest
from federation.model.paths import spelled
from federation.model.resource import unknown_spec
from federation.model.unknown_fields import found_in
from federation.rollout import Standing, advance, is_paused
from workloads.kinds.manifests import has_volumes, replicas_in
from workloads.kinds.workload import Workload
from workloads.kinds.workload_move import WorkloadMove
from workloads.kinds.workload_plan import (
    Allotment,
    PlacementRequest,
    WorkloadPlanSpec,
    WorkloadVersion,
)
from workloads.plan import failover, moves
from workloads.plan.choice import PINNED, WAY_OUT, choose, is_pinned, offers_for
from workloads.plan.offers import CROWDED, Offer
from workloads.plan.snapshot import Snapshot
from workloads.plan.strategies import Counts, Unplaceable

_RUNNING = ("Ready", "Finished")


def decide(
    workload: Workload,
    previous: WorkloadPlanSpec | None,
    scene: Snapshot,
    sequence: int,
    move: WorkloadMove | None = None,
) -> WorkloadPlanSpec:
    """`sequence` marks the allotments that change, and must be above any that was used before."""
    if unknown_field_in(workload, previous):
        return basis(workload, previous)
    schedule = _still_standing(basis(workload, previous), scene)
    if workload.terminating:
        schedule = schedule.but(wanted={}, awaited=[], home={}, move=None)
    else:
        schedule = moves.advanced(schedule, move, scene)
        if not moves.is_under_way(schedule):
            schedule = _rolled_out(_placed(schedule, workload, scene), workload, scene)
    if not moves.is_under_way(schedule):
        schedule = _followed(schedule, scene)

    before = previous.allotments if previous else {}
    sequence = max([sequence, *(each.sequence + 1 for each in before.values())])
    allotments = {
        name: each if each == before.get(name) else each.but(sequence=sequence)
        for name, each in sorted(schedule.allotments.items())
    }
    needed = {each.version for each in allotments.values()}
    needed |= {schedule.order.version} if schedule.order else set()
    needed |= {schedule.rollout.stable} if schedule.rollout else set()
    return schedule.but(
        allotments=allotments, versions={it: schedule.versions[it] for it in sorted(needed)}
    )


def unknown_field_in(workload: Workload, schedule: WorkloadPlanSpec | None) -> str | None:
    """Why the plan must stay as it is: a later release wrote a field that may restrict it."""
    if fields := [spelled(path) for path, _ in found_in(schedule, ("spec",))]:
        return f"its plan has {some(fields)} from a later release; upgrade to that release"
    return None if workload.terminating else unknown_spec(workload)


def basis(workload: Workload, previous: WorkloadPlanSpec | None) -> WorkloadPlanSpec:
    identity = {"workload_uid": workload.metadata.uid, "generation": workload.metadata.generation}
    if previous:
        return previous.but(**identity)
    deploys = workload.spec.mode == "Deploy"
    return WorkloadPlanSpec.model_validate(
        identity | {"namespace": workload.target_namespace, "deploys": deploys}
    )


def ordered(
    workload: Workload, schedule: WorkloadPlanSpec
) -> tuple[PlacementRequest, WorkloadPlanSpec]:
    """The order that the current spec gives, and a schedule that knows its version."""
    if schedule.order and schedule.order.generation == workload.metadata.generation:
        return schedule.order, schedule
    spec, content = workload.spec, WorkloadVersion.of(workload.spec)
    order = PlacementRequest(
        generation=workload.metadata.generation,
        version=digest(content.document()),
        replicas=replicas_in(spec.manifests),
        placement=spec.placement,
        rollout=spec.rollout,
    )
    return order, schedule.but(versions=schedule.versions | {order.version: content})


def _still_standing(schedule: WorkloadPlanSpec, scene: Snapshot) -> WorkloadPlanSpec:
    """Without clusters that have left the hub, and allotments that have been removed."""
    allotments = {}
    for name, each in schedule.allotments.items():
        site, answer = scene.sites.get(name), scene.answer(name, each)
        state = answer.state if answer else None
        if site and schedule.allotment(site.cluster) and state != "Removed":
            allotments[name] = each.but(finished=True) if state == "Finished" else each
    wanted = {name: count for name, count in schedule.wanted.items() if name in allotments}
    if is_pinned(schedule):
        # Its data is on a cluster that has left. Starting it empty elsewhere is not ours to decide.
        wanted = schedule.wanted
    return schedule.but(allotments=allotments, wanted=wanted)


def _placed(schedule: WorkloadPlanSpec, workload: Workload, scene: Snapshot) -> WorkloadPlanSpec:
    order, schedule = ordered(workload, schedule)
    problem = ""
    if order != schedule.order:
        try:
            return _accepted(order, schedule, scene)
        except Unplaceable as error:
            problem = shortened(str(error), 1024)
    schedule = schedule.but(problem=problem)
    return _maintained(schedule.order, schedule, scene) if schedule.order else schedule


def _accepted(
    order: PlacementRequest, schedule: WorkloadPlanSpec, scene: Snapshot
) -> WorkloadPlanSpec:
    """A new spec takes effect whole or not at all, so a change that cannot fit changes nothing."""
    before, found = schedule.order, offers_for(order, schedule, scene)
    if before and _has_finished(schedule) and before.version == order.version:
        return schedule.but(order=order, problem="", note="")
    if before and before.version != order.version:
        # A cluster that could run the old manifests and cannot run these must not be given them.
        old = {each.cluster for each in offers_for(before, schedule, scene) if each.evicts}
        found = [it._replace(most=0) if it.evicts and it.cluster not in old else it for it in found]
        for offer in found if is_pinned(schedule) else ():
            if offer.most < min(order.replicas, schedule.wanted.get(offer.cluster, 0)):
                raise Unplaceable(
                    f"{offer.cluster} cannot take the change: {offer.limit} ({PINNED})"
                )
    is_rearranged = before is not None and _arrangement(before) != _arrangement(order)
    counts = choose(order, schedule, scene, found, {} if is_rearranged else schedule.wanted)
    home = {} if is_rearranged or not order.replicas else schedule.home
    return _wanting(schedule, counts).but(order=order, problem="", note="", home=home)


def _has_finished(schedule: WorkloadPlanSpec) -> bool:
    ended = {name for name, each in schedule.allotments.items() if each.finished}
    return bool(schedule.wanted) and schedule.wanted.keys() <= ended


def _arrangement(order: PlacementRequest) -> object:
    return order.placement.strategy, order.placement.weights, order.placement.preferences


def _maintained(
    order: PlacementRequest, schedule: WorkloadPlanSpec, scene: Snapshot
) -> WorkloadPlanSpec:
    """The same order, in a fleet that may have changed."""
    policy, wanted = order.placement.failover, schedule.wanted
    if _has_finished(schedule):
        return schedule.but(note="")
    given_up = [
        it for it, due in failover.deadlines(policy, schedule, scene).items() if due <= scene.now
    ]
    schedule = schedule.but(crowded=failover.crowded(policy, schedule, scene))
    found = offers_for(order, schedule, scene, given_up)
    misplaced = _misplaced(wanted, found)
    if has_volumes(schedule.versions[order.version].manifests):
        if gone := sorted(wanted.keys() - scene.sites.keys()):
            return schedule.but(note=f"its data is on {some(gone)}, {WAY_OUT}")
        return schedule.but(note=_note(misplaced, f"{PINNED}; see `tenantry workload move`"))
    if misplaced and scene.no_evictions:
        return schedule.but(note=_note(misplaced, f"nothing is moved while {scene.no_evictions}"))

    back = [
        it for it, due in failover.return_times(policy, schedule, scene).items() if due <= scene.now
    ]
    if back and not misplaced:
        with suppress(Unplaceable):  # It is tried again when there is more room.
            return _returned(order, schedule, scene, found)
    try:
        counts = _evacuated(order, schedule, scene, found)
    except Unplaceable as error:
        cause, is_short = shortened(str(error), 600), sum(wanted.values()) < order.replicas
        return schedule.but(
            note=f"replicas were lost with a cluster; {cause}"
            if is_short
            else _note(misplaced, cause)
        )
    if any(counts.get(name, 0) < wanted[name] for name in given_up):
        schedule = failover.with_failover(schedule, scene.now)
    is_spare = order.placement.strategy == "Duplicated" and len(counts) > len(misplaced)
    stuck = {} if is_spare else _misplaced(counts, found)
    limits = some([f"{it.cluster}: {it.limit}" for it in found if it.cluster not in stuck], 3, "; ")
    cause = (
        f"no other cluster can take them ({limits})" if limits else "no other cluster can take them"
    )
    return _wanting(schedule, counts).but(note=_note(stuck, cause))


def _evacuated(
    order: PlacementRequest, schedule: WorkloadPlanSpec, scene: Snapshot, found: list[Offer]
) -> Counts:
    """As many as the budget allows are moved, and the rest stay."""
    wanted = schedule.wanted
    movable = sum(wanted.get(each.cluster, 0) for each in found if each.evicts)
    # What runs is never taken away because the budget or the nodes have become too small for it.
    found = [
        it._replace(most=max(it.most, wanted.get(it.cluster, 0)))
        if it.score is not None and it.cluster not in schedule.crowded
        else it
        for it in found
    ]
    while True:
        try:
            return choose(order, schedule, scene, found, wanted)
        except Unplaceable:
            if movable <= 1:
                raise
        movable = movable * 3 // 4
        left, narrowed = movable, []
        for offer in sorted(found, key=lambda each: -each.most):
            has = wanted.get(offer.cluster, 0)
            more = 0 if offer.evicts else max(0, min(left, offer.most - has))
            narrowed.append(offer._replace(most=min(offer.most, has + more)))
            left -= more
        found = narrowed


def _returned(
    order: PlacementRequest, schedule: WorkloadPlanSpec, scene: Snapshot, found: list[Offer]
) -> WorkloadPlanSpec:
    home = schedule.home
    # A cluster that is still lost must not get its old replicas back.
    found = [
        each._replace(most=0) if each.is_lost and each.cluster not in schedule.wanted else each
        for each in found
    ]
    if order.placement.strategy == "Duplicated":
        home = {it.cluster: order.replicas for it in found if it.cluster in home and it.most}
    counts = choose(order, schedule, scene, found, home or schedule.wanted)
    still_away = any(
        it.most < home.get(it.cluster, 0) or (it.is_lost and it.cluster in schedule.home)
        for it in found
    )
    return _wanting(schedule, counts).but(home=schedule.home if still_away else {}, note="")


def _misplaced(counts: Mapping[str, int], found: list[Offer]) -> dict[str, str]:
    """Clusters that have replicas which they should not have, and why not."""
    by_name = {each.cluster: each for each in found}
    causes = {}
    for name, count in counts.items():
        offer = by_name.get(name) or Offer(name, 0, "the tenant is not on it")
        is_refused = offer.most < count and (offer.score is None or offer.limit == CROWDED)
        if offer.evicts or is_refused:
            causes[name] = offer.limit
    return causes


def _note(misplaced: Mapping[str, str], cause: str) -> str:
    places = some([f"{name} ({why})" for name, why in misplaced.items()], 3)
    return f"replicas stay on {places}: {cause}" if misplaced else ""


def _wanting(schedule: WorkloadPlanSpec, counts: Counts) -> WorkloadPlanSpec:
    before = schedule.wanted
    has_given_up = any(counts.get(name, 0) < count for name, count in before.items())
    gainers = {name for name, count in counts.items() if count > before.get(name, 0)}
    awaited = set(schedule.awaited) | (gainers if has_given_up or schedule.awaited else set())
    return schedule.but(wanted=counts, awaited=sorted(awaited & counts.keys()))


def _rolled_out(
    schedule: WorkloadPlanSpec, workload: Workload, scene: Snapshot
) -> WorkloadPlanSpec:
    """Each wanted cluster has an allotment of the version that is due there."""
    if schedule.order is None:
        return schedule
    clusters = [scene.sites[name].cluster for name in schedule.wanted if name in scene.sites]
    progress, versions = advance(
        schedule.order.version,
        schedule.rollout,
        schedule.order.rollout,
        clusters,
        {each.name: _standing(schedule, each.name, scene) for each in clusters},
        fleet=[site.cluster for site in scene.sites.values()],
        paused=is_paused(workload),
        now=scene.now,
    )
    allotments = dict(schedule.allotments)
    for cluster in clusters:
        old, version = allotments.get(cluster.name), versions[cluster.name]
        if old is None or old.removing:
            new = Allotment(cluster_uid=cluster.metadata.uid, version=version, replicas=0)
            allotments[cluster.name] = new
        elif old.version != version:
            allotments[cluster.name] = old.but(version=version, finished=False)
    return schedule.but(rollout=progress, allotments=allotments)


def _standing(schedule: WorkloadPlanSpec, cluster: str, scene: Snapshot) -> Standing:
    allotment = schedule.allotments.get(cluster)
    if allotment is None or allotment.removing:
        return Standing()
    if not scene.sites[cluster].ready:
        return Standing(allotment.version, failure="it is not ready")
    answer = scene.answer(cluster, allotment)
    failure = answer.message if answer and answer.state == "Failed" else None
    return Standing(
        allotment.version, ready=bool(answer and answer.state in _RUNNING), failure=failure
    )


def _followed(schedule: WorkloadPlanSpec, scene: Snapshot) -> WorkloadPlanSpec:
    """Allotments rise at once. They fall only when those that take over are ready."""

    def has_taken_over(name: str) -> bool:
        allotment = schedule.allotments.get(name)
        answer = scene.answer(name, allotment)
        is_enough = allotment is not None and allotment.replicas >= schedule.wanted[name]
        return is_enough and answer is not None and answer.state in _RUNNING

    awaited = schedule.awaited if not all(map(has_taken_over, schedule.awaited)) else []
    allotments, most = {}, schedule.order.replicas if schedule.order else 0
    for name, each in schedule.allotments.items():
        held = min(each.replicas, most) if awaited and name not in awaited else 0
        count = max(schedule.wanted.get(name, 0), held)
        if name in schedule.wanted or (awaited and not each.removing):
            keeps = has_volumes(schedule.versions[each.version].manifests)
            allotments[name] = each.but(replicas=count, peak=max(each.peak, count) * keeps)
        else:
            allotments[name] = each.but(replicas=0, removing=True, checksum=None)
    return schedule.but(awaited=awaited, allotments=allotments)
