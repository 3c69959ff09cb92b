"""The hub's watch cache: the whole store in memory, kept current by one watch on etcd.

All reads are served from here. Because one watch covers every kind, all kinds are at the same
revision, and a controller that reads several sees a state that really existed. Each batch from etcd
is stored whole before any subscriber is notified, so nobody sees half of a transaction.

The cache can be behind etcd. A writer calls `reach` to wait for its own write, and a
compare-and-swap catches any decision that was made from an old version. If the watch is lost, the
cache keeps serving what it has. If etcd has compacted the missed history, or was restored to an
earlier state, the cache lists everything again and announces the differences.

Beside objects, it holds the claims (names that only one object may have) and the records of the
hub's live replicas. A family is a group of kinds that other objects define, as CRDs do.
"""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

import orjson
import structlog

from federation.errors import Expired, Unavailable
from federation.model.resource import DynamicKinds, R, Resource
from federation.runtime.backoff import Backoff
from federation.runtime.tasks import Signal, Subscribers
from federation.store import layout
from federation.store.etcd import Etcd, KeyValue
from federation.store.sealing import Sealer, sealed_with
from federation.store.table import Change, Entry, Table

_CATCH_UP_TIMEOUT = 3.0
_MAX_LAG = 32
"""A watch that is this many revisions behind is reopened. On a busy event loop an open watch
delivers one revision at a time, but a new one delivers all that it missed at once."""
_BACKOFF = Backoff(first=0.05, longest=1)

log = structlog.get_logger()


@dataclass(frozen=True)
class Projection:
    """A kind that is not stored, but derived object by object from one that is."""

    source: type[Resource]
    target: type[Resource]
    derive: Callable[[Resource], Resource]


