"""Deciding how much of a tenant's budget each slot ought to have. No I/O.

A slot is one namespace on one cluster. Its share is the part of the budget that its ResourceQuota
allows. The result is a goal for each share, and the goals never add up to more than the budget. The
caller is the hub's quota ledger, which then decides how soon each slot may safely reach its goal.

Each resource is handed out from a pool, in rounds. A share only rises from one round to the next,
so an earlier round has priority:

1. The minimums that the Tenant states.
2. What is in use, and what the replacements of ended pods will need.
3. What the hub's scheduler has reserved for Workloads that it is placing.
4. Asks: objects that were refused for lack of quota. They are granted whole, fairly by weight.
5. Headroom for a rolling update, in the slots where something runs.
6. All the rest, by the clusters' weights, so that no quota lies unused.

The first four rounds give a slot its need, and all six give its ideal share. Every change of a
share costs writes to a member, so a slot keeps its present goal while that is near enough to ideal.

Amounts are whole numbers of steps, such as 1m of CPU or 1Mi of memory. Resources that every object
needs together, such as CPU and memory, are a family. Spare quota goes only to slots that can get
some of each resource of the family, since anything less would admit nothing.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from federation.model.quantity import ZERO, Amounts, Quantity, exceeding
from tenants.budget.plan import resources
from tenants.budget.plan.extended import extended_among
from tenants.budget.plan.pool import Claimant, Pool, water_fill
from tenants.kinds.ledger import SlotKey, cluster_of
from tenants.kinds.quota import Quota
from tenants.kinds.report import QuotaAsk

_HEADROOM_DIVISOR = 3
"""A slot's headroom is a third of its need, or one more of its objects if that is more."""
_LEAST_HEADROOM_DIVISOR = 8
"""A slot with less than an eighth of its need to spare takes quota that is idle elsewhere."""

Steps = dict[SlotKey, int]


@dataclass(frozen=True)
class Demand:
    """What one slot has and needs."""

    goal: Amounts = field(default_factory=dict)
    used: Amounts = field(default_factory=dict)
    reserved: Amounts = field(default_factory=dict)
    asks: Sequence[QuotaAsk] = ()
    kept: Amounts = field(default_factory=dict)
    """What the slot will use again once its ended pods are replaced."""


Demands = Mapping[SlotKey, Demand]


def allocate(
    quota: Quota,
    demands: Demands,
    tied_up: Mapping[str, Amounts] | None = None,
    *,
    afresh: bool = True,
    tops_up_empty_slots: bool = True,
) -> dict[SlotKey, Amounts]:
    """A goal for each slot.

    `tied_up` is, by cluster, what slots outside `demands` have and cannot give back. With `afresh`,
    the present goals are ignored, and every slot gets its ideal share. Without
    `tops_up_empty_slots`, no quota is taken from other slots for one that needs nothing.
    """
    if not quota.is_dynamic:
        demands, afresh = dict.fromkeys(demands, Demand()), True
    families = resources.families(quota.hard)
    by_name: dict[str, _Resource] = {}
    for family in families:
        order = _in_tie_break_order(quota, family, demands)
        by_name |= {name: _Resource(quota, name, order, tied_up or {}) for name in family}
    _serve_needs(by_name, demands)

    goals: dict[SlotKey, Amounts] = {slot: {} for slot in demands}
    for family in families:
        related = [by_name[name] for name in family]
        ideal, recipients = _ideal_shares(related)
        may_top_up = [
            slot
            for slot in demands
            if tops_up_empty_slots or any(resource.pool.shares[slot] for resource in related)
        ]
        chosen = ideal if afresh else _with_hysteresis(related, ideal, recipients, may_top_up)
        for name, shares in zip(family, chosen, strict=True):
            for slot, steps in shares.items():
                goals[slot][name] = Quantity(steps * by_name[name].step, quota.hard[name].binary)
    return goals


