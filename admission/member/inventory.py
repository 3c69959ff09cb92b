"""Keeps the Rego webhook's `data.inventory` current: the member's objects that rules can look up.

It runs in the member's agent. Each wanted kind gets an informer, whose changes are passed to OPA.
That copy of one kind is called a mirror. Discovery is repeated, since a wanted kind may be
installed later. If a watch fails, the stale copy stays in use, and `problem` says since when.
"""

import asyncio
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import datetime
from functools import partial

from prometheus_client import Gauge

from admission.kinds.plan import KindName
from admission.member.discovery import as_object, discover, listable
from admission.plan.evaluator import ServedKind
from admission.plan.variants import matches_any_glob
from admission.rego.opa import Opa
from federation.model.base import Document
from federation.model.clock import now
from federation.model.names import HUB_NAMESPACE
from federation.runtime.tasks import Signal, stop
from sync.kube.client import Client
from sync.kube.errors import RemoteError
from sync.kube.informer import Informer, WatchSpec
from sync.kube.objects import ObjectType

_DISCOVERY_INTERVAL = 30

_MirrorKey = tuple[ServedKind, frozenset[str]]
"""A kind that is watched, and the namespaces that are left out of its copy."""

_STALE = Gauge("tenantry_policy_inventory_stale_seconds", "How long the inventory has been behind.")
_OBJECTS = Gauge("tenantry_policy_inventory_objects", "Objects in the inventory.")


class Inventory:
    def __init__(self, client: Client, opa: Opa) -> None:
        self._client = client
        self._opa = opa
        self._kinds: frozenset[KindName] = frozenset()
        self._left_out: frozenset[str] = frozenset()
        self._synced_kinds: frozenset[KindName] = frozenset()
        self._informers: dict[_MirrorKey, Informer] = {}
        self._tasks: dict[_MirrorKey, asyncio.Task[None]] = {}
        self._discovery_problem: str | None = None
        self._stale_since: datetime | None = None
        self._wanted_changed = asyncio.Event()
        self._synced_kinds_changed = Signal()

    def want(self, kinds: Iterable[KindName], left_out: Iterable[str]) -> None:
        """Set the kinds to copy, and the namespaces, as globs, to leave out."""
        wanted = frozenset(kinds), frozenset([HUB_NAMESPACE, *left_out])
        if wanted != (self._kinds, self._left_out):
            self._kinds, self._left_out = wanted
            self._synced_kinds &= self._kinds
            self._wanted_changed.set()

    async def wait_for(self, kinds: Collection[KindName]) -> None:
        """Return once these kinds have been listed, even if the copy has since gone stale."""
        while not self._synced_kinds.issuperset(kinds):
            await self._synced_kinds_changed.wait()

    @property
    def problem(self) -> str:
        cause = self._update_staleness()
        return f"the inventory is stale since {self._stale_since:%FT%TZ}: {cause}" if cause else ""

    async def run(self) -> None:
        _STALE.set_function(lambda: (now() - (self._stale_since or now())).total_seconds())
        _OBJECTS.set_function(lambda: sum(1 for cache in self._informers.values() for _ in cache))
        try:
            while True:
                self._wanted_changed.clear()
                await self._update_mirrors()
                interval = _DISCOVERY_INTERVAL if self._synced_kinds == self._kinds else 1
                with suppress(TimeoutError):
                    async with asyncio.timeout(interval):
                        await self._wanted_changed.wait()
        finally:
            for task in self._tasks.values():
                await stop(task)

    def _update_staleness(self) -> str | None:
        """Note since when the copy has been stale, and return the cause if it is."""
        problems = (informer.problem for informer in self._informers.values())
        cause = self._discovery_problem or next(filter(None, problems), None)
        self._stale_since = (self._stale_since or now()) if cause else None
        return cause

    async def _update_mirrors(self) -> None:
        kinds, left_out = self._kinds, self._left_out
        try:
            types = listable(await discover(self._client)) if kinds else []
            self._discovery_problem = None
        except RemoteError as error:
            self._discovery_problem = str(error)
            return
        wanted = {(type_, left_out) for type_ in types if type_.kind_name in kinds}
        for key in self._informers.keys() - wanted:
            del self._informers[key]
            await stop(self._tasks.pop(key))
        for type_, _ in wanted - self._informers.keys():
            watched = ObjectType(type_.api_version, type_.kind, type_.plural)
            informer = Informer(self._client, WatchSpec(watched, trim=partial(as_object, type_)))
            self._informers[type_, left_out] = informer
            self._tasks[type_, left_out] = asyncio.create_task(self._mirror(informer, left_out))
        for informer in self._informers.values():
            await informer.tried.wait()
        failing = (type_ for (type_, _), informer in self._informers.items() if informer.problem)
        self._synced_kinds |= kinds - {type_.kind_name for type_ in failing}
        self._synced_kinds_changed.notify()

    async def _mirror(self, informer: Informer, left_out: Collection[str]) -> None:
        def changed(old: Document | None, new: Document | None) -> None:
            document = new or old or {}
            if not matches_any_glob(document["metadata"].get("namespace", ""), left_out):
                self._opa.remember(document, exists=new is not None)

        def note_staleness() -> None:
            self._update_staleness()

        try:
            with (
                informer.changes.subscribed(changed),
                informer.state_changes.subscribed(note_staleness),
            ):
                await informer.run()
        finally:
            for document in informer:
                changed(document, None)
