"""What a controller can watch, and the usual filters for `Controller.watches(when=...)`."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

Predicate = Callable[[T | None, T | None], object]
"""Given the old and the new object, whether an event matters."""


class ObjectEvents(Protocol[T_co]):
    """A cache or an informer. It calls back with the old and the new object on each change."""

    def subscribed(
        self, callback: Callable[[T_co | None, T_co | None], None]
    ) -> AbstractContextManager[None]: ...


class Events(Protocol):
    """Anything that calls back, whatever the arguments."""

    def subscribed(self, callback: Any) -> AbstractContextManager[None]: ...


def changed(part: Callable[[Any], object]) -> Predicate[Any]:
    """Passes when an object is created or deleted, or when this part of it changes."""
    return lambda old, new: old is None or new is None or part(old) != part(new)


def updated(part: Callable[[Any], object]) -> Predicate[Any]:
    """Passes only when this part of an existing object changes."""
    return lambda old, new: old is not None and new is not None and part(old) != part(new)


def created_or_deleted(old: object, new: object) -> bool:
    return old is None or new is None


def not_deleted(_old: object, new: object) -> bool:
    return new is not None