class _Resource:
    """One resource of the budget, and the slots' figures for it in whole steps."""

    def __init__(
        self, quota: Quota, name: str, demands: Demands, tied_up: Mapping[str, Amounts]
    ) -> None:
        self.name = name
        self.step = resources.step(quota, name, len(demands))
        self.used = {slot: self.steps(demand.used) for slot, demand in demands.items()}
        self.kept = {slot: max(self.used[slot], self.steps(demands[slot].kept)) for slot in demands}
        goals = {slot: demand.goal.get(name, ZERO) for slot, demand in demands.items()}
        self.goals = {slot: goal.milli // self.step for slot, goal in goals.items()}
        self.average = {
            slot: self._average_object_size(demand.used) for slot, demand in demands.items()
        }
        """The size of one of the objects in a slot, if the budget counts them."""
        self.pool = self._pool(quota, list(demands), tied_up)
        """After `_serve_needs`, its shares are the slots' needs."""
        self.pool.fill({slot: self.steps(quota.floor_of(slot)) for slot in demands})
        self.is_nonzero = quota.hard[name] > ZERO

    def steps(self, amounts: Amounts) -> int:
        """This resource's amount, rounded up."""
        return -(-amounts.get(self.name, ZERO).milli // self.step)

    def with_headroom(self) -> Steps:
        return {
            slot: need + max(-(-need // _HEADROOM_DIVISOR), self.average[slot])
            for slot, need in self.pool.shares.items()
        }

    def with_least_headroom(self, slot: SlotKey) -> int:
        need = self.pool.shares[slot]
        return need + max(need // _LEAST_HEADROOM_DIVISOR, self.average[slot])

    def _average_object_size(self, used: Amounts) -> int:
        family = resources.family_of(self.name)
        for name, count in used.items():
            if count.milli and resources.is_count(name) and resources.family_of(name) == family:
                return -(-self.steps(used) * 1000 // count.milli)
        return 0

    def _pool(self, quota: Quota, slots: list[SlotKey], tied_up: Mapping[str, Amounts]) -> Pool:
        budget = max(0, quota.unspent(tied_up)[self.name].milli // self.step)
        clusters = list(dict.fromkeys(map(cluster_of, slots)))

        def not_tied_up(cluster: str, bound: Amounts) -> int:
            """A cluster's bound plus its `extra` on top of the budget, less what is tied up."""
            extra = self.steps(quota.terms(cluster).extra)
            return max(0, self.steps(bound) + extra - self.steps(tied_up.get(cluster, {})))

        extras = [not_tied_up(cluster, {}) for cluster in clusters]
        size = budget + sum(extras)
        # The minimums fit in the budget, but perhaps not in what is left of it.
        minimums = [
            Claimant(extra, not_tied_up(cluster, quota.terms(cluster).floor), 1, extra)
            for cluster, extra in zip(clusters, extras, strict=True)
        ]
        bounds, running = {}, Counter[str]()
        for slot, kept in self.kept.items():
            running[cluster_of(slot)] += kept
        for cluster, extra, low in zip(clusters, extras, water_fill(size, minimums), strict=True):
            most, weight = quota.terms(cluster).max, quota.weight_of(cluster)
            high = not_tied_up(cluster, most) if self.name in most else size
            if not weight:
                high = max(low, min(high, running[cluster]))
            bounds[cluster] = Claimant(low, high, max(1, weight), extra)
        return Pool(size, bounds, slots)


def _in_tie_break_order(quota: Quota, family: Sequence[str], demands: Demands) -> Demands:
    """Sort the slots for tie-breaking: an odd step goes to one that uses most, or else has most."""

    def part(amounts: Amounts) -> float:
        return sum(amounts.get(name, ZERO).milli / (quota.hard[name].milli or 1) for name in family)

    order = sorted(demands, key=lambda slot: (-part(demands[slot].used), -part(demands[slot].goal)))
    return {slot: demands[slot] for slot in order}


def _serve_needs(by_name: Mapping[str, _Resource], demands: Demands) -> None:
    """Rounds 2 to 4."""
    needs: dict[str, Steps] = {}
    for name, resource in by_name.items():
        pool, used = resource.pool, resource.used
        needs[name] = {slot: used[slot] + resource.steps(demands[slot].reserved) for slot in used}
        pool.fill(used)
        # What a slot uses beyond its share is not free until those pods have ended.
        pool.withhold(sum(max(0, used[slot] - pool.shares[slot]) for slot in used))
        pool.fill(resource.kept)
        pool.fill(needs[name])
    _serve_asks(by_name, demands, needs)


def _serve_asks(
    by_name: Mapping[str, _Resource], demands: Demands, needs: Mapping[str, Steps]
) -> None:
    """Grant asks in whole objects, since room for half a pod admits nothing.

    Each slot first gets as many as fit in its fair part. What that leaves is then given in order.
    """

    def fitting(slot: SlotKey, size: dict[str, int], most: Callable[[str, SlotKey], int]) -> int:
        counts = ((most(name, slot) - needs[name][slot]) // steps for name, steps in size.items())
        return max(0, min(counts))

    def with_all_that_is_free(name: str, slot: SlotKey) -> int:
        return by_name[name].pool.shares[slot] + by_name[name].pool.room(slot)

    def grant(slot: SlotKey, size: dict[str, int], count: int) -> int:
        for name, steps in size.items():
            needs[name][slot] += steps * count
            by_name[name].pool.give(slot, needs[name][slot])
        return count

    # An object that can never fit must not get a fair part, which others could have used.
    asks = [
        (slot, size, count)
        for slot, demand in demands.items()
        for ask in demand.asks
        if (size := _size_in_steps(by_name, ask))
        and (count := min(ask.count, fitting(slot, size, with_all_that_is_free)))
    ]
    fair: dict[str, Steps] = {}
    for name, resource in by_name.items() if asks else ():
        wants, scratch = dict(needs[name]), resource.pool.copy()
        for slot, size, count in asks:
            wants[slot] += size.get(name, 0) * count
        scratch.fill(wants)
        fair[name] = scratch.shares

    def fair_part(name: str, slot: SlotKey) -> int:
        return fair[name][slot]

    left = [
        count - grant(slot, size, min(count, fitting(slot, size, fair_part)))
        for slot, size, count in asks
    ]
    for (slot, size, _), count in zip(asks, left, strict=True):
        grant(slot, size, min(count, fitting(slot, size, with_all_that_is_free)))


def _size_in_steps(by_name: Mapping[str, _Resource], ask: QuotaAsk) -> dict[str, int]:
    """One object's size in steps. It needs at least one step of each resource of its family."""
    if extended_among(exceeding(ask.each, {})) - extended_among(by_name):
        return {}  # It needs what the budget does not name, so no share would get it admitted.
    families = set(map(resources.family_of, ask.each))
    at_least = {
        name: 1
        for name, resource in by_name.items()
        if resource.is_nonzero and name not in ask.each and resources.family_of(name) in families
    }
    return at_least | {name: steps for name in by_name if (steps := by_name[name].steps(ask.each))}


def _ideal_shares(family: Sequence[_Resource]) -> tuple[list[Steps], list[SlotKey]]:
    """Rounds 5 and 6. Returns each resource's ideal shares, and the slots that get spare quota."""
    recipients = all_slots = list(family[0].pool.shares)
    while True:
        pools = [resource.pool.copy() for resource in family]
        for resource, pool in zip(family, pools, strict=True):
            with_headroom = resource.with_headroom()
            pool.fill({slot: with_headroom[slot] for slot in recipients}, resource.pool.shares)
            pool.spread(recipients, resource.pool.shares)
        pairs = zip(family, pools, strict=True)
        needed = [pool.shares for resource, pool in pairs if resource.is_nonzero]
        viable = [slot for slot in recipients if all(shares[slot] for shares in needed)]
        if len(viable) in (0, len(recipients)):
            break
        recipients = viable
    for resource, pool in zip(family, pools, strict=True):
        pool.spread(all_slots, resource.pool.shares)
    return [pool.shares for pool in pools], recipients


def _with_hysteresis(
    family: Sequence[_Resource],
    ideal: Sequence[Steps],
    recipients: list[SlotKey],
    may_top_up: list[SlotKey],
) -> list[Steps]:
    """Keep the present goals, except that slots which are short are raised to their ideal.

    That is taken from as few slots as possible, first from those that are furthest above their
    ideal. Each of them keeps at least three quarters of its ideal spare quota.
    """
    pairs = list(zip(family, ideal, strict=True))
    short = {slot for pair in pairs for slot in _short_slots(*pair)} & set(may_top_up)

    def goal_over_ideal(slot: SlotKey) -> float:
        return sum(resource.goals[slot] / (best[slot] or 0.5) for resource, best in pairs)

    lowest_first, result = sorted(recipients, key=goal_over_ideal), []
    for resource, best in pairs:
        pool, needs = resource.pool.copy(), resource.pool.shares
        for slot, need in needs.items():
            # Leave a donor enough not to be short itself, or quota would move back and forth.
            enough = max(best[slot] - (best[slot] - need) // 4, resource.with_least_headroom(slot))
            kept = min(resource.goals[slot], best[slot], enough)
            pool.give(slot, best[slot] if slot in short else kept)
        for slot in lowest_first:
            pool.give(slot, resource.goals[slot])
        pool.fill(best, needs)
        pool.spread(recipients, needs)
        pool.spread(list(needs), needs)
        result.append(pool.shares)
    return result


def _short_slots(resource: _Resource, best: Steps) -> list[SlotKey]:
    """The slots with under half their ideal spare, or nearly full while quota is idle elsewhere."""
    goals, with_headroom = resource.goals, resource.with_headroom()
    lies_idle = any(goal > max(best[slot], with_headroom[slot]) for slot, goal in goals.items())
    return [
        slot
        for slot, need in resource.pool.shares.items()
        if 2 * (goals[slot] - need) < best[slot] - need
        or (lies_idle and goals[slot] < min(best[slot], resource.with_least_headroom(slot)))
    ]
