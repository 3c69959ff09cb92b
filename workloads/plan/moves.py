"""Taking a workload that has volumes to another cluster, step by step. No I/O.

The placement changes in the last step alone, so until then an abort has only to forget the move.
"""

from federation.errors import some
from federation.model.base import digest
from federation.model.quantity import listed
from workloads.kinds.workload_move import MoveStatus, WorkloadMove
from workloads.kinds.workload_plan import Allotment, Checksum, Move, WorkloadPlanSpec
from workloads.plan.offers import Request, Slot, offers
from workloads.plan.snapshot import Snapshot
from workloads.plan.variant import claims_for


def is_under_way(schedule: WorkloadPlanSpec) -> bool:
    return schedule.move is not None and schedule.move.status.phase not in ("Pending", "Completed")


def advanced(
    schedule: WorkloadPlanSpec, request: WorkloadMove | None, scene: Snapshot
) -> WorkloadPlanSpec:
    move = schedule.move
    if move and (request is None or request.metadata.uid != move.uid):
        return _checking(schedule, None).but(move=None)
    if request is None:
        return schedule
    if move is None or move.status.phase == "Pending":
        return _begun(schedule, request, scene)
    if move.status.phase == "Completed":
        return schedule
    if gone := [
        it
        for it in (move.source, move.target)
        if it not in scene.terms or it not in schedule.allotments
    ]:
        return _at(
            schedule, move, message=f"the tenant is no longer on {some(gone)}; abort the move"
        )
    step = {"Stopping": _stopping, "AwaitingCopy": _awaiting_copy, "Verifying": _verifying}
    return step[move.status.phase](schedule, move, request, scene)


def _at(schedule: WorkloadPlanSpec, move: Move, **status: object) -> WorkloadPlanSpec:
    return schedule.but(move=move.but(status=move.status.but(**status)))


def _begun(schedule: WorkloadPlanSpec, request: WorkloadMove, scene: Snapshot) -> WorkloadPlanSpec:
    spec = request.spec
    move = Move(uid=request.metadata.uid, source=spec.from_, target=spec.to, status=MoveStatus())
    if cause := _obstacle(schedule, move, scene):
        return _at(schedule, move, message=cause)
    source = schedule.allotments[move.source]
    arrival = Allotment(
        cluster_uid=scene.sites[move.target].cluster.metadata.uid,
        version=source.version,
        replicas=0,
        peak=source.peak,
    )
    allotments = schedule.allotments | {move.source: source.but(replicas=0), move.target: arrival}
    claims = sorted(claims_for(schedule.versions[source.version].manifests, source.peak))
    return _at(schedule.but(allotments=allotments), move, phase="Stopping", claims=claims)


def _obstacle(schedule: WorkloadPlanSpec, move: Move, scene: Snapshot) -> str | None:
    source, order = schedule.allotments.get(move.source), schedule.order
    if not (
        source and order and move.source in schedule.wanted and move.target not in schedule.wanted
    ):
        return f"the workload is not on {move.source}, or is already on {move.target}"
    for name in (move.source, move.target):
        if name not in scene.terms:
            return f"the tenant is not on {name}"
        if not scene.sites[name].ready:
            return f"{name} is not ready"
    claims = claims_for(schedule.versions[source.version].manifests, source.peak)
    if blocks := [
        name for name, it in claims.items() if it and it["spec"].get("volumeMode") == "Block"
    ]:
        return f"block volumes cannot be compared: {some(blocks)}"
    there = scene.claims.get(move.target, ())
    if missing := [name for name, ours in claims.items() if not ours and name not in there]:
        return (
            f"first make the claims that are not in its manifests on {move.target}: {some(missing)}"
        )
    variant = scene.variant(schedule.versions, source.version, move.target)
    # Its pods' quota comes along from the source. Only the rest is needed twice.
    if lacking := scene.overdraft(schedule, {move.target: variant.cost(0, source.peak)}):
        return f"the budget lacks {listed(lacking)} for the copy"
    [offer] = offers(
        Request(order.placement, {move.target: Slot(variant)}), [scene.sites[move.target]]
    )
    if offer.score is None or offer.most < schedule.wanted[move.source]:
        return f"{move.target} cannot take it: {offer.limit}"
    return None


def _stopping(
    schedule: WorkloadPlanSpec, move: Move, _: WorkloadMove, scene: Snapshot
) -> WorkloadPlanSpec:
    for name in (move.source, move.target):
        answer = scene.answer(name, schedule.allotments[name])
        if answer is None or answer.state not in ("Ready", "Finished"):
            return _at(
                schedule,
                move,
                message=f"{name}: {answer.message if answer else 'waiting for its report'}",
            )
    return _at(schedule, move, phase="AwaitingCopy", message="the writers have stopped")


def _awaiting_copy(
    schedule: WorkloadPlanSpec, move: Move, request: WorkloadMove, _: Snapshot
) -> WorkloadPlanSpec:
    copies = request.spec.copies
    if copies == move.status.compared:
        return schedule
    checksum = Checksum(
        token=digest([move.uid, copies])[:8], image=request.spec.image, claims=move.status.claims
    )
    return _at(_checking(schedule, checksum), move, phase="Verifying", message="", compared=copies)


def _verifying(
    schedule: WorkloadPlanSpec, move: Move, _: WorkloadMove, scene: Snapshot
) -> WorkloadPlanSpec:
    def refused(cause: str) -> WorkloadPlanSpec:
        return _at(_checking(schedule, None), move, phase="AwaitingCopy", message=cause)

    digests = []
    for name in (move.source, move.target):
        answer = scene.answer(name, schedule.allotments[name])
        if answer and answer.state == "Failed":
            return refused(f"the data could not be compared: {name}: {answer.message}")
        if answer is None or answer.digests.keys() != set(move.status.claims):
            return _at(
                schedule,
                move,
                message=f"{name}: {answer.message if answer else 'waiting for its report'}",
            )
        digests.append(answer.digests)
    if differing := [it for it in move.status.claims if digests[0][it] != digests[1][it]]:
        return refused(f"the copy differs from the source in {some(differing)}")
    wanted = {
        move.target if name == move.source else name: it for name, it in schedule.wanted.items()
    }
    done = _checking(schedule, None).but(wanted=dict(sorted(wanted.items())))
    return _at(done, move, phase="Completed", message=f"the claims on {move.source} are kept")


def _checking(schedule: WorkloadPlanSpec, checksum: Checksum | None) -> WorkloadPlanSpec:
    sides = (schedule.move.source, schedule.move.target) if schedule.move else ()
    allotments = {
        name: it.but(checksum=checksum) if name in sides else it
        for name, it in schedule.allotments.items()
    }
    return schedule.but(allotments=allotments)
