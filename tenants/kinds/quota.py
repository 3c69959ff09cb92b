"""A Tenant's `spec.quota`: one budget for all of its namespaces on all of its clusters.

The hub divides the budget into a ResourceQuota for each slot, which is one namespace on one
cluster. That quota is the slot's share. The entries in `clusters` steer that division with weights
and bounds, which are a cluster's terms.
"""

from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from federation.errors import Cause, quoted, suggestion
from federation.kinds.cluster import Cluster
from federation.model.base import FieldError, Model, OmitEmpty, require_unique
from federation.model.clock import Duration, parse_duration
from federation.model.names import DnsLabel, dns_label
from federation.model.quantity import ZERO, Amounts, Quantity, highest, total
from federation.model.quota_names import check_resource, is_bytes, is_cpu
from federation.model.selectors import LabelSelector
from tenants.kinds.ledger import SlotKey, cluster_of, namespace_of

_LARGEST = Quantity((2**63 - 1) * 1000)
_MAX_RESOURCES = 64


def check_amount(resource: str, amount: Quantity) -> None:
    """Refuse an amount that cannot be what was meant."""
    if amount.milli < 0:
        raise FieldError(resource, message=f"{quoted(amount)} is negative")
    if amount > _LARGEST:
        raise FieldError(resource, message="is larger than Kubernetes can count (2^63 - 1)")
    if is_bytes(resource) and not amount.is_whole and amount.milli < 1_000_000:
        hint = f'did you mean "{amount.milli}Mi"?'
        raise FieldError(resource, message=f"{quoted(amount)} is in thousandths of a byte; {hint}")
    if amount.binary and amount.milli and is_cpu(resource):
        raise FieldError(resource, message=f"{quoted(amount)} is a size, and not a number of cores")
    if not (amount.is_whole or is_cpu(resource) or is_bytes(resource)):
        raise FieldError(resource, message=f"{quoted(amount)} is not a whole number")


def _validate_amounts(amounts: Amounts) -> Amounts:
    for resource, amount in amounts.items():
        check_resource(resource)
        check_amount(resource, amount)
    return amounts


def _validate_budget(amounts: Amounts) -> Amounts:
    if not 0 < len(amounts) <= _MAX_RESOURCES:
        raise ValueError(f"must limit between 1 and {_MAX_RESOURCES} resources")
    return _validate_amounts(amounts)


def _cluster_or_slot(text: str) -> str:
    for name in text.split("/", 1):
        dns_label(name)
    return text


Part = OmitEmpty[Annotated[Amounts, AfterValidator(_validate_amounts)]]


class NamespaceQuota(Model):
    """Room that one namespace always has."""

    name: DnsLabel
    min: Part = {}


class ClusterQuota(Model):
    """How a cluster takes part in the budget."""

    name: DnsLabel | None = None
    """The cluster."""
    selector: LabelSelector | None = None
    """In place of a name: each cluster with these labels, unless a name or earlier entry has it."""
    weight: Annotated[int, Field(ge=0, le=1_000_000)] | None = None
    """Its part of what is free, for new demand and as spare room. 1 if omitted."""
    min: Part = {}
    """The part of the budget that it always has."""
    max: Part = {}
    """The most of the budget that it may have."""
    extra: Part = {}
    """On top of the budget, and of min and max, for this cluster alone."""
    namespaces: OmitEmpty[list[NamespaceQuota]] = []
    """Minimums for particular namespaces on it."""

    @property
    def floor(self) -> Amounts:
        """The cluster's minimum, or the sum of its namespaces' minimums if that is more."""
        if not self.namespaces:
            return self.min
        return highest(self.min, total(namespace.min for namespace in self.namespaces))

    @property
    def bounds(self) -> dict[str, Amounts]:
        return {"min": self.floor, "max": self.max, "extra": self.extra}

    @model_validator(mode="after")
    def _says_which_clusters(self) -> Self:
        if self.name is None and self.selector is None:
            raise FieldError("name", message="is required, unless there is a selector")
        if self.name and self.selector:
            raise FieldError("selector", message="cannot be combined with name; use two entries")
        return self

    @model_validator(mode="after")
    def _min_is_not_above_max(self) -> Self:
        require_unique((namespace.name for namespace in self.namespaces), "namespaces")
        for resource in self.floor.keys() & self.max.keys():
            if (least := self.floor[resource]) > (most := self.max[resource]):
                message = f"{quoted(least)} is above max, {quoted(most)}"
                raise FieldError("min", resource, message=message)
        return self


