"""Whether a live object is as wanted. No I/O."""

from typing import Any

from federation.model.base import Document, digest
from federation.model.paths import assigned, lookup
from sync.objects import ObjectType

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
