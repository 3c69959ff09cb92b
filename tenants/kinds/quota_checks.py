"""Checking that a tenant's budget can be used. No I/O.

The budget is one quota that the hub divides among slots, each a namespace on one cluster. A slot's
part is its share. Each resource in the budget must count something, and a plain pod, which states
no requests or limits, must be able to start. The hub runs these checks when a Tenant or a
TenantClass is written, and for a Tenant's status. They are not validators of the model, since a
stored Tenant must always load.
"""

from collections.abc import Iterator, Sequence

from federation.errors import Cause
from federation.kinds.cluster import Cluster
from federation.model.countable import counting_problem
from federation.model.quantity import ZERO, Amounts, Quantity
from federation.model.quota_names import canonical, is_bytes, is_extended
from tenants.kinds.limits import Limit
from tenants.kinds.pod_defaults import effective_limits, plain_pod, plain_pod_conflicts
from tenants.kinds.quota import Quota
from tenants.kinds.spec import RolledOutSettings

IN_EVERY_NAMESPACE = dict.fromkeys(
    (
        "configmaps",
        "count/configmaps",
        "count/limitranges",
        "count/networkpolicies.networking.k8s.io",
        "count/resourcequotas",
        "count/serviceaccounts",
        "resourcequotas",
    ),
    Quantity(1000),
)
"""Objects of which each namespace needs one (a Quantity is in thousandths). If the quota refused
them no pod would start, and no Event would say why."""

_ONE_MEBIBYTE = Quantity.parse("1Mi")


def budget_objections(
    quota: Quota | None,
    settings: RolledOutSettings,
    clusters: Sequence[Cluster] = (),
    namespaces: int = 1,
) -> Iterator[Cause]:
    """What is wrong with the budget of a tenant with so many namespaces on each cluster."""
    slots = namespaces * max(1, len(clusters))
    if quota and (causes := [*quota.objections(clusters), *_resource_problems(quota, slots)]):
        yield from causes
        return
    shares = _largest_shares(quota, clusters, namespaces) if quota else {}
    overriding = (override.limits for override in settings.overrides)
    stated = [settings.limits, *(limits for limits in overriding if limits is not None)]
    causes = [cause for limits in stated for cause in _plain_pod_problems(quota, limits, shares)]
    yield from dict.fromkeys(causes)


def _largest_shares(quota: Quota, clusters: Sequence[Cluster], namespaces: int) -> Amounts:
    """The most of each resource that any one namespace on one cluster could be given."""
    quota, names = quota.resolved(clusters), [cluster.name for cluster in clusters] or [""]
    all_weights = sum(map(quota.weight_of, names)) or 1

    def largest_on(cluster: str, resource: str) -> Quantity:
        terms, weight, budget = quota.terms(cluster), quota.weight_of(cluster), quota.hard[resource]
        # A dynamic budget can go wholly to any cluster that has a weight.
        part = budget.milli if quota.is_dynamic and weight else budget.milli * weight // all_weights
        least, most = terms.floor.get(resource, ZERO), terms.max.get(resource, budget)
        bounded = min(max(part, least.milli), most.milli)
        whole = bounded + terms.extra.get(resource, ZERO).milli
        is_split = not (quota.is_dynamic or terms.namespaces)
        return Quantity(whole // namespaces if is_split else whole, budget.binary)

    return {resource: max(largest_on(name, resource) for name in names) for resource in quota.hard}


def _resource_problems(quota: Quota, slots: int) -> Iterator[Cause]:
    for resource, amount in quota.hard.items():
        field = f"spec.quota.hard.{resource}"
        if problem := counting_problem(resource):
            yield Cause(field, problem)
        elif amount < IN_EVERY_NAMESPACE.get(resource, ZERO) * slots:
            cause = "Kubernetes or the hub creates one in each namespace on each cluster"
            yield Cause(field, f"must be at least {slots}, because {cause}")
    yield from _missing_units("spec.quota.hard", quota.hard)
    for index, entry in enumerate(quota.clusters):
        for field, amounts in entry.bounds.items():
            yield from _missing_units(f"spec.quota.clusters[{index}].{field}", amounts)


def _missing_units(field: str, amounts: Amounts) -> Iterator[Cause]:
    for resource, amount in amounts.items():
        if is_bytes(resource) and ZERO < amount < _ONE_MEBIBYTE:
            count = amount.milli // 1000
            yield Cause(f"{field}.{resource}", f'is {count} bytes; did you mean "{count}Mi"?')


def _plain_pod_problems(
    quota: Quota | None, stated: Sequence[Limit] | None, shares: Amounts
) -> Iterator[Cause]:
    for item in stated or ():
        fields = {"defaultRequest": item.default_request, "default": item.default, "max": item.max}
        for name, amounts in fields.items():
            yield from _missing_units(f"spec.limits[{item.type}].{name}", amounts)
    limits = effective_limits(stated, quota.hard if quota else {})
    for conflict in plain_pod_conflicts(limits):
        yield Cause("spec.limits", f"a pod that states no resources could not start: {conflict}")
    if quota is None:
        return
    size = plain_pod(limits)
    named = set(map(canonical, quota.hard))
    for resource, amount in size.items():
        if is_extended(resource) and amount > ZERO and resource not in named:
            cause = "every container gets it by default, also through a max"
            yield Cause("spec.quota.hard", f"must name {resource}, because {cause} in spec.limits")
    for resource, share in shares.items():
        if ZERO < share < (needed := size.get(canonical(resource), ZERO)):
            cause = f"no namespace can get more than {share}, and a container gets {needed}"
            effect = "so no plain pod could start; raise it, or set a lower default"
            yield Cause(f"spec.quota.hard.{resource}", f"{cause} by default, {effect}")
