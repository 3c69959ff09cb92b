"""The member controller that finds out when a retained namespace is empty.

A retained namespace was taken from its tenant but not deleted. It keeps its share of the tenant's
budget while it has pods or claims, and gives the share back once it has neither.
"""

from collections import Counter

from federation.runtime.tasks import Subscribers
from sync.kube.objects import CLAIM, POD
from sync.runtime.member import Member

_EMPTY_CHECKS_NEEDED = 3
"""A pod that is being replaced is missing for a moment, so one check is not enough."""
_RECHECK_EMPTY_SECONDS = 1.5
_RECHECK_OCCUPIED_SECONDS = 60
_UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}


class VacancyDetector:
    def __init__(self, member: Member) -> None:
        self.changes: Subscribers[[str]] = Subscribers()
        """Notified of a namespace that has been found empty."""
        self.controller = member.controller("vacancy", self._reconcile, workers=2)
        self._client = member.client
        self._polled: set[str] = set()
        self._empty_checks: Counter[str] = Counter()

    def is_vacant(self, namespace: str, *, in_question: bool) -> bool:
        """Whether the namespace is known to be empty.

        Pass `in_question` while the namespace is retained and has unused quota to give back. That
        starts polling it for pods and claims; a call without it stops the polling.
        """
        if not in_question:
            self._polled.discard(namespace)
            self._empty_checks.pop(namespace, None)
        elif self._empty_checks[namespace] == 0:
            self._polled.add(namespace)
            self.controller.queue.add_after(namespace, _RECHECK_EMPTY_SECONDS / 3)
        return self._empty_checks[namespace] >= _EMPTY_CHECKS_NEEDED

    async def _reconcile(self, namespace: str) -> float | None:
        if namespace not in self._polled:
            return None
        for type_, query in ((POD, _UNFINISHED), (CLAIM, {})):
            page = await self._client.get(type_.path("", namespace), query | {"limit": "1"})
            if page["items"]:
                self._empty_checks.pop(namespace, None)
                return _RECHECK_OCCUPIED_SECONDS
        self._empty_checks[namespace] += 1
        if self._empty_checks[namespace] < _EMPTY_CHECKS_NEEDED:
            return _RECHECK_EMPTY_SECONDS
        self.changes.notify(namespace)
        return None
