"""One resource being handed out to slots, in whole steps, within each cluster's bounds."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import NamedTuple, Self

from tenants.kinds.ledger import Place, cluster_of


class Claimant(NamedTuple):
    low: int
    high: int
    weight: int = 1
    base: int = 0
    """What it has before the weights apply."""


def level(amount: int, claimants: Sequence[Claimant]) -> list[int]:
    """Weighted max-min fairness. What does not divide goes by largest remainder, then by order."""
    if sum(each.high for each in claimants) <= amount:
        return [each.high for each in claimants]
    parts = [each.low for each in claimants]
    amount -= sum(each.low for each in claimants if each.low == each.high)
    open_ = {at: each for at, each in enumerate(claimants) if each.low < each.high}
    while open_:
        # All in units of 1/whole, so that nothing is rounded until the end.
        whole = sum(each.weight for each in open_.values())
        rest = amount - sum(each.base for each in open_.values())
        exact = {at: each.base * whole + rest * each.weight for at, each in open_.items()}
        over = {at: by for at in open_ if (by := exact[at] - open_[at].high * whole) > 0}
        under = {at: by for at in open_ if (by := open_[at].low * whole - exact[at]) > 0}
        if not (over or under):
            left = amount - sum(each // whole for each in exact.values())
            for rank, at in enumerate(sorted(exact, key=lambda at: -(exact[at] % whole))):
                parts[at] = exact[at] // whole + (rank < left)
            break
        # Whichever side is further out of bounds stays there, however the rest is settled.
        capped = sum(over.values()) >= sum(under.values())
        for at in over if capped else under:
            pegged = open_.pop(at)
            parts[at] = pegged.high if capped else pegged.low
            amount -= parts[at]
    return parts


class Pool:
    """Shares only ever rise. A cluster's `low` is set aside for it from the start."""

    def __init__(
        self, size: int, clusters: Mapping[str, Claimant], places: Sequence[Place]
    ) -> None:
        """The lows must fit in the size. Ties go to the earlier place."""
        self.shares = dict.fromkeys(places, 0)
        self._free = size - sum(each.low for each in clusters.values())
        self._bounds = clusters
        self._given = dict.fromkeys(clusters, 0)
        self._places: dict[str, list[Place]] = {}
        for where in places:
            self._places.setdefault(cluster_of(where), []).append(where)

    def copy(self) -> Self:
        twin = copy(self)
        twin.shares, twin._given = dict(self.shares), dict(self._given)
        return twin

    def room(self, where: Place) -> int:
        """How much more a slot could be given."""
        cluster = cluster_of(where)
        bounds, given = self._bounds[cluster], self._given[cluster]
        return min(bounds.high - given, max(0, bounds.low - given) + self._free)

    def give(self, where: Place, up_to: int) -> None:
        """Raise one share, as far as there is room."""
        if up_to > self.shares[where]:
            more, cluster = min(up_to - self.shares[where], self.room(where)), cluster_of(where)
            self._free -= max(0, more - max(0, self._bounds[cluster].low - self._given[cluster]))
            self._given[cluster] += more
            self.shares[where] += more

    def withhold(self, amount: int) -> None:
        self._free = max(0, self._free - amount)

    def fill(self, wants: Mapping[Place, int], base: Mapping[Place, int] | None = None) -> None:
        """Raise shares toward the wants: by weight among clusters, and evenly within each.

        Fairness is judged on what each has beyond its base.
        """
        if all(self.shares[where] >= want for where, want in wants.items()):
            return
        slots = {
            cluster: [self._claimant(where, wants, base or {}) for where in places]
            for cluster, places in self._places.items()
        }
        clusters = [self._together(cluster, within) for cluster, within in slots.items()]
        parts = level(self._free + sum(each.low for each in clusters), clusters)
        for (cluster, within), part in zip(slots.items(), parts, strict=True):
            for where, share in zip(self._places[cluster], level(part, within), strict=True):
                self.give(where, share)

    def spread(self, places: Sequence[Place], base: Mapping[Place, int]) -> None:
        """Hand out all that these slots can take."""
        self.fill({where: self.shares[where] + self.room(where) for where in places}, base)

    def _claimant(
        self, where: Place, wants: Mapping[Place, int], base: Mapping[Place, int]
    ) -> Claimant:
        share = self.shares[where]
        return Claimant(share, max(share, wants.get(where, 0)), 1, base.get(where, 0))

    def _together(self, cluster: str, slots: Sequence[Claimant]) -> Claimant:
        bounds = self._bounds[cluster]
        low = max(bounds.low, self._given[cluster])
        high = max(low, min(bounds.high, sum(each.high for each in slots)))
        return Claimant(low, high, bounds.weight, bounds.base + sum(each.base for each in slots))
