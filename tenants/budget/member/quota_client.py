"""The protocol's `QuotaClient`, on a real member."""

import asyncio
import time
from collections.abc import Collection
from dataclasses import dataclass, field

from federation.model.base import Document
from federation.model.paths import assigned
from federation.model.quantity import ZERO, Amounts, total, written
from federation.runtime.tasks import Signal
from sync.kube.applier import Applier, ApplyError, Change, StaleCache
from sync.kube.client import Client
from sync.kube.errors import StatusError
from sync.kube.informer import Informer
from sync.kube.objects import RESOURCE_QUOTA, name_of
from tenants.budget.plan.counting import counted_by, use_of
from tenants.budget.plan.protocol import SETTLE, Ages, InterimRefused, Live, Quotas, Terms
from tenants.budget.plan.quota_object import quota_document, read_quota
from tenants.labels import FENCE_NAME, INTERIM_QUOTA, OUR_QUOTAS

_WATCH_SECONDS = 1


@dataclass
class QuotaClock:
    """When a namespace's quotas last changed in each way. Losing it costs only time."""

    spec: float = field(default_factory=time.monotonic)
    admission: float = field(default_factory=time.monotonic)


class MemberQuotaClient:
    """Lasts for one step of the protocol, during which it is told of each new version."""

    def __init__(
        self,
        client: Client,
        applier: Applier,
        informer: Informer,
        *,
        tenant: str,
        namespace: str,
        clock: QuotaClock,
    ) -> None:
        self.changes: list[Change] = []
        """The writes to the main quota's spec and metadata."""
        self._client = client
        self._applier = applier
        self._informer = informer
        self._tenant = tenant
        self._namespace = namespace
        self._clock = clock
        self._documents: dict[int, Document] = {}
        self._watched: list[Live] = []
        self._told = Signal()

    def tell(self, document: Document | None) -> None:
        """Take in a watch event: a new version, or None for a deletion."""
        if document:
            self._watched.append(self._remembered(document))
        self._told.notify()

    def cached(self) -> Quotas:
        return self._quotas_among(self._informer.list(self._namespace))

    async def fetch(self) -> Quotas:
        documents, _ = await self._client.list(RESOURCE_QUOTA.path("", self._namespace))
        return self._quotas_among(documents)

    def ages(self) -> Ages:
        moment = time.monotonic()
        return Ages(moment - self._clock.spec, moment - self._clock.admission)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def create(self, terms: Terms, *, interim: bool = False) -> Live | None:
        name = INTERIM_QUOTA if interim else FENCE_NAME
        blank = RESOURCE_QUOTA.new({"name": name, "namespace": self._namespace})
        try:
            return await self._put(quota_document(self._tenant, terms, blank))
        except ApplyError as error:
            cause = error.__cause__
            if interim and isinstance(cause, StatusError) and cause.code in (400, 403, 422):
                raise InterimRefused(str(error)) from error
            raise

    async def update(self, live: Live, terms: Terms) -> Live | None:
        return await self._put(quota_document(self._tenant, terms, self._documents[live.version]))

    async def update_used(self, live: Live, used: Amounts) -> Live | None:
        stored = self._documents[live.version]
        document = RESOURCE_QUOTA.new(
            stored["metadata"], spec=stored["spec"], status=stored["status"]
        )
        document = assigned(document, ("status", "used"), stored["status"]["used"] | written(used))
        try:
            path = f"{RESOURCE_QUOTA.path_of(document)}/status"
            return self._written(await self._client.request("PUT", path, document))
        except StatusError as error:
            if error.code not in (404, 409):
                raise
            return None

    async def delete(self, live: Live) -> None:
        document = self._documents[live.version]
        await self._client.delete(RESOURCE_QUOTA.path_of(document), live.uid)
        # The next step reads the cache, and must not take this quota for a leftover.
        deadline = time.monotonic() + _WATCH_SECONDS
        while self.cached().interim and (left := deadline - time.monotonic()) > 0:
            await self._told.wait(left)

    async def next_version(self, live: Live, seconds: float) -> Live | None:
        deadline = time.monotonic() + seconds
        while True:
            for later in self._watched:
                if later.is_interim == live.is_interim and later.version > live.version:
                    return later
            if (left := deadline - time.monotonic()) <= 0:
                return None
            await self._told.wait(left)

    async def count(self, resources: Collection[str]) -> Amounts:
        types = {name: type_ for name in resources if (type_ := counted_by(name))}
        use = total(
            [
                use_of(type_, (await self._client.list(type_.path("", self._namespace)))[0])
                for type_ in set(types.values())
            ]
        )
        return {name: use.get(name, ZERO) for name in types}

    async def _put(self, document: Document) -> Live | None:
        try:
            change, stored = await self._applier.put(RESOURCE_QUOTA, document)
        except StaleCache:
            await self._told.wait(SETTLE)  # The watch is about to bring the version that won.
            return None
        if change.name == FENCE_NAME:
            self.changes.append(change)
        self._clock.spec = time.monotonic()
        return self._remembered(stored)

    def _written(self, document: Document) -> Live:
        self._informer.wrote(document)
        return self._remembered(document)

    def _quotas_among(self, documents: Collection[Document]) -> Quotas:
        ours = {name_of(it): self._remembered(it) for it in documents if name_of(it) in OUR_QUOTAS}
        return Quotas(ours.get(FENCE_NAME), ours.get(INTERIM_QUOTA))

    def _remembered(self, document: Document) -> Live:
        live = read_quota(self._tenant, document)
        self._documents[live.version] = document
        return live
