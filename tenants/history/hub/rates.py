"""What each of a tenant's namespaces uses on one cluster at this moment, and at what prices.

The hub's usage meter adds these rates up over time, for chargeback. They are read from the hub's
caches: the cluster's UsageReport for the tenant, and its RetainedUsage, which lists what is still
running in namespaces that the tenant has left behind.
"""

from collections.abc import Iterable, Iterator

from federation.kinds.cluster import Cluster
from federation.model.quantity import ZERO, highest
from federation.model.quota_names import canonical
from federation.model.resource import Views
from tenants.history.plan.buckets import Rate, UsageKey
from tenants.kinds.deleted_tenant import DeletedTenant
from tenants.kinds.report import ALWAYS_METERED, UsageReport
from tenants.kinds.retained_usage import RetainedNamespaceUsage
from tenants.kinds.tenant import Tenant


def current_rates(
    views: Views, tenant: str, cluster: Cluster, retained: Iterable[RetainedNamespaceUsage]
) -> Iterator[tuple[UsageKey, Rate]]:
    prices = {canonical(resource): price for resource, price in cluster.spec.prices.items()}
    is_stale = not cluster.status.ready
    uses = {usage.name: (usage.tenant_uid, usage.metered, is_stale) for usage in retained}
    # A namespace that both reports list for a moment is charged once.
    if report := views.view(UsageReport).get(cluster.name, tenant):
        owner = views.view(Tenant).get(tenant)
        uid = report.status.tenant_uid or (owner.metadata.uid if owner else "")
        for usage in report.status.namespaces:
            if usage.granted or usage.metered:
                counted = {canonical(resource): amount for resource, amount in usage.used.items()}
                uses[usage.name] = uid, highest(counted, usage.metered), report.status.stale
    labels = {uid: _labels(views, tenant, uid) for uid in {uid for uid, _, _ in uses.values()}}
    for namespace, (uid, amounts, is_stale) in uses.items():
        of_tenant, by_namespace = labels[uid]
        merged = tuple(sorted((of_tenant | by_namespace.get(namespace, {})).items()))
        usage_key = UsageKey(tenant, uid, cluster.name, namespace, merged)
        yield usage_key, Rate(dict.fromkeys(ALWAYS_METERED, ZERO) | amounts, prices, is_stale)


def _labels(views: Views, name: str, uid: str) -> tuple[dict[str, str], dict[str, dict[str, str]]]:
    """The labels of a tenant, and those of each of its namespaces, even if it was deleted."""
    tenant, record = views.view(Tenant).get(name), views.view(DeletedTenant).get(name)
    if tenant and tenant.metadata.uid == uid:
        return tenant.metadata.labels, tenant.spec.namespace_labels
    if record and record.spec.uids[-1] == uid:
        return record.spec.labels, record.spec.namespace_labels
    return {}, {}
