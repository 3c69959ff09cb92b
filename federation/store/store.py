"""The hub's object store: reads come from the watch cache, and writes go to etcd.

A commit is one etcd transaction over any number of objects. It succeeds only if each object still
has the resource version that the writer read, and otherwise raises `WriteConflict`. A controller
gets a fenced store, whose commits also fail once its replica has lost the right to do that work.
A replica is one of the hub processes that share the store.

A guard is a comparison that must hold for etcd to commit. A claim is a name that only one object
may hold, such as a tenant's namespace, and is stored in the same transaction as that object.
"""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import Any, Self

import orjson
import structlog
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from federation.errors import TooLarge, Unavailable, WriteConflict
from federation.kinds.audit import AuditRecord
from federation.model.resource import DynamicKinds, R, Resource
from federation.runtime.tasks import Subscribers
from federation.store import layout, writes
from federation.store.cache import Projection, WatchCache
from federation.store.claims import claim_changes, claim_guards
from federation.store.etcd import MAX_GUARDS, Etcd, Guard, NoSpace, NothingNew, Unchanged
from federation.store.sealing import Sealer
from federation.store.space import SpaceManager
from federation.store.table import Table
from federation.store.writes import Write

MAX_WRITES = 48
"""The most objects in one transaction. Each takes a guard, and claims use those that remain."""

_MAX_VALUE_BYTES = 1280 * 1024

retry_on_conflict = retry(
    retry=retry_if_exception_type(WriteConflict),
    wait=wait_random_exponential(multiplier=0.002, max=0.1),
    stop=stop_after_attempt(50),
    reraise=True,
)
"""Decorates a function that reads, decides and commits, to call it again after a conflict."""

log = structlog.get_logger()


