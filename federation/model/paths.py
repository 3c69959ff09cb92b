"""Reads and edits JSON documents by the path to a field, without changing the original."""

from collections.abc import Sequence
from typing import Any

from federation.errors import shortened

FieldPath = tuple[str, ...]


class FormattedPath(str):
    """Several steps of a path that are already formatted, and must not be put in brackets."""


def lookup(document: Any, path: FieldPath) -> Any:
    """The value at a path, or None if there is none."""
    for step in path:
        if not isinstance(document, dict):
            return None
        document = document.get(step)
    return document


def assigned(document: dict[str, Any], path: FieldPath, value: Any) -> dict[str, Any]:
    """A copy with the value at a path set, or removed if the value is None."""
    step, rest = path[0], path[1:]
    if rest:
        child = document.get(step)
        if child is None and value is not None:
            child = {}
        if not isinstance(child, dict):
            return document
        return {**document, step: assigned(child, rest, value)}
    if value is None:
        return {key: item for key, item in document.items() if key != step}
    return {**document, step: value}


def format_path(path: Sequence[str | int]) -> str:
    """Write a path as Kubernetes does: `spec.quota.hard[requests.cpu]`, `spec.members[0].role`."""
    return "".join(map(_format_step, path)).removeprefix(".")


def _format_step(step: str | int) -> str:
    if isinstance(step, FormattedPath) or (isinstance(step, str) and step.isidentifier()):
        return f".{shortened(step, 200)}"
    return f"[{shortened(str(step), 80)}]"


def merge_patched(target: Any, patch: Any) -> Any:
    """JSON merge patch (RFC 7386)."""
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merge_patched(result.get(key), value)
    return result
