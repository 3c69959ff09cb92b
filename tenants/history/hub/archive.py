"""The usage history in etcd: one key for each tenant and hour, and one for each tenant and day.

The hub's usage meter writes it, and `GET /usage` reads it for chargeback. Each key holds a bucket,
which is the use and the cost in that time. The buckets are too many to cache, so they lie outside
the prefix that the hub watches. A scale is the size of a bucket, and an interval is a time in which
a namespace's use stayed the same. Times are milliseconds since 1970.
"""

import asyncio
from collections.abc import Collection, Mapping, Sequence

from federation.errors import WriteConflict
from federation.fairness import pause_if_due
from federation.store import layout
from federation.store.etcd import MAX_GUARDS, Etcd, Unchanged
from federation.store.store import retry_on_conflict
from tenants.history.plan.buckets import DAYS, HOURS, Bucket, Interval, Scale, split_into_buckets

_ROOT = f"{layout.ARCHIVE}usage/"
_SAVED_THROUGH_KEY = f"{_ROOT}through"
_MAX_BYTES_PER_WRITE = 512 * 1024


def _prefix(scale: Scale, start: int) -> str:
    return f"{_ROOT}{scale.name}/{start // 1000:011d}/"


class Archive:
    def __init__(self, etcd: Etcd) -> None:
        self._etcd = etcd

    async def through(self) -> int | None:
        """The time up to which all use is stored, or None before the first save."""
        stored = await self._etcd.get(_SAVED_THROUGH_KEY)
        return int(stored.value) if stored and stored.value else None

    async def add(self, intervals: Sequence[Interval], now: int) -> None:
        """Add intervals of use to their buckets. This is safe to interrupt and to repeat."""
        for scale in (DAYS, HOURS):
            for start, by_tenant in sorted(split_into_buckets(intervals, scale, now).items()):
                await self._store(_prefix(scale, start), by_tenant)
        await self._etcd.transact([], {_SAVED_THROUGH_KEY: str(now).encode()})

    async def read(
        self, scale: Scale, start: int, tenants: Collection[str] | None
    ) -> dict[str, Bucket]:
        """The buckets of these tenants, or of all."""
        prefix = _prefix(scale, start)
        found = (
            (await self._etcd.scan(prefix))[1]
            if tenants is None
            else [await self._etcd.get(prefix + tenant) for tenant in tenants]
        )
        buckets = {}
        for stored in found:
            if stored and stored.value:
                buckets[stored.key.removeprefix(prefix)] = Bucket.decode(stored.value)
                await pause_if_due()
        return buckets

    async def drop_old(self, now: int) -> None:
        for scale in (DAYS, HOURS):
            await self._etcd.delete_between(_prefix(scale, 0), _prefix(scale, scale.oldest(now)))

    @retry_on_conflict
    async def _store(self, prefix: str, by_tenant: Mapping[str, Sequence[Interval]]) -> None:
        stored = {record.key: record for record in (await self._etcd.scan(prefix))[1]}
        checks: list[Unchanged] = []
        changes: dict[str, bytes | None] = {}
        for number, (tenant, intervals) in enumerate(by_tenant.items(), start=1):
            old = stored.get(key := prefix + tenant)
            bucket = Bucket.decode(old.value) if old and old.value else Bucket()
            bucket.add(intervals)
            checks.append(Unchanged(key, old.revision if old else 0))
            changes[key] = bucket.encode()
            size = sum(len(value or b"") for value in changes.values())
            if len(checks) == MAX_GUARDS or size > _MAX_BYTES_PER_WRITE or number == len(by_tenant):
                if await self._etcd.transact(checks, changes) is None:
                    raise WriteConflict("the usage history was written by somebody else")
                checks, changes = [], {}
            await asyncio.sleep(0)
