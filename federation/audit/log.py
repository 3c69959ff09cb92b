"""The hub's loop that seals new audit records into the hash chain, and deletes expired ones.

A record is first stored unsealed, in the transaction of the change that it describes. This loop
then adds its seal: a number, and an HMAC that covers the record and the previous seal. Sealing
afterwards means that writers never queue for the end of the chain.

Both ends of the chain are kept in one signed AuditChain object. Every transaction here updates it,
so if two replicas of the hub seal at once, one of them gets a conflict.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from functools import cache

import structlog
from pydantic import ValidationError

from federation.audit.chain import Chain
from federation.audit.retention import SealedRecords, plan_removal
from federation.errors import Expired, TenantryError, Unavailable, WriteConflict
from federation.kinds.audit import AuditChain, AuditRecord, Link
from federation.model.base import Document
from federation.model.clock import now
from federation.model.resource import ObjectMeta
from federation.store import writes
from federation.store.store import MAX_WRITES, Store, retry_on_conflict
from federation.store.table import Entry
from federation.store.writes import Write

_CHAIN_NAME = "ends"
"""The name of the one AuditChain object."""
_BATCH = MAX_WRITES - 1
"""Records in one transaction. One write is left for the AuditChain."""
_SEAL_INTERVAL = 1.0
_RECORDS_PER_YIELD = 200
"""How many records are parsed before other tasks get the event loop."""

log = structlog.get_logger()


class AuditLog:
    def __init__(self, store: Store, key: bytes, max_age: timedelta, max_count: int) -> None:
        self._store = store
        self._chain = Chain(key)
        self._max_age = max_age
        self._max_count = max_count
        self._records = store.view(AuditRecord)
        self._sealed_through = -1
        self._index = SealedRecords()
        self._indexed_through = -1
        self._is_store_new = False
        self._lock = asyncio.Lock()

    async def begin(self) -> None:
        """Start the chain before a new store's first write, so a missing chain means a lost one."""
        tables = map(self._store.view, self._store.cache.models)
        self._is_store_new = not any(next(table.entries(), None) for table in tables)
        if self._is_store_new:
            with suppress(WriteConflict):  # Another replica has just done it.
                await self.seal()
            self._is_store_new = False

    async def run(self) -> None:
        while True:
            try:
                await self.seal()
                await self.sweep()
            except WriteConflict:
                log.debug("another replica has sealed these records")
            except (TenantryError, ValidationError) as error:
                log.error("cannot keep the audit log", error=str(error))
            await asyncio.sleep(_SEAL_INTERVAL)

    async def seal(self) -> None:
        async with self._lock:
            revision = self._store.revision
            written = self._written_after(self._sealed_through)
            unsealed = [entry for entry in written if "seal" not in entry.document()]
            unsealed.sort(key=lambda entry: (entry.revision, entry.key))
            stored, ends = self._read_chain()
            if stored is None or (ends.lost_at and now() - ends.lost_at > self._max_age):
                await self._commit([], stored, ends.but(lost_at=None) if stored else ends)
            for start in range(0, len(unsealed), _BATCH):
                stored, ends = self._read_chain()
                batch, link = [], ends.newest
                for entry in unsealed[start : start + _BATCH]:
                    record = entry.decode()
                    link = self._chain.link(link, record.document())
                    batch.append(writes.update(record, record.but(seal=link)))
                await self._commit(batch, stored, ends.but(newest=link))
            self._sealed_through = revision

    async def sweep(self) -> None:
        """Drop the records that are too old, or exceed the count that their tenant may keep."""
        async with self._lock:
            await self._update_index()
            expired = self._index.expired(now() - self._max_age, self._max_count)
            # Each removal may also write the next record, to note the gap in the chain.
            for start in range(0, len(expired), _BATCH // 2):
                await self._remove(expired[start : start + _BATCH // 2])

    async def verification(self) -> Document:
        """Check the whole chain. `overLimit` counts records that retention cut from its middle."""
        await self._store.catch_up()
        try:
            await retry_on_conflict(self.seal)()
            problems = []
        except (TenantryError, ValidationError) as error:
            problems = [f"new records cannot be sealed: {error}"]
        ends = self._store.view(AuditChain).get(_CHAIN_NAME)
        entries, newest = list(self._records.entries()), ends.newest if ends else Link()
        # Checking a long log takes seconds, and the entries do not change.
        documents = (entry.document() for entry in entries)
        problems += await asyncio.to_thread(list, self._chain.problems(ends, documents))
        in_range = newest.sequence - (ends.dropped.sequence if ends else 0)
        return {
            "records": len(entries),
            "overLimit": 0 if problems else max(0, in_range - len(entries)),
            "newest": newest.document(),
            "problems": problems[:100],
        }

    def _written_after(self, revision: int) -> list[Entry[AuditRecord]]:
        try:
            changed = {change.key for change in self._records.changes_after(revision)}
        except Expired:
            return [entry for entry in self._records.entries() if entry.revision > revision]
        return [entry for key in changed if (entry := self._records.entry(key))]

    async def _update_index(self) -> None:
        revision, entries = self._store.revision, self._written_after(self._indexed_through)
        for start in range(0, len(entries), _RECORDS_PER_YIELD):
            for entry in entries[start : start + _RECORDS_PER_YIELD]:
                self._index.add(entry.decode())
            await asyncio.sleep(0)
        self._indexed_through = revision

    async def _remove(self, numbers: Sequence[int]) -> None:
        @cache
        def read(number: int) -> AuditRecord | None:
            entry = self._records.entry(("", self._index.name_of(number)))
            return entry.decode() if entry else None

        stored, ends = self._read_chain()
        removal = plan_removal(numbers, self._index, read, self._chain, ends.dropped)
        batch = [writes.delete(record) for record in map(read, removal.deleted) if record]
        batch += [writes.update(record, record) for record in removal.with_new_gaps.values()]
        if batch:
            try:
                await self._commit(batch, stored, ends.but(dropped=removal.dropped))
            except Unavailable:
                # The removal may have been committed despite the error, so rebuild the index.
                self._index, self._indexed_through = SealedRecords(), -1
                raise
        for number in removal.deleted:
            self._index.remove(number)

    def _read_chain(self) -> tuple[AuditChain | None, AuditChain]:
        """The stored AuditChain, if there is one, and the AuditChain to continue from."""
        stored = self._store.view(AuditChain).get(_CHAIN_NAME)
        if stored and stored != self._chain.signed(stored):
            # Signing a continuation of it would make the alteration look genuine.
            raise TenantryError("the record of the chain's two ends was altered")
        lost_at = None if self._is_store_new else now()
        return stored, stored or AuditChain(metadata=ObjectMeta(name=_CHAIN_NAME), lost_at=lost_at)

    async def _commit(
        self, batch: Sequence[Write[AuditRecord]], stored: AuditChain | None, ends: AuditChain
    ) -> None:
        await self._store.commit(*batch, writes.save(stored, self._chain.signed(ends)))
