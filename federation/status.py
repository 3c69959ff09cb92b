"""Writing the status of an object on the hub, together with the Event that announces it.

The hub's controllers share this. The Event is recorded only when the reason of the Ready condition
changes, and `event_type` lets each controller choose which changes deserve one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from federation.model.conditions import READY, Condition, ConditionedStatus
from federation.model.resource import Resource
from federation.recorder import EventRecorder
from federation.store import writes
from federation.store.store import Store
from federation.store.writes import Write

EventType = Literal["Normal", "Warning"]


@dataclass(frozen=True)
class StatusWriter:
    """Writes a status only if it has changed, and records an Event when Ready's reason changes."""

    store: Store
    recorder: EventRecorder
    event_type: Callable[[Any, Condition], EventType | None] = lambda resource, ready: None
    """Takes an object and its new Ready condition. None means no Event."""

    async def write(self, resource: Resource, status: ConditionedStatus, *also: Write[Any]) -> bool:
        """Returns whether the status changed. If so, `also` is stored in the same transaction."""
        old: ConditionedStatus = dict(resource)["status"]
        if status == old:
            return False
        await self.store.commit(writes.update(resource, resource.but(status=status)), *also)
        before, ready = old.condition(READY), status.condition(READY)
        is_unchanged = before and ready and before.reason == ready.reason
        if ready and not is_unchanged and (type_ := self.event_type(resource, ready)):
            self.recorder.record(resource, ready.reason, ready.message, warning=type_ == "Warning")
        return True
