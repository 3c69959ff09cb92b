"""What a task is about in a member, and what else stands or falls with those pods. No I/O."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime

from federation.model.base import Document
from federation.model.paths import lookup
from federation.model.selectors import LabelSelector
from governance.kinds.report import Preflight, Quorum, mark
from governance.kinds.task import IsolationTask, PinnedPod
from sync.kube.objects import labels_of, name_of


def sight(
    task: IsolationTask, pods: Collection[Document], budgets: Iterable[Document]
) -> Preflight:
    """From the tenant's pods, as the census keeps them, and its PodDisruptionBudgets."""
    # One that is being deleted can run for as long as its owner likes, so it can be a target.
    target, bound = task.spec.target, [each for each in pods if each["node"]]
    live = [each for each in bound if not each["ending"]]
    if target.node:
        named = [each for each in bound if each["node"] == target.node]
    else:
        named = [
            it for it in bound if (_namespace(it), name_of(it)) == (target.namespace, target.pod)
        ]
    chosen = sorted((each for each in named if _is_meant(task, each)), key=_uid)
    if not chosen:
        cause = (
            "what runs there now is newer than the breach" if named else "no such pod is running"
        )
        return Preflight(missing=f"nothing was done: {cause}")
    return Preflight(
        pods=[
            PinnedPod(namespace=_namespace(it), name=name_of(it), uid=_uid(it), node=it["node"])
            for it in chosen
        ],
        tenant_pods=len(live),
        quorums=[*_replicas(task, chosen, live), *_disruption_budgets(task, chosen, live, budgets)],
    )


def _is_meant(task: IsolationTask, pod: Document) -> bool:
    if task.status.pods:
        return any(each.uid == _uid(pod) for each in task.status.pods)
    if task.spec.target.uid:
        return task.spec.target.uid == _uid(pod)
    return datetime.fromisoformat(pod["metadata"]["creationTimestamp"]) <= task.spec.breached_at


def _replicas(
    task: IsolationTask, chosen: Sequence[Document], live: Sequence[Document]
) -> Iterator[Quorum]:
    if needed := task.spec.rules.budget.min_healthy:
        for family in sorted({_family(each) for each in chosen}):
            siblings = (each for each in live if _family(each) == family)
            yield _quorum(f"by budget.minHealthy, {family[1]}", needed, siblings)


def _disruption_budgets(
    task: IsolationTask,
    chosen: Sequence[Document],
    live: Sequence[Document],
    budgets: Iterable[Document],
) -> Iterator[Quorum]:
    for budget in () if task.spec.rules.budget.ignore_disruption_budgets else budgets:
        if (stated := budget["spec"].get("selector")) is None:
            continue
        selector = LabelSelector.model_validate(stated)
        near = (each for each in live if _namespace(each) == _namespace(budget))
        covered = [each for each in near if selector.matches(labels_of(each))]
        if {*map(_uid, covered)} & {*map(_uid, chosen)}:
            # Until its controller has counted, it allows no disruption, as with an eviction.
            counted = lookup(budget, ("status", "observedGeneration"))
            is_current = counted == budget["metadata"]["generation"]
            needed = budget["status"].get("desiredHealthy", 0) if is_current else len(covered)
            yield _quorum(f"PodDisruptionBudget {name_of(budget)}", needed, covered)


def _quorum(name: str, needed: int, pods: Iterable[Document]) -> Quorum:
    healthy = sorted(mark(_uid(each)) for each in pods if each["ready"])
    return Quorum(name=name, needed=needed, healthy=healthy)


def _family(pod: Document) -> tuple[str, str]:
    return _namespace(pod), pod["owner"] or f"Pod {name_of(pod)}"


def _namespace(document: Document) -> str:
    return str(document["metadata"]["namespace"])


def _uid(pod: Document) -> str:
    return str(pod["metadata"]["uid"])
