"""A local copy of some objects of a member, kept current by list and watch."""

import asyncio
import random
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field

import structlog

from federation.model.base import Document
from federation.runtime.backoff import Backoff
from federation.runtime.tasks import Subscribers
from sync.kube.client import Client, RemoteError, StatusError
from sync.kube.objects import ObjectType, labels_of

_WATCH_SECONDS = (25, 40)
"""Short, because a watch that the network has dropped in silence is noticed only when it is due."""
_MIN_WATCH_INTERVAL = 0.2
_BACKOFF = Backoff(first=0.25, longest=8)

log = structlog.get_logger()


class NotSynced(RemoteError):
    """An informer's copy may be behind, so nothing can be concluded from it."""


@dataclass(frozen=True)
class WatchSpec:
    """Which objects an informer follows, and how much of each it keeps."""

    type: ObjectType
    namespace: str = ""
    selectors: Mapping[str, str] = field(default_factory=dict)
    names: Collection[str] = ()
    """Only objects with one of these names, if any is given."""
    trim: Callable[[Document], Document] = lambda document: document
    indexed_by: str | None = None
    """A label by whose value the objects can be looked up."""


class Informer:
    def __init__(self, client: Client, watched: WatchSpec) -> None:
        self.type = watched.type
        self.problem: str | None = None
        """Why the copy is not current, after an attempt has failed."""
        self.tried = asyncio.Event()
        """Set once the first attempt to list and watch has ended, well or badly."""
        self.changes: Subscribers[[Document | None, Document | None]] = Subscribers()
        self.state_changes: Subscribers[[]] = Subscribers()
        self._client = client
        self.watched = watched
        self._path = watched.type.path(namespace=watched.namespace)
        self._selectors = dict(watched.selectors)
        if len(watched.names) == 1:
            self._selectors["fieldSelector"] = f"metadata.name={''.join(watched.names)}"
        self._objects: dict[str, dict[str, Document]] = {}
        self._index: dict[str, dict[tuple[str, str], Document]] = {}
        self._seen = 0

    def require_synced(self) -> None:
        if self.problem or not self.tried.is_set():
            raise NotSynced(self.problem or f"{self.type.plural} have not been listed yet")

    def get(self, name: str, namespace: str = "") -> Document | None:
        return self._objects.get(namespace, {}).get(name)

    def within(self, namespace: str) -> Collection[Document]:
        return self._objects.get(namespace, {}).values()

    def labelled(self, value: str) -> Collection[Document]:
        return self._index.get(value, {}).values()

    def label_values(self) -> Collection[str]:
        return self._index.keys()

    def __iter__(self) -> Iterator[Document]:
        for objects in self._objects.values():
            yield from objects.values()

    def wrote(self, document: Document) -> None:
        """Take in the answer to our own write, so that the next pass does not repeat it."""
        # If the watch is already past that write, it may also have seen the object deleted.
        if _version(document) > self._seen:
            self._put(self._trimmed(document))

    async def run(self) -> None:
        failures, listed = 0, False
        while True:
            try:
                if not listed:
                    await self._list()
                    listed = True
                await self._watch()
                failures = 0
                await asyncio.sleep(_MIN_WATCH_INTERVAL)
            except RemoteError as error:
                failures = failures + 1 if self.problem else 1
                # History that has expired is routine. One list puts it right.
                if not (listed and isinstance(error, StatusError) and error.code == 410):
                    self._set_problem(f"cannot watch {self.type.plural}: {error}")
                listed = False
                await asyncio.sleep(_BACKOFF.after(failures))

    async def _list(self) -> None:
        items, version = await self._client.list(self._path, self._selectors, self._trimmed)
        before = {_key(document): document for document in self}
        self._objects, self._index, self._seen = {}, {}, int(version)
        for item in items:
            old, new = before.pop(_key(item), None), self._put(item)
            if new and (old is None or _version(old) != _version(item)):
                self.changes.notify(old, new)
        for old in before.values():
            self.changes.notify(old, None)

    async def _watch(self) -> None:
        query = {"resourceVersion": str(self._seen), "allowWatchBookmarks": "true"}
        seconds = random.randint(*_WATCH_SECONDS)
        async with self._client.watch(self._path, self._selectors | query, seconds) as events:
            self._set_problem(None)
            async for event in events:
                self._seen = _version(event["object"])
                if event["type"] != "BOOKMARK":
                    self._receive(event["object"], gone=event["type"] == "DELETED")

    def _receive(self, document: Document, *, gone: bool) -> None:
        namespace, name = _key(document)
        old = self.get(name, namespace)
        if not gone:
            if new := self._put(self._trimmed(document)):
                self.changes.notify(old, new)
        elif old and _version(old) <= _version(document):
            self._remove(old)
            self.changes.notify(old, None)

    def _put(self, document: Document) -> Document | None:
        """Keep a document, unless it is none of ours or we hold a version that is as new."""
        namespace, name = _key(document)
        if self.watched.names and name not in self.watched.names:
            return None
        old = self.get(name, namespace)
        if old and _version(old) >= _version(document):
            return None
        if old:
            self._remove(old)
        kept = self._objects.setdefault(namespace, {})[name] = document
        if value := self._indexed_value(kept):
            self._index.setdefault(value, {})[namespace, name] = kept
        return kept

    def _trimmed(self, document: Document) -> Document:
        kept = self.watched.trim(document)
        kept["metadata"].pop("managedFields", None)
        return kept

    def _remove(self, document: Document) -> None:
        namespace, name = _key(document)
        del self._objects[namespace][name]
        if not self._objects[namespace]:
            del self._objects[namespace]
        if value := self._indexed_value(document):
            del self._index[value][namespace, name]
            if not self._index[value]:
                del self._index[value]

    def _indexed_value(self, document: Document) -> str | None:
        label = self.watched.indexed_by
        return labels_of(document).get(label) if label else None

    def _set_problem(self, problem: str | None) -> None:
        if problem == self.problem and self.tried.is_set():
            return
        if problem:
            log.warning("a watch is down", error=problem)
        self.problem = problem
        self.tried.set()
        self.state_changes.notify()


def _key(document: Document) -> tuple[str, str]:
    return document["metadata"].get("namespace", ""), document["metadata"]["name"]


def _version(document: Document) -> int:
    return int(document["metadata"]["resourceVersion"])
