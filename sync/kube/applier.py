"""The one path by which Tenantry writes objects to a member cluster.

`Applier.ensure` compares a wanted object with an informer's cached copy, and sends a server-side
apply only if they differ. So a reconcile with nothing to do makes no request. Nothing is written
while the informer's watch is down, because the cached copy may then be stale. The answer to each
write goes into the cache at once, so that the next reconcile does not repeat the write.

Two things could make a controller write forever. A mutating webhook may alter each write, so that
the object never matches: the Applier remembers the altered result, and accepts it. Another
controller may undo each write: the Applier then stops for a while, with the reason `HotLoop`.

Each write returns a `Change`. Each failure is an `ApplyError` with a reason, and a subject that
names what is to blame. The controllers of a member worker are the callers. They annotate each
wanted object with a digest of its content, which tells our own change from somebody else's.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from copy import copy
from dataclasses import dataclass
from typing import Literal, Self

import structlog

from federation.errors import TenantryError
from federation.model.base import Document
from federation.model.paths import assigned
from sync.kube import drift
from sync.kube.client import Client
from sync.kube.errors import HELD_BY_FINALIZER, RemoteError, StatusError, ignoring_status
from sync.kube.informer import Informer
from sync.kube.objects import FIELD_MANAGER, SECRET, ObjectType, is_terminating

HOT_LOOP = "HotLoop"
"""Something else keeps undoing our writes to the object that the subject names."""
NOT_OWNED = "NotOwned"
"""The object that the subject names exists already, and belongs to somebody else."""

_WRITES_IN_FLIGHT = 16
_HOT_LOOP_SECONDS = 10.0
_HOT_LOOP_WRITES = 50
_NO_SUCH_VERSION = "1"
"""An apply that names this version creates a missing object, and conflicts with an existing one."""
_CODES_THAT_QUOTE_VALUES = (400, 422, 500)
"""The message of such an answer may quote the object, so it is withheld for a Secret."""

Action = Literal["created", "updated", "restored", "deleted"]
"""`updated` means that the wanted object changed. `restored` undoes somebody else's change."""

log = structlog.get_logger()


class ApplyError(TenantryError):
    """An object could not be written or deleted.

    If the member refused, the reason and subject are those of its answer (see `errors.py`). The
    subject is the object itself unless the answer blames something else, such as a webhook.
    """


class StaleCache(ApplyError):
    """The object changed after it was cached. A watch event will follow, so the caller waits."""

    reason = "StaleCache"


@dataclass(frozen=True)
class Change:
    """One write that was made. Logs, metrics and Events all derive from these."""

    action: Action
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}".replace(" /", " ")


class HotLoopDetector:
    """Limits the writes to one object, so that two controllers cannot fight at full speed."""

    def __init__(self) -> None:
        self._writes: Counter[str] = Counter()
        self._window_start = time.monotonic()

    def check(self, subject: str) -> None:
        """Count a write to this object, or refuse it if there have been too many."""
        if time.monotonic() - self._window_start > _HOT_LOOP_SECONDS:
            self._writes.clear()
            self._window_start = time.monotonic()
        self._writes[subject] += 1
        if self._writes[subject] > _HOT_LOOP_WRITES:
            message = f"{subject} keeps being changed; is another controller managing it?"
            raise ApplyError(message, reason=HOT_LOOP, subject=subject)


