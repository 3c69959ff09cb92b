"""A cluster as the scheduler sees it: what it offers, and what is left on its nodes. No I/O."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from federation.kinds.cluster import Cluster
from federation.model.base import Document
from federation.model.conditions import READY
from federation.model.quantity import Quantity, listed
from workloads.kinds.capacity import Capacity, Milli, NodeGroup
from workloads.plan.variant import Variant

UNLIMITED = 1_000_000

_SCORED = ("cpu", "memory")


@dataclass(slots=True)
class _Fit:
    """How one variant fits a cluster."""

    refusal: str | None
    rooms: dict[int, int]
    """For each node that it may use, how many more replicas that holds."""
    total: int = 0
    seen: int = 0
    """How many of the site's changes this has taken in."""


class ClusterInfo:
    """Replicas that were allotted but have no node yet are taken off with `reserve`."""

    def __init__(self, cluster: Cluster, capacity: Capacity) -> None:
        self.cluster = cluster
        self.name = cluster.name
        self.labels = cluster.metadata.labels
        self.scheduling = cluster.spec.scheduling or "Open"
        self.taints = cluster.spec.taints
        self.ready = cluster.status.ready
        self.is_lost = cluster.status.is_lost
        condition = cluster.status.condition(READY)
        self.since: datetime | None = condition.last_transition_time if condition else None
        """When it became ready, or was lost."""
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

    def refusal(self, variant: Variant) -> str | None:
        """Why no replica could ever run here, however empty the cluster were."""
        return (self._fits.get(variant.key) or self._judge(variant)).refusal

    def fit(self, variant: Variant) -> int:
        """How many more replicas have room, each on one node."""
        fit = self._fits.get(variant.key) or self._judge(variant)
        if fit.seen < len(self._changes):
            self._recount(fit, variant, fit.rooms.keys() & self._changes[fit.seen :])
        return fit.total

    def reserve(self, variant: Variant, replicas: int) -> None:
        """Each goes to the roomiest node, as the member's scheduler will have it by default."""
        count = min(replicas, self.fit(variant)) if variant.requests else 0
        rooms = dict(self._fits[variant.key].rooms) if count else {}
        for _ in range(count):
            at = max(rooms, key=rooms.__getitem__)
            rooms[at] -= 1
            self._changes.append(at)
            for name, need in variant.requests.items():
                self._nodes[at][name] -= need
        for name in _SCORED:
            self._free[name] -= count * variant.requests.get(name, 0)
        self.spare = self._spare()

    def _recount(self, fit: _Fit, variant: Variant, nodes: Iterable[int]) -> None:
        for at in nodes:
            free = self._nodes[at]
            room = min([free[name] // need for name, need in variant.requests.items()])
            fit.total += room - fit.rooms[at]
            fit.rooms[at] = room
        fit.seen = len(self._changes)

    def _judge(self, variant: Variant) -> _Fit:
        fit = self._fits[variant.key] = _Fit(self._about_classes(variant), {})
        if not variant.requests:
            fit.total = UNLIMITED
            return fit
        selected = [each for each in self._groups if self._selects(variant, each[0].labels)]
        tolerated = [each for each in selected if _tolerates(variant.tolerations, each[0].taints)]
        fit.rooms = {
            at: 0 for group, nodes in tolerated if _holds(group, variant.requests) for at in nodes
        }
        self._recount(fit, variant, fit.rooms)
        if fit.refusal or fit.rooms:
            return fit
        if tolerated:
            size = {
                name: Quantity(it, name == "memory")
                for name, it in variant.requests.items()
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

    def _about_classes(self, variant: Variant) -> str | None:
        status = self.cluster.status
        if variant.runtime_class and variant.runtime_class not in status.runtime_classes:
            return f"it has no runtime class {variant.runtime_class}"
        for stated in sorted(variant.storage_classes, key=str):
            name = status.default_storage_class if stated is None else stated
            if name is None:
                return "it has no default storage class"
            if variant.allowed_storage is not None and name not in variant.allowed_storage:
                return f'the tenant may not use the storage class "{name}" here'
            if name and name not in status.storage_classes:
                return f"it has no storage class {name}"
        return None

    def _selects(self, variant: Variant, labels: Mapping[str, str]) -> bool:
        wishes = variant.node_selector.items()
        if not all(labels.get(key) == value or key in self._ignored for key, value in wishes):
            return False
        return not variant.node_terms or any(
            all(
                it["key"] in self._ignored or _meets(it, labels)
                for it in term.get("matchExpressions", ())
            )
            for term in variant.node_terms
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
