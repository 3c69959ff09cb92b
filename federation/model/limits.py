"""Limits on the size of an object that tenant users can write to the hub.

They are checked on the document that a client sends, before it is validated, so a refusal is cheap.
They are never checked on what is stored. An object that is already above a limit can still be read,
and accepts any change that does not make it larger.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from federation.errors import Cause
from federation.model.paths import FieldPath, lookup

if TYPE_CHECKING:
    from federation.model.base import Document
    from federation.model.resource import Views


@dataclass(frozen=True)
class SizeLimit:
    field: str
    most: int
    unit: str
    """What is counted, in the plural."""
    measure: Callable[["Document", "Views"], int]
    """Measures a document. It has not been validated yet, so it can have any shape."""
    advice: str
    """What the user can do about it. It ends the error message."""


def exceeded(
    limits: Iterable[SizeLimit], old: "Document", new: "Document", views: "Views"
) -> Cause | None:
    """The first limit that the new document is above, unless the old one was as large."""
    for limit in limits:
        size = limit.measure(new, views)
        if size > limit.most and size > limit.measure(old, views):
            message = f"has {size:,} {limit.unit}, and the limit is {limit.most:,}; {limit.advice}"
            return Cause(limit.field, message, "FieldValueTooMany")
    return None


def count_values(value: Any) -> int:
    """Each map, list, string, number, boolean and null is one value: about a line of YAML."""
    count, pending = 1, [value] if isinstance(value, dict | list) else []
    while pending:
        collection = pending.pop()
        count += len(collection)
        items = collection.values() if type(collection) is dict else collection
        pending += [item for item in items if type(item) is dict or type(item) is list]
    return count


def entry_limit(path: FieldPath, most: int, advice: str) -> SizeLimit:
    """A limit on the length of one list or map."""

    def measure(document: "Document", _: "Views") -> int:
        found = lookup(document, path)
        return len(found) if isinstance(found, dict | list) else 0

    return SizeLimit(".".join(path), most, "entries", measure, advice)


def value_limit(path: FieldPath, most: int, advice: str) -> SizeLimit:
    """A limit on everything under one field."""
    return SizeLimit(
        ".".join(path), most, "values", lambda doc, _: count_values(lookup(doc, path)), advice
    )


METADATA_LIMITS = (
    entry_limit(("metadata", "labels"), 200, "remove some"),
    entry_limit(("metadata", "annotations"), 200, "remove some"),
    entry_limit(("metadata", "finalizers"), 200, "remove some"),
)
MANAGED_FIELDS_LIMIT = value_limit(
    ("metadata", "managedFields"), 3000, "set it to [{}] to clear it"
)


def items_at(document: Any, *path: str) -> list[Any]:
    """The list at this path, or no items. Limits are checked before a document is validated."""
    found = lookup(document, path)
    return found if isinstance(found, list) else []
