"""The node agent's journal: what it must remember about each isolated pod, kept on disk.

To isolate a pod, the agent overwrites limits such as the CPU quota of the pod's cgroup. The kernel
does not keep the old values, so an agent that restarted could not otherwise release the pod. The
journal has one JSON file for each pod, named after its UID. A file holds the last order of each
IsolationTask (the actions that it wants in force on the pod), with its deadline, and the original
value of each limit that was changed.

It is a write-ahead journal. An order is stored before it is carried out, and a limit's original
value is stored before the limit is changed. So after a crash at any point, the agent can finish or
undo its work from the files alone, without the hub or the API server.

A file is replaced atomically, and is deleted once it holds neither orders nor limits. Its format is
kept across releases, because an upgraded agent must release the pods that its predecessor isolated.
"""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Literal

import orjson
import structlog

from federation.model.base import Model
from federation.runtime.files import write_private
from governance.node.protocol import Hold, NodeOrder

log = structlog.get_logger()


class SavedLimit(Model):
    previous: int
    """The value that a release restores."""
    ours: list[int]
    """The value before our last change and after it, since a crash can leave either."""


class PodRecord(Model):
    format: Literal[1] = 1
    title: str = ""
    """The pod's `namespace/name`."""
    containers: dict[str, str] = {}
    """Each container's ID by its name, for when the API server cannot be reached."""
    orders: dict[str, NodeOrder] = {}
    """The last order of each task. A release stays until its deadline, to refuse older orders."""
    saved: dict[str, SavedLimit] = {}
    """By the limit's name, such as `cpu`, or `cpu/CGROUP` for that of one container."""

    def without_expired(self, now: datetime) -> "PodRecord":
        current = {task: order for task, order in self.orders.items() if order.deadline > now}
        return self.but(orders=current)


class Journal:
    """The record of each pod by its UID. Assigning a record writes it to disk."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._records: dict[str, PodRecord] = {}
        for path in directory.glob("*.json"):
            try:
                self._records[path.stem] = PodRecord.from_stored(orjson.loads(path.read_bytes()))
            except ValueError as error:
                # The other pods must still be released on time.
                message = "cannot read a pod's record; delete that pod"
                log.error(message, file=str(path), error=str(error))

    def __iter__(self) -> Iterator[str]:
        return iter([*self._records])

    def __getitem__(self, uid: str) -> PodRecord:
        return self._records.get(uid, PodRecord())

    def __setitem__(self, uid: str, record: PodRecord) -> None:
        path = self._directory / f"{uid}.json"
        if not (record.orders or record.saved):
            path.unlink(missing_ok=True)
            self._records.pop(uid, None)
        elif record != self._records.get(uid):
            write_private(path, orjson.dumps(record.document()))
            self._records[uid] = record

    def in_force(self) -> list[Hold]:
        """The task, pod, number and deadline of each order that has actions."""
        orders = (order for record in self._records.values() for order in record.orders.values())
        active = (dict(order) for order in orders if order.actions)
        return [Hold(**{name: order[name] for name in Hold.model_fields}) for order in active]
