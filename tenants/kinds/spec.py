"""The spec of a Tenant, and the part of it that a TenantClass can supply as defaults.

The models build on each other. `Settings` can differ between clusters. `RolledOutSettings` adds the
other fields whose changes reach the clusters in waves, one group of clusters after another.
`Defaults` adds all else that a class can supply, and `TenantSpec` adds what only a tenant can say.

A tenant's boundary is all that Tenantry sets up around it in a member cluster: its namespaces, with
their quota, limits, network policy and access. Its budget is one quota over all clusters.
"""

from typing import Annotated, Any, Literal, NamedTuple, Self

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
from federation.rollout import Rollout
from tenants.kinds.isolation import Isolation
from tenants.kinds.limits import Limits
from tenants.kinds.quota import Quota
from tenants.labels import is_reserved

Role = Literal["owner", "editor", "viewer"]

ROLLED_OUT = ("enforcement", "isolation", "limits", "network", "overrides")
"""The fields whose changes reach the clusters in waves, and that `rollout undo` restores."""


def not_a_system_namespace(name: str) -> str:
    if is_system_namespace(name):
        raise ValueError(f"{quoted(name)} is a system namespace, which no tenant can have")
    return name


NamespaceName = Annotated[DnsLabel, AfterValidator(not_a_system_namespace)]


class TenantMember(Model):
    """Somebody with a role in the tenant's namespaces."""

    kind: Literal["User", "Group", "ServiceAccount"]
    """The kind of subject, as in a RoleBinding."""
    name: PrintableName
    """The name that the member cluster knows, without that cluster's user or group prefix."""
    namespace: DnsLabel | None = None
    """The namespace of a ServiceAccount."""
    role: Role
    """Bound to the ClusterRole admin, edit or view, unless the Cluster maps it otherwise."""
    namespaces: list[DnsLabel] | None = None
    """Limits the role to these of the tenant's namespaces."""
    clusters: ClusterChoice | None = None
    """Limits the role to these of the tenant's clusters."""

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
    """The name, which is the same on every cluster. No other tenant can have it."""
    labels: OmitEmpty[Labels] = {}
    """Labels to put on the namespace."""
    annotations: OmitEmpty[Annotations] = {}
    """Annotations to put on the namespace."""

    @model_validator(mode="after")
    def _has_no_reserved_keys(self) -> Self:
        for field, keys in (("labels", self.labels), ("annotations", self.annotations)):
            if key := next(filter(is_reserved, keys), None):
                raise FieldError(field, key, message="is reserved: Tenantry sets it")
        return self


def _entry_tag(entry: Any) -> str:
    return "[object]" if isinstance(entry, dict | NamespaceSpec) else "[string]"


NamespaceEntry = Annotated[
    Annotated[NamespaceName, Tag("[string]")] | Annotated[NamespaceSpec, Tag("[object]")],
    Discriminator(_entry_tag),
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
    cross_cluster: bool | None = None
    """Open both directions to the gateways of the tenant's other clusters."""


class Settings(Model):
    """The part of a tenant's boundary that can differ between clusters."""

    limits: Limits | None = None
    """The items of each namespace's LimitRange. Defaults that the budget needs are added."""
    network: Network | None = None
    """What is open beyond the tenant's own namespaces, DNS and the API server."""
    isolation: Isolation | None = None
    """What the tenant's pods may do."""


class Override(Settings):
    """Different settings for some clusters. Each list or value given replaces the one before."""

    clusters: ClusterChoice
    """The clusters to which the override applies."""


class ClusterSettings(NamedTuple):
    """The settings that apply on one cluster."""

    limits: Limits | None
    network: Network
    isolation: Isolation


class RolledOutSettings(Settings):
    """The part of a tenant whose changes reach its clusters in waves."""

    enforcement: Literal["Enforce", "Observe"] | None = None
    """Observe imposes nothing, and reports what would be refused. Enforce if omitted."""
    overrides: OmitEmpty[list[Override]] = []
    """Merged over limits, network and isolation, in order."""

    def on(self, cluster: Cluster) -> ClusterSettings:
        """The settings that apply on one cluster, with the overrides that match it merged in."""
        limits, network, isolation = None, Network(), Isolation()
        overrides = [override for override in self.overrides if override.clusters.matches(cluster)]
        for layer in (self, *overrides):
            limits = limits if layer.limits is None else layer.limits
            network, isolation = network.under(layer.network), isolation.under(layer.isolation)
        return ClusterSettings(limits, network, isolation)


class SelfService(Model):
    """What owners may do for themselves."""

    max_namespaces: Annotated[int, Field(ge=0, le=100)]
    """How many namespaces named <tenant>-* they may add, as TenantNamespaces."""


class Defaults(RolledOutSettings):
    """The part of a tenant that a class can supply."""

    members: OmitEmpty[list[TenantMember]] = []
    """Who has access."""
    clusters: ClusterChoice | None = None
    """The clusters that the tenant is on. Every cluster if omitted."""
    quota: Quota | None = None
    """One budget over all clusters and namespaces. Without it, use is metered but not limited."""
    self_service: SelfService | None = None
    """What owners may do for themselves."""
    rollout: Rollout | None = None
    """The order in which clusters take a change of the boundary. All at once if omitted."""


class TenantSpec(Defaults):
    """The tenant's boundary."""

    class_: Annotated[str | None, Field(alias="class")] = None
    """The TenantClass that supplies defaults. A new tenant gets the default class; "" gets none."""
    namespaces: Annotated[list[NamespaceEntry], Field(min_length=1)] | None = None
    """Its namespaces, the same on each cluster. One, named after the tenant, if omitted."""
    adopt: bool = False
    """Take over namespaces that already exist, instead of refusing them."""
    deletion_policy: Literal["Retain", "Delete"] = "Retain"
    """What becomes of a namespace when it is removed from the list, or the tenant is deleted."""

    def over(self, defaults: Defaults) -> Self:
        """The effective spec: this one, with a class's defaults for whatever it leaves out."""
        quota = self.quota or defaults.quota
        if self.quota and defaults.quota:
            hard = defaults.quota.hard | self.quota.hard
            clusters = self.quota.clusters or defaults.quota.clusters
            quota = defaults.quota.under(self.quota).but(hard=hard, clusters=clusters)
        # The tenant's settings become an override, so that they also beat the class's overrides.
        settings = {name: getattr(self, name) for name in Settings.model_fields}
        own = Override(clusters=ClusterChoice(), **settings)
        omitted = [name for name in Defaults.model_fields if getattr(self, name) is None]
        inherited = {name: getattr(defaults, name) for name in (*settings, *omitted)}
        members = defaults.members + self.members
        overrides = [*defaults.overrides, own, *self.overrides]
        return self.but(**inherited | {"quota": quota, "members": members, "overrides": overrides})

    @property
    def namespace_names(self) -> list[str]:
        return [entry if isinstance(entry, str) else entry.name for entry in self.namespaces or ()]

    @property
    def namespace_labels(self) -> dict[str, dict[str, str]]:
        described = (entry for entry in self.namespaces or () if isinstance(entry, NamespaceSpec))
        return {entry.name: entry.labels for entry in described if entry.labels}

    def selects(self, cluster: Cluster) -> bool:
        return not cluster.terminating and (self.clusters is None or self.clusters.matches(cluster))

    @model_validator(mode="after")
    def _namespaces_are_distinct(self) -> Self:
        require_unique(self.namespace_names, "namespaces")
        return self
