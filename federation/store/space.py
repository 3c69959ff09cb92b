"""Keeps the hub's etcd below its storage quota, and recovers it if it reaches that quota.

An etcd at its quota raises an alarm and refuses every put, even one that marks an object for
deletion. So the hub keeps headroom: it drops history early, and refuses users' writes that grow the
store, well before that. The rest of the quota is left for deletions, revocations and controllers.

Compaction frees pages inside etcd's file, but the quota limits the file's size. Only a
defragmentation shrinks the file, and the alarm stays until somebody disarms it. In this module, a
member is a member of the etcd cluster, and a replica is one of the hub's processes.
"""

import asyncio
import math
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import orjson
import structlog
from prometheus_client import Gauge

from federation.errors import Unavailable
from federation.model.base import Model
from federation.model.redaction import LAST_APPLIED
from federation.model.resource import Resource
from federation.runtime.waiting import wait_until
from federation.store import layout
from federation.store.endpoint import Endpoint
from federation.store.etcd import Etcd, NoSpace
from federation.store.writes import Write

# Fractions of the quota.
_COMPACT_ABOVE = 0.5
_REFUSE_GROWTH_ABOVE = 0.75
_DEFRAGMENT_ABOVE = 0.8
_REFUSE_EDITS_ABOVE = 0.9
_DISARM_BELOW = 0.99
_WORTH_RECLAIMING = 0.05

_SMALL_EDIT_BYTES = 256
"""Enough to change a user's role, or to add an annotation that pauses or forces something."""
_ETCD_DEFAULT_QUOTA = 2 * 1024**3
_MIB = 1024**2

_MEASURE_INTERVAL = 1.0
_STATUS_LAG_SECONDS = 0.2
"""etcd's figures include a write only after its next commit, which comes every 100 ms."""
_QUOTA_READ_INTERVAL = 60.0
_COMPACT_INTERVAL = 2.0
_MIN_DEFRAGMENT_PAUSE = 2.0
_RECLAIM_WAIT_SECONDS = 5.0
"""How long a write waits for room that a compaction or a defragmentation is about to make."""
_BEING_RECLAIMED = (
    "etcd is near its quota until the hub has compacted and defragmented it; try again"
)

_BYTES = Gauge("tenantry_etcd_bytes", "Of etcd's fullest member.", ["measure"])

log = structlog.get_logger()


class StoreSpace(Model):
    """How full etcd's fullest member is, in bytes."""

    in_use: int
    size: int
    quota: int
    has_alarm: bool

    @property
    def description(self) -> str:
        return f"{self.in_use / _MIB:.0f} MiB of {self.quota / _MIB:.0f} MiB in use"

    @property
    def problem(self) -> str:
        """Empty while there is room."""
        is_short = self.has_alarm or self.in_use > self.quota * _REFUSE_GROWTH_ABOVE
        return "; ".join(self.cause_and_fix) if is_short else ""

    @property
    def cause_and_fix(self) -> tuple[str, str]:
        if self.has_alarm:
            return (
                f"etcd is full ({self.description}) and takes no writes",
                "unless compacting it frees enough, raise its --quota-backend-bytes, "
                "and the hub recovers by itself",
            )
        return (
            f"etcd is nearly full ({self.description}; the limit for growth is "
            f"{_REFUSE_GROWTH_ABOVE:.0%}), so objects cannot be created or grow",
            "delete some, or give etcd a larger quota or disk",
        )


