"""Recording Events, and steps taken in members, without making a controller wait for etcd."""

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

_MAX_PENDING = 1000

log = structlog.get_logger()


class EventRecorder:
    """Logs each event at once, and stores it when it can. Repeats raise a count."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._steps: deque[AuditRecord] = deque()
        self._pending: OrderedDict[str, Event] = OrderedDict()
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
        self._pending[name] = _counted(self._pending.get(name), event)
        if len(self._pending) > _MAX_PENDING:
            self._drop_one_of_the_busiest()
        self._added.notify()

    def audit(self, record: AuditRecord) -> None:
        """Unlike an Event, it is kept until it is stored."""
        self._steps.append(record)
        self._added.notify()

    async def run(self) -> None:
        while True:
            while not (self._steps or self._pending):
                await self._added.wait()
            try:
                await (self._save_steps() if self._steps else self._save_event())
            except TenantryError as error:
                log.warning("cannot store an event or an audit record", error=str(error))
                await asyncio.sleep(1)

    def _drop_one_of_the_busiest(self) -> None:
        """Drop the oldest Event of the tenant that has most waiting, so that no other loses any."""
        namespaces = {name: event.metadata.namespace for name, event in self._pending.items()}
        [(busiest, _)] = Counter(namespaces.values()).most_common(1)
        del self._pending[next(name for name in namespaces if namespaces[name] == busiest)]

    async def _save_steps(self) -> None:
        batch = list(itertools.islice(self._steps, MAX_WRITES))
        # An attempt whose answer was lost may have stored some.
        new = [each for each in batch if self._store.view(AuditRecord).get(each.name) is None]
        await self._store.commit(*map(writes.create, new))
        for _ in batch:
            self._steps.popleft()

    async def _save_event(self) -> None:
        _, event = self._pending.popitem(last=False)
        await self._store.modify(
            Event, event.name, lambda old: _counted(old, event), event.metadata.namespace
        )


def _counted(earlier: Event | None, event: Event) -> Event:
    if earlier is None:
        return event
    return earlier.but(count=earlier.count + event.count, last_timestamp=event.last_timestamp)
