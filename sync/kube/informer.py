"""An informer: a cache of some objects of a member, kept current by list and watch.

It lists once, and then watches from the list's resource version. After any failure it lists again,
and notifies its subscribers of whatever differs. Until that works, `require_synced` raises, so that
no controller decides from a cache that may be behind.

A controller passes the result of its own write to `wrote`. The cache then shows that write before
the watch delivers it, and the next reconcile does not repeat it.
"""

import asyncio
import random
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import structlog

from federation.model.base import Document
from federation.runtime.backoff import Backoff
from federation.runtime.cache import Cache
from federation.runtime.tasks import Subscribers
from sync.kube.client import Client
from sync.kube.errors import RemoteError, StatusError
from sync.kube.objects import ObjectType, labels_of

_WATCH_SECONDS = (25, 40)
"""Short, because a watch that the network has dropped in silence is noticed only when it is due."""
_MIN_WATCH_INTERVAL = 0.2
_BACKOFF = Backoff(first=0.25, longest=8)

log = structlog.get_logger()


class NotSynced(RemoteError):
    """An informer's copy may be behind, so nothing can be concluded from it."""

    reason = "WatchFailed"


@dataclass(frozen=True)
class WatchSpec:
    """Which objects an informer follows, and how much of each it keeps."""

    type: ObjectType
    namespace: str = ""
    selectors: Mapping[str, str] = field(default_factory=dict)
    names: Collection[str] = ()
    """Only objects with one of these names, if any is given."""
    trim: Callable[[Document], Document] = lambda document: document
    """Reduces each object to what its readers need, to save memory."""
    indexed_by: str | None = None
    """A label by whose value the objects can be looked up."""


class Informer(Cache[Document]):
    def __init__(self, client: Client, spec: WatchSpec) -> None:
        super().__init__()
        self.type = spec.type
        self.spec = spec
        self.error: NotSynced | None = None
        """Why the cache is not current, after an attempt has failed."""
        self.tried = asyncio.Event()
        """Set once the first attempt to list and watch has ended, with or without success."""
        self.state_changes: Subscribers[[]] = Subscribers()
        """Notified when the watch fails, and when it works again."""
        self._client = client
        self._path = spec.type.path(namespace=spec.namespace)
        self._selectors = dict(spec.selectors)
        if len(spec.names) == 1:
            self._selectors["fieldSelector"] = f"metadata.name={''.join(spec.names)}"
        self._by_label = self.index("label", self._label_values_of)
        self._seen_version = 0

    @property
    def problem(self) -> str | None:
        return str(self.error) if self.error else None

    def require_synced(self) -> None:
        if self.error:
            raise NotSynced(str(self.error), reason=self.error.reason, subject=self.error.subject)
        if not self.tried.is_set():
            raise NotSynced(f"{self.type.plural} have not been listed yet")

    def labelled(self, value: str) -> Sequence[Document]:
        """The objects whose label `spec.indexed_by` has this value."""
        keys = self._by_label.lookup(value)
        return [found for namespace, name in keys if (found := self.get(name, namespace))]

    def label_values(self) -> Collection[str]:
        return self._by_label.values()

    def wrote(self, document: Document) -> None:
        """Store the object that our own write returned."""
        # If the watch is already past that write, it may also have seen the object deleted.
        if _version(document) > self._seen_version:
            self._keep(self._trimmed(document))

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
                # History that has expired is routine. A new list recovers from it.
                if not (listed and isinstance(error, StatusError) and error.code == 410):
                    error.subject = error.subject or self.type.plural
                    self._set_error(NotSynced.caused_by(error, f"cannot watch {self.type.plural}"))
                listed = False
                await asyncio.sleep(_BACKOFF.after(failures))

    async def _list(self) -> None:
        items, version = await self._client.list(self._path, self._selectors, self._trimmed)
        before = {_key(document): document for document in self}
        self._seen_version = int(version)
        for key in before:
            self.put(key, None)
        for item in items:
            old, new = before.pop(_key(item), None), self._keep(item)
            if new and (old is None or _version(old) != _version(item)):
                self.changes.notify(old, new)
        for old in before.values():
            self.changes.notify(old, None)

    async def _watch(self) -> None:
        query = {"resourceVersion": str(self._seen_version), "allowWatchBookmarks": "true"}
        seconds = random.randint(*_WATCH_SECONDS)
        async with self._client.watch(self._path, self._selectors | query, seconds) as events:
            self._set_error(None)
            async for event in events:
                self._seen_version = _version(event["object"])
                if event["type"] != "BOOKMARK":
                    self._receive(event["object"], gone=event["type"] == "DELETED")

    def _receive(self, document: Document, *, gone: bool) -> None:
        namespace, name = _key(document)
        old = self.get(name, namespace)
        if not gone:
            if new := self._keep(self._trimmed(document)):
                self.changes.notify(old, new)
        elif old and _version(old) <= _version(document):
            self.put((namespace, name), None)
            self.changes.notify(old, None)

    def _keep(self, document: Document) -> Document | None:
        """Keep a document, unless its name is not watched or we have a version that is as new."""
        namespace, name = _key(document)
        if self.spec.names and name not in self.spec.names:
            return None
        old = self.get(name, namespace)
        if old and _version(old) >= _version(document):
            return None
        self.put((namespace, name), document)
        return document

    def _trimmed(self, document: Document) -> Document:
        kept = self.spec.trim(document)
        kept["metadata"].pop("managedFields", None)
        return kept

    def _label_values_of(self, document: Document) -> list[str]:
        value = labels_of(document).get(self.spec.indexed_by) if self.spec.indexed_by else None
        return [value] if value else []

    def _set_error(self, error: NotSynced | None) -> None:
        if (str(error) if error else None) == self.problem and self.tried.is_set():
            return
        if error:
            log.warning("a watch is down", error=str(error))
        self.error = error
        self.tried.set()
        self.state_changes.notify()


def _key(document: Document) -> tuple[str, str]:
    return document["metadata"].get("namespace", ""), document["metadata"]["name"]


def _version(document: Document) -> int:
    return int(document["metadata"]["resourceVersion"])
