"""The ledger's rules: how a budget moves between slots without ever being exceeded. No I/O.

A tenant has one budget, and each slot (one namespace on one cluster) enforces its share of it with
a ResourceQuota. Clusters cannot be changed in one transaction, and a write may be late or lost. So
the hub's ledger keeps three figures for each slot and resource:

- The goal is the share that the allocator would like the slot to have.
- The target is what the slot's quota is to say now.
- The hold is the most that the slot might be enforcing or using. It is never below the target.

Two rules keep the guarantee, whatever the allocator wants, and only this module changes a hold.
A target rises only while the sum of all holds stays within the budget. A hold falls only on a
receipt, in which the member confirms that it enforces the lower target and says what it counted.
Each change of an entry gets a higher fence (a fencing token), and only a receipt that names the
current fence counts.

For example, with a budget of 10 pods, the goals of eu and us change from 5 and 5 to 8 and 2:

    step                                    eu target  eu hold   us target  us hold
    at the start                                5         5          5         5
    the target of us is lowered at once         5         5          2         5
    its receipt says that 4 pods still run      6         6          2         4
    two of them end, and us is counted again    8         8          2         2

An entry that has no target yet asks its member for a survey: a report of what the namespace
enforces and uses. The ledger starts from that, and no share grows while a survey is expected. A
fence is an epoch and a sequence number. A new epoch, in which every slot is surveyed again, begins
when the ledger may be an old copy, as after a restore.

In an entry, `promised` is a goal above the target, and `draining` is a hold above the target. An
entry is `lent` if its hold no longer counts, as when its cluster is lost and the share is
reclaimed. The hub's ledger controller calls `rebalance` and stores the result.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from federation.model.base import digest
from federation.model.quantity import ZERO, Amounts, Quantity, exceeding, highest, lowest, total
from tenants.budget.plan import resources
from tenants.budget.plan.allocator import Demand, allocate
from tenants.kinds.ledger import (
    Fence,
    LedgerEntry,
    LedgerSpec,
    QuotaReceipt,
    SlotKey,
    by_cluster,
    cluster_of,
)
from tenants.kinds.quota import Quota
from tenants.kinds.quota_checks import IN_EVERY_NAMESPACE
from tenants.kinds.quota_request import SlotRequest
from tenants.kinds.report import NamespaceUsage, QuotaAsk


@dataclass(frozen=True)
class SlotObservation:
    """What the hub knows of one slot, apart from its entry in the ledger."""

    state: Literal["Active", "Retained", "Deleting"]
    """Retained means that the tenant has left the namespace, but its pods may still run."""
    usage: NamespaceUsage
    reachable: bool = True
    failing: bool = False
    """The cluster's worker cannot set the namespace up as planned."""
    written_off: bool = False
    """Its hold is not to count, because of `spec.quota.released` or `onClusterLoss: Reclaim`."""
    requests: Sequence[SlotRequest] = ()
    """One from each server of the quota webhook that is holding requests for this slot."""

    def receipt(self, entry: LedgerEntry) -> QuotaReceipt | None:
        """The reported receipt, unless it answers another version of the entry."""
        receipt = self.usage.receipt
        return receipt if receipt and receipt.fence == entry.fence else None

    def enforces(self, entry: LedgerEntry) -> bool:
        return entry.is_confirmed_by(self.usage.receipt)

    @property
    def stalled(self) -> bool:
        return self.usage.receipt is not None and self.usage.receipt.state == "Stalled"

    def is_stuck(self, entry: LedgerEntry) -> bool:
        """Whether the slot cannot be expected to follow a change of its target."""
        return not self.reachable or self.stalled or (self.failing and not self.enforces(entry))

    @property
    def used(self) -> Amounts:
        """The reported use. Where there is no quota yet, only the survey has counted anything."""
        receipt = self.usage.receipt
        surveyed = receipt.counted if receipt and receipt.state == "Surveyed" else None
        return highest(self.usage.used, surveyed or {})

    @property
    def asks(self) -> list[QuotaAsk]:
        """The objects that do not fit: those that the webhook holds, then those of controllers."""
        direct = (ask for request in self.requests for ask in request.outstanding(self.usage.used))
        return [*direct, *self.usage.asks]

    def demand(self, entry: LedgerEntry) -> Demand:
        # The webhook may know of admissions that the report does not show yet.
        admitted = lowest(highest(*(request.used for request in self.requests)), entry.hold)
        kept = highest(self._use_with_replacements(entry.hold), IN_EVERY_NAMESPACE)
        reserved = total(entry.reserved.values())
        return Demand(entry.goal, highest(self.used, admitted), reserved, self.asks, kept)

    def _use_with_replacements(self, hold: Amounts) -> Amounts:
        """The use after as many replacements as the hold has room for, in whole pods.

        Room for part of a pod admits nothing, and another slot may be able to use it.
        """
        kept, used = exceeding(self.usage.kept, self.used), self.used
        missing = {name: kept[name].milli - used.get(name, ZERO).milli for name in kept}
        if not (count := missing.get("pods", 0) // 1000):
            return lowest(kept, hold)
        room = {name: hold.get(name, ZERO).milli - used.get(name, ZERO).milli for name in kept}
        left_out = count - max(
            0, min(count, *(room[name] * count // missing[name] for name in kept))
        )
        return {name: kept[name] - Quantity(missing[name] * left_out // count) for name in kept}


Observations = Mapping[SlotKey, SlotObservation]


def new_ledger(
    tenant_uid: str, epoch: int, *, empty: Collection[SlotKey], awaited: Collection[SlotKey]
) -> LedgerSpec:
    """A new ledger. `empty` slots need no survey. No share grows until `awaited` ones confirm."""
    fence = Fence(epoch=epoch)
    entries = {slot: LedgerEntry(fence=fence, target={}) for slot in empty}
    return LedgerSpec(tenant_uid=tenant_uid, fence=fence, entries=entries, awaited=list(awaited))


def rebalance(
    quota: Quota, ledger: LedgerSpec, observations: Observations, *, is_quiet: bool = True
) -> LedgerSpec:
    """Take one step: apply the receipts, set the goals, lower targets, and raise those that fit.

    `is_quiet` is false while the quota webhook keeps asking for quota. Spare quota is then not
    spread to empty slots, since the next request would have to collect it from all of them again.
    """
    ledger = _with_current_slots(ledger, observations)
    fence = ledger.fence.but(sequence=ledger.fence.sequence + 1)
    entries = {
        slot: _with_report(quota, entry, observations[slot], fence)
        for slot, entry in ledger.entries.items()
    }
    awaited = [slot for slot in ledger.awaited if slot in entries]
    awaited = [slot for slot in awaited if _is_awaited(entries[slot], observations[slot])]
    surveyed = [slot for slot, entry in entries.items() if entry.target is not None]
    states = {slot: observations[slot].state for slot in surveyed}
    basis = digest([quota.document(), states])

    goals = _goals(quota, entries, observations, afresh=basis != ledger.basis, is_quiet=is_quiet)
    entries = {slot: _with_goal(entry, goals.get(slot), fence) for slot, entry in entries.items()}
    surveying = any(
        entry.target is None and not observations[slot].is_stuck(entry)
        for slot, entry in entries.items()
    )
    if not (awaited or surveying):
        entries = _with_raised_targets(quota, entries, observations, fence)
    if not any(entry.fence == fence for entry in entries.values()):
        fence = ledger.fence
    return ledger.but(fence=fence, entries=entries, awaited=awaited, basis=basis)


def tied_up(ledger: LedgerSpec, observations: Observations) -> dict[SlotKey, Amounts]:
    """The part of the budget that cannot be taken from each slot: its use and reservations.

    A slot that is stuck, or is no longer active, ties up its whole hold.
    """
    return {
        slot: highest(entry.hold, observed.used)
        if observed.state != "Active" or observed.is_stuck(entry)
        else highest(total([observed.used, *entry.reserved.values()]), observed.usage.kept)
        for slot, entry in ledger.entries.items()
        if not entry.lent and (observed := observations.get(slot))
    }


def _with_current_slots(ledger: LedgerSpec, observations: Observations) -> LedgerSpec:
    """Add and drop entries to match the slots, and begin a new epoch if a member is ahead."""
    entries = {slot: entry for slot, entry in ledger.entries.items() if slot in observations}
    reported = (observed.usage.receipt for observed in observations.values())
    found = [receipt.found for receipt in reported if receipt and receipt.found]
    epoch = max((fence.epoch for fence in found), default=0) + 1
    receipts = (observations[slot].receipt(entry) for slot, entry in entries.items())
    if any(receipt and receipt.state == "Superseded" for receipt in receipts):
        # A member is ahead of us, so this ledger is an old copy, and none of its holds is true.
        ledger = ledger.but(entries=entries).in_new_epoch(max(epoch, ledger.fence.epoch + 1))
        entries = dict(ledger.entries)
    elif any(fence > ledger.fence for fence in found):
        ledger = ledger.but(fence=Fence(epoch=epoch))

    active = (slot for slot, observed in observations.items() if observed.state == "Active")
    if new := [slot for slot in active if slot not in entries]:
        ledger = ledger.but(fence=ledger.fence.but(sequence=ledger.fence.sequence + 1))
        entries |= dict.fromkeys(new, LedgerEntry(fence=ledger.fence))
    return ledger.but(entries={slot: entries[slot] for slot in observations if slot in entries})


def _with_report(
    quota: Quota, entry: LedgerEntry, observed: SlotObservation, fence: Fence
) -> LedgerEntry:
    """Update an entry from its slot's report. `fence` is given to it if the member must answer."""
    receipt = observed.receipt(entry)
    used = resources.only(observed.used, quota.hard)
    if entry.lent != observed.written_off:
        entry = entry.but(lent=observed.written_off)
    if entry.target is None:
        if receipt is None or receipt.state != "Surveyed":
            return entry
        enforced = used | observed.usage.granted
        target = {name: enforced.get(name, ZERO) for name in quota.hard}
        return entry.but(fence=fence, target=target, draining=exceeding(used, target))

    if exceeding(used, entry.hold):
        draining = exceeding(highest(entry.hold, used), entry.target)
        return entry.but(fence=fence, draining=draining, counted_at=None)
    if entry.counted_at is not None:
        # A fall in the reported use may be a miscount, so ask for a new receipt with a true count.
        has_fallen = exceeding(entry.counted_at, used).keys() & entry.draining.keys()
        return entry.but(fence=fence, counted_at=None) if has_fallen else entry
    if entry.draining and receipt and receipt.state == "Enforced" and receipt.counted is not None:
        draining = exceeding(highest(used, receipt.counted), entry.target)
        return entry.but(draining=draining, counted_at=used if draining else None)
    return entry


def _is_awaited(entry: LedgerEntry, observed: SlotObservation) -> bool:
    # A namespace that is not the tenant's will never confirm anything.
    is_foreign = observed.failing and observed.usage.uid is None
    return not (observed.enforces(entry) or entry.lent or is_foreign)


def _goals(
    quota: Quota,
    entries: Mapping[SlotKey, LedgerEntry],
    observations: Observations,
    *,
    afresh: bool,
    is_quiet: bool,
) -> dict[SlotKey, Amounts]:
    """The goal of each slot whose share may change. The holds of the others are set aside."""
    demands, set_aside, emptied = {}, {}, {}
    for slot, entry in entries.items():
        observed = observations[slot]
        if entry.lent or entry.target is None:
            continue
        if observed.state == "Active" and not (quota.is_dynamic and observed.is_stuck(entry)):
            demands[slot] = observed.demand(entry)
            continue
        set_aside[slot] = entry.hold
        if observed.state == "Retained" and observed.usage.vacant and observed.reachable:
            emptied[slot] = lowest(entry.target, dict.fromkeys(entry.target, ZERO) | observed.used)
    tied = by_cluster(set_aside)
    return allocate(quota, demands, tied, afresh=afresh, tops_up_empty_slots=is_quiet) | emptied


def _with_goal(entry: LedgerEntry, goal: Amounts | None, fence: Fence) -> LedgerEntry:
    """Lower the target to the goal at once. A rise is only recorded as `promised`."""
    if goal is None or entry.target is None:
        return entry.but(promised={}) if entry.promised else entry
    target = {name: min(amount, entry.target.get(name, ZERO)) for name, amount in goal.items()}
    return _with_target(entry.but(promised=goal), target, fence)


def _with_target(entry: LedgerEntry, target: Amounts, fence: Fence) -> LedgerEntry:
    promised = exceeding(entry.promised, target)
    if target == entry.target:
        return entry.but(promised=promised)
    draining = resources.only(exceeding(entry.hold, target), target)
    return entry.but(
        fence=fence, target=target, promised=promised, draining=draining, counted_at=None
    )


def _with_raised_targets(
    quota: Quota, entries: dict[SlotKey, LedgerEntry], observations: Observations, fence: Fence
) -> dict[SlotKey, LedgerEntry]:
    """Raise targets toward their goals as far as the holds allow, first where something waits."""
    waiting = [slot for slot, entry in entries.items() if entry.promised]
    if not waiting:
        return entries
    entries = dict(entries)
    held = by_cluster({slot: entry.hold for slot, entry in entries.items() if not entry.lent})
    more_is_coming = any(
        entry.draining and entry.counted_at is None and not observations[slot].is_stuck(entry)
        for slot, entry in entries.items()
    )
    waiting.sort(key=lambda slot: not (observations[slot].asks or entries[slot].reserved))
    for slot in waiting:
        entry, observed, cluster = entries[slot], observations[slot], cluster_of(slot)
        grown = _with_target(entry, _affordable_target(quota, entry, cluster, held), fence)
        more = {name: amount - entry.hold[name] for name, amount in grown.hold.items()}
        held[cluster] = total([held[cluster], more])
        # Each change of a quota takes time, so a part is granted early only if it admits something.
        if not (more_is_coming and grown.promised) or _admits_more(entry, grown, observed):
            entries[slot] = grown
    return entries


def _admits_more(before: LedgerEntry, after: LedgerEntry, observed: SlotObservation) -> bool:
    """Whether something that is waiting fits the new target, and did not fit the old one."""
    demand = observed.demand(before)

    def fits(size: Amounts, entry: LedgerEntry) -> bool:
        needed, target = total([demand.used, size]), entry.target or {}
        return all(needed[name] <= target[name] for name in size.keys() & target.keys())

    sizes = [demand.reserved, *(ask.each for ask in demand.asks)]
    return any(fits(size, after) and not fits(size, before) for size in sizes)


def _affordable_target(
    quota: Quota, entry: LedgerEntry, cluster: str, held: Mapping[str, Amounts]
) -> Amounts:
    """The target that comes nearest to the goal within the budget and the cluster's max."""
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
        # CPU without memory admits no pod, so such resources are raised together or not at all.
        if ZERO not in raised.values():
            target |= raised
    return target