@dataclass(eq=False)
class Applier:
    client: Client
    informers: Mapping[str, Informer]
    """One informer for each kind that will be written, by the kind's name."""
    drift_check: drift.DriftCheck = drift.BY_VALUE
    hot_loop_actions: Collection[Action] = ("created", "updated", "restored")
    """Only writes with one of these actions count towards a hot loop."""

    def __post_init__(self) -> None:
        self._hot_loops = HotLoopDetector()
        self._in_flight = asyncio.Semaphore(_WRITES_IN_FLIGHT)
        self._accepted: dict[str, tuple[str | None, object]] = {}
        """By path: the digest of a wanted object, and the fingerprint of a live one that counts as
        equal to it. It is kept if a webhook altered the write, or if comparing again is slow."""

    def impersonating(self, user: str) -> Self:
        """An Applier that impersonates a user. It shares this one's caches and hot-loop counts."""
        impersonating = copy(self)
        impersonating.client = self.client.impersonating(user)
        impersonating._in_flight = asyncio.Semaphore(_WRITES_IN_FLIGHT)
        return impersonating

    async def ensure(
        self,
        wanted: Document,
        *,
        exclusive: bool = False,
        adopt: bool = True,
        reveal: Callable[[Document], Document] = lambda document: document,
    ) -> Change | None:
        """Apply an object, unless the cached copy already matches it.

        With `exclusive`, the write succeeds only if the object is still as cached, or still absent.
        That is for a caller which has just judged from the cache that it owns the object.
        Without `adopt`, an existing object that Tenantry did not write is never overwritten.
        `reveal` fills in a Secret's values. Its result is sent, and is not kept.
        """
        informer = self.informers[wanted["kind"]]
        informer.require_synced()
        type_, metadata = informer.type, wanted["metadata"]
        live = informer.get(metadata["name"], metadata.get("namespace", ""))
        replace = live is not None and drift.must_be_replaced(type_, live, wanted)
        if live and not replace and self._matches(type_, live, wanted):
            return None

        change = _change(_action(live, wanted), type_, wanted)
        self.check_hot_loop(change)
        if live and replace:
            await self.delete(type_, live)
            if finalizers := live["metadata"].get("finalizers"):
                message = f"{change} is held by finalizers: {', '.join(finalizers)}"
                raise ApplyError(message, reason=HELD_BY_FINALIZER, subject=finalizers[0])
            live = None
        path, body = type_.path_of(wanted), reveal(wanted)
        if exclusive:
            body = _at_version(body, live)
        async with self._writing(change, stale_codes=(409,)):
            if live or adopt:
                result = await self.client.apply(path, body)
            else:
                result = await self._create_unless_foreign(change, path, body)
        self._note_result(path, self.drift_check.trim(result), wanted)
        informer.wrote(result)
        return change

    async def put(self, type_: ObjectType, document: Document) -> tuple[Change, Document]:
        """Create an object, or replace exactly the version that the document names.

        Unlike an apply, this never brings back an object that was deleted meanwhile. It does not
        queue behind other writes, because a pod may be waiting for the quota that it writes.
        """
        exists = "resourceVersion" in document["metadata"]
        change = _change("updated" if exists else "created", type_, document)
        path = type_.path_of(document) if exists else type_.path(namespace=change.namespace)
        query = {"fieldManager": FIELD_MANAGER}
        with _as_write(change, stale_codes=(404, 409)):
            result = await self.client.request("PUT" if exists else "POST", path, document, query)
        self.informers[type_.kind].wrote(result)
        return change, result

    async def patch(self, type_: ObjectType, live: Document, changes: Document) -> Change:
        """Merge changes into exactly the cached version, and leave its other fields alone."""
        informer = self.informers[type_.kind]
        informer.require_synced()
        change = _change("updated", type_, live)
        self.check_hot_loop(change)
        async with self._writing(change, stale_codes=(404, 409)):
            informer.wrote(await self.client.merge(type_.path_of(live), _at_version(changes, live)))
        return change

    async def delete(self, type_: ObjectType, live: Document) -> Change | None:
        """Delete the object with this UID. It stays in the cache until the watch reports it gone.

        A finalizer is never removed. If one holds a RoleBinding, its subjects are cleared.
        """
        self.informers[type_.kind].require_synced()
        change = _change("deleted", type_, live)
        path, uid = type_.path_of(live), live["metadata"]["uid"]
        keeps_granting = type_.grants in live and live["metadata"].get("finalizers")
        if is_terminating(live) and not keeps_granting:
            return None
        async with self._writing(change):
            if keeps_granting and type_.grants:
                await self.client.merge(path, {"metadata": {"uid": uid}, type_.grants: None})
            await self.client.delete(path, uid)
        self._accepted.pop(path, None)
        return change

    def check_hot_loop(self, change: Change) -> None:
        """Count a write, and refuse it in a hot loop. `put` leaves this check to its caller."""
        if change.action in self.hot_loop_actions:
            self._hot_loops.check(str(change))

    @asynccontextmanager
    async def _writing(
        self, change: Change, stale_codes: Collection[int] = ()
    ) -> AsyncIterator[None]:
        async with self._in_flight:
            with _as_write(change, stale_codes):
                yield

    async def _create_unless_foreign(self, change: Change, path: str, body: Document) -> Document:
        with ignoring_status(409):
            return await self.client.apply(path, _at_version(body, None))
        # An object with our digest is ours: somebody took its label off, or the cache is behind.
        if not drift.digest_of(await self.client.get(path)):
            message = f"{change} exists, and Tenantry did not create it; delete or rename one"
            raise ApplyError(message, reason=NOT_OWNED, subject=str(change))
        return await self.client.apply(path, body)

    def _matches(self, type_: ObjectType, live: Document, wanted: Document) -> bool:
        path, check = type_.path_of(wanted), self.drift_check
        pair = drift.digest_of(wanted), check.fingerprint(live)
        if self._accepted.get(path) == pair:
            return True
        matches = check.matches(live, wanted)
        if matches and check.is_slow(live):
            self._accepted[path] = pair
        return matches

    def _note_result(self, path: str, result: Document, wanted: Document) -> None:
        check = self.drift_check
        if check.is_slow(result) or not check.matches(result, wanted):
            self._accepted[path] = drift.digest_of(wanted), check.fingerprint(result)
            if not check.is_slow(result):
                log.warning("the member altered an object as it was written", object=path)
        else:
            self._accepted.pop(path, None)


@contextmanager
def _as_write(change: Change, stale_codes: Collection[int]) -> Iterator[None]:
    """Log the write that the block makes, or turn its failure into an `ApplyError`."""
    is_deletion, subject = change.action == "deleted", str(change)
    try:
        yield
    except RemoteError as error:
        context = f"cannot {'delete' if is_deletion else 'write'} {change}"
        if isinstance(error, StatusError):
            if error.code in stale_codes:
                raise StaleCache(f"{context}: {error}", subject=subject) from error
            if change.kind == SECRET.kind and error.code in _CODES_THAT_QUOTE_VALUES:
                message = f"{context}: the member finds it invalid"
                raise ApplyError(message, reason=error.status_reason, subject=subject) from None
        failure = ApplyError.caused_by(error, context)
        failure.subject = failure.subject or subject
        raise failure from error
    (log.info if is_deletion else log.debug)(change.action, object=subject)


def _at_version(document: Document, live: Document | None) -> Document:
    """The document, to be written only if the object is still at `live`'s version or absent."""
    version = live["metadata"]["resourceVersion"] if live else _NO_SUCH_VERSION
    return assigned(document, ("metadata", "resourceVersion"), version)


def _action(live: Document | None, wanted: Document) -> Action:
    if live is None:
        return "created"
    return "restored" if drift.digest_of(live) == drift.digest_of(wanted) else "updated"


def _change(action: Action, type_: ObjectType, document: Document) -> Change:
    metadata = document["metadata"]
    return Change(action, type_.kind, metadata.get("namespace", ""), metadata["name"])
