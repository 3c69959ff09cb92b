"""What a platform team says about a tenant."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Discriminator, Field, Tag, model_validator

from federation.errors import quoted
from federation.kinds.cluster import Cluster, ClusterChoice
from federation.model.base import FieldError, Model, OmitEmpty, require_unique
from federation.model.names import (
    Annotations,
    DnsLabel,
    Labels,
    PrintableName,
    dns_subdomain,
    is_system_namespace,
)
from federation.model.network import Peer
from tenants.kinds.limits import Limits
from tenants.kinds.quota import Quota
from tenants.labels import is_reserved

Role = Literal["owner", "editor", "viewer"]


def not_a_system_namespace(name: str) -> str:
    if is_system_namespace(name):
        raise ValueError(f"{quoted(name)} is a system namespace, which no tenant can have")
    return name


NamespaceName = Annotated[DnsLabel, AfterValidator(not_a_system_namespace)]


class TenantMember(Model):
    """Somebody with a role in the tenant's namespaces."""

    kind: Literal["User", "Group", "ServiceAccount"]
    """What the name names."""
    name: PrintableName
    """As the member cluster knows it, less that cluster's user or group prefix."""
    namespace: DnsLabel | None = None
    """Where a ServiceAccount lives."""
    role: Role
    """Bound to the ClusterRole admin, edit or view, unless the Cluster maps it otherwise."""
    namespaces: list[DnsLabel] | None = None
    """Only in these of the tenant's namespaces."""
    clusters: ClusterChoice | None = None
    """Only on these of the tenant's clusters."""

    @model_validator(mode="after")
    def _service_accounts_have_a_namespace(self) -> Self:
        if self.kind != "ServiceAccount":
            if self.namespace:
                message = 'only a ServiceAccount has one; did you mean "namespaces"?'
                raise FieldError("namespace", message=message)
            return self
        if self.namespace is None:
            raise FieldError("namespace", message="is required for a ServiceAccount")
        try:
            dns_subdomain(self.name)
        except ValueError as error:
            raise FieldError("name", message=str(error)) from None
        return self


class NamespaceSpec(Model):
    """A namespace of the tenant: just its name, or an object with these fields."""

    name: NamespaceName
    """The same on every cluster. No other tenant can have it."""
    labels: OmitEmpty[Labels] = {}
    """Put on the namespace."""
    annotations: OmitEmpty[Annotations] = {}
    """Put on the namespace."""

    @model_validator(mode="after")
    def _leaves_our_keys_alone(self) -> Self:
        for field, keys in (("labels", self.labels), ("annotations", self.annotations)):
            if key := next(filter(is_reserved, keys), None):
                raise FieldError(field, key, message="is reserved: Tenantry sets it")
        return self


def _form(entry: Any) -> str:
    return "[object]" if isinstance(entry, dict | NamespaceSpec) else "[string]"


NamespaceEntry = Annotated[
    Annotated[NamespaceName, Tag("[string]")] | Annotated[NamespaceSpec, Tag("[object]")],
    Discriminator(_form),
]


class TenantPeer(Peer):
    """Another tenant's pods, pods in a namespace, or a range of addresses."""

    places = ("tenant", "namespace", "cidr")

    tenant: DnsLabel | None = None
    """That tenant's namespaces on the same cluster. It must allow the other direction."""


class Network(Model):
    """What is open beyond the tenant's own namespaces, DNS and the API server."""

    ingress: list[TenantPeer] | None = None
    """Who may connect to the tenant's pods."""
    egress: list[TenantPeer] | None = None
    """Where the tenant's pods may connect."""


class Isolation(Model):
    """What the tenant's pods may do."""

    pod_security: Literal["privileged", "baseline", "restricted"] | None = None
    """The Pod Security level that is enforced. baseline if omitted."""


class Settings(Model):
    """The part of a tenant's boundary that can differ between clusters."""

    limits: Limits | None = None
    """The items of each namespace's LimitRange. Default requests if omitted; none if empty."""
    network: Network | None = None
    """What is open beyond the tenant's own namespaces, DNS and the API server."""
    isolation: Isolation | None = None
    """What the tenant's pods may do."""


class Override(Settings):
    """Different settings for some clusters. Each list or value given replaces the one before."""

    clusters: ClusterChoice
    """Where it applies."""


class TenantSpec(Settings):
    """The tenant's boundary."""

    members: OmitEmpty[list[TenantMember]] = []
    """Who has access."""
    clusters: ClusterChoice | None = None
    """Where the tenant is. On every cluster if omitted."""
    namespaces: Annotated[list[NamespaceEntry], Field(min_length=1)] | None = None
    """Its namespaces, the same on each cluster. One, named after the tenant, if omitted."""
    adopt: bool = False
    """Take over namespaces that already exist, instead of refusing them."""
    enforcement: Literal["Enforce"] | None = None
    """Whether the boundary refuses what breaks it."""
    deletion_policy: Literal["Retain", "Delete"] = "Retain"
    """What becomes of a namespace when it is removed from the list, or the tenant is deleted."""
    quota: Quota | None = None
    """One budget over all clusters and namespaces. Without it, nothing is limited or reported."""
    overrides: OmitEmpty[list[Override]] = []
    """Merged over limits, network and isolation, in order."""

    @property
    def namespace_names(self) -> list[str]:
        return [each if isinstance(each, str) else each.name for each in self.namespaces or ()]

    def selects(self, cluster: Cluster) -> bool:
        return not cluster.terminating and (self.clusters is None or self.clusters.matches(cluster))

    @model_validator(mode="after")
    def _namespaces_are_distinct(self) -> Self:
        require_unique(self.namespace_names, "namespaces")
        return self
