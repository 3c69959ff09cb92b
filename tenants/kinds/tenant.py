"""The Tenant kind."""

from collections.abc import Iterable, Iterator
from typing import Self

from pydantic import Field

from federation.errors import Cause, shortened, some, suggestion
from federation.kinds.cluster import Cluster
from federation.model.base import Model, OmitEmpty
from federation.model.conditions import ConditionedStatus
from federation.model.names import dns_label
from federation.model.quantity import Amounts
from federation.model.resource import Claim, Column, Kind, Resource, Views
from tenants.kinds.columns import usage_columns
from tenants.kinds.spec import TenantSpec, not_a_system_namespace

MAX_SLOTS = 2000
"""A slot is one namespace on one cluster."""


class ClusterState(Model):
    """How far the tenant has come on one cluster."""

    name: str
    ready: bool
    """Everything there is as the current spec says."""
    message: str
    """If not, why not."""


class RetainedNamespaces(Model):
    """Namespaces that the tenant has left. Access is withdrawn; workloads and fences remain."""

    cluster: str
    namespaces: list[str]


class QuotaStatus(Model):
    """The budget, and what is used of it."""

    hard: Amounts
    used: Amounts
    """The sum over all clusters and namespaces, retained ones included."""
    stale_clusters: OmitEmpty[list[str]] = []
    """Clusters whose part of the sum is their last known use."""


class TenantStatus(ConditionedStatus):
    """What the clusters report about the tenant."""

    clusters: list[ClusterState] = []
    """Each cluster that the tenant is on, or is still being taken off."""
    retained: OmitEmpty[list[RetainedNamespaces]] = []
    quota: QuotaStatus | None = None
    deleting_namespaces: OmitEmpty[list[str]] = []
    """Namespaces that were removed from the spec under deletionPolicy: Delete."""
    implicit_namespace: OmitEmpty[bool] = False
    """The namespace is the default, which nobody listed. A list that replaces it retains it."""


def _used_and_budget(tenant: "Tenant") -> tuple[Amounts, Amounts]:
    quota = tenant.status.quota
    return (quota.used, quota.hard) if quota else ({}, {})


def _ready_clusters(tenant: "Tenant") -> str:
    clusters = tenant.status.clusters
    return f"{sum(cluster.ready for cluster in clusters)}/{len(clusters)}"


class Tenant(Resource):
    """A team's namespaces, access, network rules and budget, across clusters."""

    kind = Kind(
        "Tenant",
        "tenants",
        short_names=("tnt",),
        finalizer="tenantry.io/withdraw",
        # A tenant's name is also its namespace on the hub.
        check_name=lambda name: not_a_system_namespace(dns_label(name)),
        columns=(
            Column("Ready", lambda tenant: tenant.status.readiness),
            Column("Clusters", _ready_clusters),
            *usage_columns(_used_and_budget),
            Column("Status", lambda tenant: shortened(tenant.status.explanation, 100)),
            Column("Namespaces", lambda tenant: some(tenant.spec.namespace_names), wide=True),
        ),
    )

    spec: TenantSpec = Field(default_factory=TenantSpec)
    status: TenantStatus = Field(default_factory=TenantStatus)

    def defaulted(self, old: Self | None) -> Self:
        spec = self.spec if self.spec.namespaces else self.spec.but(namespaces=[self.name])
        was_implicit = old is not None and old.status.implicit_namespace
        implicit = not self.spec.namespaces or (was_implicit and spec.namespaces == [self.name])
        # Noted in the write that removes a namespace. A controller that looked later could not
        # know which policy was in force at that moment.
        deleting: set[str] = set()
        if old and spec.deletion_policy == "Delete":
            listed = [] if was_implicit else old.spec.namespace_names
            deleting = {*old.status.deleting_namespaces, *listed} - set(spec.namespace_names)
        status = self.status.but(deleting_namespaces=sorted(deleting), implicit_namespace=implicit)
        return self.but(spec=spec, status=status)

    def objections(self, views: Views) -> Iterator[Cause]:
        names = self.spec.namespace_names
        for index, member in enumerate(self.spec.members):
            for name in sorted(set(member.namespaces or ()) - set(names)):
                message = (
                    f'"{name}" is not one of the tenant\'s namespaces{suggestion(name, names)}'
                )
                yield Cause(f"spec.members[{index}].namespaces", message)
        clusters = sum(map(self.spec.selects, views.view(Cluster).list()))
        if len(names) * max(clusters, 1) > MAX_SLOTS:
            yield Cause(
                "spec.namespaces",
                f"{len(names)} namespaces on {clusters} clusters exceed the limit of "
                f"{MAX_SLOTS} (cluster, namespace) slots a tenant",
            )

    def claims(self) -> Iterable[Claim]:
        return [
            Claim("namespace", name, f"spec.namespaces[{index}]")
            for index, name in enumerate(self.spec.namespace_names)
        ]
