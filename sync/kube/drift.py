"""Detecting drift: whether a live object in a member still matches what we applied. No I/O.

There are two checks. `BY_VALUE` compares each wanted field with the live one. It suits the objects
that Tenantry designs itself, because it writes them just as the API server will store them.

`BY_OWNERSHIP` suits a tenant's manifests, which the API server fills with defaults and respells
(`0.5` becomes `500m`). It reads `metadata.managedFields` instead: whoever changes or removes a
field takes it from our field manager, so an object is unchanged if we still own all that we
applied. This check needs no content, so a cache can drop it, and never holds a Secret's values.

A member worker runs one of the checks before each apply, and skips the write if the object matches.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import orjson

from federation.model.base import Document, digest
from federation.model.paths import assigned, lookup
from sync.kube.objects import FIELD_MANAGER, ObjectType

_DIGEST = ("metadata", "annotations", "tenantry.io/digest")
_SLOW_OWNED_BYTES = 4096
_KEPT_METADATA = (
    "name",
    "namespace",
    "uid",
    "resourceVersion",
    "generation",
    "deletionTimestamp",
    "labels",
)


@dataclass(frozen=True)
class DriftCheck:
    """One way to compare a cached object with a wanted one."""

    matches: Callable[[Document, Document], bool]
    """Takes the cached object and the wanted one."""
    fingerprint: Callable[[Document], object]
    """A part of a cached object that changes whenever the answer of `matches` may have."""
    trim: Callable[[Document], Document] = lambda live: live
    """Turns an object from the API server into the form that the other functions take."""
    is_slow: Callable[[Document], bool] = lambda live: False
    """Whether `matches` takes so long for this object that its answer is worth remembering."""


def with_digest(wanted: Document) -> Document:
    """Annotate a wanted object with a digest of itself.

    The digest tells our own change from somebody else's. It also changes when we stop wanting a
    field, which a comparison of the wanted fields would miss.
    """
    return assigned(wanted, _DIGEST, digest(wanted))


def without_digest(document: Document) -> Document:
    document = assigned(document, _DIGEST, None)
    return assigned(document, _DIGEST[:2], lookup(document, _DIGEST[:2]) or None)


def digest_of(document: Document) -> str | None:
    found: str | None = lookup(document, _DIGEST)
    return found


def satisfies(live: Document, wanted: Document) -> bool:
    """Whether every wanted field has its value. Keys that others added to a map are allowed."""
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


def ownership_only(live: Document, annotations: Collection[str] = ()) -> Document:
    """An object without its content: some metadata, these annotations, and the fields we own."""
    metadata = {key: value for key, value in live["metadata"].items() if key in _KEPT_METADATA}
    found, kept = live["metadata"].get("annotations") or {}, (_DIGEST[-1], *annotations)
    metadata["annotations"] = {key: value for key, value in found.items() if key in kept}
    # The fields are kept as JSON, because as dicts they take six times the memory.
    return {"metadata": metadata, "owned": orjson.dumps(_owned_fields(live))}


def _owned_fields(live: Document) -> Document:
    """The fields that our last apply set, and that nobody has changed or removed since."""
    for entry in live["metadata"].get("managedFields") or ():
        if (entry["manager"], entry["operation"]) == (FIELD_MANAGER, "Apply"):
            return entry.get("fieldsV1") or {}
    return {}


def is_owned(wanted: Document, fields: Document) -> bool:
    """Whether `fields`, in the FieldsV1 format, cover everything that the wanted object sets."""
    metadata = {key: wanted["metadata"].get(key) for key in ("labels", "annotations")}
    content = {key: value for key, value in wanted.items() if key not in ("apiVersion", "kind")}
    return bool(fields) and _is_owned(content | {"metadata": metadata}, fields)


def _is_owned(wanted: Any, fields: Document) -> bool:
    if not fields:
        return True  # It is owned as a whole.
    if isinstance(wanted, dict):
        return all(
            _is_owned(value, fields[f"f:{key}"]) if f"f:{key}" in fields else not value
            for key, value in wanted.items()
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


BY_VALUE = DriftCheck(satisfies, fingerprint=lambda live: live["metadata"]["resourceVersion"])
BY_OWNERSHIP = DriftCheck(
    matches=lambda live, wanted: (
        digest_of(live) == digest_of(wanted) and is_owned(wanted, orjson.loads(live["owned"]))
    ),
    fingerprint=lambda live: (digest_of(live), live["owned"]),
    trim=ownership_only,
    is_slow=lambda live: len(live["owned"]) > _SLOW_OWNED_BYTES,
)
