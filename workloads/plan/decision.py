"""The decision of the hub's scheduler about one Workload, as a pure function. No I/O.

`decide` takes the Workload, its previous plan and a snapshot of the fleet, and returns the next
plan. It keeps no state, so a restarted hub decides the same, and `tenantry explain` can ask what
would happen without storing anything.

A plan has two layers. The placement (`wanted`) is how many replicas each cluster should end up
with. The allotments are what each cluster is to run right now: a version of the manifests and a
number of replicas. Allotments trail the placement in two ways. A new version reaches the clusters
in waves (one group of clusters after another), as the Workload's rollout says. And when replicas
move, the old cluster keeps them until the new one reports that its own are ready.

The plan's `order` is the last spec of the Workload that could be placed. Each allotment has a
sequence number, which rises whenever the allotment changes. A cluster's report names the number
that it answers, so an old report is never taken for an answer to a new allotment.

While a WorkloadMove is copying volumes between clusters, it alone changes the allotments.
"""

from collections.abc import Iterator

from federation.errors import some
from federation.model.base import digest
from federation.model.paths import format_path
from federation.model.resource import unknown_spec
from federation.model.unknown_fields import found_in
from federation.rollout import ClusterRolloutState, advance, is_paused
from workloads.kinds.manifests import has_volumes, replicas_in
from workloads.kinds.workload import Workload
from workloads.kinds.workload_move import WorkloadMove
from workloads.kinds.workload_plan import (
    Allotment,
    PlacementRequest,
    WorkloadPlanSpec,
    WorkloadVersion,
)
from workloads.plan import moves
from workloads.plan.choice import is_pinned
from workloads.plan.placing import placed
from workloads.plan.snapshot import Snapshot


def decide(
    workload: Workload,
    previous: WorkloadPlanSpec | None,
    snapshot: Snapshot,
    sequence: int,
    move: WorkloadMove | None = None,
) -> WorkloadPlanSpec:
    """`sequence` marks the allotments that change, and must be above any that was used before."""
    plan = starting_plan(workload, previous)
    if unknown_field_in(workload, previous):
        return plan
    plan = _with_reports(plan, snapshot)
    if workload.terminating:
        plan = plan.but(wanted={}, awaited=[], home={}, move=None)
    else:
        plan = moves.advanced(plan, move, snapshot)
        if not moves.is_under_way(plan):
            request, plan = current_request(workload, plan)
            plan = _with_rollout(placed(request, plan, snapshot), workload, snapshot)
    if not moves.is_under_way(plan):
        plan = _with_allotments_scaled(plan, snapshot)

    before = previous.allotments if previous else {}
    sequence = max([sequence, *(allotment.sequence + 1 for allotment in before.values())])
    allotments = {
        name: allotment if allotment == before.get(name) else allotment.but(sequence=sequence)
        for name, allotment in sorted(plan.allotments.items())
    }
    needed = {allotment.version for allotment in allotments.values()}
    needed |= {plan.order.version} if plan.order else set()
    needed |= {plan.rollout.stable} if plan.rollout else set()
    versions = {version: plan.versions[version] for version in sorted(needed)}
    return plan.but(allotments=allotments, versions=versions)


def size_variants(
    workload: Workload, previous: WorkloadPlanSpec | None, snapshot: Snapshot
) -> Iterator[None]:
    """Do the costly part of `decide` in advance, and yield after each step so the caller can pause.

    A step patches and sizes the manifests for one cluster. The snapshot caches the result.
    """
    _, plan = current_request(workload, starting_plan(workload, previous))
    for version in plan.versions:
        for cluster in snapshot.tenant_rules:
            if (version, cluster) not in snapshot.variants:
                snapshot.variant(plan, version, cluster)
                yield


def unknown_field_in(workload: Workload, plan: WorkloadPlanSpec | None) -> str | None:
    """Why the plan must stay as it is: a later release wrote a field that may restrict it."""
    if fields := [format_path(path) for path, _ in found_in(plan, ("spec",))]:
        return f"its plan has {some(fields)} from a later release; upgrade to that release"
    return None if workload.terminating else unknown_spec(workload)


def starting_plan(workload: Workload, previous: WorkloadPlanSpec | None) -> WorkloadPlanSpec:
    identity = {"workload_uid": workload.metadata.uid, "generation": workload.metadata.generation}
    if previous:
        return previous.but(**identity)
    fixed = {"namespace": workload.target_namespace, "deploys": workload.spec.mode == "Deploy"}
    return WorkloadPlanSpec.model_validate(identity | fixed)


