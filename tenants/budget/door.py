"""The protocol's `Door`, on a real member."""

import time
from collections import deque
from collections.abc import Callable

from federation.model.base import Document
from federation.model.quantity import Amounts, total
from federation.runtime.tasks import Signal
from sync.applier import Applier, Change, Outdated
from sync.client import Client
from sync.informer import Informer
from sync.objects import RESOURCE_QUOTA
from tenants.budget.counting import counted_by, use_of
from tenants.budget.protocol import Ages, Live, Terms
from tenants.budget.quota_object import quota_document, read_quota
from tenants.kinds.ledger import Entry
from tenants.labels import FENCE_NAME


class QuotaClock:
    """When a quota last changed in each way. Losing it costs only time."""

    def __init__(self) -> None:
        self.spec = time.monotonic()
        self.use = float("-inf")
        self.wish: float | None = None


class MemberDoor:
    """Lasts for one step of the protocol, during which it is told of each new version."""

    def __init__(
        self,
        client: Client,
        applier: Applier,
        informer: Informer,
        *,
        tenant: str,
        namespace: str,
        resources: list[str],
        entry: Callable[[], Entry],
        clock: QuotaClock,
    ) -> None:
        self.entry = entry
        self.changes: list[Change] = []
        self._client = client
        self._applier = applier
        self._informer = informer
        self._tenant = tenant
        self._namespace = namespace
        self._resources = resources
        self._clock = clock
        self._documents: dict[int, Document] = {}
        self._news: deque[Document] = deque()
        self._told = Signal()

    def tell(self, document: Document) -> None:
        self._news.append(document)
        self._told.notify()

    def read(self) -> Live | None:
        document = self._informer.get(FENCE_NAME, self._namespace)
        return self._remembered(document) if document else None

    def clock(self) -> float:
        return time.monotonic()

    def ages(self) -> Ages:
        clock, moment = self._clock, self.clock()
        clock.wish = clock.wish or moment
        return Ages(moment - clock.spec, moment - clock.use, moment - clock.wish)

    async def write(self, over: Live | None, terms: Terms) -> Live | None:
        old = self._documents[over.version] if over else None
        try:
            change, stored = await self._applier.put(
                RESOURCE_QUOTA, quota_document(self._tenant, self._namespace, terms, old)
            )
        except Outdated:
            return None
        self.changes.append(change)
        self._clock.spec, self._clock.wish = self.clock(), None
        return self._remembered(stored)

    async def after(self, live: Live, seconds: float) -> Live | None:
        deadline = self.clock() + seconds
        while True:
            while self._news:
                if (later := self._remembered(self._news.popleft())).version > live.version:
                    return later
            if (left := deadline - self.clock()) <= 0:
                return None
            await self._told.wait(left)

    async def count(self) -> Amounts:
        types = {type_ for name in self._resources if (type_ := counted_by(name))}
        use = total(
            [use_of(it, (await self._client.list(it.path("", self._namespace)))[0]) for it in types]
        )
        return {name: use[name] for name in self._resources if name in use}

    def _remembered(self, document: Document) -> Live:
        live = read_quota(self._tenant, document)
        self._documents[live.version] = document
        return live
