"""Turns the document that a client sends into an object that the hub may store. Does no I/O.

These are the steps that kube-apiserver takes between decoding and storage: match the body with the
URL, check preconditions and size limits, restore the fields that clients cannot write, validate,
and apply defaults. Commands that preview a change run the same functions locally.

`views` gives read access to the hub's other objects. A write-only field is a secret that clients
can set but never read back.
"""

import secrets
from dataclasses import dataclass
from itertools import islice
from typing import Any

import orjson

from federation.errors import (
    BadRequest,
    Cause,
    Conflict,
    Invalid,
    NotFound,
    TooLarge,
    quoted,
    shortened,
)
from federation.model import unknown_fields
from federation.model.base import Document
from federation.model.limits import MANAGED_FIELDS_LIMIT, exceeded
from federation.model.paths import assigned, format_path, lookup
from federation.model.redaction import without_echoed_secrets
from federation.model.resource import Kind, Resource, Views
from federation.model.validation import MAX_CAUSES, validated
from federation.runtime.cache import FixedViews

MAX_OBJECT_BYTES = 512 * 1024

_SERVER_METADATA = (
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
)


@dataclass(frozen=True)
class Target:
    """The kind, namespace, name and subresource that a request's URL refers to."""

    model: type[Resource]
    namespace: str = ""
    name: str = ""
    subresource: str = ""
    version: str = ""
    """The API version in the URL. Empty if it is the storage version."""

    @property
    def kind(self) -> Kind:
        if not self.version:
            return self.model.kind
        served = self.model.kind.in_each_version
        return next(kind for kind in served if kind.version == self.version)

    def __str__(self) -> str:
        return f"{self.kind.resource} {quoted(self.name)}"

    @property
    def details(self) -> dict[str, Any]:
        return {"group": self.kind.group, "kind": self.kind.plural, "name": self.name}

    @property
    def resource(self) -> str:
        """The name by which authorization rules refer to it, such as `tenants/status`."""
        return f"{self.kind.category or self.kind.plural}/{self.subresource}".removesuffix("/")

    def not_found(self) -> NotFound:
        return NotFound(f"{self} not found", **self.details)


def matched_to_url(target: Target, body: Any) -> Document:
    """Check a body against the URL's kind, name and namespace, and fill in the last two."""
    if not isinstance(body, dict):
        raise BadRequest(f"the body must be a {target.kind.name} object")
    for field, expected in (("apiVersion", target.kind.api_version), ("kind", target.kind.name)):
        if body.get(field, expected) != expected:
            raise BadRequest(f'{field}: is {quoted(body[field])}, but this URL takes "{expected}"')
    metadata = body.get("metadata") or {}
    if not isinstance(metadata, dict):
        raise BadRequest("metadata: must be an object")

    name = metadata.get("name") or target.name
    if target.name and name != target.name:
        raise BadRequest(f"metadata.name: is {quoted(name)}, but the URL names {target}")
    if not name and (prefix := metadata.get("generateName")):
        name = f"{prefix}{secrets.token_hex(3)}"
    if target.kind.namespaced and metadata.get("namespace") not in (None, "", target.namespace):
        raise BadRequest(f"metadata.namespace: differs from the URL's, {quoted(target.namespace)}")
    return {**body, "metadata": {**metadata, "name": name, "namespace": target.namespace}}


def check_preconditions(target: Target, old: Resource, expected: Any) -> None:
    """Raise `Conflict` if the request names another UID or resourceVersion than is stored."""
    if lookup(expected, ("uid",)) not in (None, "", old.metadata.uid):
        problem = "metadata.uid: the object was deleted and made again since it was read"
    elif lookup(expected, ("resourceVersion",)) not in (None, "", old.metadata.resource_version):
        problem = (
            "the object has been modified; apply your changes to the latest version, "
            "or leave out metadata.resourceVersion to overwrite it"
        )
    else:
        return
    raise Conflict(f"Operation cannot be fulfilled on {target}: {problem}", **target.details)


def admitted(target: Target, old: Resource | None, proposed: Document, views: Views) -> Resource:
    """Validate and default a document. Fields that clients may not write come from `old`."""
    current = old.document() if old else {}
    if target.subresource:
        document = assigned(current, ("status",), proposed.get("status"))
    else:
        document = assigned(proposed, ("status",), current.get("status"))
        for field in _SERVER_METADATA:
            document = assigned(document, ("metadata", field), lookup(current, ("metadata", field)))
        document = without_echoed_secrets(target.kind, document)

    check_limits(target, current, document, views)
    new = _validated(target, old, _with_stored_secrets(target, document, current))
    if causes := _metadata_errors(old, new):
        raise Invalid(target.kind.name, new.name, causes)
    new = _with_finalizer(new.defaulted(old, views))
    _check_size(new)
    return new


