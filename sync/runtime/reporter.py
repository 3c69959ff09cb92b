"""Sending a member-side controller's reports to the hub. Each report is a write to etcd.

A report is what a controller has seen in a member cluster, stored as the status of an object on the
hub. `Reporter` keeps those writes few.
"""

import time
from typing import Generic, TypeVar

from federation.model.base import Model
from federation.model.clock import now
from federation.model.index import Key
from federation.model.resource import Resource
from sync.runtime.link import HubLink

S = TypeVar("S", bound=Model)


class Reporter(Generic[S]):
    """Writes the status of one kind. It skips a report that changes nothing, and can delay one.

    Only the fields that were set on a status are compared and written. So several controllers can
    report on one object, as long as each sets its own fields.
    """

    def __init__(
        self, hub: HubLink, model: type[Resource], empty: S, *, timestamp: str | None = None
    ) -> None:
        """`empty` is the status before the first report.

        `timestamp` names a field that is set to the time of sending.
        """
        self._hub = hub
        self._model = model
        self._empty = empty
        self._timestamp = timestamp
        self._unsent_since: dict[Key, float] = {}
        self._sent_at: dict[Key, float] = {}

    def last(self, name: str, namespace: str = "") -> S:
        """The status that the hub has."""
        stored = self._hub.view(self._model).get(name, namespace)
        status: S = dict(stored)["status"] if stored else self._empty
        return status

    def is_news(self, name: str, status: S, namespace: str = "") -> bool:
        last = self.last(name, namespace)
        return last is self._empty or any(
            getattr(status, field) != getattr(last, field) for field in status.model_fields_set
        )

    async def send(
        self,
        name: str,
        status: S,
        namespace: str = "",
        *,
        debounce: float = 0,
        min_interval: float = 0,
    ) -> float | None:
        """Send a report if it has changed and is due. If not yet due, returns the seconds to wait.

        It is due `debounce` seconds after the first unsent change, and `min_interval` seconds after
        the last report. A reconciler returns the wait, and so comes back with a fresher report.
        """
        key, moment = (namespace, name), time.monotonic()
        if not self.is_news(name, status, namespace):
            self._unsent_since.pop(key, None)
            return None
        due = max(
            self._unsent_since.setdefault(key, moment) + debounce,
            self._sent_at.get(key, float("-inf")) + min_interval,
        )
        if due > moment:
            return due - moment
        del self._unsent_since[key]
        self._sent_at[key] = moment
        dated = status.but(**{self._timestamp: now()}) if self._timestamp else status
        await self._hub.report(self._model, name, dated, namespace)
        return None

    def forget(self, name: str, namespace: str = "") -> None:
        """Drop the timers of an object that is gone. The hub deletes the stored report."""
        self._unsent_since.pop((namespace, name), None)
        self._sent_at.pop((namespace, name), None)
