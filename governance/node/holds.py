"""What an agent holds of each pod, kept on disk so that it outlasts the agent."""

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


class Saved(Model):
    """Stored before a limit is changed."""

    previous: int
    ours: list[int]
    """The value before our last change and after it, since a crash can leave either."""


class PodRecord(Model):
    format: Literal[1] = 1
    title: str = ""
    containers: dict[str, str] = {}
    """The ID of each, by its name, for when the API server is away."""
    orders: dict[str, NodeOrder] = {}
    """The last of each task. A release stays until its deadline, to refuse what it overtook."""
    saved: dict[str, Saved] = {}
    """By the limit's name, with a slash and the container's cgroup if it is not the pod's."""

    def at(self, now: datetime) -> "PodRecord":
        return self.but(orders={task: it for task, it in self.orders.items() if it.deadline > now})


class Holds:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._records: dict[str, PodRecord] = {}
        for path in directory.glob("*.json"):
            try:
                self._records[path.stem] = PodRecord.from_stored(orjson.loads(path.read_bytes()))
            except ValueError as error:
                # The other pods must still be released on time.
                log.error(
                    "cannot read a pod's record; delete that pod", file=str(path), error=str(error)
                )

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
        orders = (it for record in self._records.values() for it in record.orders.values())
        fields = Hold.model_fields
        return [Hold(**{name: getattr(it, name) for name in fields}) for it in orders if it.actions]
