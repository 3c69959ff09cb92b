"""The hub's cached objects of one kind, and the recent history from which its API serves watches.

Objects are kept as JSON bytes, already decrypted, and are decoded only when somebody reads them.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Generic

import orjson

from federation.errors import Expired
from federation.model.base import Document
from federation.model.index import Index, Key
from federation.model.paths import lookup
from federation.model.redaction import redacted
from federation.model.resource import R
from federation.runtime.cache import Cache
from federation.runtime.tasks import Signal, Subscribers

_HISTORY_CHANGES = 4096
_HISTORY_BYTES = 4 * 1024 * 1024


class Entry(Generic[R]):
    """One version of an object. It stays bytes until somebody needs another form."""

    def __init__(self, model: type[R], key: Key, stored: bytes, revision: int) -> None:
        self.model = model
        self.key = key
        self.stored = stored
        self.revision = revision

    def document(self) -> Document:
        """A fresh copy of the whole object, secrets included."""
        document: Document = orjson.loads(self.stored)
        document["metadata"]["resourceVersion"] = str(self.revision)
        return document

    def at(self, revision: int) -> "Entry[R]":
        return Entry(self.model, self.key, self.stored, revision)

    def decode(self) -> R:
        """A fresh copy of the object. Unlike `object`, it does not stay in memory."""
        return self.model.from_document(self.document())

    @cached_property
    def object(self) -> R:
        return self.decode()

    @cached_property
    def public(self) -> bytes:
        """The JSON that the API returns."""
        return orjson.dumps(redacted(self.model.kind, self.document()))

    @cached_property
    def labels(self) -> dict[str, str]:
        return lookup(self.document(), ("metadata", "labels")) or {}

    @cached_property
    def fields(self) -> dict[str, str]:
        """What field selectors match."""
        fields = {"metadata.namespace": self.key[0], "metadata.name": self.key[1]}
        if selectable := self.model.kind.selectable:
            document = self.document()
            fields |= {name: lookup(document, tuple(name.split("."))) or "" for name in selectable}
        return fields

    def shrink(self) -> None:
        """Drop the larger forms: history keeps many old versions, and few are read again."""
        vars(self).pop("object", None)
        vars(self).pop("public", None)


@dataclass(frozen=True, slots=True)
class Change(Generic[R]):
    key: Key
    revision: int
    old: Entry[R] | None
    new: Entry[R] | None

    @property
    def size(self) -> int:
        return len(self.old.stored) if self.old else 0


class Table(Generic[R]):
    """A `View` for controllers, and the source of lists and watches for the API.

    A watcher is only a position in the shared history, so a slow one costs no memory: once its
    position is dropped from the history, it gets 410 and must list again.
    """

    def __init__(self, model: type[R]) -> None:
        self.model = model
        self.changed = Signal()
        self._entries: Cache[Entry[R]] = Cache()
        self._history: deque[Change[R]] = deque()
        self._history_bytes = 0
        self._horizon = 0  # The history holds every change after this revision.
        self._subscribers: Subscribers[[R | None, R | None]] = Subscribers()
        self.subscribed = self._subscribers.subscribed
        self.list_keys = self._entries.list_keys

    def get(self, name: str, namespace: str = "") -> R | None:
        entry = self.entry((namespace, name))
        return entry.object if entry else None

    def list(self, namespace: str | None = None) -> Sequence[R]:
        return [entry.object for entry in self.entries(namespace)]

    def index(self, name: str, values_of: Callable[[R], Iterable[str]]) -> Index:
        return self._entries.index(name, lambda entry: values_of(entry.object))

    def entry(self, key: Key) -> Entry[R] | None:
        namespace, name = key
        return self._entries.get(name, namespace)

    def entries(self, namespace: str | None = None) -> Iterator[Entry[R]]:
        return iter(self._entries if namespace is None else self._entries.list(namespace))

    def snapshot(self, revision: int, namespace: str | None = None) -> Sequence[Entry[R]]:
        """The objects as they were at a revision, in the order of their keys."""
        then: dict[Key, Entry[R] | None] = {entry.key: entry for entry in self.entries(namespace)}
        for change in reversed(self.changes_after(revision)):
            if namespace in (None, change.key[0]):
                then[change.key] = change.old
        return sorted(filter(None, then.values()), key=lambda entry: entry.key)

    def changes_after(self, revision: int) -> Sequence[Change[R]]:
        if revision < self._horizon:
            raise Expired(f"too old resource version: {revision} ({self._horizon}); list again")
        newest_first = takewhile(lambda change: change.revision > revision, reversed(self._history))
        return [*newest_first][::-1]

    def record(self, key: Key, new: Entry[R] | None, revision: int) -> Change[R]:
        """Store or remove an entry. Subscribers are not notified until `announce` is called."""
        change = Change(key, revision, self._entries.put(key, new), new)
        self._history.append(change)
        self._history_bytes += change.size
        while len(self._history) > _HISTORY_CHANGES or self._history_bytes > _HISTORY_BYTES:
            forgotten = self._history.popleft()
            self._history_bytes -= forgotten.size
            self._horizon = forgotten.revision
        return change

    def announce(self, change: Change[R]) -> None:
        old, new = change.old, change.new
        if self._subscribers:
            self._subscribers.notify(old.object if old else None, new.object if new else None)
        if old:
            old.shrink()
        self.changed.notify()

    def restart_history(self, revision: int) -> None:
        self._history.clear()
        self._history_bytes = 0
        self._horizon = revision
        self.changed.notify()
