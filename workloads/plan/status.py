"""A workload's status, from its plan and the clusters' reports. No I/O."""

from collections.abc import Mapping

from federation.errors import some
from federation.kinds.cluster import Cluster
from federation.model.conditions import Finding
from federation.model.resource import FORCE_ANNOTATION, UNKNOWN_FIELD
from tenants.plan.status import PROGRESSING, pending_changes
from workloads.kinds.workload import PlacementState, Workload, WorkloadStatus
from workloads.kinds.workload_plan import WorkloadPlanSpec, WorkloadReportStatus
from workloads.plan.decision import unknown_field_in
from workloads.plan.health import JOB_FAILED
from workloads.plan.moves import is_under_way

SCHEDULED = "Scheduled"
RUNNING = "Running"


def summarize(
    workload: Workload,
    schedule: WorkloadPlanSpec,
    clusters: Mapping[str, Cluster],
    outcomes: Mapping[str, WorkloadReportStatus],
) -> WorkloadStatus:
    verdicts = {
        name: _verdict(schedule, clusters.get(name), outcomes.get(name)) for name in schedule.wanted
    }
    placements = [
        PlacementState(
            cluster=name,
            replicas=count,
            ready_replicas=min(count, _ready(clusters.get(name), outcomes.get(name))),
            message="" if verdicts[name].holds else verdicts[name].message,
        )
        for name, count in schedule.wanted.items()
    ]
    leaving = [
        PlacementState(
            cluster=name,
            replicas=each.replicas - schedule.wanted.get(name, 0),
            ready_replicas=max(
                0, _ready(clusters.get(name), outcomes.get(name)) - schedule.wanted.get(name, 0)
            ),
            message="being removed"
            if each.removing
            else f"until {some(schedule.awaited)} is ready",
        )
        for name, each in schedule.allotments.items()
        if each.removing
        or each.replicas > schedule.wanted.get(name, each.replicas * is_under_way(schedule))
    ]
    findings = [
        _scheduling(workload, schedule),
        *pending_changes(schedule.rollout),
        _running(schedule, verdicts),
    ]
    return workload.status.but(
        observed_generation=schedule.generation,
        conditions=workload.status.concluding(findings, schedule.generation),
        replicas=sum(each.replicas for each in placements),
        ready_replicas=sum(each.ready_replicas for each in placements),
        placements=placements,
        leaving=leaving,
        rollout=schedule.rollout,
    )


def _ready(cluster: Cluster | None, outcome: WorkloadReportStatus | None) -> int:
    return outcome.ready_replicas if outcome and cluster and cluster.status.ready else 0


def _verdict(
    schedule: WorkloadPlanSpec, cluster: Cluster | None, outcome: WorkloadReportStatus | None
) -> Finding:
    allotment = schedule.allotment(cluster) if cluster else None
    if cluster is None or allotment is None:
        return Finding(RUNNING, False, "ClusterNotReady", "the cluster has left the hub")
    if allotment.finished and outcome and outcome.state == "Finished":
        return Finding(RUNNING, True, "Finished")
    if not cluster.status.ready:
        return Finding(
            RUNNING, False, "ClusterNotReady", f"cluster not ready: {cluster.status.explanation}"
        )
    if outcome is None or outcome.sequence != allotment.sequence:
        return Finding(RUNNING, False, PROGRESSING, "waiting for its report")
    return Finding(RUNNING, outcome.state in ("Ready", "Finished"), outcome.state, outcome.message)


def _scheduling(workload: Workload, schedule: WorkloadPlanSpec) -> Finding:
    if unknown := unknown_field_in(workload, schedule):
        return Finding(SCHEDULED, False, UNKNOWN_FIELD, unknown, stalls=True)
    if workload.terminating:
        way_out = f"to finish without them, annotate it with {FORCE_ANNOTATION}=true"
        return Finding(
            SCHEDULED,
            False,
            "Deleting",
            f"waiting for {some(list(schedule.allotments))} ({way_out})",
        )
    if schedule.move and is_under_way(schedule):
        move = schedule.move
        cause = (
            f"from {move.source} to {move.target}: {move.status.phase}; changes wait until it ends"
        )
        return Finding(SCHEDULED, False, "Moving", cause)
    if schedule.problem:
        kept = "; the last spec that fitted stays in force" if schedule.order else ""
        return Finding(SCHEDULED, False, "Pending", schedule.problem + kept)
    if schedule.note:
        return Finding(SCHEDULED, False, "Misplaced", schedule.note)
    return Finding(SCHEDULED, True, "Scheduled")


def _running(schedule: WorkloadPlanSpec, verdicts: Mapping[str, Finding]) -> Finding:
    behind = {name: each for name, each in verdicts.items() if not each.holds}
    if not verdicts:
        return Finding(RUNNING, False, "Pending", "it is on no cluster")
    if behind and schedule.deploys:
        worst_first = sorted(behind, key=lambda name: behind[name].reason == PROGRESSING)
        causes = some([f"{name}: {behind[name].message}" for name in worst_first], separator="; ")
        has_ended = any(each.message.startswith(JOB_FAILED) for each in behind.values())
        return Finding(RUNNING, False, behind[worst_first[0]].reason, causes, stalls=has_ended)
    places = some([f"{name} ({count})" for name, count in schedule.wanted.items()], 6)
    if not schedule.deploys:
        return Finding(RUNNING, True, "Decided", f"to be deployed on {places}")
    is_over = all(each.reason == "Finished" for each in verdicts.values())
    return Finding(
        RUNNING,
        True,
        *(("Finished", f"ran on {places}") if is_over else ("Running", f"on {places}")),
    )
