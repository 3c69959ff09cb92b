"""Setting budget aside for what has yet to be created. No I/O.

A reservation is stored in the ledger, so of two that want the same room only one can be committed.
"""

from collections.abc import Mapping

from federation.model.quantity import ZERO, Amounts, highest, total
from tenants.budget.plan.ledger import SlotObservation, tied_up
from tenants.kinds.ledger import LedgerSpec, Place, by_cluster, cluster_of
from tenants.kinds.quota import Quota


def rooms(
    quota: Quota, books: LedgerSpec, sights: Mapping[Place, SlotObservation]
) -> dict[Place, Amounts]:
    """How much more each slot could be given alone, taking nothing that is used or reserved."""
    here = by_cluster(tied_up(books, sights))
    spoken_for = _spoken_for(quota, here)
    unspent, found = quota.unspent(spoken_for), {}
    for where, sight in sights.items():
        entry, cluster = books.entries.get(where), cluster_of(where)
        if entry is None or entry.lent or entry.target is None or sight.state != "Active":
            most, taken = {}, {}
        elif books.awaited or not quota.is_dynamic or sight.is_stuck(entry):
            most = entry.target if quota.is_dynamic else entry.goal
            taken = total([sight.used, *entry.reserved.values()])
        else:
            most, taken = _ceiling(quota, cluster, unspent, spoken_for[cluster]), here[cluster]
        found[where] = {
            it: max(ZERO, most.get(it, ZERO) - taken.get(it, ZERO)) for it in quota.hard
        }
    return found


def overdraft(
    quota: Quota,
    books: LedgerSpec,
    sights: Mapping[Place, SlotObservation],
    more: Mapping[str, Amounts],
) -> Amounts:
    """What the budget lacks for these amounts together. Each may fit alone, as rooms overlap."""
    here = by_cluster(tied_up(books, sights))
    with_more = here | {name: total([here.get(name, {}), it]) for name, it in more.items()}
    before, after = (quota.unspent(_spoken_for(quota, each)) for each in (here, with_more))
    return {name: ZERO - it for name, it in after.items() if it < min(ZERO, before[name])}


def _spoken_for(quota: Quota, taken: Mapping[str, Amounts]) -> dict[str, Amounts]:
    floors = {name: total([quota.terms(name).floor, quota.terms(name).extra]) for name in taken}
    return {name: highest(amounts, floors[name]) for name, amounts in taken.items()}


def _ceiling(quota: Quota, cluster: str, unspent: Amounts, own: Amounts) -> Amounts:
    terms = quota.terms(cluster)
    ceiling = {name: own.get(name, ZERO) + max(ZERO, left) for name, left in unspent.items()}
    bounds = terms.max if quota.weight_of(cluster) else dict.fromkeys(ceiling, ZERO) | terms.floor
    for name in bounds.keys() & ceiling.keys():
        ceiling[name] = min(ceiling[name], bounds[name] + terms.extra.get(name, ZERO))
    return ceiling


def with_reservations(
    books: LedgerSpec, owner: str, amounts: Mapping[Place, Amounts]
) -> LedgerSpec:
    """Replace all that one owner has reserved."""
    entries = {}
    for where, entry in books.entries.items():
        others = {name: each for name, each in entry.reserved.items() if name != owner}
        own = {owner: amounts[where]} if amounts.get(where) else {}
        entries[where] = (
            entry.but(reserved=others | own) if own or owner in entry.reserved else entry
        )
    return books.but(entries=entries)


def with_availability(
    quota: Quota, books: LedgerSpec, sights: Mapping[Place, SlotObservation]
) -> LedgerSpec:
    """Tell each slot that has direct requests waiting how much more the budget could give it."""
    asking = {at for at, sight in sights.items() if any(each.asks for each in sight.requests)}
    available = rooms(quota, books, sights) if asking else {}
    entries = {
        where: entry.but(available=available[where] if where in asking else None)
        if where in asking or entry.available is not None
        else entry
        for where, entry in books.entries.items()
    }
    return books.but(entries=entries)
