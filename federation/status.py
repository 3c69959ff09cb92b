"""Writing the status of an object on the hub, together with the Event that announces it."""

from collections.abc import Callable
from typing import Any, Literal

from federation.model.conditions import READY, Condition, ConditionedStatus
from federation.model.resource import Resource
from federation.recorder import EventRecorder
from federation.store import writes
from federation.store.store import Store
from federation.store.writes import Write

EventType = Literal["Normal", "Warning"]


class StatusWriter:
    """Writes a status only if it has changed, and records an Event when Ready's reason changes."""

    def __init__(
        self,
        store: Store,
        recorder: EventRecorder,
        event_type: Callable[[Any, Condition], EventType | None] = lambda resource, ready: None,
    ) -> None:
        """`event_type` gets an object and its new Ready condition. None means no Event."""
        self._store = store
        self._recorder = recorder
        self._event_type = event_type

    async def write(self, resource: Resource, status: ConditionedStatus, *also: Write[Any]) -> bool:
        """Returns whether the status changed. If so, `also` is stored in the same transaction."""
        old: ConditionedStatus = dict(resource)["status"]
        if status == old:
            return False
        await self._store.commit(writes.update(resource, resource.but(status=status)), *also)
        before, ready = old.condition(READY), status.condition(READY)
        has_new_reason = ready and not (before and before.reason == ready.reason)
        if ready and has_new_reason and (type_ := self._event_type(resource, ready)):
            self._recorder.record(resource, ready.reason, ready.message, warning=type_ == "Warning")
        return True
