"""Adding up intervals of use into hourly and daily totals, without rounding. No I/O.

An interval is a time during which one namespace's use and its prices stayed the same. A bucket has
the totals of one tenant for one hour or one day, and is what the hub stores.

Times are milliseconds since 1970, and use is in thousandths of a unit, so every sum is an integer.
For example, 2 CPUs for half an hour are 2,000 * 1,800,000, which `in_hours` makes 1 core-hour.
"""

import json
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple, Self

from federation.model.quantity import Amounts
from federation.model.quota_names import is_bytes

HOUR = 3_600_000
DAY = 24 * HOUR


class Scale(NamedTuple):
    """The size of a bucket: an hour or a day."""

    name: str
    length: int
    kept: int
    """For how long its buckets are kept."""

    def floor(self, time: int) -> int:
        return time - time % self.length

    def oldest(self, now: int) -> int:
        return now - self.kept - (now - self.kept) % DAY


HOURS = Scale("hour", HOUR, kept=7 * DAY)
DAYS = Scale("day", DAY, kept=397 * DAY)
"""Days are kept for the longest that 13 months can be."""


class UsageKey(NamedTuple):
    """Whose use it is. Labels are part of it, so that changing one does not rewrite the past."""

    tenant: str
    uid: str
    cluster: str
    namespace: str
    labels: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Rate:
    """What a namespace uses at one moment, and the price of each resource for an hour."""

    used: Amounts
    prices: Mapping[str, str] = field(default_factory=dict)
    is_estimate: bool = False
    """The present use is not known, and this is the last that was reported."""


class Interval(NamedTuple):
    point: UsageKey
    rate: Rate
    start: int
    end: int


def in_hours(resource: str, amount: int) -> Fraction:
    """Core-hours, GiB-hours or object-hours."""
    return Fraction(amount, 1000 * HOUR * (1024**3 if is_bytes(resource) else 1))


@dataclass
class UsageTotals:
    used: Counter[str] = field(default_factory=Counter)
    cost: Fraction = Fraction()
    observed: int = 0
    """The time for which use is known."""
    gap: int = 0
    """The time for which use is unknown. It is not in `used` or `cost`."""
    estimated: Counter[str] = field(default_factory=Counter)
    """The use in the gaps, had it stayed as it was last known."""
    estimated_cost: Fraction = Fraction()

    def add(self, other: "UsageTotals") -> None:
        self.used.update(other.used)
        self.cost += other.cost
        self.observed += other.observed
        self.gap += other.gap
        self.estimated.update(other.estimated)
        self.estimated_cost += other.estimated_cost

    @classmethod
    def of(cls, rate: Rate, length: int) -> Self:
        used = Counter({name: amount.milli * length for name, amount in rate.used.items()})
        prices = rate.prices.items()
        costs = (in_hours(name, used[name]) * Fraction(price) for name, price in prices)
        cost = sum(costs, Fraction())
        if rate.is_estimate:
            return cls(gap=length, estimated=used, estimated_cost=cost)
        return cls(used, cost, observed=length)


@dataclass
class Bucket:
    """One tenant's hour or day."""

    through: int = 0
    """Use before this time is not added again, so a write that is repeated counts once."""
    tallies: dict[UsageKey, UsageTotals] = field(default_factory=dict)

    def add(self, intervals: Iterable[Interval]) -> None:
        known = self.through
        for point, rate, start, end in intervals:
            if end > known:
                tally = UsageTotals.of(rate, end - max(start, known))
                self.tallies.setdefault(point, UsageTotals()).add(tally)
                self.through = max(self.through, end)

    def encode(self) -> bytes:
        rows = [
            [point, tally.used, str(tally.cost), tally.observed, tally.gap]
            + ([tally.estimated, str(tally.estimated_cost)] if tally.estimated else [])
            for point, tally in self.tallies.items()
        ]
        # The standard library's JSON, since these integers outgrow 64 bits.
        return zlib.compress(json.dumps([self.through, rows], separators=(",", ":")).encode())

    @classmethod
    def decode(cls, stored: bytes) -> Self:
        through, rows = json.loads(zlib.decompress(stored))
        bucket = cls(through)
        for (tenant, uid, cluster, namespace, labels), used, cost, observed, gap, *more in rows:
            point = UsageKey(tenant, uid, cluster, namespace, tuple(map(tuple, labels)))
            estimated, estimated_cost = more or ({}, 0)
            estimate = Counter(estimated), Fraction(estimated_cost)
            tally = UsageTotals(Counter(used), Fraction(cost), observed, gap, *estimate)
            bucket.tallies[point] = tally
        return bucket


def split_into_buckets(
    intervals: Iterable[Interval], scale: Scale, now: int
) -> dict[int, dict[str, list[Interval]]]:
    """Split intervals at the edges of buckets, and group them by bucket start and by tenant."""
    found: dict[int, dict[str, list[Interval]]] = {}
    for interval in intervals:
        first = max(scale.floor(interval.start), scale.oldest(now))
        for start in range(first, interval.end, scale.length):
            end = min(interval.end, start + scale.length)
            piece = interval._replace(start=max(interval.start, start), end=end)
            found.setdefault(start, {}).setdefault(interval.point.tenant, []).append(piece)
    return found
