"""The hub's HTTP handlers for get, list and watch.

They read the hub's in-memory copy of etcd, after waiting until it is as fresh as the request
demands. A large list is streamed in chunks, so that it is never in memory as a whole.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from typing import Any

import orjson
from aiohttp import web

from federation.api import sending, wire
from federation.api.intake import Target
from federation.api.presentation import Presentation
from federation.api.query import Continuation, Selection
from federation.api.watch import Watch
from federation.auth.authorizer import Authorizer, Scope
from federation.errors import BadRequest, Cause, Expired, Unauthorized
from federation.fairness import pause_if_due
from federation.model.base import Document
from federation.store.store import Store
from federation.store.table import Entry


class Reads:
    def __init__(self, store: Store, authorizer: Authorizer) -> None:
        self._store = store
        self._authorizer = authorizer
        self._watches: set[Watch] = set()

    async def get(self, request: web.Request, target: Target) -> web.StreamResponse:
        presentation = Presentation.of(request, target.kind)
        await self._wait_for_revision(wire.number(request, "resourceVersion"))
        entry = self._store.view(target.model).entry((target.namespace, target.name))
        if entry is None:
            raise target.not_found()
        return wire.respond(request, presentation.one(entry))

    async def list(self, request: web.Request, target: Target) -> web.StreamResponse:
        presentation = Presentation.of(request, target.kind)
        selection = Selection.of(request, target, self._scope(request, target, "list"))
        limit = wire.number(request, "limit")
        start = await self._start_of_page(request)

        matching = await selection.among(self._store.view(target.model), start.revision)
        entries = [entry for entry in matching if entry.key > start.after]
        metadata: Document = {"resourceVersion": str(start.revision)}
        if limit and len(entries) > limit:
            metadata["continue"] = str(Continuation(start.revision, entries[limit - 1].key))
            metadata["remainingItemCount"] = len(entries) - limit
            del entries[limit:]
        if sum(len(entry.stored) for entry in entries) <= sending.CHUNK_BYTES:
            items = [presentation.item(entry) for entry in entries]
            return wire.respond(request, presentation.many(items, metadata))
        if wire.wants_yaml(request):
            chunks = _yaml_chunks(request, presentation, entries, metadata)
            return await sending.streamed(request, chunks, f"{wire.YAML}; charset=utf-8")
        chunks = _json_chunks(presentation, entries, metadata)
        return await sending.streamed(request, chunks, wire.JSON)

    async def watch(self, request: web.Request, target: Target) -> web.StreamResponse:
        scope = self._scope(request, target, "watch")

        def check_access() -> None:
            if not request[wire.IDENTITY].is_valid():
                raise Unauthorized("the token has expired or was revoked")
            current = self._scope(request, target, "watch")
            if current != scope and not target.namespace:
                raise Expired("the tenants that you may see have changed; list again")

        table, selection = self._store.view(target.model), Selection.of(request, target, scope)
        presentation = Presentation.of(request, target.kind)
        watch = Watch(request, self._store.cache, table, selection, presentation, check_access)
        await self._wait_for_revision(wire.number(request, "resourceVersion"))
        self._watches.add(watch)
        try:
            return await watch.serve()
        finally:
            self._watches.remove(watch)

    def _scope(self, request: web.Request, target: Target, verb: str) -> Scope:
        identity = request[wire.IDENTITY]
        return self._authorizer.require(identity, verb, target.resource, target.namespace)

    def close_watches(self) -> None:
        for watch in self._watches:
            watch.close()

    async def _start_of_page(self, request: web.Request) -> Continuation:
        revision = wire.number(request, "resourceVersion")
        match = wire.choice(request, "resourceVersionMatch", ("Exact", "NotOlderThan"))
        if request.query.get("sendInitialEvents"):
            raise BadRequest("sendInitialEvents: only a watch takes this")
        if token := request.query.get("continue"):
            if revision or match:
                raise BadRequest("continue: cannot be combined with a resourceVersion")
            start = Continuation.parse(token)
            await self._wait_for_revision(start.revision)
            return start
        if (match == "Exact" and not revision) or (match and revision is None):
            raise BadRequest(f"resourceVersionMatch: {match} needs a resourceVersion")
        await self._wait_for_revision(revision)
        exact = revision if match == "Exact" else None
        return Continuation(exact or self._store.revision, after=("", ""))

    async def _wait_for_revision(self, revision: int | None) -> None:
        """Wait until the cache has reached this revision, or etcd's latest if none is given."""
        if revision is None or revision > self._store.revision:
            await self._store.catch_up()
        if revision and revision > self._store.revision:
            message = f"Too large resource version: {revision}, current: {self._store.revision}"
            # kube-apiserver would time out here. The hub has just asked etcd, so it knows that the
            # revision does not exist.
            raise Expired(message, [Cause("", message, "ResourceVersionTooLarge")])


async def _json_chunks(
    presentation: Presentation, entries: Sequence[Entry[Any]], metadata: Document
) -> AsyncGenerator[bytes, None]:
    before = presentation.many([], metadata).removesuffix(b"]}")
    async for batch in _batches(presentation, entries):
        yield before
        yield batch
        before = b","
    yield b"]}"


async def _yaml_chunks(
    request: web.Request,
    presentation: Presentation,
    entries: Sequence[Entry[Any]],
    metadata: Document,
) -> AsyncGenerator[bytes, None]:
    """The items of a list in YAML are not indented, so those of each batch can be appended."""
    head = await wire.as_yaml(request, orjson.dumps(presentation.head(metadata)))
    yield head + f"{presentation.items_field}:\n".encode()
    async for batch in _batches(presentation, entries):
        yield await wire.as_yaml(request, b"[%s]" % batch)


async def _batches(
    presentation: Presentation, entries: Sequence[Entry[Any]]
) -> AsyncIterator[bytes]:
    """The items as comma-separated JSON, in batches of about one chunk."""
    items, size = [], 0
    for entry in entries:
        items.append(presentation.item(entry))
        size += len(items[-1])
        if size >= sending.CHUNK_BYTES or entry is entries[-1]:
            batch, items, size = b",".join(items), [], 0
            yield batch
        await pause_if_due()
