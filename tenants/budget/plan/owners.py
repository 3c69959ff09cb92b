"""How many pods each of Kubernetes' own controllers wants, read from its object. No I/O.

An owner is a ReplicaSet, a Job or the like. A member cluster's worker uses these counts to tell the
hub how much quota a namespace needs: for pods that were refused, and for replacements of ended
ones.
"""

import re

from federation.model.base import Document
from federation.model.paths import lookup
from sync.kube import objects
from sync.kube.objects import ObjectType, is_terminating

OWNER_TYPES = (
    objects.DAEMON_SET,
    objects.JOB,
    objects.REPLICA_SET,
    objects.REPLICATION_CONTROLLER,
    objects.STATEFUL_SET,
)
_BY_GROUP_AND_KIND = {(type_.group, type_.kind): type_ for type_ in OWNER_TYPES}


def owner_type(group: str, kind: str) -> ObjectType | None:
    """The type of a built-in controller, or None. The group counts, since kinds can share names."""
    return _BY_GROUP_AND_KIND.get((group, kind))


def is_object_name(name: str) -> bool:
    """Whether a name is safe in an API path. An owner reference or an Event can name anything."""
    return re.fullmatch(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?", name) is not None


def wanted_pods(type_: ObjectType, owner: Document) -> int:
    spec, status = owner["spec"], owner.get("status", {})
    if is_terminating(owner):
        return 0
    if type_ is objects.DAEMON_SET:
        return int(status.get("desiredNumberScheduled", 0))
    if type_ is not objects.JOB:
        return int(spec["replicas"])
    conditions = status.get("conditions") or ()
    if spec.get("suspend") or any(condition["status"] == "True" for condition in conditions):
        return 0
    left = spec.get("completions", spec["parallelism"]) - status.get("succeeded", 0)
    return max(0, int(min(spec["parallelism"], left)))


def missing_pods(type_: ObjectType, owner: Document) -> int:
    """How many pods the owner would create now, if the quota let it."""
    status, wanted = owner.get("status", {}), wanted_pods(type_, owner)
    present = {objects.DAEMON_SET: "currentNumberScheduled", objects.JOB: "active"}
    missing = max(0, int(wanted - status.get(present.get(type_, "replicas"), 0)))
    if owner["spec"].get("podManagementPolicy") == "OrderedReady":
        return min(1, missing)
    surge = lookup(owner, ("spec", "updateStrategy", "rollingUpdate", "maxSurge"))
    is_surging = surge not in (None, 0, "0%") and status.get("updatedNumberScheduled", 0) < wanted
    return max(missing, int(is_surging))


def is_rolling_out(deployment: Document) -> bool:
    """Whether pods of an earlier template are left, whose successors will need room to start."""
    status = deployment.get("status", {})
    has_old_pods = status.get("replicas", 0) > status.get("updatedReplicas", 0)
    return bool(has_old_pods and deployment["spec"]["replicas"] and not is_terminating(deployment))
