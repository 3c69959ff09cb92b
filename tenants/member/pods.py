"""A member worker's watch on unfinished pods, shared by quota, workload and governance code.

A member can have very many pods, so each is cut down to a small summary as it arrives.
"""

from typing import NamedTuple

from federation.model.base import Document
from federation.model.paths import lookup
from federation.model.quantity import total
from sync.kube.informer import WatchSpec
from sync.kube.objects import POD, labels_of
from tenants.budget.plan.counting import claim_size, ephemeral_claims, pod_size
from tenants.labels import WORKLOAD

_KEPT_METADATA = ("name", "namespace", "uid", "labels", "creationTimestamp", "resourceVersion")


class PodController(NamedTuple):
    """The object that created a pod."""

    group: str
    kind: str
    name: str
    deployment: str | None
    """The Deployment of a ReplicaSet, to judge by its name."""


def trimmed_pod(pod: Document) -> Document:
    """The summary that the informer caches in place of a pod.

    `size` is what a quota counts, and `requests` what a node must have free, in thousandths.
    `stuck` is set for an unschedulable pod: since when it has been so, and kube-scheduler's
    message.
    """
    metadata, status = pod["metadata"], pod.get("status", {})
    conditions = {condition["type"]: condition for condition in status.get("conditions") or ()}
    scheduled, size = conditions.get("PodScheduled", {}), pod_size(pod["spec"])
    requests = {
        name.removeprefix("requests."): amount.milli
        for name, amount in size.items()
        if name.startswith("requests.")
    }
    is_stuck, controller = scheduled.get("reason") == "Unschedulable", controller_of(pod)
    since = is_stuck and (scheduled.get("lastTransitionTime") or metadata["creationTimestamp"])
    return {
        "metadata": {key: metadata.get(key) for key in _KEPT_METADATA},
        "controller": controller,
        "owner": _owner(controller) if controller else None,
        "node": pod["spec"].get("nodeName"),
        "size": size,
        "ephemeral_claims": total(map(claim_size, ephemeral_claims(pod["spec"]).values())),
        "requests": requests | {"pods": 1000},
        "ending": "deletionTimestamp" in metadata,
        "ready": lookup(conditions, ("Ready", "status")) == "True",
        "stuck": (since, scheduled.get("message", "")) if is_stuck else None,
    }


def controller_of(pod: Document) -> PodController | None:
    references = pod["metadata"].get("ownerReferences", ())
    if not (owner := next((owner for owner in references if owner.get("controller")), None)):
        return None
    template = labels_of(pod).get("pod-template-hash")
    has_deployment = template and owner["kind"] == "ReplicaSet"
    deployment = owner["name"].removesuffix(f"-{template}") if has_deployment else None
    group = owner.get("apiVersion", "").rpartition("/")[0]
    return PodController(group, owner["kind"], owner["name"], deployment)


def _owner(controller: PodController) -> str:
    """What a pod is a replica of. The ReplicaSets of one Deployment count as one."""
    if controller.deployment:
        return f"Deployment {controller.deployment}"
    return f"{controller.kind} {controller.name}"


RUNNING_PODS = WatchSpec(
    POD,
    selectors={"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"},
    trim=trimmed_pod,
    indexed_by=WORKLOAD,
)
