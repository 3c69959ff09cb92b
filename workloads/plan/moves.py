"""The steps of a WorkloadMove, which takes a Workload with volumes to another cluster. No I/O.

The hub's scheduler advances the move by changing the two clusters' allotments, which are the parts
of the Workload's plan that say what each cluster is to run. The phases are:

1. Pending: the move waits until the target can take the Workload.
2. Stopping: the source scales to zero, and the target creates empty claims.
3. AwaitingCopy: the user copies the data, and then raises `spec.copies`.
4. Verifying: both clusters run checksum Jobs. If the sums differ, it is AwaitingCopy again.
5. Completed: the target replaces the source in the placement.

Only the last step changes the placement (`wanted`: the replicas that each cluster should end up
with). So until then, an abort only has to forget the move.
"""

from federation.errors import some
from federation.model.base import digest
from federation.model.paths import lookup
from federation.model.quantity import listed
from workloads.kinds.workload_move import MoveStatus, WorkloadMove
from workloads.kinds.workload_plan import Allotment, Checksum, Move, WorkloadPlanSpec
from workloads.plan.offers import OfferQuery, Slot, offers
from workloads.plan.snapshot import Snapshot
from workloads.plan.variant import claims_for

_NO_REPORT = "waiting for its report"


def is_under_way(plan: WorkloadPlanSpec) -> bool:
    return plan.move is not None and plan.move.status.phase not in ("Pending", "Completed")


def advanced(
    plan: WorkloadPlanSpec, request: WorkloadMove | None, snapshot: Snapshot
) -> WorkloadPlanSpec:
    """The plan after the move's next step. A move whose WorkloadMove is gone is aborted."""
    move = plan.move
    if move and (request is None or request.metadata.uid != move.uid):
        return _with_checksum(plan, None).but(move=None)
    if request is None or (move and move.status.phase == "Completed"):
        return plan
    if move is None or move.status.phase == "Pending":
        return _pending(plan, request, snapshot)
    present = snapshot.tenant_rules.keys() & plan.allotments.keys()
    if gone := [name for name in (move.source, move.target) if name not in present]:
        message = f"the tenant is no longer on {some(gone)}; abort the move"
        return _with_status(plan, move, message=message)
    if move.status.phase == "AwaitingCopy":
        return _awaiting_copy(plan, move, request)
    return (_stopping if move.status.phase == "Stopping" else _verifying)(plan, move, snapshot)


def _with_status(plan: WorkloadPlanSpec, move: Move, **status: object) -> WorkloadPlanSpec:
    return plan.but(move=move.but(status=move.status.but(**status)))


def _pending(plan: WorkloadPlanSpec, request: WorkloadMove, snapshot: Snapshot) -> WorkloadPlanSpec:
    spec = request.spec
    move = Move(uid=request.metadata.uid, source=spec.from_, target=spec.to, status=MoveStatus())
    if message := _why_it_cannot_start(plan, move, snapshot):
        return _with_status(plan, move, message=message)
    source, uid = plan.allotments[move.source], snapshot.clusters[move.target].cluster.metadata.uid
    target = Allotment(cluster_uid=uid, version=source.version, replicas=0, peak=source.peak)
    allotments = plan.allotments | {move.source: source.but(replicas=0), move.target: target}
    claims = sorted(claims_for(plan.versions[source.version].manifests, source.peak))
    return _with_status(plan.but(allotments=allotments), move, phase="Stopping", claims=claims)


def _why_it_cannot_start(plan: WorkloadPlanSpec, move: Move, snapshot: Snapshot) -> str | None:
    source, target = plan.allotments.get(move.source), move.target
    if not (source and plan.order and move.source in plan.wanted and target not in plan.wanted):
        return f"the workload is not on {move.source}, or is already on {target}"
    for name in (move.source, target):
        if name not in snapshot.tenant_rules:
            return f"the tenant is not on {name}"
        if not snapshot.clusters[name].ready:
            return f"{name} is not ready"
    claims = claims_for(plan.versions[source.version].manifests, source.peak)
    if raw := [name for name in claims if lookup(claims[name], ("spec", "volumeMode")) == "Block"]:
        return f"block volumes cannot be compared: {some(raw)}"
    existing = snapshot.claims.get(target, ())
    if missing := [name for name, ours in claims.items() if not ours and name not in existing]:
        return f"first make the claims that are not in its manifests on {target}: {some(missing)}"
    variant = snapshot.variant(plan, source.version, target)
    # The pods' quota moves with them. Claims and other objects need quota on both clusters.
    if lacking := snapshot.overdraft(plan, {target: variant.cost(0, source.peak)}):
        return f"the budget lacks {listed(lacking)} for the copy"
    query = OfferQuery(plan.order.placement, {target: Slot(variant)})
    [offer] = offers(query, [snapshot.clusters[target]])
    if offer.score is None or offer.max_replicas < plan.wanted[move.source]:
        return f"{target} cannot take it: {offer.explanation}"
    return None


def _stopping(plan: WorkloadPlanSpec, move: Move, snapshot: Snapshot) -> WorkloadPlanSpec:
    for name in (move.source, move.target):
        report = snapshot.report_on(name, plan.allotments[name])
        if report is None or not report.is_up:
            message = report.message if report else _NO_REPORT
            return _with_status(plan, move, message=f"{name}: {message}")
    return _with_status(plan, move, phase="AwaitingCopy", message="the writers have stopped")


def _awaiting_copy(plan: WorkloadPlanSpec, move: Move, request: WorkloadMove) -> WorkloadPlanSpec:
    copies = request.spec.copies
    if copies == move.status.compared:
        return plan
    token = digest([move.uid, copies])[:8]
    checksum = Checksum(token=token, image=request.spec.image, claims=move.status.claims)
    plan = _with_checksum(plan, checksum)
    return _with_status(plan, move, phase="Verifying", message="", compared=copies)


def _verifying(plan: WorkloadPlanSpec, move: Move, snapshot: Snapshot) -> WorkloadPlanSpec:
    def rejected(message: str) -> WorkloadPlanSpec:
        return _with_status(_with_checksum(plan, None), move, phase="AwaitingCopy", message=message)

    digests = []
    for name in (move.source, move.target):
        report = snapshot.report_on(name, plan.allotments[name])
        message = report.message if report else _NO_REPORT
        if report and report.state == "Failed":
            return rejected(f"the data could not be compared: {name}: {message}")
        if report is None or report.digests.keys() != set(move.status.claims):
            return _with_status(plan, move, message=f"{name}: {message}")
        digests.append(report.digests)
    original, copy = digests
    if differing := [claim for claim in move.status.claims if original[claim] != copy[claim]]:
        return rejected(f"the copy differs from the source in {some(differing)}")
    wanted = dict(plan.wanted)
    if move.source in wanted:
        wanted[move.target] = wanted.pop(move.source)
    done = _with_checksum(plan, None).but(wanted=dict(sorted(wanted.items())))
    message = f"the claims on {move.source} are kept"
    return _with_status(done, move, phase="Completed", message=message)


def _with_checksum(plan: WorkloadPlanSpec, checksum: Checksum | None) -> WorkloadPlanSpec:
    sides = (plan.move.source, plan.move.target) if plan.move else ()
    allotments = {
        name: allotment.but(checksum=checksum) if name in sides else allotment
        for name, allotment in plan.allotments.items()
    }
    return plan.but(allotments=allotments)
