"""Dropping the oldest objects of kinds that would otherwise only grow."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import structlog

from federation.errors import TenantryError
from federation.model.clock import now
from federation.model.resource import Resource
from federation.store import writes
from federation.store.store import MAX_WRITES, Store

_INTERVAL = 60

log = structlog.get_logger()


@dataclass(frozen=True)
class Retention:
    model: type[Resource]
    max_age: timedelta
    max_count: int
    dated_by: str | None = None
    """The attribute that says when an object was last written, if not its creation time."""

    def _date(self, stored: Resource) -> datetime:
        date = getattr(stored, self.dated_by) if self.dated_by else None
        return date or stored.metadata.creation_timestamp or now()

    async def sweep(self, store: Store) -> None:
        oldest_first = sorted(store.view(self.model).entries(), key=lambda entry: entry.revision)
        surplus = len(oldest_first) - self.max_count
        expired: list[Resource] = []
        for entry in oldest_first:
            if len(expired) >= surplus and now() - self._date(entry.object) <= self.max_age:
                break
            expired.append(entry.object)
        for at in range(0, len(expired), MAX_WRITES):
            await store.commit(*map(writes.delete, expired[at : at + MAX_WRITES]))


async def sweep_periodically(store: Store, rules: Sequence[Retention]) -> None:
    while True:
        for rule in rules:
            try:
                await rule.sweep(store)
            except TenantryError as error:
                log.warning("cannot drop old objects", kind=rule.model.kind.name, error=str(error))
        await asyncio.sleep(_INTERVAL)
