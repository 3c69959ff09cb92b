"""Stores Events and audit records in the background, so that no hub controller waits for etcd.

Events are best effort: if too many are waiting, some are dropped. Audit records, which describe
what a controller did in a member cluster, are retried until they are stored.
"""

import asyncio
import hashlib
import itertools
from collections import Counter, OrderedDict, deque

import structlog

from federation.errors import TenantryError, shortened
from federation.kinds.audit import AuditRecord
from federation.kinds.event import Event, ObjectReference
from federation.kinds.namespace import GLOBAL_NAMESPACE
from federation.model.clock import now
from federation.model.resource import ObjectMeta, Resource
from federation.runtime.tasks import Signal
from federation.store import writes
from federation.store.store import MAX_WRITES, Store

_MAX_PENDING_EVENTS = 1000

log = structlog.get_logger()


class EventRecorder:
    """Logs each Event at once, and stores it later. A repeat increases the Event's count."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._audit_records: deque[AuditRecord] = deque()
        self._events: OrderedDict[str, Event] = OrderedDict()
        self._added = Signal()

    def record(self, about: Resource, reason: str, message: str, *, warning: bool = False) -> None:
        reference = ObjectReference.to(about)
        (log.warning if warning else log.info)(message, object=str(reference), reason=reason)

        digest = hashlib.sha256(f"{reference.uid} {reason} {message}".encode()).hexdigest()
        name = f"{about.name}.{digest[:16]}"
        event = Event(
            metadata=ObjectMeta(name=name, namespace=about.tenant or GLOBAL_NAMESPACE),
            involved_object=reference,
            type="Warning" if warning else "Normal",
            reason=reason,
            message=shortened(message, 1024),
            first_timestamp=now(),
            last_timestamp=now(),
        )
        self._events[name] = _merged(self._events.get(name), event)
        if len(self._events) > _MAX_PENDING_EVENTS:
            self._drop_from_busiest_tenant()
        self._added.notify()

    def audit(self, record: AuditRecord) -> None:
        """Queue an audit record. Unlike an Event, it is never dropped."""
        self._audit_records.append(record)
        self._added.notify()

    async def run(self) -> None:
        while True:
            while not (self._audit_records or self._events):
                await self._added.wait()
            try:
                await (self._save_audit_records() if self._audit_records else self._save_event())
            except TenantryError as error:
                log.warning("cannot store an event or an audit record", error=str(error))
                await asyncio.sleep(1)

    def _drop_from_busiest_tenant(self) -> None:
        """Drop the oldest Event of the tenant that has most waiting, so that no other loses any."""
        namespaces = {name: event.metadata.namespace for name, event in self._events.items()}
        [(busiest, _)] = Counter(namespaces.values()).most_common(1)
        del self._events[next(name for name in namespaces if namespaces[name] == busiest)]

    async def _save_audit_records(self) -> None:
        batch = list(itertools.islice(self._audit_records, MAX_WRITES))
        # An earlier commit may have succeeded although its response was lost.
        new = [record for record in batch if not self._store.view(AuditRecord).get(record.name)]
        await self._store.commit(*map(writes.create, new))
        for _ in batch:
            self._audit_records.popleft()

    async def _save_event(self) -> None:
        _, event = self._events.popitem(last=False)
        namespace = event.metadata.namespace
        await self._store.modify(Event, event.name, lambda old: _merged(old, event), namespace)


def _merged(earlier: Event | None, event: Event) -> Event:
    if earlier is None:
        return event
    return earlier.but(count=earlier.count + event.count, last_timestamp=event.last_timestamp)
