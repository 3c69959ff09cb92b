"""What is free on a cluster's nodes, and how many more copies of a pod fit there. No I/O.

Nodes that look the same to a pod are kept as one `NodeGroup`, so selectors and taints are checked
once for each group. `NodeRoom` then counts node by node, because a pod must fit on a single node.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from federation.model.base import Document, Model, OmitEmpty
from federation.model.paths import lookup
from federation.model.quantity import Amounts, Quantity, listed
from sync.kube.objects import labels_of, name_of

UNLIMITED = 1_000_000
"""The room for something that needs no node."""

_MAX_NODES = 1000
_MAX_LABEL_VALUES = 32
_SCORED = ("cpu", "memory")
_REQUIRED_TERMS = (
    "affinity",
    "nodeAffinity",
    "requiredDuringSchedulingIgnoredDuringExecution",
    "nodeSelectorTerms",
)

Milli = dict[str, int]
"""Amounts in thousandths, by the resource names of a node."""


class NodeGroup(Model):
    """Nodes that are ready and schedulable, and alike to a pod that chooses among them."""

    labels: OmitEmpty[dict[str, str]] = {}
    taints: OmitEmpty[list[str]] = []
    """As key=value:effect."""
    allocatable: Milli
    """What one of them has."""
    free: list[Milli]
    """What each has left, the roomiest first. A long list is cut short."""


class Capacity(Model):
    groups: list[NodeGroup] = []
    ignored_labels: OmitEmpty[list[str]] = []
    """Left out, since nearly every node has its own value. A pod's wish for them is not checked."""


