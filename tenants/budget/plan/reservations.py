"""How much of a tenant's budget is still free, and reserving some for objects yet to be created.

The hub's scheduler reserves quota in a slot (one namespace on one cluster) before it places a
Workload there. A reservation is stored in the tenant's ledger, the record of each slot's part of
the budget. The ledger changes only by compare-and-swap, so of two Workloads that want the same room
only one can be committed. No I/O.

Quota is tied up if it is in use or reserved, or is in a slot that cannot give it back, such as a
stuck one, whose ResourceQuota cannot be changed now. A slot whose entry is `lent` no longer counts
against the budget. While the ledger has `awaited` slots, which have yet to report, no slot can
grow. A cluster's `extra` is quota of its own, on top of the budget.

An entry's `target` is what the slot's ResourceQuota is to say now. Its `goal` also includes what it
will get once other slots have given that up. A dynamic budget moves to where it is needed. A static
one is divided by the clusters' weights, so a slot never gets more than its goal. A cluster's
`terms` are its weight, minimum (`floor`), max and extra in the Tenant's `spec.quota.clusters`.
"""

from collections.abc import Mapping

from federation.model.quantity import ZERO, Amounts, highest, total
from tenants.budget.plan.ledger import Observations, tied_up
from tenants.kinds.ledger import LedgerSpec, SlotKey, by_cluster, cluster_of
from tenants.kinds.quota import Quota


def rooms(quota: Quota, ledger: LedgerSpec, observations: Observations) -> dict[SlotKey, Amounts]:
    """How much more each slot could get if it alone asked, without taking what is tied up."""
    tied = by_cluster(tied_up(ledger, observations))
    committed = _at_least_minimums(quota, tied)
    unspent, found = quota.unspent(committed), {}
    for slot, observed in observations.items():
        entry, cluster = ledger.entries.get(slot), cluster_of(slot)
        if entry is None or entry.lent or entry.target is None or observed.state != "Active":
            most, taken = {}, {}
        elif ledger.awaited or not quota.is_dynamic or observed.is_stuck(entry):
            most = entry.target if quota.is_dynamic else entry.goal
            taken = total([observed.used, *entry.reserved.values()])
        else:
            most, taken = _ceiling(quota, cluster, unspent, committed[cluster]), tied[cluster]
        found[slot] = {
            name: max(ZERO, most.get(name, ZERO) - taken.get(name, ZERO)) for name in quota.hard
        }
    return found


def overdraft(
    quota: Quota, ledger: LedgerSpec, observations: Observations, more: Mapping[str, Amounts]
) -> Amounts:
    """What the budget lacks to give each cluster `more` at once, though each may fit alone."""
    tied = by_cluster(tied_up(ledger, observations))
    with_more = tied | {name: total([tied.get(name, {}), added]) for name, added in more.items()}
    before, after = (quota.unspent(_at_least_minimums(quota, taken)) for taken in (tied, with_more))
    return {name: ZERO - left for name, left in after.items() if left < min(ZERO, before[name])}


def _at_least_minimums(quota: Quota, taken: Mapping[str, Amounts]) -> dict[str, Amounts]:
    """What each cluster has taken, or its minimum plus its extra if that is more."""
    floors = {name: total([quota.terms(name).floor, quota.terms(name).extra]) for name in taken}
    return {name: highest(amounts, floors[name]) for name, amounts in taken.items()}


def _ceiling(quota: Quota, cluster: str, unspent: Amounts, own: Amounts) -> Amounts:
    """The most that a cluster could have: its own and all that is unspent, up to its max.

    A cluster with a weight of 0 gets nothing beyond its minimum and its extra.
    """
    terms = quota.terms(cluster)
    ceiling = {name: own.get(name, ZERO) + max(ZERO, left) for name, left in unspent.items()}
    bounds = terms.max if quota.weight_of(cluster) else dict.fromkeys(ceiling, ZERO) | terms.floor
    for name in bounds.keys() & ceiling.keys():
        ceiling[name] = min(ceiling[name], bounds[name] + terms.extra.get(name, ZERO))
    return ceiling


def with_reservations(
    ledger: LedgerSpec, owner: str, amounts: Mapping[SlotKey, Amounts]
) -> LedgerSpec:
    """Replace all that one owner has reserved."""
    entries = dict(ledger.entries)
    for slot, entry in ledger.entries.items():
        others = {name: size for name, size in entry.reserved.items() if name != owner}
        own = {owner: amounts[slot]} if amounts.get(slot) else {}
        if own or owner in entry.reserved:
            entries[slot] = entry.but(reserved=others | own)
    return ledger.but(entries=entries)


def with_availability(quota: Quota, ledger: LedgerSpec, observations: Observations) -> LedgerSpec:
    """Set `available` to a slot's room while the quota webhook delays creates there, else clear it.

    The webhook uses it to report a shortage. A request's `asks` are the creates that it delays.
    """
    held = {slot: observed.requests for slot, observed in observations.items()}
    asking = {slot for slot, requests in held.items() if any(request.asks for request in requests)}
    available = rooms(quota, ledger, observations) if asking else {}
    entries = dict(ledger.entries)
    for slot, entry in ledger.entries.items():
        if slot in asking or entry.available is not None:
            entries[slot] = entry.but(available=available[slot] if slot in asking else None)
    return ledger.but(entries=entries)