class SpaceManager:
    def __init__(self, etcd: Etcd, *, compacts: bool = True, directory: Path | None = None) -> None:
        """With the directory of the hub's own etcd, the room on that disk is a limit too."""
        self.space: StoreSpace | None = None
        self._etcd = etcd
        self._compacts = compacts
        self._directory = directory
        self._quotas: dict[str, tuple[float, int]] = {}
        """When each endpoint's quota was read, and what it was."""
        self._lock = asyncio.Lock()
        self._history_readers = 0
        self._revision = 0
        self._measured_at = 0.0
        self._sent_at_last_measure = self._sent_and_counted = 0
        """The client's `bytes_sent` at the last measurement, and at the one before. etcd's figures
        lag, so only the earlier amount is sure to be counted in them."""
        self._compacted_revision = self._in_use_after_compaction = 0
        self._compacted_at = 0.0
        self._defragmented_revision = 0
        self._defragment_after = 0.0

    async def run(self, is_responsible: Callable[[], bool]) -> None:
        """Every replica measures and compacts. Only the responsible one defragments."""
        while True:
            await self.maintain(defragment=is_responsible())
            await asyncio.sleep(_MEASURE_INTERVAL)

    async def maintain(self, *, defragment: bool) -> None:
        try:
            await self._refresh()
            if defragment:
                await self._recover()
        except Unavailable as error:
            log.warning("cannot check or reclaim space in etcd", error=str(error))

    async def require_room(self, writes: Iterable[Write[Any]]) -> None:
        """Refuse a user's writes if they would use up the headroom. Deletions are allowed."""
        edits = [write for write in writes if not _is_deletion(write)]
        deadline = time.monotonic() + _RECLAIM_WAIT_SECONDS
        while self.space and not self._has_room_for(edits, self.space):
            await self._refresh()
            if self._has_room_for(edits, self.space):
                return
            if self.space.problem or time.monotonic() > deadline:
                raise NoSpace(self.space.problem or _BEING_RECLAIMED)
            await asyncio.sleep(_STATUS_LAG_SECONDS)

    async def recovers(self) -> bool:
        """Wait a little for etcd's alarm to be disarmed. A compaction can raise it for a moment."""

        async def is_disarmed() -> bool:
            await self._refresh()
            return bool(self.space and not self.space.has_alarm)

        await asyncio.sleep(_STATUS_LAG_SECONDS)
        return await wait_until(
            is_disarmed, timeout=_RECLAIM_WAIT_SECONDS, interval=_STATUS_LAG_SECONDS
        )

    @contextmanager
    def keeping_history(self) -> Iterator[None]:
        """Hold off early compaction, for a reader that needs one revision for a long time."""
        self._history_readers += 1
        try:
            yield
        finally:
            self._history_readers -= 1

    def _has_room_for(self, edits: list[Write[Any]], space: StoreSpace) -> bool:
        unmeasured = self._etcd.bytes_sent - self._sent_and_counted
        share = (space.in_use + unmeasured) / space.quota
        # Free pages may be too scattered to hold a large value, so the file's size counts too.
        file_share = (space.size + unmeasured) / space.quota
        if share <= _REFUSE_GROWTH_ABOVE and file_share <= _DEFRAGMENT_ABOVE:
            return True
        allowed = _SMALL_EDIT_BYTES if share <= _REFUSE_EDITS_ABOVE else -1
        return all(
            edit.before and _size(edit.after) - _size(edit.before) <= allowed for edit in edits
        )

    async def _refresh(self) -> None:
        async with self._lock:
            if time.monotonic() - self._measured_at < _STATUS_LAG_SECONDS:
                return
            space = await self._measure()
            self._sent_and_counted = self._sent_at_last_measure
            self._sent_at_last_measure = self._etcd.bytes_sent
            if self._should_compact(space):
                space = await self._compact(space)
            self._publish(space)
            self._measured_at = time.monotonic()

    async def _measure(self) -> StoreSpace:
        members = []
        for endpoint, status in (await self._etcd.statuses()).items():
            quota = await self._quota_of(endpoint)
            if self._directory:
                # A defragmentation writes a second copy of the database.
                quota = min(quota, (status.size + shutil.disk_usage(self._directory).free) // 2)
            alarm = any("NOSPACE" in error for error in status.errors)
            space = StoreSpace(in_use=status.in_use, size=status.size, quota=quota, has_alarm=alarm)
            members.append(space)
            self._revision = status.revision
        return max(members, key=lambda member: member.in_use / member.quota).but(
            size=max(member.size for member in members),
            has_alarm=any(member.has_alarm for member in members),
        )

    def _publish(self, space: StoreSpace) -> None:
        if space.problem and not (self.space and self.space.problem):
            log.error(space.problem)
        for measure in ("in_use", "size", "quota"):
            _BYTES.labels(measure).set(getattr(space, measure))
        self.space = space

    async def _quota_of(self, endpoint: Endpoint) -> int:
        """The endpoint's quota. It is cached, but briefly while etcd is short of space."""
        read_at, quota = self._quotas.get(endpoint.url, (-math.inf, _ETCD_DEFAULT_QUOTA))
        interval = _COMPACT_INTERVAL if self.space and self.space.problem else _QUOTA_READ_INTERVAL
        if time.monotonic() - read_at > interval:
            try:
                quota = await endpoint.quota() or _ETCD_DEFAULT_QUOTA
            except Unavailable as error:
                log.warning("cannot read etcd's quota", assumed=quota, error=str(error))
            self._quotas[endpoint.url] = time.monotonic(), quota
        return quota

    def _should_compact(self, space: StoreSpace) -> bool:
        if (
            not self._compacts
            or self._history_readers
            or self._revision == self._compacted_revision
        ):
            return False
        grown = space.in_use - self._in_use_after_compaction > space.quota * _WORTH_RECLAIMING
        if grown and space.in_use > space.quota * _COMPACT_ABOVE:
            return True
        is_new_problem = not (self.space and self.space.problem)
        is_due = time.monotonic() - self._compacted_at > _COMPACT_INTERVAL
        return bool(space.problem) and (is_new_problem or is_due)

    async def _compact(self, before: StoreSpace) -> StoreSpace:
        await self._compact_to(self._revision)
        if not before.has_alarm:
            # etcd counts pages as free only after later commits, which an idle hub never causes.
            with suppress(NoSpace):  # The alarm is new. The next measurement shows it.
                await self._compact_to(await self._etcd.transact([], {layout.HEAD: b""}) or 0)
        space = await self._measure()
        self._in_use_after_compaction = space.in_use
        return space

    async def _compact_to(self, revision: int) -> None:
        await self._etcd.compact(revision)
        self._compacted_revision, self._compacted_at = revision, time.monotonic()

    async def _recover(self) -> None:
        space = self.space
        if space is None:
            return
        if self._should_defragment(space):
            log.warning("defragmenting etcd", size=space.size, in_use=space.in_use)
            started, self._defragmented_revision = time.monotonic(), self._compacted_revision
            try:
                await self._etcd.defragment()
            finally:
                # A member serves nothing while it is defragmented, so it gets time in between.
                pause = max(_MIN_DEFRAGMENT_PAUSE, 3 * (time.monotonic() - started))
                self._defragment_after = time.monotonic() + pause
            self._publish(space := await self._measure())
        if space.has_alarm and space.size < space.quota * _DISARM_BELOW:
            await self._etcd.disarm()
            log.warning("disarmed etcd's alarm, since it has room again", size=space.size)
            self._publish(await self._measure())

    def _should_defragment(self, space: StoreSpace) -> bool:
        is_too_soon = time.monotonic() < self._defragment_after
        if is_too_soon or space.size < space.quota * _DEFRAGMENT_ABOVE:
            return False
        if space.has_alarm and self._defragmented_revision != self._compacted_revision:
            return True
        return space.size - space.in_use > space.quota * _WORTH_RECLAIMING


def _is_deletion(write: Write[Any]) -> bool:
    was_terminating = write.before is not None and write.before.terminating
    return write.removes or write.is_idle or (write.after.terminating and not was_terminating)


def _size(resource: Resource) -> int:
    """An object's size, without the metadata that kubectl adds to every edit."""
    annotations = resource.metadata.annotations.copy()
    annotations.pop(LAST_APPLIED[-1], None)
    bare = resource.with_metadata(managed_fields=[], annotations=annotations)
    return len(orjson.dumps(bare.document()))