def capacity_of(nodes: Iterable[Document], taken: Mapping[str, Milli]) -> Capacity:
    usable = sorted((each for each in nodes if each["ready"] and not each["cordoned"]), key=name_of)
    values = Counter(
        key for key, _ in {pair for node in usable for pair in labels_of(node).items()}
    )
    ignored = {key for key, count in values.items() if count > _MAX_LABEL_VALUES}
    groups: dict[object, NodeGroup] = {}
    for node in usable:
        labels = {key: it for key, it in sorted(labels_of(node).items()) if key not in ignored}
        taints = sorted(it for it in node["taints"] if not it.endswith(":PreferNoSchedule"))
        size = {name: it.milli for name, it in sorted(node["allocatable"].items()) if it.milli}
        used = taken.get(name_of(node), {})
        key = (*labels.items(), *taints, *size.items())
        group = groups.setdefault(
            key, NodeGroup(labels=labels, taints=taints, allocatable=size, free=[])
        )
        group.free.append({name: max(0, it - used.get(name, 0)) for name, it in size.items()})
    for group in groups.values():
        group.free.sort(key=lambda free: (-free.get("cpu", 0), -free.get("memory", 0)))
        del group.free[max(1, _MAX_NODES * len(group.free) // len(usable)) :]
    return Capacity(groups=[*groups.values()], ignored_labels=sorted(ignored))


@dataclass(frozen=True)
class PodRequirements:
    """What a pod needs of a node."""

    key: str = ""
    """Equal for pods that need the same. `NodeRoom` caches its counts under it."""
    requests: Milli = field(default_factory=dict)
    node_selector: dict[str, str] = field(default_factory=dict)
    node_terms: Sequence[Document] = ()
    """The terms of its required node affinity."""
    tolerations: Sequence[Document] = ()

    @classmethod
    def of(cls, spec: Document, size: Amounts, key: str = "") -> Self:
        """From a pod's spec, and what it counts for in a ResourceQuota."""
        requests = {
            name.removeprefix("requests."): amount.milli
            for name, amount in size.items()
            if amount.milli and name.startswith("requests.")
        }
        return cls(
            key=key,
            requests=requests | {"pods": 1000},
            node_selector=spec.get("nodeSelector", {}),
            node_terms=lookup(spec, _REQUIRED_TERMS) or (),
            tolerations=spec.get("tolerations", ()),
        )


@dataclass(slots=True)
class _Fit:
    """How one pod fits a cluster."""

    refusal: str | None
    rooms: dict[int, int]
    """For each node that it may use, how many more replicas that holds."""
    total: int = 0
    seen: int = 0
    """How many of the site's changes this has taken in."""


class NodeRoom:
    """Counts how many more pods fit. Pods that have no node yet are subtracted with `reserve`."""

    def __init__(self, capacity: Capacity) -> None:
        self._ignored = capacity.ignored_labels
        self._nodes: list[Milli] = []
        self._groups: list[tuple[NodeGroup, range]] = []
        for group in capacity.groups:
            first = len(self._nodes)
            self._nodes += map(dict, group.free)
            self._groups.append((group, range(first, len(self._nodes))))
        self._changes: list[int] = []
        """The nodes on which something was reserved, in order."""
        self._fits: dict[str, _Fit] = {}
        self._whole = {
            it: sum(g.allocatable.get(it, 0) * len(at) for g, at in self._groups) for it in _SCORED
        }
        self._free = {it: sum(node.get(it, 0) for node in self._nodes) for it in _SCORED}
        self.spare = self._spare()
        """The part of its CPU or memory that is free, whichever is less."""

    def node_refusal(self, pod: PodRequirements) -> str | None:
        """Why no replica could ever run here, however empty the cluster were."""
        return (self._fits.get(pod.key) or self._judge(pod)).refusal

    def fit(self, pod: PodRequirements) -> int:
        """How many more replicas have room, each on one node."""
        fit = self._fits.get(pod.key) or self._judge(pod)
        if fit.seen < len(self._changes):
            self._recount(fit, pod, fit.rooms.keys() & self._changes[fit.seen :])
        return fit.total

    def reserve(self, pod: PodRequirements, replicas: int) -> None:
        """Each goes to the roomiest node, as the member's scheduler will have it by default."""
        count = min(replicas, self.fit(pod)) if pod.requests else 0
        rooms = dict(self._fits[pod.key].rooms) if count else {}
        for _ in range(count):
            at = max(rooms, key=rooms.__getitem__)
            rooms[at] -= 1
            self._changes.append(at)
            for name, need in pod.requests.items():
                self._nodes[at][name] -= need
        for name in _SCORED:
            self._free[name] -= count * pod.requests.get(name, 0)
        self.spare = self._spare()

    def _recount(self, fit: _Fit, pod: PodRequirements, nodes: Iterable[int]) -> None:
        for at in nodes:
            free = self._nodes[at]
            room = min([free[name] // need for name, need in pod.requests.items()])
            fit.total += room - fit.rooms[at]
            fit.rooms[at] = room
        fit.seen = len(self._changes)

    def _judge(self, pod: PodRequirements) -> _Fit:
        fit = self._fits[pod.key] = _Fit(None, {})
        if not pod.requests:
            fit.total = UNLIMITED
            return fit
        selected = [each for each in self._groups if self._selects(pod, each[0].labels)]
        tolerated = [each for each in selected if _tolerates(pod.tolerations, each[0].taints)]
        fit.rooms = {
            at: 0 for group, nodes in tolerated if _holds(group, pod.requests) for at in nodes
        }
        self._recount(fit, pod, fit.rooms)
        if fit.rooms:
            return fit
        if tolerated:
            size = {
                name: Quantity(it, name == "memory")
                for name, it in pod.requests.items()
                if name != "pods"
            }
            fit.refusal = f"no node is large enough for a replica ({listed(size)})"
        elif selected:
            fit.refusal = (
                f"its nodes have a taint that is not tolerated: {selected[0][0].taints[0]}"
            )
        elif self._groups:
            fit.refusal = "no node matches the node pool, selector or affinity"
        else:
            fit.refusal = "it has no ready node"
        return fit

    def _selects(self, pod: PodRequirements, labels: Mapping[str, str]) -> bool:
        wishes = pod.node_selector.items()
        if not all(labels.get(key) == value or key in self._ignored for key, value in wishes):
            return False
        return not pod.node_terms or any(
            all(
                it["key"] in self._ignored or _meets(it, labels)
                for it in term.get("matchExpressions", ())
            )
            for term in pod.node_terms
        )

    def _spare(self) -> float:
        return min(self._free[name] / (self._whole[name] or 1) for name in _SCORED)


def _holds(group: NodeGroup, requests: Milli) -> bool:
    return all(group.allocatable.get(name, 0) >= need for name, need in requests.items())


def _meets(expression: Document, labels: Mapping[str, str]) -> bool:
    found, values = labels.get(expression["key"]), expression.get("values", ())
    operator = expression["operator"]
    if operator in ("Gt", "Lt"):
        numbers = [int(it) for it in (found or "", *values) if it.isdecimal() and len(it) < 20]
        return len(numbers) == 2 and numbers[operator == "Lt"] > numbers[operator == "Gt"]
    is_there = found in values if operator in ("In", "NotIn") else found is not None
    return is_there == (operator in ("In", "Exists"))


def _tolerates(tolerations: Sequence[Document], taints: Sequence[str]) -> bool:
    def covers(toleration: Document, taint: str) -> bool:
        label, _, effect = taint.partition(":")
        key, _, value = label.partition("=")
        if toleration.get("effect", "") not in ("", effect) or toleration.get("key", "") not in (
            "",
            key,
        ):
            return False
        return toleration.get("operator") == "Exists" or toleration.get("value", "") == value

    return all(any(covers(each, taint) for each in tolerations) for taint in taints)
