"""Writing to a member: only what differs, and never on the word of a stale cache."""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import structlog

from federation.errors import TenantryError
from federation.model.base import Document
from federation.model.paths import assigned
from sync.kube import drift
from sync.kube.client import Client
from sync.kube.errors import RemoteError, StatusError
from sync.kube.informer import Informer
from sync.kube.objects import FIELD_MANAGER, ObjectType, is_terminating

_WRITES_IN_FLIGHT = 16
_CONTEST_WINDOW = 10.0
_CONTEST_WRITES = 50
NO_SUCH_VERSION = "1"

Action = Literal["created", "updated", "restored", "deleted"]
"""An object is restored if it bore the digest of what we want, but had been changed."""

log = structlog.get_logger()


class ApplyError(TenantryError):
    """An object could not be made as wanted."""


class StaleCache(ApplyError):
    """The object changed after it was cached. The watch is about to say how."""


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
    """Two controllers that undo each other's writes would otherwise do it at full speed."""

    def __init__(self) -> None:
        self._recent_writes: Counter[str] = Counter()
        self._window_start = time.monotonic()

    def require_calm(self, subject: str) -> None:
        if time.monotonic() - self._window_start > _CONTEST_WINDOW:
            self._recent_writes.clear()
            self._window_start = time.monotonic()
        if self._recent_writes[subject] >= _CONTEST_WRITES:
            raise ApplyError(f"{subject} keeps being changed; is another controller managing it?")

    def count(self, subject: str) -> None:
        self._recent_writes[subject] += 1


class Applier:
    def __init__(self, client: Client, informers: Mapping[str, Informer]) -> None:
        """Takes an informer for each kind that will be written, by the kind's name."""
        self._client = client
        self._informers = informers
        self._turns = asyncio.Semaphore(_WRITES_IN_FLIGHT)
        self._as_mutated: dict[str, tuple[str | None, str]] = {}
        self._fights = HotLoopDetector()

    async def ensure(self, wanted: Document, *, exclusive: bool = False) -> Change | None:
        """Make an object as wanted, by server-side apply, unless it already is.

        With `exclusive`, the write holds only if the object is still as cached, or still absent:
        for objects whose ownership the caller has just judged from the cache.
        """
        informer = self._informers[wanted["kind"]]
        informer.require_synced()
        type_, metadata = informer.type, wanted["metadata"]
        live = informer.get(metadata["name"], metadata.get("namespace", ""))
        replace = live is not None and drift.must_be_replaced(type_, live, wanted)
        if live and not replace and self._is_as_wanted(type_, live, wanted):
            return None

        change = _change(_action(live, wanted), type_, wanted)
        self.refuse_a_fight(change)
        if live and replace:
            await self.delete(type_, live)
            _refuse_lingering(type_, live)
            live = None
        request = wanted
        if exclusive:
            # An apply that names a version creates a missing object, and conflicts with any other.
            version = live["metadata"]["resourceVersion"] if live else NO_SUCH_VERSION
            request = assigned(wanted, ("metadata", "resourceVersion"), version)
        try:
            async with self._turns:
                result = await self._client.apply(type_.path_of(wanted), request)
        except RemoteError as error:
            conflict = isinstance(error, StatusError) and error.code == 409
            raise (StaleCache if conflict else ApplyError)(
                f"cannot write {change}: {error}"
            ) from error
        log.debug(change.action, object=str(change))
        informer.wrote(result)
        self._note_mutation(type_, result, wanted)
        return change

    async def put(self, type_: ObjectType, document: Document) -> tuple[Change, Document]:
        """Create an object, or replace the very version that the document names.

        Unlike an apply, this never brings back an object that was deleted meanwhile.
        """
        exists = "resourceVersion" in document["metadata"]
        change = _change("updated" if exists else "created", type_, document)
        path = type_.path_of(document) if exists else type_.path(namespace=change.namespace)
        try:
            result = await self._client.request(
                "PUT" if exists else "POST", path, document, {"fieldManager": FIELD_MANAGER}
            )
        except RemoteError as error:
            raise _write_error(change, error) from error
        log.debug(change.action, object=str(change))
        self._informers[type_.kind].wrote(result)
        return change, result

    async def patch(self, type_: ObjectType, live: Document, changes: Document) -> Change:
        """Merge changes into the very version that was cached, leaving its other fields alone."""
        informer = self._informers[type_.kind]
        informer.require_synced()
        change = _change("updated", type_, live)
        self.refuse_a_fight(change)
        version = live["metadata"]["resourceVersion"]
        request = assigned(changes, ("metadata", "resourceVersion"), version)
        try:
            async with self._turns:
                result = await self._client.merge(type_.path_of(live), request)
        except RemoteError as error:
            raise _write_error(change, error) from error
        log.debug(change.action, object=str(change))
        informer.wrote(result)
        return change

    async def delete(self, type_: ObjectType, live: Document) -> Change | None:
        """Delete this very object, and no later one of its name. It is gone when the watch says.

        One that is held by somebody's finalizer is left to them, but stops granting anything.
        """
        self._informers[type_.kind].require_synced()
        change = _change("deleted", type_, live)
        path, uid = type_.path_of(live), live["metadata"]["uid"]
        grants = (
            type_.grants if type_.grants in live and live["metadata"].get("finalizers") else None
        )
        if is_terminating(live) and not grants:
            return None
        try:
            async with self._turns:
                if grants:
                    await self._client.merge(path, {"metadata": {"uid": uid}, grants: None})
                await self._client.delete(path, uid)
        except RemoteError as error:
            raise ApplyError(f"cannot delete {change}: {error}") from error
        self._as_mutated.pop(path, None)
        log.info("deleted", object=str(change))
        return change

    def _note_mutation(self, type_: ObjectType, result: Document, wanted: Document) -> None:
        path = type_.path_of(wanted)
        if drift.satisfies(result, wanted):
            self._as_mutated.pop(path, None)
        else:
            log.warning("the member altered an object as it was written", object=path)
            self._as_mutated[path] = drift.digest_of(wanted), result["metadata"]["resourceVersion"]

    def _is_as_wanted(self, type_: ObjectType, live: Document, wanted: Document) -> bool:
        if drift.satisfies(live, wanted):
            return True
        # What a mutating webhook makes of our write is the nearest that we can get.
        version = live["metadata"]["resourceVersion"]
        return self._as_mutated.get(type_.path_of(live)) == (drift.digest_of(wanted), version)

    def refuse_a_fight(self, change: Change) -> None:
        self._fights.require_calm(str(change))
        self._fights.count(str(change))


def _write_error(change: Change, error: RemoteError) -> ApplyError:
    """For a write to the very version of an object that was cached."""
    outdated = isinstance(error, StatusError) and error.code in (404, 409)
    return (StaleCache if outdated else ApplyError)(f"cannot write {change}: {error}")


def _refuse_lingering(type_: ObjectType, live: Document) -> None:
    if finalizers := ", ".join(live["metadata"].get("finalizers", ())):
        raise ApplyError(f"{_change('deleted', type_, live)} is held by finalizers: {finalizers}")


def _action(live: Document | None, wanted: Document) -> Action:
    if live is None:
        return "created"
    return "restored" if drift.digest_of(live) == drift.digest_of(wanted) else "updated"


def _change(action: Action, type_: ObjectType, of: Document) -> Change:
    return Change(action, type_.kind, of["metadata"].get("namespace", ""), of["metadata"]["name"])
