"""Whether a budget can be used: each line must count something, and a plain pod must start.

These are not validators of the model, because what is stored must open whatever it says.
"""

from collections.abc import Iterable, Iterator, Sequence

from federation.errors import Cause
from federation.kinds.cluster import Cluster
from federation.model.countable import counting_problem
from federation.model.quantity import ZERO, Amounts, Quantity
from federation.model.quota_names import canonical, is_bytes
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
        "count/serviceaccounts",
    ),
    Quantity(1000),
)
"""Kubernetes or the hub creates one of each. No pod starts without them, and no Event says so."""

_ONE_MEBIBYTE = Quantity.parse("1Mi")


def budget_objections(
    quota: Quota | None, settings: Rolled, clusters: Iterable[Cluster] = (), slots: int = 1
) -> Iterator[Cause]:
    if quota and (causes := [*quota.objections(clusters), *_of_the_lines(quota, slots)]):
        yield from causes
        return
    stated = [settings.limits, *(it.limits for it in settings.overrides if it.limits is not None)]
    yield from dict.fromkeys(
        it for limits in stated for it in _of_a_plain_pod(quota, limits, slots)
    )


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
    quota: Quota | None, stated: Sequence[Limit] | None, slots: int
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
    # An even split is the one case in which the largest share is known beforehand.
    parts = 1 if quota.is_dynamic or quota.clusters else slots
    for resource, amount in quota.hard.items():
        needed = size.get(canonical(resource), ZERO)
        if ZERO < amount < needed * parts:
            share = str(amount) if parts == 1 else f"{amount}, split evenly among {parts} slots,"
            yield Cause(
                f"spec.quota.hard.{resource}",
                f"{share} is less than the {needed} that a container gets by default, so no "
                "plain pod could start; raise it, or give lower defaults in spec.limits",
            )
