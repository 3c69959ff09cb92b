"""The DeletedTenant kind: what the hub remembers of the tenants that once had a name.

A deleted tenant can leave namespaces behind in member clusters. This record lets a cluster's worker
tell them from those of a new tenant of the same name, and lets chargeback go on grouping their use
by label. A tenant's members are the users, groups and service accounts with a role in it.
"""

from collections.abc import Iterable
from typing import Self

from federation.kinds.cluster import Cluster
from federation.model.base import Model, OmitEmpty
from federation.model.resource import Column, Kind, Resource
from tenants.kinds.spec import TenantMember


def members_on(cluster: Cluster, members: Iterable[TenantMember]) -> list[TenantMember]:
    """Those of a tenant's members who have access on this cluster."""
    return [member for member in members if not member.clusters or member.clusters.matches(cluster)]


class DeletedTenantSpec(Model):
    """The deleted tenants of one name."""

    uids: list[str]
    """The UIDs of the last 100, oldest first."""
    members: OmitEmpty[list[TenantMember]] = []
    """The members of the last one. Adopting its namespaces with these undoes the deletion."""
    labels: OmitEmpty[dict[str, str]] = {}
    """The labels of the last one, by which chargeback groups what it has left running."""
    namespace_labels: OmitEmpty[dict[str, dict[str, str]]] = {}
    """Those of its namespaces."""

    def on(self, cluster: Cluster) -> Self:
        """With only the members that had access on this cluster."""
        return self.but(members=members_on(cluster, self.members), labels={}, namespace_labels={})


class DeletedTenant(Resource):
    """The record of a deletion. A new tenant of this name inherits nothing without `adopt`."""

    kind = Kind(
        "DeletedTenant",
        "deletedtenants",
        read_only=True,
        columns=(Column("Deletions", lambda record: len(record.spec.uids)),),
    )

    spec: DeletedTenantSpec
