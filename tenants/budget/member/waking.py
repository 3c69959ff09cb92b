"""Having a controller try again once the quota that it was refused is there.

A controller waits twice as long after each refusal, up to 16 minutes, and a change of the quota
does not wake it. A change of its own object does.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass

import structlog

from federation.model.quantity import ZERO, Amounts
from federation.runtime.backoff import Backoff
from sync.kube.client import Client
from sync.kube.errors import StatusError

_ANNOTATION = "tenantry.io/quota-granted"
_BACKOFF = Backoff(first=1, longest=300)

log = structlog.get_logger()


@dataclass
class _Room:
    quota: tuple[Amounts, Amounts]
    due: float
    wakes: int = 0


class ControllerWaker:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._rooms: dict[str, dict[str, _Room]] = {}
        """By namespace and path, for the controllers whose next object would fit."""

    async def wake_those_with_room(
        self, namespace: str, waiting: Mapping[str, Amounts], granted: Amounts, used: Amounts
    ) -> None:
        """One that does not move may be held up by something else, and is woken ever less often."""
        earlier, moment = self._rooms.pop(namespace, {}), time.monotonic()
        for path, size in waiting.items():
            if any(
                used.get(name, ZERO) + size[name] > granted[name]
                for name in size.keys() & granted.keys()
            ):
                continue
            room = earlier.get(path)
            if room is None or room.quota != (granted, used):
                room = _Room((granted, used), moment + _BACKOFF.first)
            self._rooms.setdefault(namespace, {})[path] = room
            if moment >= room.due:
                await self._wake(path)
                room.wakes += 1
                room.due = moment + _BACKOFF.after(room.wakes)

    async def _wake(self, path: str) -> None:
        patch = {"metadata": {"annotations": {_ANNOTATION: f"{time.time():.0f}"}}}
        try:
            await self._client.merge(path, patch)
        except StatusError as error:
            log.warning("cannot wake a controller; it will retry by itself", error=str(error))
