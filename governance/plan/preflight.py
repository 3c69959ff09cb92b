"""The preflight of an IsolationTask: its pods, and the groups of replicas that they belong to.

The member cluster's worker computes this before any pod is throttled, cut off or killed. The hub
checks it against the isolation limits, which cap how many of a tenant's pods are isolated at once.
A quorum is a group of pods of which some must stay healthy, by the policy's `minHealthy` or by a
PodDisruptionBudget.

Pods are given as the worker's informer trims them, with the top-level keys `node`, `owner`, `ready`
and `ending` (being deleted). No I/O.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime

from federation.model.base import Document
from federation.model.paths import lookup
from federation.model.selectors import LabelSelector
from governance.kinds.report import Preflight, Quorum, short_uid
from governance.kinds.task import IsolationTask, PinnedPod
from sync.kube.objects import labels_of, name_of


def run_preflight(
    task: IsolationTask, tenant_pods: Collection[Document], pdbs: Iterable[Document]
) -> Preflight:
    # A terminating pod can be a target too: with a long grace period, it could run on unchecked.
    target, bound = task.spec.target, [pod for pod in tenant_pods if pod["node"]]
    live = [pod for pod in bound if not pod["ending"]]
    if target.node:
        named = [pod for pod in bound if pod["node"] == target.node]
    else:
        wanted = target.namespace, target.pod
        named = [pod for pod in bound if (_namespace(pod), name_of(pod)) == wanted]
    if not named:
        return Preflight(reason="PodNotFound", missing="nothing was done: no such pod is running")
    if not (targets := sorted((pod for pod in named if _is_target(task, pod)), key=_uid)):
        missing = "nothing was done: what runs there now is newer than the breach"
        return Preflight(reason="PodNewerThanBreach", missing=missing)
    limits, quorums = task.spec.rules.budget, list[Quorum]()
    for owner in sorted({*map(_owner, targets)}) if limits.min_healthy else ():
        replicas = (pod for pod in live if _owner(pod) == owner)
        quorums.append(_quorum(f"by budget.minHealthy, {owner[1]}", limits.min_healthy, replicas))
    if not limits.ignore_disruption_budgets:
        quorums += _pdb_quorums(targets, live, pdbs)
    return Preflight(pods=[*map(_pinned, targets)], tenant_pods=len(live), quorums=quorums)


def _is_target(task: IsolationTask, pod: Document) -> bool:
    """Whether this is the pod that was in breach, and not a later one in its place."""
    if task.status.pods:
        return any(pinned.uid == _uid(pod) for pinned in task.status.pods)
    if task.spec.target.uid:
        return task.spec.target.uid == _uid(pod)
    return datetime.fromisoformat(pod["metadata"]["creationTimestamp"]) <= task.spec.breached_at


def _pdb_quorums(
    targets: Sequence[Document], live: Sequence[Document], pdbs: Iterable[Document]
) -> Iterator[Quorum]:
    for pdb in pdbs:
        if (stated := pdb["spec"].get("selector")) is None:
            continue
        selector = LabelSelector.model_validate(stated)
        in_namespace = (pod for pod in live if _namespace(pod) == _namespace(pdb))
        covered = [pod for pod in in_namespace if selector.matches(labels_of(pod))]
        if {*map(_uid, covered)} & {*map(_uid, targets)}:
            # As with an eviction, a PDB whose status is out of date allows no disruption.
            observed = lookup(pdb, ("status", "observedGeneration"))
            is_current = observed == pdb["metadata"]["generation"]
            needed = pdb["status"].get("desiredHealthy", 0) if is_current else len(covered)
            yield _quorum(f"PodDisruptionBudget {name_of(pdb)}", needed, covered)


def _quorum(name: str, needed: int, pods: Iterable[Document]) -> Quorum:
    healthy = sorted(short_uid(_uid(pod)) for pod in pods if pod["ready"])
    return Quorum(name=name, needed=needed, healthy=healthy)


def _pinned(pod: Document) -> PinnedPod:
    return PinnedPod(namespace=_namespace(pod), name=name_of(pod), uid=_uid(pod), node=pod["node"])


def _owner(pod: Document) -> tuple[str, str]:
    return _namespace(pod), pod["owner"] or f"Pod {name_of(pod)}"


def _namespace(document: Document) -> str:
    return str(document["metadata"]["namespace"])


def _uid(pod: Document) -> str:
    return str(pod["metadata"]["uid"])
