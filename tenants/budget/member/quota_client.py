"""The reads and writes with which the quota protocol changes a ResourceQuota in a real member.

The hub gives each of a tenant's namespaces a share of the tenant's budget. In the member worker,
the `QuotaEnforcer` controller runs the protocol to move the namespace's quota to that share safely.

The protocol (`tenants.budget.plan.protocol`) does no I/O of its own, so that tests can run it
against a simulated member. Every write here is a compare-and-swap on the version that the protocol
has seen, and never a server-side apply. A namespace has a main quota, and for a moment during a
change also a second, interim one, which keeps the true count while Kubernetes recounts the first. A
write that loses a race returns None.
"""

import asyncio
import time
from collections.abc import Collection
from dataclasses import dataclass, field

from federation.model.base import Document
from federation.model.quantity import ZERO, Amounts, total, written
from federation.runtime.tasks import Signal
from sync.kube.applier import Applier, ApplyError, Change, StaleCache
from sync.kube.client import Client
from sync.kube.errors import StatusError
from sync.kube.informer import Informer
from sync.kube.objects import RESOURCE_QUOTA, name_of
from tenants.budget.plan.counting import counted_by, use_of
from tenants.budget.plan.protocol import (
    SETTLE_SECONDS,
    InterimRefused,
    LiveQuota,
    QuotaAges,
    Quotas,
    QuotaTerms,
)
from tenants.budget.plan.quota_object import quota_document, read_quota
from tenants.labels import INTERIM_QUOTA, OUR_QUOTAS, RESTRICTION_NAME

_WATCH_SECONDS = 1
"""How long `delete` waits for the watch to show the deletion."""


@dataclass
class QuotaClock:
    """When a namespace's quota spec last changed, and when something was last admitted there.

    Both start at the present, which only makes the protocol wait longer than it needs to.
    """

    spec: float = field(default_factory=time.monotonic)
    admission: float = field(default_factory=time.monotonic)


@dataclass(eq=False)
class MemberQuotaClient:
    """The client for one step in one namespace. The enforcer passes it the watch events."""

    client: Client
    applier: Applier
    informer: Informer
    tenant: str
    namespace: str
    clock: QuotaClock
    changes: list[Change] = field(default_factory=list)
    """The writes to the main quota's spec and metadata."""
    _documents: dict[int, Document] = field(default_factory=dict)
    _watched: list[LiveQuota] = field(default_factory=list)
    _event_arrived: Signal = field(default_factory=Signal)

    def receive(self, document: Document | None) -> None:
        """Take in a watch event: a new version, or None for a deletion."""
        if document:
            self._watched.append(self._parse(document))
        self._event_arrived.notify()

    def cached(self) -> Quotas:
        return self._quotas_among(self.informer.list(self.namespace))

    async def fetch(self) -> Quotas:
        documents, _ = await self.client.list(RESOURCE_QUOTA.path("", self.namespace))
        return self._quotas_among(documents)

    def ages(self) -> QuotaAges:
        moment = time.monotonic()
        return QuotaAges(moment - self.clock.spec, moment - self.clock.admission)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def create(self, terms: QuotaTerms, *, interim: bool = False) -> LiveQuota | None:
        name = INTERIM_QUOTA if interim else RESTRICTION_NAME
        blank = RESOURCE_QUOTA.new({"name": name, "namespace": self.namespace})
        try:
            return await self._put(quota_document(self.tenant, terms, blank))
        except ApplyError as error:
            cause = error.__cause__
            if interim and isinstance(cause, StatusError) and cause.code in (400, 403, 422):
                raise InterimRefused(str(error), reason=cause.reason) from error
            raise

    async def update(self, live: LiveQuota, terms: QuotaTerms) -> LiveQuota | None:
        return await self._put(quota_document(self.tenant, terms, self._documents[live.version]))

    async def update_used(self, live: LiveQuota, used: Amounts) -> LiveQuota | None:
        stored = self._documents[live.version]
        status = stored["status"] | {"used": stored["status"]["used"] | written(used)}
        document = RESOURCE_QUOTA.new(stored["metadata"], spec=stored["spec"], status=status)
        try:
            path = f"{RESOURCE_QUOTA.path_of(document)}/status"
            updated = await self.client.request("PUT", path, document)
        except StatusError as error:
            if error.code not in (404, 409):
                raise
            return None
        self.informer.wrote(updated)
        return self._parse(updated)

    async def delete(self, live: LiveQuota) -> None:
        document = self._documents[live.version]
        await self.client.delete(RESOURCE_QUOTA.path_of(document), live.uid)
        # The next step reads the cache, and must not take this quota for a leftover.
        deadline = time.monotonic() + _WATCH_SECONDS
        while self.cached().interim and (left := deadline - time.monotonic()) > 0:
            await self._event_arrived.wait(left)

    async def next_version(self, live: LiveQuota, seconds: float) -> LiveQuota | None:
        deadline = time.monotonic() + seconds
        while True:
            for later in self._watched:
                if later.is_interim == live.is_interim and later.version > live.version:
                    return later
            if (left := deadline - time.monotonic()) <= 0:
                return None
            await self._event_arrived.wait(left)

    async def count(self, resources: Collection[str]) -> Amounts:
        types = {name: type_ for name in resources if (type_ := counted_by(name))}
        use: Amounts = {}
        for type_ in set(types.values()):
            documents, _ = await self.client.list(type_.path("", self.namespace))
            use = total([use, use_of(type_, documents)])
        return {name: use.get(name, ZERO) for name in types}

    async def _put(self, document: Document) -> LiveQuota | None:
        try:
            change, stored = await self.applier.put(RESOURCE_QUOTA, document)
        except StaleCache:
            # The watch is about to bring the version that won.
            await self._event_arrived.wait(SETTLE_SECONDS)
            return None
        if change.name == RESTRICTION_NAME:
            self.changes.append(change)
        self.clock.spec = time.monotonic()
        return self._parse(stored)

    def _quotas_among(self, documents: Collection[Document]) -> Quotas:
        named = {name_of(document): document for document in documents}
        ours = {name: self._parse(named[name]) for name in OUR_QUOTAS if name in named}
        return Quotas(ours.get(RESTRICTION_NAME), ours.get(INTERIM_QUOTA))

    def _parse(self, document: Document) -> LiveQuota:
        """The document is kept, since a write to this version must be based on it."""
        live = read_quota(self.tenant, document)
        self._documents[live.version] = document
        return live
