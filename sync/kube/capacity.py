"""What is free on a cluster's nodes, and how many more copies of a pod fit there. No I/O.

Nodes that look the same to a pod are kept as one `NodeGroup`, so selectors and taints are checked
once for each group. `NodeRoom` then counts node by node, because a pod must fit on a single node.

A member worker reports its cluster's `Capacity`, and the hub's scheduler places Workloads by it.
The worker also uses it before it kills a pod for breaching an SLO, to see if a replacement fits.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from federation.model.base import Document, Model, OmitEmpty
from federation.model.paths import lookup
from federation.model.quantity import Amounts, Quantity, listed
from sync.kube.objects import labels_of, name_of

UNLIMITED = 1_000_000
"""The room for something that needs no node."""
INSUFFICIENT_CAPACITY = "InsufficientCapacity"
"""The nodes have too little free. The subject is the resource, if one alone is to blame."""

_MAX_NODES = 1000
"""About this many nodes are listed in a `Capacity`. The emptiest of each group are kept."""
_MAX_LABEL_VALUES = 32
"""A node label with more values than this, such as the hostname, is ignored."""
_SOFT_TAINT = ":PreferNoSchedule"
_SCORED = ("cpu", "memory")
"""The resources from which `free_fraction` is computed."""
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_REQUIRED_TERMS = ("affinity", "nodeAffinity", _REQUIRED, "nodeSelectorTerms")

Milli = dict[str, int]
"""Amounts in thousandths, by the resource names of a node."""


class Restriction(NamedTuple):
    """What keeps replicas off a cluster, or limits their number there."""

    reason: str
    message: str
    subject: str = ""
    """What the reason blames, such as a resource or a taint."""


class NodeGroup(Model):
    """Nodes that are ready and schedulable, and alike to a pod that chooses among them."""

    labels: OmitEmpty[dict[str, str]] = {}
    taints: OmitEmpty[list[str]] = []
    """As key=value:effect."""
    allocatable: Milli
    """What one of them has."""
    free: list[Milli]
    """What each node has left, the emptiest first. A long list is cut short."""


class Capacity(Model):
    """What is free on a cluster's nodes."""

    groups: list[NodeGroup] = []
    ignored_labels: OmitEmpty[list[str]] = []
    """Labels that differ on nearly every node. They are left out, and selectors ignore them."""


def capacity_of(nodes: Iterable[Document], taken: Mapping[str, Milli]) -> Capacity:
    """`taken` is the sum of the pods' requests, by node."""
    usable = sorted((node for node in nodes if node["ready"] and not node["cordoned"]), key=name_of)
    distinct_labels = {pair for node in usable for pair in labels_of(node).items()}
    value_counts = Counter(key for key, _ in distinct_labels)
    ignored = {key for key, count in value_counts.items() if count > _MAX_LABEL_VALUES}
    groups: dict[object, NodeGroup] = {}
    for node in usable:
        labels = {key: text for key, text in sorted(labels_of(node).items()) if key not in ignored}
        taints = [taint for taint in sorted(node["taints"]) if not taint.endswith(_SOFT_TAINT)]
        size = {name: has.milli for name, has in sorted(node["allocatable"].items()) if has.milli}
        used = taken.get(name_of(node), {})
        key = (*labels.items(), *taints, *size.items())
        empty = NodeGroup(labels=labels, taints=taints, allocatable=size, free=[])
        group = groups.setdefault(key, empty)
        group.free.append({name: max(0, has - used.get(name, 0)) for name, has in size.items()})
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

    rooms: dict[int, int]
    """For the index of each node that the pod may use, how many more replicas fit there."""
    refusal: Restriction | None = None
    shortage: Restriction | None = None
    total: int = 0
    seen: int = 0
    """How many of the cluster's reservations these counts include."""


