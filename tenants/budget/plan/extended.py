"""The rule for extended resources and huge pages that a budget does not name. No I/O.

A tenant with a budget gets none of them: a guard refuses the pod. What a namespace was using when
that rule began is exempt from the guard, so that it can be replaced. The namespace's quota caps it
at that use, and the cap falls as the use does.
"""

from collections.abc import Callable, Iterable

from federation.model.base import Document
from federation.model.paths import lookup
from federation.model.quantity import ZERO, Amounts
from federation.model.quota_names import canonical, is_extended
from tenants.labels import FENCE_NAME


def extended_among(resources: Iterable[str]) -> set[str]:
    """By the names that a container uses, such as nvidia.com/gpu."""
    return {canonical(name).removeprefix("requests.") for name in resources if is_extended(name)}


def caps_on_unbudgeted(share: Amounts, in_use: Amounts, enforced: Amounts) -> Amounts:
    """A cap that has reached 0 stays, since the guard follows a moment later than the quota."""
    unbudgeted = extended_among([*in_use, *enforced]) - extended_among(share)
    used = {
        name: in_use.get(name, ZERO) for name in (f"requests.{it}" for it in sorted(unbudgeted))
    }
    return {name: min(amount, enforced.get(name, amount)) for name, amount in used.items()}


def extended_with_room(
    namespaces: Iterable[str], quota_in: Callable[[str, str], Document | None], budget: Amounts
) -> dict[str, set[str]]:
    """For each namespace that has any, the omitted resources whose cap is above 0."""
    found = {}
    for namespace in namespaces if budget else ():
        hard = lookup(quota_in(FENCE_NAME, namespace), ("status", "hard")) or {}
        if names := extended_among(it for it in hard if hard[it] != "0") - extended_among(budget):
            found[namespace] = names
    return found
