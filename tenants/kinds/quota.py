"""A tenant's budget."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from federation.errors import quoted, suggestion
from federation.model.base import FieldError, Model, OmitEmpty, require_unique
from federation.model.names import DnsLabel, qualified_name
from federation.model.quantity import Amounts, Quantity

_COMPUTE = ("cpu", "memory", "ephemeral-storage")
_STANDARD = (
    *_COMPUTE,
    *(f"{side}.{name}" for side in ("requests", "limits") for name in _COMPUTE),
    "requests.storage",
    "configmaps",
    "persistentvolumeclaims",
    "pods",
    "replicationcontrollers",
    "resourcequotas",
    "secrets",
    "services",
    "services.loadbalancers",
    "services.nodeports",
)
_HUGE_PAGES = ("hugepages-", "requests.hugepages-")
_PER_STORAGE_CLASS = ".storageclass.storage.k8s.io/"
_LARGEST = Quantity((2**63 - 1) * 1000)
_MAX_RESOURCES = 64


def is_cpu(resource: str) -> bool:
    return resource in ("cpu", "requests.cpu", "limits.cpu")


def is_bytes(resource: str) -> bool:
    if "/" in resource:
        return resource.endswith(f"{_PER_STORAGE_CLASS}requests.storage")
    return resource.endswith(("memory", "storage")) or resource.startswith(_HUGE_PAGES)


def check_amount(resource: str, amount: Quantity) -> None:
    """Refuse an amount that cannot be what was meant."""
    if amount.milli < 0:
        raise FieldError(resource, message=f"{quoted(amount)} is negative")
    if amount > _LARGEST:
        raise FieldError(resource, message="is larger than Kubernetes can count (2^63 - 1)")
    if is_bytes(resource) and not amount.is_whole and amount.milli < 1_000_000:
        hint = f'did you mean "{amount.milli}Mi"?'
        raise FieldError(resource, message=f"{quoted(amount)} is in thousandths of a byte; {hint}")
    if not (amount.is_whole or is_cpu(resource) or is_bytes(resource)):
        raise FieldError(resource, message=f"{quoted(amount)} is not a whole number")


def _check_resource(resource: str) -> None:
    """Kubernetes takes any name with a slash, and silently enforces only some."""
    try:
        qualified_name(resource)
    except ValueError as error:
        raise FieldError(resource, message=str(error)) from None
    if "/" not in resource:
        if resource in _STANDARD or resource.startswith(_HUGE_PAGES):
            return
        hint = suggestion(resource, _STANDARD) or '; to count other objects, use "count/<resource>"'
    elif _PER_STORAGE_CLASS in resource:
        if resource.endswith(("/requests.storage", "/persistentvolumeclaims")):
            return
        hint = "; a storage class has requests.storage and persistentvolumeclaims"
    elif resource.startswith(("count/", "requests.")) or ".k8s.io/" in resource:
        return
    else:
        hint = f'; did you mean "requests.{resource.removeprefix("limits.")}"?'
    raise FieldError(resource, message=f"is not a resource that a quota can limit{hint}")


def _budget(amounts: Amounts) -> Amounts:
    if not 0 < len(amounts) <= _MAX_RESOURCES:
        raise ValueError(f"must limit between 1 and {_MAX_RESOURCES} resources")
    for resource, amount in amounts.items():
        _check_resource(resource)
        check_amount(resource, amount)
    return amounts


class ClusterQuota(Model):
    """How one cluster takes part in the budget."""

    name: DnsLabel
    """The cluster."""
    weight: Annotated[int, Field(ge=0, le=1_000_000)] | None = None
    """Its part of the budget, relative to the others. 1 if omitted."""


class Quota(Model):
    """One budget over all of the tenant's clusters and namespaces."""

    hard: Annotated[Amounts, AfterValidator(_budget)]
    """The budget, by the resource names of a ResourceQuota."""
    mode: Literal["Static"] | None = None
    """How the budget is divided. Static divides it by weight."""
    on_cluster_loss: Literal["Hold"] | None = None
    """What becomes of an unreachable cluster's share. Hold keeps it there."""
    clusters: OmitEmpty[list[ClusterQuota]] = []
    """Weights for particular clusters."""

    @model_validator(mode="after")
    def _clusters_are_distinct(self) -> Self:
        require_unique((cluster.name for cluster in self.clusters), "clusters")
        return self

    def weight_of(self, cluster: str) -> int:
        weight = next((each.weight for each in self.clusters if each.name == cluster), None)
        return 1 if weight is None else weight
