"""Sharing the work among the hub's replicas, which are the processes that use one etcd.

Each replica keeps a record in etcd under a lease. A key, such as a tenant's name, belongs to the
live replica whose name hashes highest with it (rendezvous hashing), so all agree without talking.

A term is a time in which the set of replicas stays the same. Controllers are started again in each
term, with a store whose commits fail once the term is over. So a replica that has not yet noticed
that it lost a key cannot write for it. Such a store is called fenced: each of its etcd transactions
carries guards, which are comparisons that must hold for it to commit.

A replica's roles say which parts of the hub it runs: the API, the controllers or the scheduler.
"""

import asyncio
import hashlib
import secrets
import time
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

import orjson
import structlog
from prometheus_client import Gauge

from federation.errors import TenantryError, Unavailable
from federation.runtime.tasks import Signal, Subscribers, restarted_on_failure, running
from federation.store import layout
from federation.store.etcd import Guard, KeyValue, NoSpace, NothingNew, Unchanged
from federation.store.store import Store

Role = Literal["api", "controllers", "scheduler"]

_LEASE_SECONDS = 6
_RENEWAL_INTERVAL = 1.0
_RETRY_INTERVAL = 0.2

_LIVE = Gauge("tenantry_replicas", "Live replicas, as this one sees them.")

log = structlog.get_logger()


@dataclass(frozen=True)
class HubService:
    """A hub controller. It is started anew in each term, with a store that is fenced to it."""

    name: str
    run: Callable[[Store], Coroutine[Any, Any, None]]
    role: Role = "controllers"
    sharded: bool = False
    """Every replica with the role runs it, for the keys that it owns. Otherwise only one does."""


@dataclass(frozen=True)
class Peer:
    """A live replica, as its record in etcd describes it."""

    name: str
    revision: int
    roles: Sequence[str]
    keys: Sequence[str]
    """The IDs of the encryption keys that it has."""
    run: str
    """Tells this process from an earlier one of the same name."""

    @classmethod
    def from_record(cls, name: str, record: KeyValue) -> Self:
        fields = orjson.loads(record.value or b"")
        return cls(name, record.revision, fields["roles"], fields["keys"], fields["run"])


class Replica:
    """This process as one of the replicas: its lease, and the work that is assigned to it."""

    def __init__(self, store: Store, name: str, roles: Collection[Role]) -> None:
        self.name = name
        self.peers: list[Peer] = []
        """The live replicas, this one included."""
        self.changes: Subscribers[[]] = Subscribers()
        self._store = store
        self._roles = sorted(roles)
        self._run_id = secrets.token_hex(8)
        self._lease = 0
        self._registered_at = 0
        """The revision of its own record, as it was last seen."""
        self._published_key_ids: list[str] = []
        self._lease_ends = 0.0
        self._held_lease = False
        self._changed = Signal()

    @asynccontextmanager
    async def registered(self) -> AsyncIterator[None]:
        """Be a live replica during the block. Revoking the lease lets others take over at once."""
        with self._store.cache.replica_changes.subscribed(self._peers_changed):
            try:
                await self._register()
            except NoSpace as error:
                log.error("serving only reads and deletions for now", error=str(error))
            self._peers_changed()
            try:
                async with running(lease=self._keep_lease()):
                    yield
            finally:
                try:
                    if self._lease:
                        await self._store.etcd.revoke(self._lease)
                except Unavailable as error:
                    log.warning("cannot give the lease back", error=str(error))

    def owns(self, role: Role, key: str) -> bool:
        """Whether this key is this replica's to work on, among the replicas with this role.

        If etcd is unreachable, a lone replica keeps its keys, and one of several has none.
        """
        others = [peer.name for peer in self.peers if role in peer.roles and peer.name != self.name]
        if self._is_displaced():
            return False
        if role not in self._roles or not others:
            return role in self._roles
        return self._holds_lease() and _owner([self.name, *others], key) == self.name

    def leased_store(self, role: Role) -> Store:
        """A store whose commits succeed only while this process has its lease."""
        return self._store.fenced(lambda: [self._own_guard()], partial(self.owns, role))

    async def perform(self, hub_services: Sequence[HubService]) -> None:
        """Run the services assigned to this replica, and start them again in each term."""
        while True:
            peers, started = self.peers, {}
            for service in hub_services if self._own_record() else ():
                names = [peer.name for peer in peers if service.role in peer.roles]
                if self.name not in names:
                    continue
                if service.sharded or _owner(names, service.name) == self.name:
                    start = partial(service.run, self._term_store(names))
                    started[service.name] = restarted_on_failure(service.name, start)
            async with running(**started):
                while self.peers == peers:
                    await self._changed.wait()

    def _term_store(self, names: Sequence[str]) -> Store:
        """A store whose commits fail once this replica loses its lease, or another joins."""
        newest = max(peer.revision for peer in self.peers)
        guards = [self._own_guard(), NothingNew(layout.REPLICAS, f"{layout.REPLICAS}~", newest)]
        return self._store.fenced(lambda: guards, lambda key: _owner(names, key) == self.name)

    def _own_record(self) -> Peer | None:
        return next((peer for peer in self.peers if peer.run == self._run_id), None)

    def _own_guard(self) -> Guard:
        record = self._own_record()
        return Unchanged(layout.REPLICAS + self.name, record.revision if record else -1)

    def _is_displaced(self) -> bool:
        """Whether a later process has registered under the same name."""
        namesakes = (peer for peer in self.peers if peer.name == self.name)
        return any(0 < self._registered_at < peer.revision for peer in namesakes)

    def _holds_lease(self) -> bool:
        return self._own_record() is not None and time.monotonic() < self._lease_ends

    def _peers_changed(self) -> None:
        records = sorted(self._store.cache.replicas.items())
        self.peers = [Peer.from_record(name, record) for name, record in records]
        if record := self._own_record():
            self._registered_at = record.revision
        _LIVE.set(len(self.peers))
        self._notify_changed()

    def _notify_changed(self) -> None:
        self._held_lease = self._holds_lease()
        self._changed.notify()
        self.changes.notify()

    async def _register(self) -> None:
        await self._store.prepare_to_write()
        requested_at, keys = time.monotonic(), self._store.sealer.key_ids
        record = orjson.dumps({"roles": self._roles, "keys": keys, "run": self._run_id})
        location = layout.REPLICAS + self.name
        self._lease = await self._store.etcd.put_leased(location, record, _LEASE_SECONDS)
        self._lease_ends, self._published_key_ids = requested_at + _LEASE_SECONDS, keys

    async def _keep_lease(self) -> None:
        delay = _RENEWAL_INTERVAL
        while True:
            await asyncio.sleep(delay)
            if self._is_displaced():
                raise TenantryError(f"another process has taken over as the replica {self.name}")
            if self._held_lease != self._holds_lease():
                self._notify_changed()
            requested_at, delay = time.monotonic(), _RENEWAL_INTERVAL
            try:
                is_current = (
                    self._own_record() and self._published_key_ids == self._store.sealer.key_ids
                )
                if is_current and await self._store.etcd.renew(self._lease):
                    self._lease_ends = requested_at + _LEASE_SECONDS
                else:
                    await self._register()
                    log.warning("registered anew: the lease had run out, or the keys had changed")
            except Unavailable as error:
                log.debug("cannot renew the lease", error=str(error))
                delay = _RETRY_INTERVAL


def _owner(names: Sequence[str], key: str) -> str:
    if len(names) == 1:
        return names[0]
    return max(
        names, key=lambda name: hashlib.blake2b(f"{name}/{key}".encode(), digest_size=8).digest()
    )
