"""Recording Events without making a controller wait for etcd."""

import hashlib
from collections import OrderedDict

import structlog

from federation.errors import TenantryError, shortened
from federation.kinds.event import Event, ObjectReference
from federation.kinds.namespace import GLOBAL_NAMESPACE
from federation.model.clock import now
from federation.model.resource import ObjectMeta, Resource
from federation.runtime.tasks import Signal
from federation.store.store import Store

_MAX_PENDING = 1000

log = structlog.get_logger()


class Recorder:
    """Logs each event at once, and stores it when it can. Repeats raise a count."""

    def __init__(self, store: Store, namespace_owner: type[Resource]) -> None:
        self._store = store
        self._namespace_owner = namespace_owner
        self._pending: OrderedDict[str, Event] = OrderedDict()
        self._added = Signal()

    def record(self, about: Resource, reason: str, message: str, *, warning: bool = False) -> None:
        reference = ObjectReference.to(about)
        (log.warning if warning else log.info)(message, object=str(reference), reason=reason)

        digest = hashlib.sha256(f"{reference.uid} {reason} {message}".encode()).hexdigest()
        name = f"{about.name}.{digest[:16]}"
        namespace = about.name if isinstance(about, self._namespace_owner) else reference.namespace
        event = Event(
            metadata=ObjectMeta(name=name, namespace=namespace or GLOBAL_NAMESPACE),
            involved_object=reference,
            type="Warning" if warning else "Normal",
            reason=reason,
            message=shortened(message, 1024),
            first_timestamp=now(),
            last_timestamp=now(),
        )
        self._pending[name] = _counted(self._pending.get(name), event)
        if len(self._pending) > _MAX_PENDING:
            self._pending.popitem(last=False)
        self._added.notify()

    async def run(self) -> None:
        while True:
            while not self._pending:
                await self._added.wait()
            _, event = self._pending.popitem(last=False)
            try:
                await self._save(event)
            except TenantryError as error:
                log.warning("cannot store an event", reason=event.reason, error=str(error))

    async def _save(self, event: Event) -> None:
        await self._store.modify(
            Event, event.name, lambda old: _counted(old, event), event.metadata.namespace
        )


def _counted(earlier: Event | None, event: Event) -> Event:
    if earlier is None:
        return event
    return earlier.but(count=earlier.count + event.count, last_timestamp=event.last_timestamp)
