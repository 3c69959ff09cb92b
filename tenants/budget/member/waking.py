"""Making a Kubernetes controller try again, once the ResourceQuota that refused it has grown.

A controller such as the ReplicaSet's waits twice as long after each refusal, up to 16 minutes, and
a change of the quota does not wake it. A change of its own object (the owner of the refused pods)
does, so the member cluster's worker sets an annotation on that object.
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
class _WakeTimer:
    quota: tuple[Amounts, Amounts]
    """The limits and the use when the timer was set. A change of either resets the backoff."""
    due: float
    wakes: int = 0


class ControllerWaker:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._timers: dict[str, dict[str, _WakeTimer]] = {}
        """By namespace and API path, for the controllers whose next object would fit."""

    async def wake_those_with_room(
        self, namespace: str, waiting: Mapping[str, Amounts], granted: Amounts, used: Amounts
    ) -> None:
        """Wake the owners whose next object fits. `waiting` has its size, by the owner's API path.

        If the use does not change, something else blocks the owner, so it is woken with backoff.
        """
        earlier, now = self._timers.pop(namespace, {}), time.monotonic()
        for path, size in waiting.items():
            limited = size.keys() & granted.keys()
            if any(used.get(name, ZERO) + size[name] > granted[name] for name in limited):
                continue
            timer = earlier.get(path)
            if timer is None or timer.quota != (granted, used):
                timer = _WakeTimer((granted, used), now + _BACKOFF.first)
            self._timers.setdefault(namespace, {})[path] = timer
            if now >= timer.due:
                await self._wake(path)
                timer.wakes += 1
                timer.due = now + _BACKOFF.after(timer.wakes)

    async def _wake(self, path: str) -> None:
        patch = {"metadata": {"annotations": {_ANNOTATION: f"{time.time():.0f}"}}}
        try:
            await self._client.merge(path, patch)
        except StatusError as error:
            log.warning("cannot wake a controller; it will retry by itself", error=str(error))
