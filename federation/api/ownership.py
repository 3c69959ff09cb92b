"""Server-side apply and managedFields for the hub's API, as pure functions on documents.

As in Kubernetes, each client (a field manager) owns the fields that it has written. An apply
removes the fields that only its manager owned and now omits. It conflicts if it changes a field
that another manager owns. An update never conflicts, and takes over the fields that it changes.

Maps are owned key by key. Lists are owned whole, as in a custom resource without list types.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal, Self

from federation.errors import Cause, Conflict, shortened
from federation.model.base import Document
from federation.model.clock import now
from federation.model.paths import FieldPath, lookup
from federation.model.resource import ManagedFields
from federation.model.validation import MAX_CAUSES

_OWNED_METADATA = ("labels", "annotations", "finalizers")
_FINALIZERS = ("metadata", "finalizers")
"""An apply that omits finalizers does not remove them, since controllers share the list."""
_KUBECTL_UPGRADE = ("kubectl-client-side-apply", "kubectl")
"""`kubectl apply --server-side` takes over from a plain `kubectl apply` without a conflict."""


@dataclass(frozen=True)
class FieldManager:
    """One entry of managedFields: a manager, and the fields that it owns by one operation."""

    manager: str
    operation: Literal["Apply", "Update"]
    subresource: str = ""
    fields: frozenset[FieldPath] = frozenset()
    time: datetime | None = None

    @classmethod
    def decode(cls, entry: ManagedFields) -> Self:
        fields = frozenset(_paths_in_fields_v1(entry.fields_v1))
        return cls(entry.manager, entry.operation, entry.subresource, fields, entry.time)

    def encode(self, api_version: str) -> ManagedFields:
        tree: Document = {}
        for path in sorted(self.fields):
            node = tree
            for step in path:
                node = node.setdefault(step, {})
        return ManagedFields(
            manager=self.manager,
            operation=self.operation,
            subresource=self.subresource,
            api_version=api_version,
            time=self.time,
            fields_v1=_as_fields_v1(tree),
        )

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.manager, self.operation, self.subresource


def fields_of(document: Document, subresource: str = "") -> frozenset[FieldPath]:
    """The fields in a document that a write to the object, or to its status, can own."""
    return frozenset(_ownable_values(document, subresource))


def changed_fields(old: Document, new: Document, subresource: str = "") -> set[FieldPath]:
    before, after = _ownable_values(old, subresource), _ownable_values(new, subresource)
    changed = {path for path in before | after if before.get(path) != after.get(path)}
    # A map that gains its first key or loses its last has not itself changed.
    return {path for path in changed if not (_is_map(old, path) and _is_map(new, path))}


def _is_map(document: Document, path: FieldPath) -> bool:
    return isinstance(lookup(document, path), dict)


def applied(
    live: Document, config: Document, writer: FieldManager, owners: Sequence[FieldManager]
) -> Document:
    """Merge `config` into the live object. Remove what only `writer` owned and now omits."""
    previous = _own_entry(writer, owners).fields
    kept = writer.fields.union(*(owner.fields for owner in _others(writer, owners)))
    needed: set[FieldPath] = set()  # The fields that somebody still owns, and all their parents.
    for path in kept:
        while path not in needed:
            needed.add(path)
            path = path[:-1]
    dropped: Document = {}
    for path in previous - needed - {_FINALIZERS}:
        # If nobody owns anything in a section, remove all of it, with its defaulted fields.
        depth = len(path) if path[0] == "metadata" else min(2, len(path))
        while depth < len(path) and path[:depth] in needed:
            depth += 1
        _mark_for_removal(dropped, path[:depth])
    merged: Document = _merged(_without(live, dropped), config)
    return merged


def refuse_conflicts(
    changed: Iterable[FieldPath], writer: FieldManager, owners: Sequence[FieldManager]
) -> None:
    paths = set(changed)
    conflicts = sorted(
        (path, owner.manager)
        for owner in _others(writer, owners)
        if (owner.manager, writer.manager) != _KUBECTL_UPGRADE
        for path in owner.fields & paths
    )
    if conflicts:
        causes = [_conflict_cause(path, manager) for path, manager in conflicts[:MAX_CAUSES]]
        listed = "; ".join(f"{cause.message}: {cause.field}" for cause in causes)
        count = f"{len(conflicts)} conflict{'s' if len(conflicts) > 1 else ''}"
        raise Conflict(f"Apply failed with {count}: {listed}", causes)


def _conflict_cause(path: FieldPath, manager: str) -> Cause:
    field = shortened("." + ".".join(path), 1000)
    return Cause(field, f'conflict with "{shortened(manager, 128)}"', "FieldManagerConflict")


def after_write(
    owners: Sequence[FieldManager], writer: FieldManager, changed: set[FieldPath]
) -> list[FieldManager]:
    """The owners after a write. `writer.fields` are the fields that the request stated."""
    before = _own_entry(writer, owners)
    fields = writer.fields
    if writer.operation == "Update":
        fields = (before.fields - changed) | (writer.fields & changed)
    if changed or fields != before.fields:
        before = replace(before, fields=fields, time=now())
    others = [replace(owner, fields=owner.fields - changed) for owner in _others(writer, owners)]
    remaining = (owner for owner in (*others, before) if owner.fields)
    return sorted(remaining, key=lambda owner: owner.identity)


def _own_entry(writer: FieldManager, owners: Sequence[FieldManager]) -> FieldManager:
    unknown = replace(writer, fields=frozenset())
    return next((owner for owner in owners if owner.identity == writer.identity), unknown)


def _others(writer: FieldManager, owners: Sequence[FieldManager]) -> list[FieldManager]:
    return [owner for owner in owners if owner.identity != writer.identity]


def _ownable_values(document: Document, subresource: str) -> dict[FieldPath, Any]:
    if subresource:
        roots: list[FieldPath] = [(subresource,)]
    else:
        skipped = ("apiVersion", "kind", "metadata", "status")
        roots = [("metadata", key) for key in _OWNED_METADATA]
        roots += [(key,) for key in document if key not in skipped]
    leaves = (leaf for root in roots for leaf in _leaves(lookup(document, root), root))
    return {path: value for path, value in leaves if value != {} or path not in roots}


def _leaves(root: Any, root_path: FieldPath) -> Iterator[tuple[FieldPath, Any]]:
    pending = [(root_path, root)]
    while pending:
        path, value = pending.pop()
        if isinstance(value, dict) and value:
            pending += [((*path, key), item) for key, item in value.items()]
        elif value is not None:
            yield path, value


def _mark_for_removal(tree: Document, path: FieldPath) -> None:
    """Put None at a path, unless a parent of that path is already marked."""
    for step in path[:-1]:
        if (tree := tree.setdefault(step, {})) is None:
            return
    tree[path[-1]] = None


def _without(document: Any, marked: Document) -> Any:
    if not isinstance(document, dict):
        return document
    return {
        key: _without(value, marked[key]) if key in marked else value
        for key, value in document.items()
        if marked.get(key, {}) is not None
    }


def _merged(base: Any, config: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(config, dict)):
        return config
    merged = {key: _merged(base.get(key), value) for key, value in config.items()}
    return base | {key: value for key, value in merged.items() if value is not None}


def _as_fields_v1(tree: Document) -> Document:
    return {f"f:{step}": _as_fields_v1(below) for step, below in tree.items()}


def _paths_in_fields_v1(root: Document) -> Iterator[FieldPath]:
    pending: list[tuple[FieldPath, Any]] = [((), root)]
    while pending:
        path, tree = pending.pop()
        children = [key for key in tree if key.startswith("f:")] if isinstance(tree, dict) else []
        pending += [((*path, key.removeprefix("f:")), tree[key]) for key in children]
        if path and not children:
            yield path
