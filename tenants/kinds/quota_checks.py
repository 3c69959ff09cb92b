"""Whether a budget can be used: each line must count something, and a plain pod must start.

These are not validators of the model, because what is stored must open whatever it says.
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
from tenants.kinds.spec import Rolled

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
"""Kubernetes or the hub creates one of each. No pod starts without them, and no Event says so."""

_ONE_MEBIBYTE = Quantity.parse("1Mi")


def budget_objections(
    quota: Quota | None, settings: Rolled, clusters: Sequence[Cluster] = (), namespaces: int = 1
) -> Iterator[Cause]:
    """For a tenant with so many namespaces on each of these clusters."""
    slots = namespaces * max(1, len(clusters))
    if quota and (causes := [*quota.objections(clusters), *_of_the_lines(quota, slots)]):
        yield from causes
        return
    shares = _largest_shares(quota, clusters, namespaces) if quota else {}
    stated = [settings.limits, *(it.limits for it in settings.overrides if it.limits is not None)]
    causes = [it for limits in stated for it in _of_a_plain_pod(quota, limits, shares)]
    yield from dict.fromkeys(causes)


def _largest_shares(quota: Quota, clusters: Sequence[Cluster], namespaces: int) -> Amounts:
    """The most of each resource that any one slot could be given."""
    quota, names = quota.resolved(clusters), [cluster.name for cluster in clusters] or [""]
    all_weights = sum(map(quota.weight_of, names)) or 1

    def largest_on(cluster: str, resource: str) -> Quantity:
        terms, weight, budget = quota.terms(cluster), quota.weight_of(cluster), quota.hard[resource]
        part = (
            budget.milli
            * (bool(weight) * all_weights if quota.is_dynamic else weight)
            // all_weights
        )
        bounded = min(
            max(part, terms.floor.get(resource, ZERO).milli), terms.max.get(resource, budget).milli
        )
        whole = bounded + terms.extra.get(resource, ZERO).milli
        is_split = not (quota.is_dynamic or terms.namespaces)
        return Quantity(whole // namespaces if is_split else whole, budget.binary)

    return {resource: max(largest_on(it, resource) for it in names) for resource in quota.hard}


def _of_the_lines(quota: Quota, slots: int) -> Iterator[Cause]:
    for resource, amount in quota.hard.items():
        field = f"spec.quota.hard.{resource}"
        if problem := counting_problem(resource):
            yield Cause(field, problem)
        elif amount < IN_EVERY_NAMESPACE.get(resource, ZERO) * slots:
            cause = "Kubernetes or the hub creates one in each namespace on each cluster"
            yield Cause(field, f"must be at least {slots}, because {cause}")
    yield from _lacking_a_unit("spec.quota.hard", quota.hard)
    for index, entry in enumerate(quota.clusters):
        for field, amounts in (("min", entry.floor), ("max", entry.max), ("extra", entry.extra)):
            yield from _lacking_a_unit(f"spec.quota.clusters[{index}].{field}", amounts)


def _lacking_a_unit(field: str, amounts: Amounts) -> Iterator[Cause]:
    for resource, amount in amounts.items():
        if is_bytes(resource) and ZERO < amount < _ONE_MEBIBYTE:
            count = amount.milli // 1000
            yield Cause(f"{field}.{resource}", f'is {count} bytes; did you mean "{count}Mi"?')


def _of_a_plain_pod(
    quota: Quota | None, stated: Sequence[Limit] | None, shares: Amounts
) -> Iterator[Cause]:
    for item in stated or ():
        for name, amounts in (
            ("defaultRequest", item.default_request),
            ("default", item.default),
            ("max", item.max),
        ):
            yield from _lacking_a_unit(f"spec.limits[{item.type}].{name}", amounts)
    limits = effective_limits(stated, quota.hard if quota else {})
    for conflict in plain_pod_conflicts(limits):
        yield Cause("spec.limits", f"a pod that states no resources could not start: {conflict}")
    if quota is None:
        return
    size = plain_pod(limits)
    named = set(map(canonical, quota.hard))
    for resource in (it for it in size if is_extended(it) and size[it] > ZERO and it not in named):
        cause = "every container gets it by default, also through a max"
        yield Cause("spec.quota.hard", f"must name {resource}, because {cause} in spec.limits")
    for resource, share in shares.items():
        if ZERO < share < (needed := size.get(canonical(resource), ZERO)):
            yield Cause(
                f"spec.quota.hard.{resource}",
                f"no namespace can get more than {share}, and a container gets {needed} by "
                "default, so no plain pod could start; raise it, or set a lower default",
            )
