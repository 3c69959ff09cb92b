"""Limits how many objects, and how many bytes, each tenant may store on the hub.

The hub keeps each version of a spec as a Revision. A tenant's objects, each with its current
Revision, must fit the limits: a write that would take them further above a limit is refused.

Earlier Revisions, and those of deleted objects, may use the space that is left. When a write needs
that space, the oldest of them are deleted. So deleting an object frees its space at once.
"""

import asyncio
from collections.abc import Iterator, Sequence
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

MAX_OBJECTS = 1000
MAX_BYTES = 24 * 1024 * 1024
MAX_EARLIER_REVISIONS = 10_000
BYTES_FOR_A_VALUE = 200
"""Once it is parsed, a small value takes as much of the hub's memory as this much text."""

_FREE_MANAGED_BYTES = 20 * 1024
"""This much of managedFields is not counted, since even a write that shrinks an object can add an
entry there, and must not be refused."""


def footprint(kind: Kind, document: Document) -> int:
    """The bytes that an object counts for. Fields that controllers write are not counted."""
    metadata = document["metadata"]
    if lookup(metadata, ("annotations", FORCE_ANNOTATION)) == "true":
        metadata = assigned(metadata, ("annotations", FORCE_ANNOTATION), None)
    content = [
        document.get("spec"),
        *(metadata.get(field) or {} for field in ("labels", "annotations", "generateName")),
        *(lookup(document, secret.path) or {} for secret in kind.write_only),
    ]
    revision = 0 if kind.rolled_out is None else len(orjson.dumps(document["spec"]))
    managed = max(0, _memory_cost(metadata.get("managedFields")) - _FREE_MANAGED_BYTES)
    return _memory_cost(content) + revision + managed


def _memory_cost(value: Any) -> int:
    return len(orjson.dumps(value)) + BYTES_FOR_A_VALUE * count_values(value)


def is_counted(model: type[Resource]) -> bool:
    """Whether tenant users write this kind in their tenant's namespace."""
    return model.kind.namespaced and bool(model.size_limits)


class TenantStorage:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._models = [model for model in store.cache.models if is_counted(model)]
        self._measured: WeakKeyDictionary[Entry[Any], tuple[int, str]] = WeakKeyDictionary()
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
        added = sum(change.before is None for change in changes)
        growth = sum(_size_of(change.after) - _size_of(change.before) for change in changes)
        # The lock only saves writers in this replica from retrying. Across replicas,
        # `serialized_by` makes etcd refuse the later of two concurrent commits for one tenant.
        async with self._locks.setdefault(tenant, asyncio.Lock()):
            for entry in self._entries(tenant):
                if entry not in self._measured:
                    self._measure(entry)
                    await pause_if_due()
            free_bytes = MAX_BYTES - self._require_fit(tenant, added, growth)
            revisions = [record.after for record in records if isinstance(record.after, Revision)]
            if not dry_run and (surplus := self._surplus_revisions(tenant, free_bytes, revisions)):
                await drop(self._store, (entry.decode() for entry in surplus))
                self._require_fit(tenant, added, growth)
            batch = [*changes, *records]
            return await self._store.commit(*batch, dry_run=dry_run, serialized_by=tenant)

    def _entries(self, tenant: str) -> list[Entry[Any]]:
        tables = map(self._store.view, self._models)
        return [entry for table in tables for entry in table.entries(tenant)]

    def _measure(self, entry: Entry[Any]) -> tuple[int, str]:
        """The object's footprint, and what the names of its Revisions begin with."""
        if (measured := self._measured.get(entry)) is None:
            kind, document = entry.model.kind, entry.document()
            history = f"{kind.name.lower()}.{entry.key[1]}.{document['metadata']['uid'][:8]}"
            measured = self._measured[entry] = footprint(kind, document), history
        return measured

    def _require_fit(self, tenant: str, added: int, growth: int) -> int:
        """Refuse a write that exceeds a limit. Returns the tenant's total bytes after the write."""
        sizes = [self._measure(entry)[0] for entry in self._entries(tenant)]
        count, size = len(sizes) + added, sum(sizes) + growth
        if added and count > MAX_OBJECTS:
            excess = f"{count:,} objects, and the limit is {MAX_OBJECTS:,}; delete"
        elif growth > 0 and size > MAX_BYTES:
            limit = f"{MAX_BYTES:,} ({MAX_BYTES // 2**20} MiB)"
            excess = f"{size:,} bytes, and the limit is {limit}; delete or shrink"
        else:
            return size
        kinds = ", ".join(sorted(model.kind.plural for model in self._models))
        raise Forbidden(f'tenant "{tenant}" would store {excess} some of its {kinds}')

    def _surplus_revisions(
        self, tenant: str, free_bytes: int, new: Sequence[Revision]
    ) -> list[Entry[NamespacedRevision]]:
        entries = list(self._store.view(NamespacedRevision).entries(tenant))
        by_number = sorted(entries, key=lambda entry: number_of(entry.key[1]))
        latest = {history_of(entry.key[1]): entry for entry in by_number}
        current = {latest.get(self._measure(entry)[1]) for entry in self._entries(tenant)}
        superseded = (latest.get(history_of(revision.name)) for revision in new)
        free_bytes -= sum(len(entry.stored) for entry in superseded if entry)
        earlier = [entry for entry in entries if entry not in current]
        return list(_over_limit(sorted(earlier, key=lambda entry: -entry.revision), free_bytes))


def _size_of(resource: Resource | None) -> int:
    return footprint(resource.kind, resource.document()) if resource else 0


def _over_limit(newest_first: Sequence[Entry[Any]], free_bytes: int) -> Iterator[Entry[Any]]:
    for count, entry in enumerate(newest_first, start=1):
        free_bytes -= len(entry.stored)
        if free_bytes < 0 or count > MAX_EARLIER_REVISIONS:
            yield entry
