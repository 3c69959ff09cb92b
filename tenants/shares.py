"""Dividing a budget among slots, exactly."""

from collections.abc import Sequence

from federation.model.quantity import Amounts, Quantity
from tenants.kinds.quota import Quota, is_bytes, is_cpu

_BINARY_STEPS = (1024**2, 1024)
_DECIMAL_STEPS = (1000**2, 1000)
_MIN_STEPS_A_SLOT = 16


def split(
    quota: Quota, clusters: Sequence[str], namespaces: Sequence[str]
) -> dict[tuple[str, str], Amounts]:
    """By weight among the clusters, then evenly among each one's namespaces.

    Unless every weight is 0, the shares sum to the budget. What does not divide goes to the
    earliest slots for every resource alike, so that a slot with a spare pod has CPU for it too.
    """
    shares: dict[tuple[str, str], Amounts] = {(c, n): {} for c in clusters for n in namespaces}
    weights = [quota.weight_of(cluster) for cluster in clusters]
    for resource, budget in quota.hard.items():
        step = _step(resource, budget, len(shares))
        for cluster, part in zip(clusters, apportion(budget.milli // step, weights), strict=True):
            evenly = apportion(part, [1] * len(namespaces))
            for namespace, steps in zip(namespaces, evenly, strict=True):
                shares[cluster, namespace][resource] = Quantity(steps * step, budget.binary)
    return shares


def apportion(amount: int, weights: Sequence[int]) -> list[int]:
    """Whole parts in proportion to the weights, by the method of the largest remainder."""
    whole = sum(weights)
    if whole == 0:
        return [0] * len(weights)
    parts = [amount * weight // whole for weight in weights]
    by_remainder = sorted(range(len(weights)), key=lambda at: -(amount * weights[at] % whole))
    for at in by_remainder[: amount - sum(parts)]:
        parts[at] += 1
    return parts


def _step(resource: str, budget: Quantity, slots: int) -> int:
    """The unit of division, in thousandths: as round as it can be without being unfair."""
    if is_cpu(resource) or not budget.is_whole:
        return 1
    if is_bytes(resource):
        for size in _BINARY_STEPS if budget.binary else _DECIMAL_STEPS:
            steps, remainder = divmod(budget.milli, size * 1000)
            if remainder == 0 and steps >= slots * _MIN_STEPS_A_SLOT:
                return size * 1000
    return 1000
