"""The webhook's copy of the objects that Rego finds in data.inventory."""

import asyncio
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import datetime
from functools import partial

from prometheus_client import Gauge

from admission.kinds.plan import KindName
from admission.member.discovery import as_an_object, is_among, listable
from admission.plan.judge import Served
from admission.plan.variants import is_among_globs
from admission.rego.opa import Opa
from federation.model.base import Document
from federation.model.clock import now
from federation.model.names import HUB_NAMESPACE
from federation.runtime.tasks import Signal, stop
from sync.kube.client import Client
from sync.kube.errors import RemoteError
from sync.kube.informer import Informer, WatchSpec
from sync.kube.objects import ObjectType

_REDISCOVERY = 30

_STALE = Gauge("tenantry_policy_inventory_stale_seconds", "How long the inventory has been behind.")
_OBJECTS = Gauge("tenantry_policy_inventory_objects", "Objects in the inventory.")


class Inventory:
    def __init__(self, client: Client, opa: Opa) -> None:
        self._client = client
        self._opa = opa
        self._kinds: frozenset[KindName] = frozenset()
        self._left_out: frozenset[str] = frozenset()
        self._listed: frozenset[KindName] = frozenset()
        self._followers: dict[
            tuple[Served, frozenset[str]], tuple[Informer, asyncio.Task[None]]
        ] = {}
        self._discovery_problem: str | None = None
        self._stale_since: datetime | None = None
        self._wished = asyncio.Event()
        self._advanced = Signal()

    def want(self, kinds: Iterable[KindName], left_out: Iterable[str]) -> None:
        wish = frozenset(kinds), frozenset([HUB_NAMESPACE, *left_out])
        if wish != (self._kinds, self._left_out):
            self._kinds, self._left_out = wish
            self._listed &= self._kinds
            self._wished.set()

    async def has(self, kinds: Collection[KindName]) -> None:
        """Return once they have been listed. A copy that has since gone stale is still used."""
        while not self._listed.issuperset(kinds):
            await self._advanced.wait()

    @property
    def problem(self) -> str:
        cause = self._cause()
        return f"the inventory is stale since {self._stale_since:%FT%TZ}: {cause}" if cause else ""

    async def run(self) -> None:
        _STALE.set_function(lambda: (now() - (self._stale_since or now())).total_seconds())
        _OBJECTS.set_function(lambda: sum(1 for each, _ in self._followers.values() for _ in each))
        try:
            while True:
                self._wished.clear()
                await self._follow_the_wish()
                with suppress(TimeoutError):
                    async with asyncio.timeout(1 if self._listed != self._kinds else _REDISCOVERY):
                        await self._wished.wait()
        finally:
            for _, task in self._followers.values():
                await stop(task)

    def _cause(self) -> str | None:
        problems = (
            self._discovery_problem,
            *(each.problem for each, _ in self._followers.values()),
        )
        cause = next(filter(None, problems), None)
        self._stale_since = (self._stale_since or now()) if cause else None
        return cause

    async def _follow_the_wish(self) -> None:
        kinds, left_out = self._kinds, self._left_out
        try:
            types = await listable(self._client) if kinds else []
            self._discovery_problem = None
        except RemoteError as error:
            self._discovery_problem = str(error)
            return
        wanted = {(each, left_out) for each in types if is_among(each, [*kinds])}
        for key in self._followers.keys() - wanted:
            await stop(self._followers.pop(key)[1])
        for type_, _ in wanted - self._followers.keys():
            watched = WatchSpec(
                ObjectType(type_.api_version, type_.kind, type_.plural),
                trim=partial(as_an_object, type_),
            )
            informer = Informer(self._client, watched)
            self._followers[type_, left_out] = (
                informer,
                asyncio.create_task(self._mirror(informer, left_out)),
            )
        for informer, _ in self._followers.values():
            await informer.tried.wait()
        failing = [type_ for (type_, _), (it, _) in self._followers.items() if it.problem]
        self._listed |= {kind for kind in kinds if not any(is_among(it, [kind]) for it in failing)}
        self._advanced.notify()

    async def _mirror(self, informer: Informer, left_out: Collection[str]) -> None:
        def changed(old: Document | None, new: Document | None) -> None:
            document = new or old or {}
            if not is_among_globs(document["metadata"].get("namespace", ""), left_out):
                self._opa.remember(document, exists=new is not None)

        def note_staleness() -> None:
            self._cause()

        try:
            with (
                informer.changes.subscribed(changed),
                informer.state_changes.subscribed(note_staleness),
            ):
                await informer.run()
        finally:
            for document in informer:
                changed(document, None)
