"""The namespaces that carry a tenant's label in a member, but that no tenant uses. No I/O.

`tenantry doctor` lists them, since their pods still run, and may still have access.
"""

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
"""The advice to print for each reason why a namespace was left behind."""


@dataclass(frozen=True)
class Leftovers:
    by_cluster: list[tuple[str, LeftBehind]]
    not_listed: int = 0
    """How many more there are than the clusters' statuses list, since those lists are capped."""


def leftovers_in(views: Views, only: Resource | None) -> Leftovers:
    """The leftovers in the hub's objects. `only` narrows them to one Cluster or Tenant."""
    found: dict[tuple[str, str], LeftBehind] = {}
    # A tenant's users may not read Clusters, but their Tenant lists its retained namespaces:
    # those that it no longer uses, and that the hub did not delete.
    for tenant in views.view(Tenant).list():
        for retained in tenant.status.retained:
            for name in retained.namespaces:
                entry = LeftBehind(namespace=name, tenant=tenant.name, reason="Retained")
                found[retained.cluster, name] = entry
    not_listed = 0
    for cluster in views.view(Cluster).list():
        found |= {(cluster.name, entry.namespace): entry for entry in cluster.status.left_behind}
        if only is None or (isinstance(only, Cluster) and cluster.name == only.name):
            not_listed += cluster.status.left_behind_count - len(cluster.status.left_behind)
    in_order = ((cluster, found[cluster, namespace]) for cluster, namespace in sorted(found))
    return Leftovers([pair for pair in in_order if _concerns(*pair, only)], not_listed)


def _concerns(cluster: str, entry: LeftBehind, only: Resource | None) -> bool:
    if isinstance(only, Cluster):
        return cluster == only.name
    return only is None or (isinstance(only, Tenant) and entry.tenant == only.name)
