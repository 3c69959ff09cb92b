"""Parses the values of the CLI's flags. A bad value is a usage error that names its flag."""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import TypeVar

from federation.errors import UsageError, quoted

T = TypeVar("T")


def parsed(flag: str, text: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from error


def duration(flag: str, text: str) -> timedelta:
    from federation.model.clock import parse_duration

    return parsed(flag, text, parse_duration)


def seconds(flag: str, text: str) -> float:
    return duration(flag, text).total_seconds()


def pairs(flag: str, texts: Iterable[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals:
            raise UsageError(f"{flag}: {quoted(text)} is not KEY=VALUE")
        if found.setdefault(key, value) != value:
            raise UsageError(f"{flag}: {quoted(key)} is given two values")
    return found


def moment(flag: str, text: str | None) -> datetime | None:
    """A date, an RFC 3339 time, or a duration before now."""
    from federation.model.clock import parse_moment

    return None if text is None else parsed(flag, text, parse_moment)