def current_request(
    workload: Workload, plan: WorkloadPlanSpec
) -> tuple[PlacementRequest, WorkloadPlanSpec]:
    """What the Workload's spec asks for, and the plan with that version of the manifests added."""
    if plan.order and plan.order.generation == workload.metadata.generation:
        return plan.order, plan
    spec, content = workload.spec, WorkloadVersion.of(workload.spec)
    request = PlacementRequest(
        generation=workload.metadata.generation,
        version=digest(content.document()),
        replicas=replicas_in(spec.manifests),
        placement=spec.placement,
        rollout=spec.rollout,
    )
    return request, plan.but(versions=plan.versions | {request.version: content})


def _with_reports(plan: WorkloadPlanSpec, snapshot: Snapshot) -> WorkloadPlanSpec:
    """Mark finished Jobs, and drop allotments that were removed or whose cluster left the hub."""
    allotments = {}
    for name, allotment in plan.allotments.items():
        info, report = snapshot.clusters.get(name), snapshot.report_on(name, allotment)
        state = report.state if report else None
        if info and plan.allotment(info.cluster) and state != "Removed":
            allotments[name] = allotment.but(finished=True) if state == "Finished" else allotment
    if is_pinned(plan):
        # It has volumes. If their cluster has left, only its owner may start it empty elsewhere.
        return plan.but(allotments=allotments)
    wanted = {name: count for name, count in plan.wanted.items() if name in allotments}
    return plan.but(allotments=allotments, wanted=wanted)


def _with_rollout(
    plan: WorkloadPlanSpec, workload: Workload, snapshot: Snapshot
) -> WorkloadPlanSpec:
    """Give each cluster of the placement an allotment, with the version that its wave is due."""
    if plan.order is None:
        return plan
    fleet = {name: info.cluster for name, info in snapshot.clusters.items()}
    clusters = [fleet[name] for name in plan.wanted if name in fleet]
    progress, versions = advance(
        plan.order.version,
        plan.rollout,
        plan.order.rollout,
        clusters,
        {cluster.name: _rollout_state(plan, cluster.name, snapshot) for cluster in clusters},
        fleet=[*fleet.values()],
        paused=is_paused(workload),
        now=snapshot.now,
    )
    allotments = dict(plan.allotments)
    for cluster in clusters:
        old, version = allotments.get(cluster.name), versions[cluster.name]
        if old is None or old.removing:
            new = Allotment(cluster_uid=cluster.metadata.uid, version=version, replicas=0)
            allotments[cluster.name] = new
        elif old.version != version:
            allotments[cluster.name] = old.but(version=version, finished=False)
    return plan.but(rollout=progress, allotments=allotments)


def _rollout_state(plan: WorkloadPlanSpec, cluster: str, snapshot: Snapshot) -> ClusterRolloutState:
    allotment = plan.allotments.get(cluster)
    if allotment is None or allotment.removing:
        return ClusterRolloutState()
    if not snapshot.clusters[cluster].ready:
        return ClusterRolloutState(allotment.version, failure="it is not ready")
    report = snapshot.report_on(cluster, allotment)
    failure = report.message if report and report.state == "Failed" else None
    is_up = bool(report and report.is_up)
    return ClusterRolloutState(allotment.version, ready=is_up, failure=failure)


def _with_allotments_scaled(plan: WorkloadPlanSpec, snapshot: Snapshot) -> WorkloadPlanSpec:
    """Move the allotments' replica counts towards the placement.

    They rise at once. They fall only when the clusters that take over (`awaited`) are ready.
    """

    def has_taken_over(name: str) -> bool:
        allotment = plan.allotments.get(name)
        report = snapshot.report_on(name, allotment)
        is_scaled_up = allotment and allotment.replicas >= plan.wanted.get(name, 0)
        return bool(report and report.is_up and is_scaled_up)

    awaited = [] if all(map(has_taken_over, plan.awaited)) else plan.awaited
    allotments, total = {}, plan.order.replicas if plan.order else 0
    for name, allotment in plan.allotments.items():
        kept = min(allotment.replicas, total) if awaited and name not in awaited else 0
        count = max(plan.wanted.get(name, 0), kept)
        if name in plan.wanted or (awaited and not allotment.removing):
            has_claims = has_volumes(plan.versions[allotment.version].manifests)
            peak = max(allotment.peak, count) if has_claims else 0
            allotments[name] = allotment.but(replicas=count, peak=peak)
        else:
            allotments[name] = allotment.but(replicas=0, removing=True, checksum=None)
    return plan.but(awaited=awaited, allotments=allotments)
