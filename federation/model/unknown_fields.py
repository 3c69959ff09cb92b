"""Preserves the fields that a later release of Tenantry wrote, and that this one does not know.

During an upgrade, an older process can read such an object and write it back. It must lose nothing.
pydantic keeps such a field among the extras of the model that it was found in, and copies it with
that model, but does not serialize it. These functions find the extras and write them back.

A model's extras are None unless it, or a model below it, has an unknown field. So an ordinary
object is never searched.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import BaseModel

Path = tuple[str | int, ...]


def mark(value: Any) -> bool:
    """Reset the extras of each model that has no unknown field. Returns whether any has one."""
    marked = [mark(child) for _, child in _children(value)]
    if isinstance(value, BaseModel):
        if not (value.model_extra or any(marked)):
            object.__setattr__(value, "__pydantic_extra__", None)
        return value.model_extra is not None
    return any(marked)


def found_in(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The path in JSON and the value of each unknown field."""
    if isinstance(value, BaseModel):
        if value.model_extra is None:
            return
        yield from (((*path, key), extra) for key, extra in value.model_extra.items())
    for step, child in _children(value):
        yield from found_in(child, (*path, step))


def put(document: Any, path: Path, value: Any) -> None:
    for step in path[:-1]:
        document = document[step] if isinstance(step, int) else document.setdefault(step, {})
    document[path[-1]] = value


def _children(value: Any) -> Iterable[tuple[str | int, Any]]:
    if isinstance(value, BaseModel):
        fields = type(value).model_fields.items()
        return [(field.alias or name, getattr(value, name)) for name, field in fields]
    if isinstance(value, dict):
        return value.items()
    return enumerate(value) if isinstance(value, list) else ()