def check_limits(target: Target, current: Document, proposed: Document, views: Views) -> None:
    """Refuse a document that exceeds the size limits of its kind."""
    limits = target.model.size_limits
    if limits and (cause := exceeded([*limits, MANAGED_FIELDS_LIMIT], current, proposed, views)):
        name = shortened(str(lookup(proposed, ("metadata", "name"))), 80)
        raise Invalid(target.kind.name, name, [cause])


def check_managed_fields(old: Resource | None, new: Resource) -> None:
    """Check the size of managedFields again, after the server has added its entry."""
    before = {"metadata": old.metadata.document()} if old else {}
    after = {"metadata": new.metadata.document()}
    if new.size_limits and (cause := exceeded([MANAGED_FIELDS_LIMIT], before, after, FixedViews())):
        raise Invalid(new.kind.name, new.name, [cause])


def _validated(target: Target, old: Resource | None, document: Document) -> Resource:
    """Validate, keeping any field that a newer Tenantry stored and the client left unchanged."""
    if not (unknown := list(unknown_fields.found_in(old))):
        return validated(target.model, document)
    document, kept = orjson.loads(orjson.dumps(document)), []
    for path, value in unknown:
        parent = _parent_of(document, path)
        if isinstance(parent, dict) and path[-1] in parent and parent[path[-1]] == value:
            kept.append((path, parent.pop(path[-1])))
    document = validated(target.model, document).document()
    for path, value in kept:
        unknown_fields.put(document, path, value)
    return target.model.from_document(document)


def _parent_of(document: Any, path: unknown_fields.Path) -> Any:
    try:
        for step in path[:-1]:
            document = document[step]
    except (LookupError, TypeError):
        return None
    return document


def check_objections(old: Resource | None, new: Resource, views: Views) -> None:
    """Run the kind's checks against other objects on the hub, if the spec has changed."""
    objections = new.objections(old, views) if _spec_changed(old, new) else ()
    if causes := list(islice(objections, MAX_CAUSES)):
        raise Invalid(new.kind.name, new.name, causes)


async def check_slow_objections(old: Resource | None, new: Resource) -> None:
    """Run the kind's checks that need another program, such as compiling Rego."""
    if _spec_changed(old, new) and (causes := list(await new.slow_objections())):
        raise Invalid(new.kind.name, new.name, causes)


def _spec_changed(old: Resource | None, new: Resource) -> bool:
    if hasattr(new, "spec"):
        return bool(getattr(old, "spec", None) != new.spec)
    return old != new


def _with_stored_secrets(target: Target, document: Document, current: Document) -> Document:
    """Fill in each write-only field that the client omitted with its stored value."""
    for secret in target.kind.write_only:
        kept = lookup(current, secret.path)
        if kept is None or lookup(document, secret.path) is not None:
            continue
        for path in secret.bound_to:
            if (lookup(document, path) or None) != lookup(current, path):
                advice = f"give it again when {format_path(path)} changes"
                cause = Cause(format_path(secret.path), advice)
                raise Invalid(target.kind.name, target.name, [cause])
        document = assigned(document, secret.path, kept)
    return document


def _metadata_errors(old: Resource | None, new: Resource) -> list[Cause]:
    if not new.name:
        return [Cause("metadata.name", "is required", "FieldValueRequired")]
    try:
        type(new).kind.check_name(new.name)
    except ValueError as error:
        return [Cause("metadata.name", str(error))]
    if old and old.terminating and set(new.metadata.finalizers) - set(old.metadata.finalizers):
        return [Cause("metadata.finalizers", "none can be added while the object is being deleted")]
    return []


def _with_finalizer(new: Resource) -> Resource:
    finalizer = new.kind.finalizer
    if finalizer is None or new.terminating or finalizer in new.metadata.finalizers:
        return new
    return new.with_metadata(finalizers=[*new.metadata.finalizers, finalizer])


def _check_size(new: Resource) -> None:
    size = len(orjson.dumps(assigned(new.document(), ("status",), None)))
    if size > MAX_OBJECT_BYTES:
        raise TooLarge(
            f'{new.kind.name} "{new.name}" takes {size // 1024} KiB; '
            f"the limit for a stored object is {MAX_OBJECT_BYTES // 1024} KiB"
        )
