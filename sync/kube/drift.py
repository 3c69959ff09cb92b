"""Whether a live object is as wanted. No I/O."""

from collections.abc import Iterator
from typing import Any

import orjson

from federation.model.base import Document, digest
from federation.model.paths import assigned, lookup
from sync.kube.objects import FIELD_MANAGER, ObjectType

_DIGEST = ("metadata", "annotations", "tenantry.io/digest")


def stamped(wanted: Document) -> Document:
    """Mark an object with a digest of itself.

    The mark tells a change of ours from somebody else's, and shows when we have stopped wanting a
    field, which a comparison of the wanted fields cannot.
    """
    return assigned(wanted, _DIGEST, digest(wanted))


def unstamped(document: Document) -> Document:
    document = assigned(document, _DIGEST, None)
    return assigned(document, _DIGEST[:2], lookup(document, _DIGEST[:2]) or None)


def digest_of(document: Document) -> str | None:
    mark: str | None = lookup(document, _DIGEST)
    return mark


def satisfies(live: Document, wanted: Document) -> bool:
    """Whether all that we want is there. What others have added to maps is theirs to keep."""
    fields = wanted.keys() - {"apiVersion", "kind"}
    return all(_covers(live.get(field), wanted[field]) for field in fields)


def must_be_replaced(type_: ObjectType, live: Document, wanted: Document) -> bool:
    return any(lookup(live, path) != lookup(wanted, path) for path in type_.fixed)


def _covers(live: Any, wanted: Any) -> bool:
    # A list, or an empty map such as the selector of all pods, changes its meaning with anything
    # that is added to it, so those must be equal.
    if isinstance(wanted, dict) and wanted and isinstance(live, dict):
        return all(_covers(live.get(key), value) for key, value in wanted.items())
    return bool(live == wanted) or (live, wanted) == (None, [])


def owned_fields(live: Document) -> Document:
    """The fields that our last apply set, and that nobody has changed or removed since."""
    entries = live["metadata"].get("managedFields") or ()
    ours = (it for it in entries if (it["manager"], it["operation"]) == (FIELD_MANAGER, "Apply"))
    return lookup(next(ours, None), ("fieldsV1",)) or {}


def is_owned(wanted: Document, fields: Document) -> bool:
    """Whether an object is as we applied it, however the member has defaulted or respelled it."""
    metadata = {key: wanted["metadata"].get(key) for key in ("labels", "annotations")}
    content = {key: it for key, it in wanted.items() if key not in ("apiVersion", "kind")}
    return bool(fields) and _is_owned(content | {"metadata": metadata}, fields)


def _is_owned(wanted: Any, fields: Document) -> bool:
    if not fields:
        return True  # It is owned as a whole.
    if isinstance(wanted, dict):
        return all(
            _is_owned(it, fields[f"f:{key}"]) if f"f:{key}" in fields else not it
            for key, it in wanted.items()
        )
    if not isinstance(wanted, list):
        return False
    members = _ListMembers(fields)
    return all(any(_is_owned(item, within) for within in members.of(item)) for item in wanted)


class _ListMembers:
    """The owned fields of a list's items, found by each item's key without a search."""

    def __init__(self, fields: Document) -> None:
        self._by_value: dict[bytes, Document] = {}
        self._by_parts: dict[tuple[str, ...], list[tuple[Document, Document]]] = {}
        self._indexes: dict[object, dict[bytes, list[Document]]] = {}
        for name, within in fields.items():
            if name[0] in "kv":
                key = orjson.loads(name[2:])
                if isinstance(key, dict):
                    self._by_parts.setdefault(tuple(key), []).append((key, within))
                else:
                    self._by_value[orjson.dumps(key)] = within

    def of(self, item: Any) -> Iterator[Document]:
        if not isinstance(item, dict):
            if (within := self._by_value.get(orjson.dumps(item))) is not None:
                yield within
            return
        for parts, members in self._by_parts.items():
            # A key may have parts that the member filled in, such as a port's protocol.
            stated = tuple(part for part in parts if part in item)
            if (index := self._indexes.get((parts, stated))) is None:
                index = self._indexes[parts, stated] = {}
                for key, within in members:
                    index.setdefault(_values_of(key, stated), []).append(within)
            yield from index.get(_values_of(item, stated), ())


def _values_of(document: Document, parts: tuple[str, ...]) -> bytes:
    return orjson.dumps([document[part] for part in parts], option=orjson.OPT_SORT_KEYS)
