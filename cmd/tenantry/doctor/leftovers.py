"""The namespaces that carry a tenant's label in a member, but that no tenant uses. No I/O.

`tenantry doctor` lists them, since their pods still run, and may still have access.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from federation.kinds.cluster import Cluster, LeftBehind
from federation.model.resource import Resource, Views
from tenants.kinds.tenant import Tenant

NEXT_STEPS = {
    "StrayLabel": "it only carries the tenant's label, and is no network peer; "
    "run `kubectl label namespace NAME tenant-id-` in the member, or add it to the tenant",
    "UnknownTenant": "the hub has no record of that tenant, so its access may still work; "
    "apply the Tenant again, and then delete it if it is to be offboarded",
    "TenantDeleted": "its pods still run; delete the namespace in the member, "
    "or give it to a tenant that has spec.adopt",
    "Retained": "its pods still run; delete the namespace in the member, "
    "or let the tenant list it and select the cluster again",
}


@dataclass(frozen=True)
class Leftovers:
    by_cluster: list[tuple[str, LeftBehind]]
    not_listed: int = 0
    """How many more there are than the clusters' statuses hold."""


def leftovers_in(views: Views, only: Resource | None) -> Leftovers:
    clusters = [
        cluster
        for cluster in views.view(Cluster).list()
        if not isinstance(only, Cluster) or cluster.name == only.name
    ]
    # A tenant's users may not read Clusters, but their Tenant lists what it has retained.
    found = {(cluster, entry.namespace): (cluster, entry) for cluster, entry in _retained(views)}
    for cluster in clusters:
        found |= {
            (cluster.name, entry.namespace): (cluster.name, entry)
            for entry in cluster.status.left_behind
        }
    listed = [found[key] for key in sorted(found) if _concerns(*found[key], only)]
    beyond = sum(
        cluster.status.left_behind_count - len(cluster.status.left_behind) for cluster in clusters
    )
    return Leftovers(listed, beyond if only is None or isinstance(only, Cluster) else 0)


def _retained(views: Views) -> Iterator[tuple[str, LeftBehind]]:
    for tenant in views.view(Tenant).list():
        for retained in tenant.status.retained:
            for name in retained.namespaces:
                yield (
                    retained.cluster,
                    LeftBehind(namespace=name, tenant=tenant.name, reason="Retained"),
                )


def _concerns(cluster: str, entry: LeftBehind, only: Resource | None) -> bool:
    if isinstance(only, Cluster):
        return cluster == only.name
    return only is None or (isinstance(only, Tenant) and entry.tenant == only.name)
