"""Dividing one resource of a tenant's budget fairly, for the hub's quota allocator. No I/O.

A slot is one namespace on one cluster, and its share is the amount that it gets. A pool divides by
weight among the clusters, within each cluster's bounds, and then evenly among the slots of a
cluster. Amounts are whole numbers of steps, such as 1m of CPU or 1Mi of memory.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import NamedTuple, Self

from tenants.kinds.ledger import SlotKey, cluster_of


class Claimant(NamedTuple):
    """A party to a division. It gets between `low` and `high`."""

    low: int
    high: int
    weight: int = 1
    base: int = 0
    """What it has before the weights apply."""


def water_fill(amount: int, claimants: Sequence[Claimant]) -> list[int]:
    """Divide an amount by weighted max-min fairness (water-filling).

    For example, 10 among three equal claimants, of which the first wants at most 2, is 2, 4 and 4.
    Steps that do not divide go by largest remainder, and then to the earlier claimant.
    """
    if sum(claimant.high for claimant in claimants) <= amount:
        return [claimant.high for claimant in claimants]
    parts = [claimant.low for claimant in claimants]
    amount -= sum(claimant.low for claimant in claimants if claimant.low == claimant.high)
    unsettled = {
        index: claimant for index, claimant in enumerate(claimants) if claimant.low < claimant.high
    }
    while unsettled:
        total_weight = sum(claimant.weight for claimant in unsettled.values())
        rest = amount - sum(claimant.base for claimant in unsettled.values())
        # These are in units of 1/total_weight, so that nothing is rounded until the end.
        exact, over, under = {}, {}, {}
        for index, (low, high, weight, base) in unsettled.items():
            exact[index] = part = base * total_weight + rest * weight
            if part > high * total_weight:
                over[index] = part - high * total_weight
            elif part < low * total_weight:
                under[index] = low * total_weight - part
        if not (over or under):
            left = amount - sum(part // total_weight for part in exact.values())
            by_remainder = sorted(exact, key=lambda index: -(exact[index] % total_weight))
            for rank, index in enumerate(by_remainder):
                parts[index] = exact[index] // total_weight + (rank < left)
            break
        # Whichever side is further out of bounds stays at its bounds, however the rest is divided.
        capped = sum(over.values()) >= sum(under.values())
        for index in over if capped else under:
            settled = unsettled.pop(index)
            parts[index] = settled.high if capped else settled.low
            amount -= parts[index]
    return parts


class Pool:
    """Hands out shares, which only ever rise. Each cluster's `low` is set aside from the start."""

    def __init__(
        self, size: int, clusters: Mapping[str, Claimant], slots: Sequence[SlotKey]
    ) -> None:
        """The clusters' lows must fit in the size. A tie goes to the earlier slot."""
        self.shares = dict.fromkeys(slots, 0)
        self._free = size - sum(claimant.low for claimant in clusters.values())
        self._bounds = clusters
        self._given = dict.fromkeys(clusters, 0)
        self._slots: dict[str, list[SlotKey]] = {}
        for slot in slots:
            self._slots.setdefault(cluster_of(slot), []).append(slot)

    def copy(self) -> Self:
        other = copy(self)
        other.shares, other._given = dict(self.shares), dict(self._given)
        return other

    def room(self, slot: SlotKey) -> int:
        """How much more a slot could be given."""
        cluster = cluster_of(slot)
        bounds, given = self._bounds[cluster], self._given[cluster]
        return min(bounds.high - given, max(0, bounds.low - given) + self._free)

    def give(self, slot: SlotKey, up_to: int) -> None:
        """Raise one share, as far as there is room."""
        if up_to > self.shares[slot]:
            more, cluster = min(up_to - self.shares[slot], self.room(slot)), cluster_of(slot)
            self._free -= max(0, more - max(0, self._bounds[cluster].low - self._given[cluster]))
            self._given[cluster] += more
            self.shares[slot] += more

    def withhold(self, amount: int) -> None:
        self._free = max(0, self._free - amount)

    def fill(self, wants: Mapping[SlotKey, int], base: Mapping[SlotKey, int] | None = None) -> None:
        """Raise shares toward `wants`: by weight among clusters, and evenly within each.

        Fairness is judged on what each slot has beyond its `base`.
        """
        if all(self.shares[slot] >= want for slot, want in wants.items()):
            return
        claimants = {
            cluster: [self._claimant(slot, wants, base or {}) for slot in slots]
            for cluster, slots in self._slots.items()
        }
        clusters = [self._combined(cluster, within) for cluster, within in claimants.items()]
        parts = water_fill(self._free + sum(claimant.low for claimant in clusters), clusters)
        for (cluster, within), part in zip(claimants.items(), parts, strict=True):
            for slot, share in zip(self._slots[cluster], water_fill(part, within), strict=True):
                self.give(slot, share)

    def spread(self, slots: Sequence[SlotKey], base: Mapping[SlotKey, int]) -> None:
        """Hand out all that these slots can take."""
        self.fill({slot: self.shares[slot] + self.room(slot) for slot in slots}, base)

    def _claimant(
        self, slot: SlotKey, wants: Mapping[SlotKey, int], base: Mapping[SlotKey, int]
    ) -> Claimant:
        share = self.shares[slot]
        return Claimant(share, max(share, wants.get(slot, 0)), 1, base.get(slot, 0))

    def _combined(self, cluster: str, claimants: Sequence[Claimant]) -> Claimant:
        """A cluster's slots as one claimant, within the cluster's bounds."""
        bounds = self._bounds[cluster]
        low = max(bounds.low, self._given[cluster])
        high = max(low, min(bounds.high, sum(claimant.high for claimant in claimants)))
        base = bounds.base + sum(claimant.base for claimant in claimants)
        return Claimant(low, high, bounds.weight, base)
