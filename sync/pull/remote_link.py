"""The `HubLink` of a pull agent: a local copy of its cluster's view of the hub, and HTTP calls.

A pull agent runs Tenantry's controllers inside a member cluster. They read the hub's objects, and
report to the hub, only through this class. The feed is the hub's stream of changes for this
cluster, and a `Note` is an Event or an audit record.

The copy is filled from the hub's feed, and stays as it is while the hub is unreachable, so the
controllers go on repairing drift. A report fails while the hub is unreachable, and its controller
retries it. Events and audit records are queued until they can be sent.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import aclosing
from typing import Any

import structlog

from federation.errors import ApiError, Cause, Invalid, Unavailable
from federation.kinds.cluster import Cluster
from federation.kinds.event import ObjectReference
from federation.kinds.heartbeat import Heartbeat
from federation.model.base import Document, Model
from federation.model.index import Key
from federation.model.resource import R, Resource
from federation.runtime.backoff import Backoff
from federation.runtime.cache import Cache
from federation.runtime.tasks import Signal
from sync.kube.client import Client
from sync.kube.errors import RemoteError, StatusError
from sync.pull import protocol
from sync.pull.protocol import Batch, Note, ProtocolMismatch, Report
from sync.runtime.webhooks import Webhooks

_BACKOFF = Backoff(first=0.2, longest=3)
_READ_BACK_SECONDS = 1.0
"""How long a report waits for the feed to show its result."""
_MAX_NOTES = 10_000

log = structlog.get_logger()


class HubRestored(Exception):
    """The hub was restored from a backup. Stop the controllers before applying its state."""


class RemoteLink:
    def __init__(
        self, client: Callable[[], Client], shared: Iterable[type[Resource]], webhooks: Webhooks
    ) -> None:
        """`client` returns a client for the hub that has the current token."""
        self.hub_id = ""
        self.webhooks = webhooks
        self.synced = asyncio.Event()
        self._client = client
        self._models = {model.kind.resource: model for model in shared}
        self._caches: dict[str, Cache[Any]] = {resource: Cache() for resource in self._models}
        self._notes: deque[Note] = deque(maxlen=_MAX_NOTES)
        self._note_queued = Signal()
        self._batch_applied = Signal()

    def view(self, model: type[R]) -> Cache[R]:
        return self._caches[model.kind.resource]

    async def report(self, model: type[R], name: str, status: Model, namespace: str = "") -> None:

        report = Report(
            resource=model.kind.resource,
            namespace=namespace,
            name=name,
            status=status.document(),
            fields=sorted(status.model_fields_set),
        )
        try:
            answer = await self._client().create(protocol.REPORTS, report.document())
        except RemoteError as error:
            raise _as_api_error(error, model, name) from error
        if model is Heartbeat:
            return
        # Wait for the feed to bring the report back, so that controllers read their own writes.
        clock = asyncio.get_running_loop().time
        deadline = clock() + _READ_BACK_SECONDS
        while self._revision_of(model, name, namespace) < answer["revision"] and clock() < deadline:
            await self._batch_applied.wait(deadline - clock())

    def notify(self, about: Resource, reason: str, message: str, *, warning: bool = False) -> None:
        log.info(message, reason=reason)
        reference = ObjectReference.to(about)
        self._queue_note(Note(about=reference, reason=reason, message=message, warning=warning))

    def audit(self, about: Resource, action: str, detail: str) -> None:
        self._queue_note(Note(about=ObjectReference.to(about), action=action, message=detail))

    async def follow(self) -> None:
        """Follow the feed. Raises `HubRestored`, or `StatusError` if the token is rejected."""
        failures, last_problem = 0, ""
        while True:
            try:
                is_first = True
                async with aclosing(self._client().lines(protocol.FEED, protocol.SILENCE)) as lines:
                    async for line in lines:
                        self._apply(_parse_batch(line), is_whole=is_first)
                        is_first, failures, last_problem = False, 0, ""
            except (RemoteError, ProtocolMismatch) as error:
                if isinstance(error, StatusError) and error.code in (401, 403):
                    raise
                if str(error) != last_problem:
                    last_problem = str(error)
                    log.warning("waiting for the hub; the cluster stays as it is", error=str(error))
            failures += 1
            await asyncio.sleep(_BACKOFF.after(failures))

    async def send_notes(self) -> None:
        while True:
            while not self._notes:
                await self._note_queued.wait()
            note = self._notes.popleft()
            try:
                await self._client().create(protocol.NOTES, note.document())
            except RemoteError as error:
                if isinstance(error, StatusError) and error.code in (400, 413):
                    log.error("the hub refuses a note", error=str(error))
                else:
                    self._notes.appendleft(note)
                    await asyncio.sleep(1)

    def _queue_note(self, note: Note) -> None:
        self._notes.append(note)
        self._note_queued.notify()

    def _revision_of(self, model: type[R], name: str, namespace: str) -> int:
        found = self.view(model).get(name, namespace)
        return int(found.metadata.resource_version) if found else 0

    def _apply(self, batch: Batch, *, is_whole: bool) -> None:
        if self.synced.is_set() and batch.hub != self.hub_id:
            self.synced.clear()
            raise HubRestored
        documents: dict[tuple[str, Key], Document | None] = {}
        if is_whole:  # Whatever it does not mention is gone.
            for resource, cache in self._caches.items():
                documents |= {(resource, key): None for key in cache.list_keys()}
        for item in batch.items:
            if item.resource in self._caches:  # A newer hub may share more kinds than we know.
                documents[item.resource, (item.namespace, item.name)] = item.object
        changes = []
        for (resource, key), document in documents.items():
            new = self._models[resource].from_document(document) if document else None
            changes.append((resource, self._caches[resource].put(key, new), new))
        self.hub_id = batch.hub
        # The Cluster comes first, so that the worker has it when it hears of the effects.
        changes.sort(key=lambda change: change[0] != Cluster.kind.resource)
        for resource, old, new in changes:
            if old != new:
                self._caches[resource].changes.notify(old, new)
        self.synced.set()
        self._batch_applied.notify()


def _parse_batch(line: Document) -> Batch:
    """The protocol is checked first, since another protocol's batch may have any shape."""
    hub_protocol = line.get("protocol", protocol.UNSTATED_PROTOCOL)
    if hub_protocol != protocol.PROTOCOL:
        raise ProtocolMismatch(agent=protocol.PROTOCOL, hub=hub_protocol)
    return Batch.from_stored(line)


def _as_api_error(error: RemoteError, model: type[Resource], name: str) -> ApiError:
    """The error that a worker in the hub would have got."""
    if isinstance(error, StatusError) and error.code == 422:
        return Invalid(model.kind.name, name, [Cause("", str(error))])
    return Unavailable(f"cannot report to the hub: {error}")
