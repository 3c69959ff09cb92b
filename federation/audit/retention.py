"""Decides which audit records the hub deletes, and keeps their hash chain verifiable. No I/O.

Every record is kept up to a maximum age. Records that a tenant can cause are also limited by count,
for each tenant separately, so that one tenant cannot push out another's history.

A record's seal is its `Link` in the chain: a number, and an HMAC of the record and the previous
seal. Deleting the oldest records just moves the chain's start. When records are deleted from the
middle, the record after them gets a signed gap that says which numbers are gone.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import filterfalse, takewhile

from federation.audit.chain import Chain
from federation.kinds.audit import HUB_ACTOR, AuditEntry, AuditRecord, Link


def counted_against(entry: AuditEntry) -> str | None:
    """Whose limit a record counts toward, or None if it is kept for its full age."""
    if entry.actor == HUB_ACTOR:
        return entry.tenant or None
    is_machine = entry.actor.startswith("agent:") or entry.action == "report"
    if entry.role in ("tenant", "reporter") or (entry.role is None and is_machine):
        return entry.tenant or f"user {entry.actor}"
    return None


@dataclass(frozen=True, slots=True)
class _Summary:
    name: str
    created: datetime
    owner: str | None
    """The tenant or user whose count limit the record falls under."""


class SealedRecords:
    """An index of the sealed records by their number in the chain."""

    def __init__(self) -> None:
        self._numbers: list[int] = []
        self._summaries: dict[int, _Summary] = {}
        self._by_owner: dict[str, list[int]] = {}

    def add(self, record: AuditRecord) -> None:
        created = record.metadata.creation_timestamp
        if record.seal is None or created is None:
            return
        number, owner = record.seal.sequence, counted_against(record.spec)
        if number in self._summaries:
            self.remove(number)
        insort(self._numbers, number)
        self._summaries[number] = _Summary(record.name, created, owner)
        if owner:
            insort(self._by_owner.setdefault(owner, []), number)

    def remove(self, number: int) -> None:
        del self._numbers[bisect_left(self._numbers, number)]
        if owner := self._summaries.pop(number).owner:
            del self._by_owner[owner][bisect_left(self._by_owner[owner], number)]
            if not self._by_owner[owner]:
                del self._by_owner[owner]

    def name_of(self, number: int) -> str:
        return self._summaries[number].name

    def expired(self, written_before: datetime, max_count: int) -> list[int]:
        """The records that are too old, and each owner's oldest beyond its limit."""
        summaries = self._summaries
        old = takewhile(lambda number: summaries[number].created < written_before, self._numbers)
        surplus = (number for numbers in self._by_owner.values() for number in numbers[:-max_count])
        return sorted({*old, *surplus})

    def before(self, number: int) -> Iterator[int]:
        """The numbers below this one, the nearest first."""
        return (self._numbers[at] for at in reversed(range(bisect_left(self._numbers, number))))

    def after(self, number: int) -> int | None:
        at = bisect_left(self._numbers, number + 1)
        return self._numbers[at] if at < len(self._numbers) else None


@dataclass
class Removal:
    """What one transaction does to drop some records."""

    dropped: Link
    """The new start of the chain."""
    deleted: list[int] = field(default_factory=list)
    with_new_gaps: dict[int, AuditRecord] = field(default_factory=dict)


def plan_removal(
    numbers: Iterable[int],
    index: SealedRecords,
    read: Callable[[int], AuditRecord | None],
    chain: Chain,
    dropped: Link,
) -> Removal:
    """Plan the deletion of the records with these numbers. `dropped` is the chain's start.

    Where the chain does not verify, the records on both sides are kept. A signed gap there would
    hide the tampering.
    """
    removal = Removal(dropped)

    def current(number: int | None) -> AuditRecord | None:
        return None if number is None else removal.with_new_gaps.get(number) or read(number)

    for number in numbers:
        earlier = next(filterfalse(removal.deleted.__contains__, index.before(number)), None)
        later = index.after(number)
        predecessor, record, successor = current(earlier), current(number), current(later)
        previous = removal.dropped if earlier is None else predecessor and predecessor.seal
        if not (previous and record and record.seal and chain.follows(previous, record.document())):
            continue
        if earlier is None:
            removal.dropped = record.seal
        elif later and successor and chain.follows(record.seal, successor.document()):
            last = successor.gap.last if successor.gap else record.seal
            removal.with_new_gaps[later] = successor.but(gap=chain.gap(previous.sequence + 1, last))
        else:
            continue
        removal.deleted.append(number)
        removal.with_new_gaps.pop(number, None)
    return removal
