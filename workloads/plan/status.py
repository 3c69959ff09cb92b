"""A Workload's status, computed from its plan and the clusters' reports. No I/O.

The hub's status controller calls this. The plan is the scheduler's decision. Its `wanted` says how
many replicas each cluster should end up with, and its allotments say what each cluster is to run
right now. The Scheduled condition comes from the plan alone. The Running condition sums up the
reports of the clusters in `wanted`.
"""

from collections.abc import Mapping

from federation.errors import some
from federation.kinds.cluster import Cluster
from federation.model.conditions import Finding
from federation.model.resource import FORCE_ANNOTATION, UNKNOWN_FIELD
from tenants.plan.status import PROGRESSING, rollout_findings
from workloads.kinds.obstacle import CLUSTER_NOT_READY
from workloads.kinds.workload import PlacementState, Workload, WorkloadStatus
from workloads.kinds.workload_plan import JOB_FAILED, WorkloadPlanSpec, WorkloadReportStatus
from workloads.plan.changes import listed_counts
from workloads.plan.decision import unknown_field_in
from workloads.plan.moves import is_under_way

SCHEDULED = "Scheduled"
RUNNING = "Running"


def summarize(
    workload: Workload,
    plan: WorkloadPlanSpec,
    clusters: Mapping[str, Cluster],
    reports: Mapping[str, WorkloadReportStatus],
) -> WorkloadStatus:
    ready = {name: reports[name].ready_replicas for name in reports if clusters[name].status.ready}
    current = {
        name: _current_report(plan, clusters.get(name), reports.get(name)) for name in plan.wanted
    }
    placements = []
    for name, count in plan.wanted.items():
        up = min(count, ready.get(name, 0))
        state = PlacementState(cluster=name, replicas=count, ready_replicas=up)
        if not (report := current[name]).is_up:
            reason = report.reason or report.state
            state = state.but(message=report.message, reason=reason, subject=report.subject)
        placements.append(state)
    awaiting = f"until {some(plan.awaited)} is ready"
    leaving = [
        PlacementState(
            cluster=name,
            replicas=allotment.replicas - plan.wanted.get(name, 0),
            ready_replicas=max(0, ready.get(name, 0) - plan.wanted.get(name, 0)),
            message="being removed" if allotment.removing else awaiting,
            reason="Removing" if allotment.removing else "AwaitingReplacement",
        )
        for name, allotment in plan.allotments.items()
        # During a WorkloadMove, being outside `wanted` does not make a cluster count as leaving.
        if allotment.removing
        or allotment.replicas > plan.wanted.get(name, allotment.replicas * is_under_way(plan))
    ]
    scheduled = _scheduled_condition(workload, plan)
    findings = [scheduled, *rollout_findings(plan.rollout), _running_condition(plan, current)]
    obstacles = {"Pending": plan.problem_obstacle, "Misplaced": plan.note_obstacle}
    return workload.status.with_findings(findings, plan.generation).but(
        replicas=sum(state.replicas for state in placements),
        ready_replicas=sum(state.ready_replicas for state in placements),
        placements=placements,
        leaving=leaving,
        obstacle=obstacles.get(scheduled.reason),
        rollout=plan.rollout,
    )


def _current_report(
    plan: WorkloadPlanSpec, cluster: Cluster | None, report: WorkloadReportStatus | None
) -> WorkloadReportStatus:
    """A cluster's report if it is up to date, or else a stand-in that says why it is not."""
    allotment = plan.allotment(cluster) if cluster else None
    if cluster is None or allotment is None:
        message = "the cluster has left the hub"
        return WorkloadReportStatus(reason=CLUSTER_NOT_READY, message=message)
    if allotment.finished and report and report.state == "Finished":
        return report
    if not cluster.status.ready:
        message = f"cluster not ready: {cluster.status.explanation}"
        return WorkloadReportStatus(reason=CLUSTER_NOT_READY, message=message)
    if report is None or report.sequence != allotment.sequence:
        return WorkloadReportStatus(reason="AwaitingReport", message="waiting for its report")
    return report


def _scheduled_condition(workload: Workload, plan: WorkloadPlanSpec) -> Finding:
    if unknown := unknown_field_in(workload, plan):
        return Finding(SCHEDULED, False, UNKNOWN_FIELD, unknown, stalls=True)
    if workload.terminating:
        fix = f"to finish without them, annotate it with {FORCE_ANNOTATION}=true"
        message = f"waiting for {some(list(plan.allotments))} ({fix})"
        return Finding(SCHEDULED, False, "Deleting", message)
    if (move := plan.move) and is_under_way(plan):
        progress = f"from {move.source} to {move.target}: {move.status.phase}"
        return Finding(SCHEDULED, False, "Moving", f"{progress}; changes wait until it ends")
    if plan.problem:
        kept = "; the last spec that fitted stays in force" if plan.order else ""
        return Finding(SCHEDULED, False, "Pending", plan.problem + kept)
    if plan.note:
        return Finding(SCHEDULED, False, "Misplaced", plan.note)
    return Finding(SCHEDULED, True, "Scheduled")


def _running_condition(
    plan: WorkloadPlanSpec, reports: Mapping[str, WorkloadReportStatus]
) -> Finding:
    if not reports:
        return Finding(RUNNING, False, "Pending", "it is on no cluster")
    places = listed_counts(plan.wanted, 6)
    if not plan.deploys:
        return Finding(RUNNING, True, "Decided", f"to be deployed on {places}")
    behind = {
        name: CLUSTER_NOT_READY if report.reason == CLUSTER_NOT_READY else report.state
        for name, report in reports.items()
        if not report.is_up
    }
    if worst_first := sorted(behind, key=lambda name: behind[name] == PROGRESSING):
        message = some([f"{name}: {reports[name].message}" for name in worst_first], separator="; ")
        job_failed = any(reports[name].reason == JOB_FAILED for name in behind)
        return Finding(RUNNING, False, behind[worst_first[0]], message, stalls=job_failed)
    if all(report.state == "Finished" for report in reports.values()):
        return Finding(RUNNING, True, "Finished", f"ran on {places}")
    return Finding(RUNNING, True, "Running", f"on {places}")
