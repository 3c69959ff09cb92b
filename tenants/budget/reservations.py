"""Setting budget aside for what has yet to be created. No I/O.

A reservation is stored in the ledger, so of two that want the same room only one can be committed.
"""

from collections.abc import Mapping

from federation.model.quantity import ZERO, Amounts, highest, total
from tenants.budget.books import Sight, tied_up
from tenants.kinds.ledger import Books, Place, by_cluster, cluster_of
from tenants.kinds.quota import Quota


def room(quota: Quota, books: Books, sights: Mapping[Place, Sight], where: Place) -> Amounts:
    """How much more a slot could be given, without taking anything that is used or reserved."""
    entry, sight, cluster = books.entries.get(where), sights.get(where), cluster_of(where)
    if not (entry and sight) or sight.state != "Active" or entry.target is None or books.awaited:
        return dict.fromkeys(quota.hard, ZERO)
    taken = tied_up(books, sights)
    mine = total([sight.used, *entry.reserved.values()])
    if not quota.is_dynamic or sight.is_stuck(entry):
        return {
            name: max(ZERO, entry.goal.get(name, ZERO) - mine.get(name, ZERO))
            for name in quota.hard
        }

    here, terms = by_cluster(taken), quota.terms(cluster)
    elsewhere = {
        other: highest(amounts, total([quota.terms(other).min, quota.terms(other).extra]))
        for other, amounts in here.items()
        if other != cluster
    }
    found = {}
    for name, unspent in quota.unspent(elsewhere).items():
        most = (
            terms.max.get(name, unspent) if quota.weight_of(cluster) else terms.min.get(name, ZERO)
        )
        most = min(most, unspent) + terms.extra.get(name, ZERO)
        found[name] = max(ZERO, most - here[cluster].get(name, ZERO))
    return found


def with_reservations(books: Books, owner: str, amounts: Mapping[Place, Amounts]) -> Books:
    """Replace all that one owner has reserved."""
    entries = {}
    for where, entry in books.entries.items():
        others = {name: each for name, each in entry.reserved.items() if name != owner}
        own = {owner: amounts[where]} if amounts.get(where) else {}
        entries[where] = entry.but(reserved=others | own)
    return books.but(entries=entries)
