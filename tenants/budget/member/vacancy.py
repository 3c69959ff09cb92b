"""Finding out when a retained namespace is empty, and so needs its share no longer."""

from collections import Counter

from federation.runtime.controller import Controller
from federation.runtime.tasks import Subscribers
from sync.kube.objects import CLAIM, POD
from sync.runtime.member import Member

_LOOKS = 3
"""A pod that is being replaced is missing for a moment, so one look is not enough."""
_BETWEEN_LOOKS = 1.5
_BETWEEN_VISITS = 60
_UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}


class Vacancies:
    def __init__(self, member: Member) -> None:
        self.news: Subscribers[[str]] = Subscribers()
        self.controller = Controller(
            "vacancy", self._reconcile, workers=2, cluster=member.cluster.name
        )
        self._client = member.client
        self._watched: set[str] = set()
        self._empty_looks: Counter[str] = Counter()

    def is_vacant(self, namespace: str, *, in_question: bool) -> bool:
        """Asking about a namespace keeps it under watch, or ends that."""
        if not in_question:
            self._watched.discard(namespace)
            self._empty_looks.pop(namespace, None)
        elif self._empty_looks[namespace] == 0:
            self._watched.add(namespace)
            self.controller.queue.add_after(namespace, _BETWEEN_LOOKS / 3)
        return self._empty_looks[namespace] >= _LOOKS

    async def _reconcile(self, namespace: str) -> float | None:
        if namespace not in self._watched:
            return None
        for type_, query in ((POD, _UNFINISHED), (CLAIM, {})):
            page = await self._client.get(type_.path("", namespace), query | {"limit": "1"})
            if page["items"]:
                self._empty_looks.pop(namespace, None)
                return _BETWEEN_VISITS
        self._empty_looks[namespace] += 1
        if self._empty_looks[namespace] < _LOOKS:
            return _BETWEEN_LOOKS
        self.news.notify(namespace)
        return None
