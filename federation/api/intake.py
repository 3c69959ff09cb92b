"""From the document that a client proposes to the object that may be stored. No I/O."""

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
from federation.model.paths import assigned, lookup, spelled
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
    """What a URL points to."""

    model: type[Resource]
    namespace: str = ""
    name: str = ""
    subresource: str = ""
    version: str = ""
    """If not the one that is stored."""

    @property
    def kind(self) -> Kind:
        kind = self.model.kind
        return (
            next(it for it in kind.in_each_version if it.version == self.version)
            if self.version
            else kind
        )

    def __str__(self) -> str:
        return f"{self.kind.resource} {quoted(self.name)}"

    @property
    def details(self) -> dict[str, Any]:
        return {"group": self.kind.group, "kind": self.kind.plural, "name": self.name}

    @property
    def resource(self) -> str:
        """As a grant names it."""
        return f"{self.kind.category or self.kind.plural}/{self.subresource}".removesuffix("/")

    def not_found(self) -> NotFound:
        return NotFound(f"{self} not found", **self.details)


def addressed(target: Target, body: Any) -> Document:
    """Check that a body is an object of the target's kind, name and namespace, and name it."""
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
    """Hold a request to the UID and the resource version that it names, if it names them."""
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
    """Default, then validate. What the client may not write is taken from the old object."""
    current = old.document() if old else {}
    if target.subresource:
        document = assigned(current, ("status",), proposed.get("status"))
    else:
        document = assigned(proposed, ("status",), current.get("status"))
        for field in _SERVER_METADATA:
            document = assigned(document, ("metadata", field), lookup(current, ("metadata", field)))
        document = without_echoed_secrets(target.kind, document)

    check_limits(target, current, document, views)
    new = _validated(target, old, _with_kept_secrets(target, document, current))
    if causes := _metadata_objections(old, new):
        raise Invalid(target.kind.name, new.name, causes)
    new = _with_finalizer(new.defaulted(old, views))
    _check_size(new)
    return new


def check_limits(target: Target, current: Document, proposed: Document, views: Views) -> None:
    limits = target.model.size_limits
    if limits and (cause := exceeded([*limits, MANAGED_FIELDS_LIMIT], current, proposed, views)):
        name = shortened(str(lookup(proposed, ("metadata", "name"))), 80)
        raise Invalid(target.kind.name, name, [cause])


def check_managed_fields(old: Resource | None, new: Resource) -> None:
    """The server adds to them, so they are checked once more when the object is complete."""
    before, after = ({"metadata": it.metadata.document()} if it else {} for it in (old, new))
    if new.size_limits and (cause := exceeded([MANAGED_FIELDS_LIMIT], before, after, FixedViews())):
        raise Invalid(new.kind.name, new.name, [cause])


def _validated(target: Target, old: Resource | None, document: Document) -> Resource:
    """A field that a later release stored is kept, as long as the client leaves it as it is."""
    if not (unknown := list(unknown_fields.found_in(old))):
        return validated(target.model, document)
    document, kept = orjson.loads(orjson.dumps(document)), []
    for path, value in unknown:
        holder = _holder_of(document, path)
        if isinstance(holder, dict) and path[-1] in holder and holder[path[-1]] == value:
            kept.append((path, holder.pop(path[-1])))
    document = validated(target.model, document).document()
    for path, value in kept:
        unknown_fields.put(document, path, value)
    return target.model.from_document(document)


def _holder_of(document: Any, path: unknown_fields.Path) -> Any:
    try:
        for step in path[:-1]:
            document = document[step]
    except (LookupError, TypeError):
        return None
    return document


def check_objections(old: Resource | None, new: Resource, views: Views) -> None:
    objections = new.objections(old, views) if _has_a_new_spec(old, new) else ()
    if causes := list(islice(objections, MAX_CAUSES)):
        raise Invalid(new.kind.name, new.name, causes)


async def check_slow_objections(old: Resource | None, new: Resource) -> None:
    if _has_a_new_spec(old, new) and (causes := list(await new.slow_objections())):
        raise Invalid(new.kind.name, new.name, causes)


def _has_a_new_spec(old: Resource | None, new: Resource) -> bool:
    if hasattr(new, "spec"):
        return bool(getattr(old, "spec", None) != new.spec)
    return old != new


def _with_kept_secrets(target: Target, document: Document, current: Document) -> Document:
    for secret in target.kind.write_only:
        kept = lookup(current, secret.path)
        if kept is None or lookup(document, secret.path) is not None:
            continue
        for path in secret.bound_to:
            if (lookup(document, path) or None) != lookup(current, path):
                cause = Cause(spelled(secret.path), f"give it again when {spelled(path)} changes")
                raise Invalid(target.kind.name, target.name, [cause])
        document = assigned(document, secret.path, kept)
    return document


def _metadata_objections(old: Resource | None, new: Resource) -> list[Cause]:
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
