"""How a Deployment, StatefulSet or Job is doing, from its status. No I/O."""

from typing import Literal, NamedTuple

from federation.model.base import Document
from sync.kube.objects import JOB

JOB_FAILED = "the Job has failed"


class Health(NamedTuple):
    state: Literal["Progressing", "Ready", "Finished", "Failed"]
    ready: int = 0
    message: str = ""


def health_of(kind: str, live: Document, replicas: int) -> Health:
    status = live["status"]
    conditions = {each["type"]: each for each in status.get("conditions") or ()}
    holding = {
        name: it.get("message", "") for name, it in conditions.items() if it["status"] == "True"
    }
    if kind == JOB.kind:
        return _of_a_job(status, holding, replicas)

    ready = status.get("readyReplicas", 0)
    if status.get("observedGeneration") != live["metadata"]["generation"]:
        return Health("Progressing", ready, f"the {kind} has not taken in the change yet")
    if (cause := holding.get("ReplicaFailure")) and ready < replicas:
        return Health("Progressing" if "exceeded quota" in cause else "Failed", ready, cause)
    updated = status.get("updatedReplicas", 0) if live["updates_itself"] else replicas
    if ready >= replicas and status.get("replicas", 0) == updated == replicas:
        return Health("Ready", ready)
    if conditions.get("Progressing", {}).get("reason") == "ProgressDeadlineExceeded":
        return Health("Failed", ready, conditions["Progressing"].get("message", ""))
    return Health(
        "Progressing", ready, f"{ready} of {replicas} replicas are ready, and {updated} up to date"
    )


def _of_a_job(status: Document, holding: dict[str, str], replicas: int) -> Health:
    if "Complete" in holding:
        return Health("Finished")
    if "Failed" in holding:
        return Health("Failed", 0, f"{JOB_FAILED}: {holding['Failed']}")
    if (ready := status.get("ready", 0)) or not replicas:
        return Health("Ready", ready)
    return Health("Progressing", 0, "no pod of the Job is ready")
