"""The resources of a budget: which belong together, and in what steps each is divided. No I/O.

A family is a set of resources that each object needs together. Every pod needs CPU, memory and one
of `pods`, so a share of one of them is of no use without a share of the others.

The hub uses families and steps when it divides a tenant's budget among namespaces. A step is the
smallest amount that it moves. `slots` counts each namespace once on each of its clusters.
"""

from collections.abc import Container, Iterable

from federation.model.quantity import ZERO, Amounts, exceeding
from federation.model.quota_names import is_bytes, is_cpu, storage_class_of
from tenants.kinds.quota import Quota

PODS = "pods"
CLAIMS = "persistentvolumeclaims"

_OF_EVERY_POD = ("cpu", "memory", "ephemeral-storage", PODS)
_OF_EVERY_CLAIM = ("storage", CLAIMS)
_BINARY_STEPS = (1024**2, 1024)
_DECIMAL_STEPS = (1000**2, 1000)
_MIN_STEPS_PER_SLOT = 16


def bare(resource: str) -> str:
    """`cpu` for `requests.cpu`, and `pods` for `count/pods`."""
    return resource.removeprefix("requests.").removeprefix("limits.").removeprefix("count/")


def only(amounts: Amounts, resources: Container[str]) -> Amounts:
    return {name: amount for name, amount in amounts.items() if name in resources}


def increase(old: Amounts, new: Amounts) -> Amounts:
    """By how much each resource has risen. Those that have not risen are left out."""
    return {name: new[name] - old.get(name, ZERO) for name in exceeding(new, old)}


def family_of(resource: str) -> str:
    if bare(resource) in _OF_EVERY_POD:
        return PODS
    if bare(resource) in _OF_EVERY_CLAIM:
        return CLAIMS
    class_ = storage_class_of(resource)
    return f"{CLAIMS}/{class_}" if class_ else resource


def families(resources: Iterable[str]) -> list[list[str]]:
    grouped: dict[str, list[str]] = {}
    for resource in resources:
        grouped.setdefault(family_of(resource), []).append(resource)
    return list(grouped.values())


def is_count(resource: str) -> bool:
    """Whether the resource counts the objects of its family."""
    return bare(resource) == PODS or resource.endswith(CLAIMS)


def step(quota: Quota, resource: str, slots: int) -> int:
    """The unit in which a resource is divided among so many namespaces, in thousandths.

    It is the largest round unit, such as 1Mi, that divides every amount which the budget states.
    A unit of bytes must also leave each namespace at least 16 steps.
    """
    budget = quota.hard[resource]
    bounds = (part for terms in quota.clusters for part in (terms.min, terms.max, terms.extra))
    stated = [budget.milli, *(part[resource].milli for part in bounds if resource in part)]
    sizes = (_BINARY_STEPS if budget.binary else _DECIMAL_STEPS) if is_bytes(resource) else ()
    min_steps = slots * _MIN_STEPS_PER_SLOT
    fine_enough = [size * 1000 for size in sizes if budget.milli >= size * 1000 * min_steps]
    candidates = () if is_cpu(resource) else (*fine_enough, 1000)
    return next((size for size in candidates if not any(amount % size for amount in stated)), 1)
