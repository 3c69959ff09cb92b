"""Judging a Deployment, StatefulSet or Job in a member by its status and its pods. No I/O.

The result is the report on a Workload that the member's worker sends to the hub. Its state is
Progressing for trouble that clears up by itself, and Failed for trouble that needs a person. Failed
also stops a rollout.
"""

from collections.abc import Sequence
from typing import Literal

from federation.model.base import Document
from sync.kube.errors import QUOTA_EXCEEDED, denial_in
from sync.kube.objects import JOB
from workloads.kinds.workload_plan import JOB_FAILED, WorkloadReportStatus

_State = Literal["Progressing", "Ready", "Finished", "Failed"]


def health_of(
    kind: str, live: Document, replicas: int, pods: Sequence[Document] = ()
) -> WorkloadReportStatus:
    """`live` and `pods` are in the trimmed forms that the member's informers cache."""
    health = _job_health(live, replicas) if kind == JOB.kind else _health(kind, live, replicas)
    if health.state == "Ready" and not replicas and pods:
        health = _report("Progressing", "PodsTerminating", f"{len(pods)} pods have yet to end")
    if health.state == "Progressing" and (stuck := [pod["stuck"] for pod in pods if pod["stuck"]]):
        message = f"a pod has no node: {stuck[0][1]}"
        return _report("Progressing", "Unschedulable", message, health.ready_replicas)
    return health


def _health(kind: str, live: Document, replicas: int) -> WorkloadReportStatus:
    status, ready = live["status"], live["status"].get("readyReplicas", 0)
    if status.get("observedGeneration") != live["metadata"]["generation"]:
        message = f"the {kind}'s controller has not seen the change yet"
        return _report("Progressing", "AwaitingController", message, ready)
    if (message := _true_conditions(live).get("ReplicaFailure", "")) and ready < replicas:
        reason, subject = denial_in(message) or ("ReplicaFailure", "")
        # The hub raises the namespace's quota for these pods, so a refusal by quota is temporary.
        report = _report("Failed", reason, message, ready).but(subject=subject)
        return report.but(state="Progressing") if reason == QUOTA_EXCEEDED else report
    updated = status.get("updatedReplicas", 0) if live["updates_itself"] else replicas
    if ready >= replicas and status.get("replicas", 0) == updated == replicas:
        return _report("Ready", "Ready", ready=ready)
    for condition in status.get("conditions") or ():
        if condition.get("reason") == "ProgressDeadlineExceeded":
            return _report("Failed", condition["reason"], condition.get("message", ""), ready)
    message = f"{ready} of {replicas} replicas are ready, and {updated} up to date"
    return _report("Progressing", "ReplicasNotReady", message, ready)


def _job_health(live: Document, replicas: int) -> WorkloadReportStatus:
    conditions = _true_conditions(live)
    if "Complete" in conditions:
        return _report("Finished", "Finished")
    if "Failed" in conditions:
        return _report("Failed", JOB_FAILED, f"the Job has failed: {conditions['Failed']}")
    if (ready := live["status"].get("ready", 0)) or not replicas:
        return _report("Ready", "Ready", ready=ready)
    return _report("Progressing", "ReplicasNotReady", "no pod of the Job is ready")


def _true_conditions(live: Document) -> dict[str, str]:
    """The message of each condition that is true, by the condition's type."""
    return {
        condition["type"]: condition.get("message", "")
        for condition in live["status"].get("conditions") or ()
        if condition["status"] == "True"
    }


def _report(state: _State, reason: str, message: str = "", ready: int = 0) -> WorkloadReportStatus:
    """A report on a Workload whose objects all exist."""
    return WorkloadReportStatus(
        state=state, reason=reason, message=message, applied=True, ready_replicas=ready
    )
