"""The rule for extended resources and huge pages that a tenant's budget does not name. No I/O.

A tenant with a budget gets none of them: an admission policy in the member refuses the pod. What a
namespace was already using when the budget arrived is exempt from that policy, so that its pods
can be replaced. The namespace's ResourceQuota caps it at that use, and the cap falls with the use.

A member's worker uses these functions to write that quota, and to tell the policy what is exempt.
The hub uses `extended_among` to recognise a pod that no part of the budget could admit.
"""

from collections.abc import Callable, Iterable

from federation.model.base import Document
from federation.model.paths import lookup
from federation.model.quantity import ZERO, Amounts
from federation.model.quota_names import canonical, is_extended
from tenants.labels import RESTRICTION_NAME


def extended_among(resources: Iterable[str]) -> set[str]:
    """The extended resources among these, by the names that containers use: nvidia.com/gpu."""
    return {canonical(name).removeprefix("requests.") for name in resources if is_extended(name)}


def caps_on_unbudgeted(share: Amounts, in_use: Amounts, enforced: Amounts) -> Amounts:
    """The caps to add to a quota, whose limits from the budget are `share`.

    `enforced` is what the quota limits now. A cap that has reached 0 stays, because the admission
    policy's exemption is removed only later.
    """
    unbudgeted = extended_among([*in_use, *enforced]) - extended_among(share)
    names = (f"requests.{resource}" for resource in sorted(unbudgeted))
    used = {name: in_use.get(name, ZERO) for name in names}
    return {name: min(amount, enforced.get(name, amount)) for name, amount in used.items()}


def extended_with_room(
    namespaces: Iterable[str], quota_in: Callable[[str, str], Document | None], budget: Amounts
) -> dict[str, set[str]]:
    """By namespace, the resources outside the budget whose cap is above 0, and so are exempt."""
    found = {}
    for namespace in namespaces if budget else ():
        hard = lookup(quota_in(RESTRICTION_NAME, namespace), ("status", "hard")) or {}
        with_room = (name for name, cap in hard.items() if cap != "0")
        if names := extended_among(with_room) - extended_among(budget):
            found[namespace] = names
    return found