class Quota(Model):
    """One budget over all of the tenant's clusters and namespaces."""

    hard: Annotated[Amounts, AfterValidator(_validate_budget)]
    """The budget, by the resource names of a ResourceQuota."""
    mode: Literal["Dynamic", "Static"] | None = None
    """Dynamic moves the budget to where it is needed, and is the default. Static goes by weight."""
    on_cluster_loss: Literal["Hold", "Reclaim"] | None = None
    """Hold, the default, keeps an unreachable cluster's share for it. Reclaim lends it out."""
    reclaim_after: Duration | None = None
    """How long a cluster must be unreachable before Reclaim does that. 5m if omitted."""
    released: list[Annotated[str, AfterValidator(_cluster_or_slot)]] | None = None
    """Each CLUSTER or CLUSTER/NAMESPACE here stops counting while it is retained or unreachable."""
    clusters: OmitEmpty[list[ClusterQuota]] = []
    """Weights and bounds for particular clusters."""

    @model_validator(mode="after")
    def _clusters_are_distinct(self) -> Self:
        names = (entry.name or index for index, entry in enumerate(self.clusters))
        require_unique(names, "clusters")
        return self

    def resolved(self, clusters: Iterable[Cluster]) -> Self:
        """This budget, with each selector replaced by entries for the clusters that it matches."""
        selecting = [(entry.selector, entry) for entry in self.clusters if entry.selector]
        entries = [entry for entry in self.clusters if entry.name]
        for cluster in clusters if selecting else ():
            labels = cluster.metadata.labels
            first = next((entry for selector, entry in selecting if selector.matches(labels)), None)
            if first and cluster.name not in self._entries_by_name:
                entries.append(first.but(name=cluster.name, selector=None))
        return self.but(clusters=entries)

    def objections(self, clusters: Iterable[Cluster] = ()) -> Iterator[Cause]:
        """Validation errors of the whole budget, once it is merged with the TenantClass's."""
        for index, cluster in enumerate(self.clusters):
            for field, part in cluster.bounds.items():
                for resource in sorted(part.keys() - self.hard.keys()):
                    message = f"{resource} is not in the budget{suggestion(resource, self.hard)}"
                    yield Cause(f"spec.quota.clusters[{index}].{field}", message)
        # A selector that matches no cluster yet must leave room for the first that joins.
        named = total(entry.floor for entry in self.resolved(clusters).clusters)
        for resource, least in highest(named, *(entry.floor for entry in self.clusters)).items():
            if least > (budget := self.hard.get(resource, least)):
                message = f"the minimums of {resource} sum to {least}, above the budget of {budget}"
                yield Cause("spec.quota.clusters", message)
        if self.reclaim_after and self.on_cluster_loss != "Reclaim":
            yield Cause("spec.quota.reclaimAfter", "needs onClusterLoss: Reclaim")

    @property
    def is_dynamic(self) -> bool:
        return self.mode != "Static"

    @property
    def reclaim_delay(self) -> timedelta | None:
        """How long an unreachable cluster keeps its share. None means for ever."""
        reclaims = self.on_cluster_loss == "Reclaim"
        return parse_duration(self.reclaim_after or "5m") if reclaims else None

    def terms(self, cluster: str) -> ClusterQuota:
        """A cluster's weight and bounds. Entries with a selector count only after `resolved`."""
        return self._entries_by_name.get(cluster, _DEFAULT_TERMS)

    @cached_property
    def _entries_by_name(self) -> dict[str, ClusterQuota]:
        return {entry.name: entry for entry in self.clusters if entry.name}

    def but(self, **changes: Any) -> Self:
        changed = super().but(**changes)
        vars(changed).pop("_entries_by_name", None)
        return changed

    def floor_of(self, slot: SlotKey) -> Amounts:
        namespaces = self.terms(cluster_of(slot)).namespaces
        return next((entry.min for entry in namespaces if entry.name == namespace_of(slot)), {})

    def weight_of(self, cluster: str) -> int:
        weight = self.terms(cluster).weight
        return 1 if weight is None else weight

    def unspent(self, by_cluster: Mapping[str, Amounts]) -> Amounts:
        """What these amounts leave of the budget. It is negative where they exceed the budget.

        A cluster's amount is first taken from its own `extra`.
        """
        left = dict(self.hard)
        for cluster, amounts in by_cluster.items():
            extra = self.terms(cluster).extra
            for name in left.keys() & amounts.keys():
                left[name] -= max(ZERO, amounts[name] - extra.get(name, ZERO))
        return left


_DEFAULT_TERMS = ClusterQuota.model_construct(name="")