class NodeRoom:
    """Counts how many more pods fit. Pods that have no node yet are subtracted with `reserve`."""

    def __init__(self, capacity: Capacity) -> None:
        self._ignored = capacity.ignored_labels
        self._nodes: list[Milli] = []
        self._groups: list[tuple[NodeGroup, range]] = []
        self._allocatable = dict.fromkeys(_SCORED, 0)
        for group in capacity.groups:
            first = len(self._nodes)
            self._nodes += map(dict, group.free)
            self._groups.append((group, range(first, len(self._nodes))))
            for name in _SCORED:
                self._allocatable[name] += group.allocatable.get(name, 0) * len(group.free)
        self._reserved_on: list[int] = []
        """The index of the node of each reservation, in order."""
        self._fits: dict[str, _Fit] = {}
        self._free = {name: sum(node.get(name, 0) for node in self._nodes) for name in _SCORED}
        self.free_fraction = self._free_fraction()
        """The fraction of the cluster's CPU or memory that is free, whichever is less."""

    def node_refusal(self, pod: PodRequirements) -> Restriction | None:
        """Why no replica could ever run here, however empty the cluster were."""
        return (self._fits.get(pod.key) or self._compute_fit(pod)).refusal

    def fit(self, pod: PodRequirements) -> int:
        """How many more replicas have room, each on one node."""
        fit = self._fits.get(pod.key) or self._compute_fit(pod)
        if fit.seen < len(self._reserved_on):
            self._recount(fit, pod, fit.rooms.keys() & self._reserved_on[fit.seen :])
        return fit.total

    def shortage(self, pod: PodRequirements) -> Restriction | None:
        """What the nodes lack, if they could run this pod but are too full just now."""
        return None if self.fit(pod) else self._fits[pod.key].shortage

    def reserve(self, pod: PodRequirements, replicas: int) -> None:
        """Each replica goes to the emptiest node, as kube-scheduler does by default."""
        count = min(replicas, self.fit(pod)) if pod.requests else 0
        rooms = dict(self._fits[pod.key].rooms) if count else {}
        for _ in range(count):
            node = max(rooms, key=rooms.__getitem__)
            rooms[node] -= 1
            self._reserved_on.append(node)
            for name, need in pod.requests.items():
                self._nodes[node][name] -= need
        for name in _SCORED:
            self._free[name] -= count * pod.requests.get(name, 0)
        self.free_fraction = self._free_fraction()

    def _recount(self, fit: _Fit, pod: PodRequirements, nodes: Iterable[int]) -> None:
        for node in nodes:
            free = self._nodes[node]
            room = min([free[name] // need for name, need in pod.requests.items()])
            fit.total += room - fit.rooms[node]
            fit.rooms[node] = room
        fit.seen = len(self._reserved_on)
        if fit.rooms and not fit.total:
            fit.shortage = _shortage(pod.requests, [self._nodes[node] for node in fit.rooms])

    def _compute_fit(self, pod: PodRequirements) -> _Fit:
        fit = self._fits[pod.key] = _Fit({})
        if not pod.requests:
            fit.total = UNLIMITED
            return fit
        selected = [pair for pair in self._groups if self._selects(pod, pair[0].labels)]
        tolerated = [pair for pair in selected if _tolerates(pod.tolerations, pair[0].taints)]
        large_enough = (
            nodes for group, nodes in tolerated if _is_large_enough(group, pod.requests)
        )
        fit.rooms = {node: 0 for nodes in large_enough for node in nodes}
        self._recount(fit, pod, fit.rooms)
        if fit.rooms:
            return fit
        if tolerated:
            message = f"no node is large enough for a replica ({_requests_text(pod.requests)})"
            fit.refusal = Restriction("NodesTooSmall", message)
        elif selected:
            taints = selected[0][0].taints
            taint = next(taint for taint in taints if not _tolerates(pod.tolerations, [taint]))
            message = f"its nodes have a taint that is not tolerated: {taint}"
            fit.refusal = Restriction("NodeTaintNotTolerated", message, taint)
        elif self._groups:
            message = "no node matches the node pool, selector or affinity"
            fit.refusal = Restriction("NoMatchingNode", message)
        else:
            fit.refusal = Restriction("NoReadyNode", "it has no ready node")
        return fit

    def _selects(self, pod: PodRequirements, labels: Mapping[str, str]) -> bool:
        selector = pod.node_selector.items()
        if not all(labels.get(key) == value or key in self._ignored for key, value in selector):
            return False
        return not pod.node_terms or any(self._meets_term(term, labels) for term in pod.node_terms)

    def _meets_term(self, term: Document, labels: Mapping[str, str]) -> bool:
        expressions = term.get("matchExpressions", ())
        return all(test["key"] in self._ignored or _meets(test, labels) for test in expressions)

    def _free_fraction(self) -> float:
        return min(self._free[name] / (self._allocatable[name] or 1) for name in _SCORED)


def quantity_of(resource: str, milli: int) -> Quantity:
    """An amount for a message, in Gi or Mi if the resource is counted in bytes."""
    return Quantity(milli, binary=resource.endswith(("memory", "storage")))


def _requests_text(requests: Milli) -> str:
    return listed({name: quantity_of(name, requests[name]) for name in requests if name != "pods"})


def _shortage(requests: Milli, nodes: Sequence[Milli]) -> Restriction:
    for name, need in requests.items():
        if (most := max(free[name] for free in nodes)) < need:
            wanted, found = quantity_of(name, need), quantity_of(name, most)
            message = f"no node has {wanted} free {name} (the most is {found})"
            return Restriction(INSUFFICIENT_CAPACITY, message, name)
    return Restriction(INSUFFICIENT_CAPACITY, f"no node has all of {_requests_text(requests)} free")


def _is_large_enough(group: NodeGroup, requests: Milli) -> bool:
    return all(group.allocatable.get(name, 0) >= need for name, need in requests.items())


def _meets(expression: Document, labels: Mapping[str, str]) -> bool:
    found, values = labels.get(expression["key"]), expression.get("values", ())
    operator = expression["operator"]
    if operator in ("Gt", "Lt"):
        operands = (found or "", *values)
        numbers = [int(text) for text in operands if text.isdecimal() and len(text) < 20]
        return len(numbers) == 2 and numbers[operator == "Lt"] > numbers[operator == "Gt"]
    is_there = found in values if operator in ("In", "NotIn") else found is not None
    return is_there == (operator in ("In", "Exists"))


def _tolerates(tolerations: Sequence[Document], taints: Sequence[str]) -> bool:
    def covers(toleration: Document, taint: str) -> bool:
        label, _, effect = taint.partition(":")
        key, _, value = label.partition("=")
        for part, actual in (("effect", effect), ("key", key)):
            if toleration.get(part, "") not in ("", actual):
                return False
        return toleration.get("operator") == "Exists" or toleration.get("value", "") == value

    return all(any(covers(toleration, taint) for toleration in tolerations) for taint in taints)
