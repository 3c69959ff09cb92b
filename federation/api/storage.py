"""How much each tenant may store.

A tenant's objects, each with its current Revision, must fit the limits: a write that would take
them further above one is refused. Earlier Revisions, and those of deleted objects, have the room
that is left, and the oldest are dropped to make way. So deleting an object frees its room at once.
"""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import orjson

from federation.errors import Forbidden
from federation.fairness import pause_if_due
from federation.kinds.revision import NamespacedRevision, Revision
from federation.model.base import Document
from federation.model.limits import count_values
from federation.model.paths import assigned, lookup
from federation.model.resource import FORCE_ANNOTATION, Kind, Resource
from federation.retention import drop, history_of, number_of
from federation.store.store import Store
from federation.store.table import Entry
from federation.store.writes import Write

MAX_OBJECTS = 2000
MAX_BYTES = 32 * 1024 * 1024
MAX_VALUES = 400_000
MAX_EARLIER_REVISIONS = 10_000

# A write that shrinks an object can add an entry to its managedFields, and must not be refused.
_FREE_MANAGED_BYTES = 2048
_FREE_MANAGED_VALUES = 100


@dataclass(frozen=True)
class Footprint:
    """What an object counts for. Only what users decide is in it, so no controller changes it."""

    objects: int = 0
    bytes: int = 0
    values: int = 0

    def __add__(self, other: "Footprint") -> "Footprint":
        return Footprint(
            self.objects + other.objects, self.bytes + other.bytes, self.values + other.values
        )


def footprint(kind: Kind, document: Document) -> Footprint:
    metadata = document["metadata"]
    if lookup(metadata, ("annotations", FORCE_ANNOTATION)) == "true":
        metadata = assigned(metadata, ("annotations", FORCE_ANNOTATION), None)
    spec, managed = document.get("spec"), metadata.get("managedFields")
    rest = [
        *(metadata.get(field) or {} for field in ("labels", "annotations", "generateName")),
        *(lookup(document, secret.path) or {} for secret in kind.write_only),
    ]
    size = len(orjson.dumps(spec)) * (1 if kind.rolled_out is None else 2) + len(orjson.dumps(rest))
    size += max(0, len(orjson.dumps(managed)) - _FREE_MANAGED_BYTES)
    values = count_values([spec, rest]) + max(0, count_values(managed) - _FREE_MANAGED_VALUES)
    return Footprint(1, size, values)


def is_counted(model: type[Resource]) -> bool:
    """The kinds that tenant users write in their tenant's namespace."""
    return model.kind.namespaced and bool(model.size_limits)


class TenantStorage:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._models = [model for model in store.cache.models if is_counted(model)]
        self._measured: WeakKeyDictionary[Entry[Any], tuple[Footprint, str]] = WeakKeyDictionary()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def commit(
        self,
        tenant: str,
        changes: Sequence[Write[Resource]],
        records: Sequence[Write[Resource]],
        *,
        dry_run: bool,
    ) -> int:
        """Commit changes of a tenant's objects, with their audit records and Revisions."""
        before = _total(change.before for change in changes)
        after = _total(change.after for change in changes)
        # The lock spares writers in one replica the retries. The guard in etcd keeps the limit.
        async with self._locks.setdefault(tenant, asyncio.Lock()):
            for entry in self._entries(tenant):
                if entry not in self._measured:
                    self._measure(entry)
                    await pause_if_due()
            room = MAX_BYTES - self._require_fit(tenant, before, after)
            revisions = [it.after for it in records if isinstance(it.after, Revision)]
            if not dry_run and (surplus := self._surplus_revisions(tenant, room, revisions)):
                await drop(self._store, (entry.at(entry.revision).object for entry in surplus))
                self._require_fit(tenant, before, after)
            return await self._store.commit(
                *changes, *records, dry_run=dry_run, serialized_by=tenant
            )

    def _entries(self, tenant: str) -> list[Entry[Any]]:
        return [it for model in self._models for it in self._store.view(model).entries(tenant)]

    def _measure(self, entry: Entry[Any]) -> tuple[Footprint, str]:
        """The object's footprint, and what the names of its Revisions begin with."""
        if (measured := self._measured.get(entry)) is None:
            kind, document = entry.model.kind, entry.document()
            history = f"{kind.name.lower()}.{entry.key[1]}.{document['metadata']['uid'][:8]}"
            measured = self._measured[entry] = footprint(kind, document), history
        return measured

    def _require_fit(self, tenant: str, before: Footprint, after: Footprint) -> int:
        """Returns the bytes that the tenant's objects will take."""
        stored = [self._measure(entry)[0] for entry in self._entries(tenant)]
        totals: dict[str, int] = {}
        for unit, most in (("objects", MAX_OBJECTS), ("values", MAX_VALUES), ("bytes", MAX_BYTES)):
            growth = getattr(after, unit) - getattr(before, unit)
            totals[unit] = sum(getattr(each, unit) for each in stored) + growth
            if growth > 0 and totals[unit] > most:
                kinds = ", ".join(sorted(model.kind.plural for model in self._models))
                raise Forbidden(
                    f'tenant "{tenant}" would store {totals[unit]:,} {unit}, and the limit is '
                    f"{most:,}; delete or shrink some of its {kinds}"
                )
        return totals["bytes"]

    def _surplus_revisions(
        self, tenant: str, room: int, new: Sequence[Revision]
    ) -> list[Entry[NamespacedRevision]]:
        entries = list(self._store.view(NamespacedRevision).entries(tenant))
        by_number = sorted(entries, key=lambda entry: number_of(entry.key[1]))
        latest = {history_of(entry.key[1]): entry for entry in by_number}
        current = {latest.get(self._measure(entry)[1]) for entry in self._entries(tenant)}
        superseded = (latest.get(history_of(revision.name)) for revision in new)
        room -= sum(len(entry.stored) for entry in superseded if entry)
        earlier = [entry for entry in entries if entry not in current]
        return list(_beyond(sorted(earlier, key=lambda entry: -entry.revision), room))


def _total(resources: Iterator[Resource | None]) -> Footprint:
    return sum((footprint(it.kind, it.document()) for it in resources if it), Footprint())


def _beyond(newest_first: Sequence[Entry[Any]], room: int) -> Iterator[Entry[Any]]:
    for count, entry in enumerate(newest_first, start=1):
        room -= len(entry.stored)
        if room < 0 or count > MAX_EARLIER_REVISIONS:
            yield entry
