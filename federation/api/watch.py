"""Serves one watch request on the hub, with bookmarks and `sendInitialEvents` as in Kubernetes.

A watch has no queue of its own. It remembers the last revision that it sent, and reads later
changes from the history in the hub's cache. It ends when the caller loses access.
"""

import asyncio
import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import orjson
from aiohttp import web

from federation.api import sending, wire
from federation.api.presentation import Presentation
from federation.api.query import Selection
from federation.errors import ApiError, BadRequest
from federation.fairness import pause_if_due
from federation.model.base import Document
from federation.store.cache import WatchCache
from federation.store.table import Change, Table

_DEFAULT_SECONDS = (1800, 3600)
"""Without `timeoutSeconds`, a watch lasts for a random time in this range."""
_BOOKMARK_INTERVAL = 10
_ACCESS_CHECK_INTERVAL = 1
"""How often a quiet watch checks the caller's access. A busy one does so before each batch."""


@dataclass(eq=False)
class Watch:
    request: web.Request
    cache: WatchCache
    table: Table[Any]
    selection: Selection
    presentation: Presentation
    check_access: Callable[[], None]
    """Raises an `ApiError` if the caller may no longer watch."""

    def __post_init__(self) -> None:
        request = self.request
        self._response = web.StreamResponse(headers={"Content-Type": wire.JSON})
        self._closing = False

        self._from_revision = wire.number(request, "resourceVersion")
        self._bookmarks = wire.flag(request, "allowWatchBookmarks")
        self._send_initial = wire.flag(request, "sendInitialEvents")
        self._seconds = wire.number(request, "timeoutSeconds") or random.uniform(*_DEFAULT_SECONDS)
        match = wire.choice(request, "resourceVersionMatch", ("NotOlderThan",))
        if bool(match) != (self._send_initial is not None):
            raise BadRequest("sendInitialEvents and resourceVersionMatch go together in a watch")

    def close(self) -> None:
        self._closing = True
        self.table.changed.notify()

    async def serve(self) -> web.StreamResponse:
        with sending.dropping_slow_reader(self.request):
            await self._response.prepare(self.request)
            try:
                await self._follow(await self._send_initial_events())
            except ApiError as error:
                await self._send([_event("ERROR", orjson.dumps(error.status()))])
        return self._response

    async def _send_initial_events(self) -> int:
        """Send the objects that exist, if they are wanted. Returns the revision to go on from."""
        initial = not self._from_revision if self._send_initial is None else self._send_initial
        if not initial:
            return self._from_revision or self.cache.revision
        self.check_access()
        revision = self.cache.revision
        matching = await self.selection.among(self.table, revision)
        await self._send(_event("ADDED", self.presentation.one(entry)) for entry in matching)
        if self._send_initial and self._bookmarks:
            annotations = {"k8s.io/initial-events-end": "true"}
            await self._send([self._bookmark(revision, annotations=annotations)])
        return revision

    async def _follow(self, revision: int) -> None:
        clock = asyncio.get_running_loop().time
        end, next_bookmark = clock() + self._seconds, clock() + _BOOKMARK_INTERVAL
        while True:
            await pause_if_due()
            self.check_access()
            changes = self.table.changes_after(revision)
            revision = self.cache.revision
            for change in changes:
                await self._send(self._events(change))
                await pause_if_due()
            over = self._closing or clock() >= end
            if over or clock() >= next_bookmark:
                next_bookmark = clock() + _BOOKMARK_INTERVAL
                await self._send([self._bookmark(revision)] if self._bookmarks else [])
            if over:
                return
            if revision == self.cache.revision and not self._closing:
                await self.table.changed.wait(min(end - clock(), _ACCESS_CHECK_INTERVAL))

    def _events(self, change: Change[Any]) -> Iterator[bytes]:
        """To a selector, an object that starts or stops matching is added or deleted."""
        matched_old = change.old if change.old and self.selection.matches(change.old) else None
        if change.new and self.selection.matches(change.new):
            # An entry memoizes its JSON. Encode a copy of an outdated one, so that a watcher which
            # lags does not make the history keep the JSON of every version.
            is_current = self.table.entry(change.key) is change.new
            new = change.new if is_current else change.new.at(change.new.revision)
            yield _event("MODIFIED" if matched_old else "ADDED", self.presentation.one(new))
        elif matched_old:
            yield _event("DELETED", self.presentation.one(matched_old.at(change.revision)))

    def _bookmark(self, revision: int, **more: Document) -> bytes:
        kind, metadata = self.presentation.kind, {"resourceVersion": str(revision), **more}
        if self.presentation.table_includes is not None:
            return _event("BOOKMARK", self.presentation.many([], metadata))
        marker = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata}
        return _event("BOOKMARK", orjson.dumps(marker))

    async def _send(self, events: Iterable[bytes]) -> None:
        for event in events:
            await sending.write(self._response, event)


def _event(type_: str, content: bytes) -> bytes:
    return b'{"type":"%s","object":%s}\n' % (type_.encode(), content)
