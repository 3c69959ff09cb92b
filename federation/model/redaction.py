"""Removes write-only fields, such as a cluster's token, from what the hub's API returns."""

import orjson

from federation.model.base import Document
from federation.model.paths import assigned, lookup
from federation.model.resource import Kind

LAST_APPLIED = ("metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration")


def redacted(kind: Kind, document: Document) -> Document:
    for secret in kind.write_only:
        document = assigned(document, secret.path, None)
    return document


def last_applied(document: Document) -> Document | None:
    """The copy of a user's file that `kubectl apply` keeps in an annotation, if it is readable."""
    try:
        applied = orjson.loads(lookup(document, LAST_APPLIED) or "")
    except orjson.JSONDecodeError:
        return None
    return applied if isinstance(applied, dict) else None


def without_echoed_secrets(kind: Kind, document: Document) -> Document:
    """Remove write-only fields from kubectl's last-applied annotation, which readers can see."""
    if not kind.write_only:
        return document
    applied = last_applied(document)
    if applied is None:
        return assigned(document, LAST_APPLIED, None)
    copy = orjson.dumps(redacted(kind, applied), option=orjson.OPT_APPEND_NEWLINE)
    return assigned(document, LAST_APPLIED, copy.decode())
