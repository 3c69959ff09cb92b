"""Keeping the ledger: the only code that changes a hold. No I/O.

Whatever the allocator wants, a hold rises only while the sum of holds stays within the budget, and
falls only on a receipt for the entry's current fence.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from federation.model.base import digest
from federation.model.quantity import ZERO, Amounts, exceeding, highest, lowest, total
from tenants.budget.plan import resources
from tenants.budget.plan.allocator import Demand, allocate
from tenants.kinds.ledger import (
    Fence,
    LedgerEntry,
    LedgerSpec,
    Place,
    QuotaReceipt,
    by_cluster,
    cluster_of,
)
from tenants.kinds.quota import Quota
from tenants.kinds.quota_checks import IN_EVERY_NAMESPACE
from tenants.kinds.quota_request import SlotRequest
from tenants.kinds.report import NamespaceUsage, QuotaAsk


@dataclass(frozen=True)
class SlotObservation:
    """What the hub knows of one slot."""

    state: Literal["Active", "Retained", "Deleting"]
    usage: NamespaceUsage
    reachable: bool = True
    failing: bool = False
    """Its worker cannot make it as planned."""
    written_off: bool = False
    """An admin or `Reclaim` has accepted that it may exceed the budget."""
    requests: Sequence[SlotRequest] = ()
    """From each server of the quota webhook that holds requests for it."""

    def receipt(self, entry: LedgerEntry) -> QuotaReceipt | None:
        receipt = self.usage.receipt
        return receipt if receipt and receipt.fence == entry.fence else None

    def enforces(self, entry: LedgerEntry) -> bool:
        receipt = self.receipt(entry)
        return receipt is not None and receipt.state == "Enforced"

    @property
    def stalled(self) -> bool:
        return self.usage.receipt is not None and self.usage.receipt.state == "Stalled"

    def is_stuck(self, entry: LedgerEntry) -> bool:
        return not self.reachable or self.stalled or (self.failing and not self.enforces(entry))

    @property
    def used(self) -> Amounts:
        """Where there is no quota yet, only the survey has counted anything."""
        receipt = self.usage.receipt
        surveyed = receipt.counted if receipt and receipt.state == "Surveyed" else None
        return highest(self.usage.used, surveyed or {})

    @property
    def asks(self) -> list[QuotaAsk]:
        direct = (ask for each in self.requests for ask in each.outstanding(self.usage.used))
        return [*direct, *self.usage.asks]

    def demand(self, entry: LedgerEntry) -> Demand:
        """The webhook may know of admissions that the report does not show yet."""
        admitted = lowest(highest(*(each.used for each in self.requests)), entry.hold)
        kept = highest(lowest(self.usage.kept, entry.hold), IN_EVERY_NAMESPACE)
        reserved = total(entry.reserved.values())
        return Demand(entry.goal, highest(self.used, admitted), reserved, self.asks, kept)


Observations = Mapping[Place, SlotObservation]


def opened(
    tenant_uid: str, epoch: int, *, empty: Collection[Place], awaited: Collection[Place]
) -> LedgerSpec:
    """A new ledger. Slots that are known to be empty need no survey."""
    fence = Fence(epoch=epoch)
    entries = {where: LedgerEntry(fence=fence, target={}) for where in empty}
    return LedgerSpec(tenant_uid=tenant_uid, fence=fence, entries=entries, awaited=list(awaited))


def balanced(
    quota: Quota,
    books: LedgerSpec,
    sights: Mapping[Place, SlotObservation],
    *,
    is_calm: bool = True,
) -> LedgerSpec:
    """The ledger one step further: reports taken in, goals set, and shares moved where they can.

    While direct requests keep coming, spare quota is not spread to empty slots. The next request
    would only have to collect it from all of them again.
    """
    books = _with_current_slots(books, sights)
    fence = books.fence.but(sequence=books.fence.sequence + 1)
    entries = {
        where: _informed(quota, entry, sights[where], fence)
        for where, entry in books.entries.items()
    }
    awaited = [at for at in books.awaited if at in entries and _is_awaited(entries[at], sights[at])]
    states = {at: sights[at].state for at, entry in entries.items() if entry.target is not None}
    basis = digest([quota.document(), states])

    goals = _goals(quota, entries, sights, afresh=basis != books.basis, is_calm=is_calm)
    entries = {where: _aimed(entry, goals.get(where), fence) for where, entry in entries.items()}
    surveying = any(it.target is None and not sights[at].is_stuck(it) for at, it in entries.items())
    if not (awaited or surveying):
        entries = _grown(quota, entries, sights, fence)
    if not any(entry.fence == fence for entry in entries.values()):
        fence = books.fence
    return books.but(fence=fence, entries=entries, awaited=awaited, basis=basis)


def tied_up(books: LedgerSpec, sights: Mapping[Place, SlotObservation]) -> dict[Place, Amounts]:
    """What each slot cannot give back, or has reserved."""
    return {
        where: highest(entry.hold, sight.used)
        if sight.state != "Active" or sight.is_stuck(entry)
        else highest(total([sight.used, *entry.reserved.values()]), sight.usage.kept)
        for where, entry in books.entries.items()
        if not entry.lent and (sight := sights.get(where))
    }


def _with_current_slots(books: LedgerSpec, sights: Mapping[Place, SlotObservation]) -> LedgerSpec:
    entries = {where: entry for where, entry in books.entries.items() if where in sights}
    found = [it.found for each in sights.values() if (it := each.usage.receipt) and it.found]
    epoch = max((each.epoch for each in found), default=0) + 1
    answers = (sights[where].receipt(entry) for where, entry in entries.items())
    if any(each and each.state == "Superseded" for each in answers):
        # A member is ahead of us, so this ledger is an old copy, and none of its holds is true.
        books = books.but(entries=entries).doubted(max(epoch, books.fence.epoch + 1))
        entries = dict(books.entries)
    elif any(each > books.fence for each in found):
        books = books.but(fence=Fence(epoch=epoch))

    if new := [at for at, each in sights.items() if at not in entries and each.state == "Active"]:
        books = books.but(fence=books.fence.but(sequence=books.fence.sequence + 1))
        entries |= dict.fromkeys(new, LedgerEntry(fence=books.fence))
    return books.but(entries={where: entries[where] for where in sights if where in entries})


def _informed(
    quota: Quota, entry: LedgerEntry, sight: SlotObservation, fence: Fence
) -> LedgerEntry:
    receipt = sight.receipt(entry)
    used = {name: amount for name, amount in sight.used.items() if name in quota.hard}
    if entry.lent != sight.written_off:
        entry = entry.but(lent=sight.written_off)
    if entry.target is None:
        if receipt is None or receipt.state != "Surveyed":
            return entry
        enforced = used | sight.usage.granted
        target = {name: enforced.get(name, ZERO) for name in quota.hard}
        return entry.but(fence=fence, target=target, draining=exceeding(used, target))

    if exceeding(used, entry.hold):
        draining = exceeding(highest(entry.hold, used), entry.target)
        return entry.but(fence=fence, draining=draining, counted_at=None)
    if entry.counted_at is not None:
        # Less in use is only a hint, since the member's count can be too low. Have it counted.
        has_fallen = exceeding(entry.counted_at, used).keys() & entry.draining.keys()
        return entry.but(fence=fence, counted_at=None) if has_fallen else entry
    if entry.draining and receipt and receipt.state == "Enforced" and receipt.counted is not None:
        draining = exceeding(highest(used, receipt.counted), entry.target)
        return entry.but(draining=draining, counted_at=used if draining else None)
    return entry


def _is_awaited(entry: LedgerEntry, sight: SlotObservation) -> bool:
    is_foreign = sight.failing and sight.usage.uid is None
    return not (sight.enforces(entry) or entry.lent or is_foreign)


def _goals(
    quota: Quota,
    entries: Mapping[Place, LedgerEntry],
    sights: Mapping[Place, SlotObservation],
    *,
    afresh: bool,
    is_calm: bool,
) -> dict[Place, Amounts]:
    """For each slot whose share may change."""
    demands, ties, emptied = {}, {}, {}
    for where, entry in entries.items():
        sight = sights[where]
        if entry.lent or entry.target is None:
            continue
        if sight.state == "Active" and not (quota.is_dynamic and sight.is_stuck(entry)):
            demands[where] = sight.demand(entry)
            continue
        ties[where] = entry.hold
        if sight.state == "Retained" and sight.usage.vacant and sight.reachable:
            emptied[where] = {
                name: min(share, sight.used.get(name, ZERO)) for name, share in entry.target.items()
            }
    return (
        allocate(quota, demands, by_cluster(ties), afresh=afresh, tops_up_empty_slots=is_calm)
        | emptied
    )


def _aimed(entry: LedgerEntry, goal: Amounts | None, fence: Fence) -> LedgerEntry:
    """Lower the target at once. What is to be added is only promised."""
    if goal is None or entry.target is None:
        return entry.but(promised={}) if entry.promised else entry
    target = {name: min(amount, entry.target.get(name, ZERO)) for name, amount in goal.items()}
    return _retargeted(entry.but(promised=goal), target, fence)


def _retargeted(entry: LedgerEntry, target: Amounts, fence: Fence) -> LedgerEntry:
    promised = exceeding(entry.promised, target)
    if target == entry.target:
        return entry.but(promised=promised)
    draining = {name: it for name, it in exceeding(entry.hold, target).items() if name in target}
    return entry.but(
        fence=fence, target=target, promised=promised, draining=draining, counted_at=None
    )


def _grown(
    quota: Quota,
    entries: dict[Place, LedgerEntry],
    sights: Mapping[Place, SlotObservation],
    fence: Fence,
) -> dict[Place, LedgerEntry]:
    waiting = [where for where, entry in entries.items() if entry.promised]
    if not waiting:
        return entries
    entries = dict(entries)
    held = by_cluster({where: entry.hold for where, entry in entries.items() if not entry.lent})
    more_is_coming = any(
        entry.draining and entry.counted_at is None and not sights[at].is_stuck(entry)
        for at, entry in entries.items()
    )
    for where in sorted(waiting, key=lambda at: not (sights[at].asks or entries[at].reserved)):
        entry, cluster = entries[where], cluster_of(where)
        grown = _retargeted(entry, _affordable(quota, entry, cluster, held), fence)
        more = {name: it - entry.hold[name] for name, it in grown.hold.items()}
        held[cluster] = total([held[cluster], more])
        # Each change of a quota takes time, so a part is granted early only if it admits something.
        if not (more_is_coming and grown.promised) or _admits_more(entry, grown, sights[where]):
            entries[where] = grown
    return entries


def _admits_more(before: LedgerEntry, after: LedgerEntry, sight: SlotObservation) -> bool:
    demand = sight.demand(before)

    def fits(size: Amounts, entry: LedgerEntry) -> bool:
        needed, target = total([demand.used, size]), entry.target or {}
        return all(needed[name] <= target[name] for name in size.keys() & target.keys())

    sizes = [demand.reserved, *(ask.each for ask in demand.asks)]
    return any(fits(size, after) and not fits(size, before) for size in sizes)


def _affordable(
    quota: Quota, entry: LedgerEntry, cluster: str, held: Mapping[str, Amounts]
) -> Amounts:
    """The target that comes nearest to the goal without passing the budget or the cluster's max."""
    terms, unspent, hold = quota.terms(cluster), quota.unspent(held), entry.hold
    target = dict(entry.target or {})
    for family in resources.families(entry.promised):
        raised = {}
        for name in family:
            unused_extra = terms.extra.get(name, ZERO) - held[cluster][name]
            room = unspent[name] + max(ZERO, unused_extra)
            if name in terms.max:
                room = min(room, terms.max[name] + unused_extra)
            within = unspent[name] >= ZERO and room >= ZERO
            raised[name] = min(entry.promised[name], hold[name] + room) if within else target[name]
        if ZERO not in raised.values():
            target |= raised
    return target