class WatchCache:
    def __init__(
        self,
        etcd: Etcd,
        sealer: Sealer,
        models: Iterable[type[Resource]],
        projections: Sequence[Projection] = (),
        families: Sequence[DynamicKinds] = (),
    ) -> None:
        self.families = {family.group: family for family in families}
        self.family_changes: Subscribers[[Resource]] = Subscribers()
        """Notified with each object of a family's kinds that is created, changed or deleted."""
        self.revision = 0
        self.problem: str | None = "the watch on etcd has not started"
        self.claims: dict[str, str] = {}
        """Who holds each claim, by its key."""
        self.replicas: dict[str, KeyValue] = {}
        """The record of each live replica, by its name."""
        self.replica_changes: Subscribers[[]] = Subscribers()
        self.sealed: dict[str, str] = {}
        """For each sealed (encrypted) object, by its key in etcd, the ID of its encryption key."""
        self._etcd = etcd
        self._sealer = sealer
        self._projections = projections
        self._built_in_models = [*models, *(projection.target for projection in projections)]
        self._tables = {model.kind.resource: Table[Any](model) for model in self._built_in_models}
        self._listed_at = 0
        self._revisions: dict[str, int] = {}
        self._awaited_revision = 0
        self._advanced = Signal()

    @property
    def models(self) -> list[type[Resource]]:
        """The kinds that are served now. Built-in kinds come last, after those of families."""
        defined = [
            family.model_for(family.kind_defined_by(definition))
            for family in self.families.values()
            for definition in self.table(family.source).list()
        ]
        return [*defined, *self._built_in_models]

    def table(self, model: type[R]) -> Table[R]:
        resource = model.kind.resource
        if resource not in self._tables and model.kind.group in self.families:
            self._tables[resource] = Table(model)
            self._tables[resource].restart_history(self._listed_at)
        return self._tables[resource]

    def tables_in(self, family: DynamicKinds) -> list[Table[Any]]:
        """This includes kinds that are no longer served, but may have objects left."""
        return [table for table in self._tables.values() if table.model.kind.group == family.group]

    async def require_watching(self) -> None:
        if self.problem:
            raise Unavailable(self.problem)

    async def reach(self, revision: int) -> None:
        self._awaited_revision = max(self._awaited_revision, revision)
        try:
            async with asyncio.timeout(_CATCH_UP_TIMEOUT):
                while self.revision < revision:
                    await self._advanced.wait()
        except TimeoutError:
            cause = self.problem or "the watch on etcd is lagging"
            raise Unavailable(f"the hub has not seen revision {revision} yet: {cause}") from None

    async def load(self) -> None:
        """List everything, and announce how it differs from what was cached."""
        revision, found = await self._etcd.scan(layout.ROOT)
        self._awaited_revision = revision
        gone = self._revisions.keys() - {pair.key for pair in found}
        changed = [pair for pair in found if self._revisions.get(pair.key) != pair.revision]
        self._apply([*(KeyValue(key, None, revision) for key in gone), *changed], revision)
        self._listed_at = revision
        for table in self._tables.values():
            table.restart_history(revision)

    async def run(self) -> None:
        failures = 0
        outdated = False
        while True:
            try:
                if outdated or await self._was_rolled_back():
                    await self.load()
                    outdated = False
                async with aclosing(self._etcd.watch(layout.ROOT, after=self.revision)) as batches:
                    async for batch in batches:
                        self.problem, failures = None, 0
                        if batch:
                            self._apply(batch, batch[-1].revision)
                            if self._awaited_revision - self.revision > _MAX_LAG:
                                break
            except (Expired, Unavailable) as error:
                if self.problem is None:
                    log.warning("lost the watch on etcd", error=str(error))
                self.problem = str(error)
                outdated = outdated or isinstance(error, Expired)
                failures += 1
                await asyncio.sleep(_BACKOFF.after(failures))

    async def _was_rolled_back(self) -> bool:
        """Whether etcd was restored to before what we hold. A watch would not tell us."""
        head = await self._etcd.get(layout.HEAD)
        return (head.revision if head else 0) < self._revisions.get(layout.HEAD, 0)

    def _apply(self, batch: Sequence[KeyValue], revision: int) -> None:
        # Subscribers hear only after the whole batch is in, so none sees half a transaction.
        changes: list[tuple[Table[Any], Change[Any]]] = []
        for key, value, written_at in batch:
            if value is None:
                self._revisions.pop(key, None)
                self.claims.pop(key, None)
            else:
                self._revisions[key] = written_at
                if key.startswith(layout.CLAIMS):
                    self.claims[key] = value.decode()
            if key.startswith(layout.REPLICAS):
                name = key.removeprefix(layout.REPLICAS)
                self.replicas.pop(name, None)
                self.replicas |= {name: KeyValue(key, value, written_at)} if value else {}
            if key.startswith(layout.OBJECTS):
                changes.extend(self._record(key, value, written_at))
        self.revision = revision
        if any(pair.key.startswith(layout.REPLICAS) for pair in batch):
            self.replica_changes.notify()
        for table, change in changes:
            table.announce(change)
            if table.model.kind.group in self.families and (entry := change.new or change.old):
                self.family_changes.notify(entry.object)
        self._advanced.notify()

    def _record(
        self, key: str, value: bytes | None, revision: int
    ) -> Iterable[tuple[Table[Any], Change[Any]]]:
        resource, namespace, name = layout.split_object_key(key)
        table, family = self._tables.get(resource), self.families.get(resource.partition(".")[2])
        if family and value:
            table = self.table(model := family.model_for(orjson.loads(value)["kind"]))
            table.model = model  # The kind may have been redefined in a different letter case.
        if table is None:
            return  # A kind that this hub does not serve stays in etcd, untouched.
        entry = None
        self.sealed.pop(key, None)
        if value is not None:
            if key_id := sealed_with(value):
                self.sealed[key] = key_id
            entry = Entry(table.model, (namespace, name), self._sealer.unseal(key, value), revision)
        yield table, table.record((namespace, name), entry, revision)

        for projection in self._projections:
            if projection.source is table.model:
                target, derived = self.table(projection.target), None
                if entry:
                    stored = orjson.dumps(projection.derive(entry.object).document())
                    derived = Entry(target.model, entry.key, stored, revision)
                yield target, target.record((namespace, name), derived, revision)
