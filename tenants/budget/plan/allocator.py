"""Where the budget ought to be. A pure function; the ledger decides when it may get there.

The budget goes, in this order, to: minimums; what is in use, and what ended pods used that are
being replaced; reservations; new demand, fairly by weight; and room for a rolling update. The rest
is spread. Last, shares that are good enough are left as they are.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from federation.model.quantity import ZERO, Amounts, Quantity, exceeding
from tenants.budget.plan import resources
from tenants.budget.plan.extended import extended_among
from tenants.budget.plan.pool import Claimant, Pool, level
from tenants.kinds.ledger import Place, cluster_of
from tenants.kinds.quota import Quota
from tenants.kinds.report import QuotaAsk

_SURGE = 3
"""A busy slot is offered a third more than it uses, or room for one more of its objects."""
_CRAMPED = 8
"""With less than an eighth to spare, it takes what lies idle elsewhere."""

Steps = dict[Place, int]


@dataclass(frozen=True)
class Demand:
    """What one slot has and needs."""

    goal: Amounts = field(default_factory=dict)
    used: Amounts = field(default_factory=dict)
    reserved: Amounts = field(default_factory=dict)
    asks: Sequence[QuotaAsk] = ()
    kept: Amounts = field(default_factory=dict)
    """What it will use again once its ended pods are replaced."""


def allocate(
    quota: Quota,
    demands: Mapping[Place, Demand],
    tied_up: Mapping[str, Amounts] | None = None,
    *,
    afresh: bool = True,
    tops_up_empty_slots: bool = True,
) -> dict[Place, Amounts]:
    """A goal for each slot. With what is tied up in each cluster, they stay within the budget."""
    if not quota.is_dynamic:
        demands, afresh = dict.fromkeys(demands, Demand()), True
    families = resources.families(quota.hard)
    lines: dict[str, _Line] = {}
    for family in families:
        order = _by_seniority(quota, family, demands)
        lines |= {name: _Line(quota, name, order, tied_up or {}) for name in family}
    _serve_needs(lines, demands)

    goals: dict[Place, Amounts] = {where: {} for where in demands}
    for family in families:
        kin = [lines[name] for name in family]
        ideal, takers = _ideal(kin)
        deserving = [
            where
            for where in demands
            if tops_up_empty_slots or any(line.pool.shares[where] for line in kin)
        ]
        for line, shares in zip(
            kin, ideal if afresh else _steadied(kin, ideal, takers, deserving), strict=True
        ):
            for where, steps in shares.items():
                goals[where][line.name] = Quantity(steps * line.step, quota.hard[line.name].binary)
    return goals


class _Line:
    """One line of the budget, in whole steps."""

    def __init__(
        self,
        quota: Quota,
        name: str,
        demands: Mapping[Place, Demand],
        tied_up: Mapping[str, Amounts],
    ) -> None:
        self.name = name
        self.step = resources.step(quota, name, len(demands))
        self.used = {where: self.steps(it.used) for where, it in demands.items()}
        self.kept = {at: max(self.used[at], self.steps(it.kept)) for at, it in demands.items()}
        self.goals = {
            where: it.goal.get(name, ZERO).milli // self.step for where, it in demands.items()
        }
        self.average = {where: self._average(it.used) for where, it in demands.items()}
        """The size of one of the objects in a slot, if the budget counts them."""
        self.pool = self._pool(quota, list(demands), tied_up)
        """Holds what each slot needs, once that is served."""
        self.pool.fill({where: self.steps(quota.floor_of(where)) for where in demands})
        self.exists = quota.hard[name] > ZERO

    def steps(self, amounts: Amounts) -> int:
        return -(-amounts.get(self.name, ZERO).milli // self.step)

    def comfortable(self) -> Steps:
        needs = self.pool.shares.items()
        return {where: need + max(-(-need // _SURGE), self.average[where]) for where, need in needs}

    def uncramped(self, where: Place) -> int:
        need = self.pool.shares[where]
        return need + max(need // _CRAMPED, self.average[where])

    def _average(self, used: Amounts) -> int:
        family = resources.family_of(self.name)
        for name, count in used.items():
            if count.milli and resources.is_count(name) and resources.family_of(name) == family:
                return -(-self.steps(used) * 1000 // count.milli)
        return 0

    def _pool(self, quota: Quota, places: list[Place], tied_up: Mapping[str, Amounts]) -> Pool:
        budget = max(0, quota.unspent(tied_up)[self.name].milli // self.step)
        clusters = list(dict.fromkeys(map(cluster_of, places)))

        def beyond_ties(cluster: str, bound: Amounts) -> int:
            extra = self.steps(quota.terms(cluster).extra)
            return max(0, self.steps(bound) + extra - self.steps(tied_up.get(cluster, {})))

        extras = [beyond_ties(cluster, {}) for cluster in clusters]
        size = budget + sum(extras)
        # The minimums fit in the budget, but perhaps not in what is left of it.
        minimums = [
            Claimant(extra, beyond_ties(cluster, quota.terms(cluster).floor), 1, extra)
            for cluster, extra in zip(clusters, extras, strict=True)
        ]
        bounds, running = {}, Counter[str]()
        for where, kept in self.kept.items():
            running[cluster_of(where)] += kept
        for cluster, extra, low in zip(clusters, extras, level(size, minimums), strict=True):
            most, weight = quota.terms(cluster).max, quota.weight_of(cluster)
            high = beyond_ties(cluster, most) if self.name in most else size
            if not weight:
                high = max(low, min(high, running[cluster]))
            bounds[cluster] = Claimant(low, high, max(1, weight), extra)
        return Pool(size, bounds, places)


def _by_seniority(
    quota: Quota, family: Sequence[str], demands: Mapping[Place, Demand]
) -> dict[Place, Demand]:
    """What does not divide stays with those who use it, or else with those who have it."""

    def part(amounts: Amounts) -> float:
        return sum(amounts.get(name, ZERO).milli / (quota.hard[name].milli or 1) for name in family)

    return dict(sorted(demands.items(), key=lambda it: (-part(it[1].used), -part(it[1].goal))))


def _serve_needs(lines: Mapping[str, _Line], demands: Mapping[Place, Demand]) -> None:
    needs: dict[str, Steps] = {}
    for name, line in lines.items():
        needs[name] = {at: line.used[at] + line.steps(it.reserved) for at, it in demands.items()}
        line.pool.fill(line.used)
        # What a slot uses beyond its share is not free until those pods have ended.
        line.pool.withhold(sum(max(0, it - line.pool.shares[at]) for at, it in line.used.items()))
        line.pool.fill(line.kept)
        line.pool.fill(needs[name])
    _serve_asks(lines, demands, needs)


def _serve_asks(
    lines: Mapping[str, _Line], demands: Mapping[Place, Demand], needs: Mapping[str, Steps]
) -> None:
    """Only whole objects are paid for, since half a pod is worth nothing."""

    def fitting(where: Place, size: dict[str, int], most: Callable[[str, Place], int]) -> int:
        counts = ((most(name, where) - needs[name][where]) // each for name, each in size.items())
        return max(0, min(counts))

    def with_all_that_is_free(name: str, where: Place) -> int:
        return lines[name].pool.shares[where] + lines[name].pool.room(where)

    def grant(where: Place, size: dict[str, int], count: int) -> int:
        for name, each in size.items():
            needs[name][where] += each * count
            lines[name].pool.give(where, needs[name][where])
        return count

    # An object that cannot be paid for must claim no part of what others could use.
    asks = [
        (where, size, count)
        for where, demand in demands.items()
        for ask in demand.asks
        if (size := _size(lines, ask))
        and (count := min(ask.count, fitting(where, size, with_all_that_is_free)))
    ]
    fair: dict[str, Steps] = {}
    for name, line in lines.items() if asks else ():
        wants, trial = dict(needs[name]), line.pool.copy()
        for where, size, count in asks:
            wants[where] += size.get(name, 0) * count
        trial.fill(wants)
        fair[name] = trial.shares

    left = [
        count - grant(where, size, min(count, fitting(where, size, lambda it, at: fair[it][at])))
        for where, size, count in asks
    ]
    for (where, size, _), count in zip(asks, left, strict=True):
        grant(where, size, min(count, fitting(where, size, with_all_that_is_free)))


def _size(lines: Mapping[str, _Line], ask: QuotaAsk) -> dict[str, int]:
    """An object needs some of each resource of its family, even if we do not know how much."""
    if extended_among(exceeding(ask.each, {})) - extended_among(lines):
        return {}  # It needs what the budget does not name, so no share would get it admitted.
    families = set(map(resources.family_of, ask.each))
    at_least = {
        name: 1
        for name, line in lines.items()
        if line.exists and name not in ask.each and resources.family_of(name) in families
    }
    return at_least | {name: it for name, line in lines.items() if (it := line.steps(ask.each))}


def _ideal(family: Sequence[_Line]) -> tuple[list[Steps], list[Place]]:
    """The best shares of each resource, and the slots that have some of every one."""
    takers = everybody = list(family[0].pool.shares)
    while True:
        pools = [line.pool.copy() for line in family]
        for line, pool in zip(family, pools, strict=True):
            comfortable = line.comfortable()
            pool.fill({where: comfortable[where] for where in takers}, line.pool.shares)
            pool.spread(takers, line.pool.shares)
        needed = [pool.shares for line, pool in zip(family, pools, strict=True) if line.exists]
        viable = [where for where in takers if all(shares[where] for shares in needed)]
        if len(viable) in (0, len(takers)):
            break
        takers = viable
    for line, pool in zip(family, pools, strict=True):
        pool.spread(everybody, line.pool.shares)
    return [pool.shares for pool in pools], takers


def _steadied(
    family: Sequence[_Line], ideal: Sequence[Steps], takers: list[Place], deserving: list[Place]
) -> list[Steps]:
    """The hysteresis: a slot is topped up once it has less than half the room that it could have.

    It is paid for by as few slots as possible, the richest first, and they keep three quarters.
    """
    lines = list(zip(family, ideal, strict=True))
    short = {where for line, best in lines for where in _short(line, best)} & set(deserving)

    def wealth(where: Place) -> float:
        return sum(line.goals[where] / (best[where] or 0.5) for line, best in lines)

    poorest_first, steadied = sorted(takers, key=wealth), []
    for line, best in lines:
        pool, needs = line.pool.copy(), line.pool.shares
        for where, need in needs.items():
            # Enough that it is not short in its turn, or the two would rob each other for good.
            enough = max(best[where] - (best[where] - need) // 4, line.uncramped(where))
            kept = min(line.goals[where], best[where], enough)
            pool.give(where, best[where] if where in short else kept)
        for where in poorest_first:
            pool.give(where, line.goals[where])
        pool.fill(best, needs)
        pool.spread(takers, needs)
        pool.spread(list(needs), needs)
        steadied.append(pool.shares)
    return steadied


def _short(line: _Line, best: Steps) -> list[Place]:
    comfortable = line.comfortable()
    lies_idle = any(goal > max(best[at], comfortable[at]) for at, goal in line.goals.items())
    return [
        where
        for where, need in line.pool.shares.items()
        if 2 * (line.goals[where] - need) < best[where] - need
        or (
            lies_idle
            and line.goals[where] < best[where]
            and line.goals[where] < line.uncramped(where)
        )
    ]
