"""Sealing records after their commit, so that no writer queues on the chain; dropping old ones."""

import asyncio
import itertools
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

import structlog
from pydantic import ValidationError

from federation.audit.chain import Chain, sequence_of
from federation.errors import Expired, LostRace, TenantryError
from federation.kinds.audit import AuditChain, AuditRecord, Link
from federation.model.base import Document
from federation.model.clock import now
from federation.model.resource import ObjectMeta
from federation.store import writes
from federation.store.store import MAX_WRITES, Store, retry_lost_races
from federation.store.table import Entry
from federation.store.writes import Write

_ENDS = "ends"
_BATCH = MAX_WRITES - 1
_SEAL_INTERVAL = 1.0
_SEALS_A_SWEEP = 60

log = structlog.get_logger()


class AuditKeeper:
    def __init__(self, store: Store, key: bytes, max_age: timedelta, max_count: int) -> None:
        self._store = store
        self._chain = Chain(key)
        self._max_age = max_age
        self._max_count = max_count
        self._records = store.view(AuditRecord)
        self._sealed_through = -1
        self._is_new = False
        self._turn = asyncio.Lock()

    async def begin(self) -> None:
        """Before a new store takes any write, so that a missing chain always means a lost one."""
        store = self._store
        self._is_new = not any(next(store.view(it).entries(), None) for it in store.cache.models)
        if self._is_new:
            with suppress(LostRace):  # Another replica has just done it.
                await self.seal()
            self._is_new = False

    async def run(self) -> None:
        for round_ in itertools.count():
            try:
                await self.seal()
                if round_ % _SEALS_A_SWEEP == 0 or self._surplus() > _BATCH:
                    await self.sweep()
            except LostRace:
                log.debug("another replica has sealed these records")
            except (TenantryError, ValidationError) as error:
                log.error("cannot keep the audit log", error=str(error))
            await asyncio.sleep(_SEAL_INTERVAL)

    async def seal(self) -> None:
        async with self._turn:
            revision = self._store.revision
            unsealed = sorted(self._unsealed(), key=lambda entry: (entry.revision, entry.key))
            stored, ends = self._ends()
            if stored is None or (ends.lost_at and now() - ends.lost_at > self._max_age):
                await self._commit([], stored, ends.but(lost_at=None) if stored else ends)
            for at in range(0, len(unsealed), _BATCH):
                stored, ends = self._ends()
                batch, link = [], ends.newest
                for entry in unsealed[at : at + _BATCH]:
                    record = AuditRecord.from_document(entry.document())
                    link = self._chain.link(link, record.document())
                    batch.append(writes.update(record, record.but(seal=link)))
                await self._commit(batch, stored, ends.but(newest=link))
            self._sealed_through = revision

    async def sweep(self) -> None:
        """Drop the oldest records, but never past a break in the chain, which is evidence."""
        async with self._turn:
            by_age = sorted(self._records.entries(), key=lambda entry: entry.revision)
            while batch := self._expired(by_age[: 2 * MAX_WRITES]):
                stored, ends = self._ends()
                await self._commit(
                    [*map(writes.delete, batch)], stored, ends.but(dropped=batch[-1].seal)
                )
                gone = {record.name for record in batch}
                by_age = [entry for entry in by_age if entry.key[1] not in gone]

    async def verification(self) -> Document:
        await self._store.catch_up()
        try:
            await retry_lost_races(self.seal)()
            problems = []
        except (TenantryError, ValidationError) as error:
            problems = [f"new records cannot be sealed: {error}"]
        ends = self._store.view(AuditChain).get(_ENDS)
        records = [entry.document() for entry in self._records.entries()]
        problems += self._chain.problems(ends, records)
        newest = ends.newest if ends else Link()
        return {"records": len(records), "newest": newest.document(), "problems": problems[:100]}

    def _unsealed(self) -> list[Entry[AuditRecord]]:
        try:
            changed = {change.key for change in self._records.changes_after(self._sealed_through)}
            candidates = [entry for key in changed if (entry := self._records.entry(key))]
        except Expired:
            candidates = list(self._records.entries())
        return [entry for entry in candidates if "seal" not in entry.document()]

    def _expired(self, oldest: Sequence[Entry[AuditRecord]]) -> list[AuditRecord]:
        link, surplus, expired = self._ends()[1].dropped, self._surplus(), list[AuditRecord]()
        for document in sorted((entry.document() for entry in oldest), key=sequence_of)[:_BATCH]:
            record, link = AuditRecord.from_document(document), self._chain.link(link, document)
            too_old = now() - (record.metadata.creation_timestamp or now()) > self._max_age
            if record.seal != link or not (too_old or len(expired) < surplus):
                break
            expired.append(record)
        return expired

    def _surplus(self) -> int:
        ends = self._ends()[1]
        return ends.newest.sequence - ends.dropped.sequence - self._max_count

    def _ends(self) -> tuple[AuditChain | None, AuditChain]:
        """The stored ends, if any, and the ends to go on from."""
        stored = self._store.view(AuditChain).get(_ENDS)
        if stored and stored != self._chain.signed(stored):
            # Signing what follows from them would make the alteration look like our own work.
            raise TenantryError("the record of the chain's two ends was altered")
        lost_at = None if self._is_new else now()
        return stored, stored or AuditChain(metadata=ObjectMeta(name=_ENDS), lost_at=lost_at)

    async def _commit(
        self, batch: Sequence[Write[AuditRecord]], stored: AuditChain | None, ends: AuditChain
    ) -> None:
        await self._store.commit(*batch, writes.save(stored, self._chain.signed(ends)))