class Store:
    def __init__(
        self, etcd: Etcd, sealer: Sealer, cache: WatchCache, hub_id: str, space: SpaceManager
    ) -> None:
        self.space = space
        self.deferred_records: Subscribers[[AuditRecord]] = Subscribers()
        """Notified with the audit record of a deletion, if etcd was too full to store it."""
        self._format_raised = asyncio.Event()
        self._is_fenced = False
        self.cache = cache
        self.hub_id = hub_id
        self.etcd = etcd
        self.sealer = sealer
        self.owns: Callable[[str], bool] = lambda _: True
        """Whether a tenant or a cluster is this replica's to reconcile."""
        self._fence: Callable[[], Sequence[Guard]] = tuple
        self._next_head: asyncio.Task[int] | None = None

    @classmethod
    async def open(
        cls,
        etcd: Etcd,
        sealer: Sealer,
        models: Iterable[type[Resource]],
        projections: Sequence[Projection] = (),
        families: Sequence[DynamicKinds] = (),
        space: SpaceManager | None = None,
    ) -> Self:
        """Load the store. It stays current while `cache.run()` is running."""
        hub_id, sealer.key_id = await layout.open_format(etcd, sealer.key_ids)
        cache = WatchCache(etcd, sealer, models, projections, families)
        await cache.load()
        return cls(etcd, sealer, cache, hub_id, space or SpaceManager(etcd))

    @property
    def revision(self) -> int:
        return self.cache.revision

    def view(self, model: type[R]) -> Table[R]:
        return self.cache.table(model)

    def fenced(self, fence: Callable[[], Sequence[Guard]], owns: Callable[[str], bool]) -> Self:
        """The same store, whose every commit also depends on these guards."""
        fenced = copy(self)
        fenced._fence, fenced.owns, fenced._next_head = fence, owns, None
        fenced._is_fenced = True
        return fenced

    async def catch_up(self) -> None:
        """Return once the cache holds every write that was acknowledged before this call."""
        if self._next_head is None:
            self._next_head = asyncio.create_task(self._read_head(), name="read-head")
        await self.cache.reach(await asyncio.shield(self._next_head))

    async def _read_head(self) -> int:
        """The revision of the last commit, since every commit writes the key `HEAD`."""
        # Callers that arrive from here on need a read of their own; those before share this one.
        self._next_head = None
        head = await self.etcd.get(layout.HEAD)
        return head.revision if head else 0

    async def prepare_to_write(self) -> None:
        """Upgrade the store's format record, once. `open` does not, so a full etcd still opens."""
        if not self._format_raised.is_set():
            await layout.raise_format(self.etcd)
            self._format_raised.set()

    async def commit(
        self, *batch: Write[Any], dry_run: bool = False, serialized_by: str = ""
    ) -> int:
        """Make all the writes or none. Returns their revision, which the cache then shows.

        Raises `WriteConflict` if an object changed since it was read, and `Invalid` if a claim is
        taken. A dry run checks all that it can without etcd, and returns the current revision.

        Of two commits with the same `serialized_by`, the later gets a conflict unless the cache
        already showed the earlier. That protects a check over many objects, such as a total.
        """
        changes = claim_changes(batch, self.cache.claims)
        taken = [key for key, holder in changes.items() if holder is not None]
        guards = list(self._fence())
        if serialized_by:
            serial_key = layout.SERIALIZED + serialized_by
            guards.append(NothingNew(serial_key, serial_key, self.revision))
            changes[serial_key] = b""
        guards += claim_guards(taken, self.revision, MAX_GUARDS - MAX_WRITES - len(guards))
        for write in batch:
            target, before = write.after, write.before
            key = layout.object_key(target.kind, target.metadata.namespace, target.name)
            guards.append(Unchanged(key, int(before.metadata.resource_version) if before else 0))
            changes[key] = None if write.removes else self._encode(key, target)
        if dry_run:
            return self.revision

        changes[layout.HEAD] = b""
        try:
            revision = await self._transact(guards, changes)
        except NoSpace:
            if self._is_fenced:
                raise  # A controller tries again by itself.
            if _only_removes(batch):
                revision = await self._remove_while_full(batch, changes)
            elif not (
                await self.space.recovers() and (revision := await self._transact(guards, changes))
            ):
                raise  # Not a conflict: etcd may have applied the write that it refused.
        if revision is None:
            await self.catch_up()
            problem = "the object was changed by somebody else at the same time; try again"
            raise WriteConflict(problem)
        try:
            await self.cache.reach(revision)
        except Unavailable as error:
            log.warning("a write is committed but not yet in the cache", error=str(error))
        return revision

    async def _transact(self, guards: list[Guard], changes: dict[str, bytes | None]) -> int | None:
        await self.prepare_to_write()
        return await self.etcd.transact(guards, changes)

    async def _remove_while_full(
        self, batch: Sequence[Write[Any]], changes: dict[str, bytes | None]
    ) -> int | None:
        """Delete without a transaction, which a full etcd refuses, so that tokens can be revoked.

        Nobody can change an object meanwhile, so the cache can stand in for the guards.
        """
        await self.catch_up()
        for removed in (write.after for write in batch if write.removes):
            current = self.view(type(removed)).get(removed.name, removed.metadata.namespace)
            if current and current.metadata.resource_version != removed.metadata.resource_version:
                return None
        revisions = [await self.etcd.delete(key) for key in changes if changes[key] is None]
        for record in (write.after for write in batch if isinstance(write.after, AuditRecord)):
            log.warning("etcd is full, so an audit record waits", record=record.spec.document())
            self.deferred_records.notify(record)
        return revisions[-1]

    @retry_on_conflict
    async def modify(
        self, model: type[R], name: str, change: Callable[[R | None], R | None], namespace: str = ""
    ) -> None:
        """Store what `change` makes of the current object, unless that is the same or None."""
        old = self.view(model).get(name, namespace)
        new = change(old)
        if new is not None and new != old:
            await self.commit(writes.save(old, new))

    async def delete_all(self, resources: Iterable[Resource]) -> None:
        """Delete these objects, in as few transactions as they fit in."""
        deletions = [writes.delete(resource) for resource in resources]
        for start in range(0, len(deletions), MAX_WRITES):
            await self.commit(*deletions[start : start + MAX_WRITES])

    def _encode(self, key: str, target: Resource) -> bytes:
        document = target.document()
        document["metadata"].pop("resourceVersion", None)
        value = orjson.dumps(document)
        if len(value) > _MAX_VALUE_BYTES:
            raise TooLarge(
                f'{target.kind.name} "{target.name}" would take {len(value) // 1024} KiB, '
                f"and etcd holds at most {_MAX_VALUE_BYTES // 1024}"
            )
        return self.sealer.seal(key, value) if target.kind.is_encrypted else value


def _only_removes(batch: Sequence[Write[Any]]) -> bool:
    """Whether the batch removes objects, and stores nothing but the audit records of that."""
    stored = [write.after for write in batch if not write.removes]
    return len(stored) < len(batch) and all(isinstance(new, AuditRecord) for new in stored)
