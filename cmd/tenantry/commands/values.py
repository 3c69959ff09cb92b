"""Reading the values of flags."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from federation.errors import TenantryError, quoted


def duration(flag: str, text: str) -> timedelta:
    from federation.model.clock import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise TenantryError(f"{flag}: {error}") from error


def pairs(flag: str, texts: Iterable[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals:
            raise TenantryError(f"{flag}: {quoted(text)} is not KEY=VALUE")
        if found.setdefault(key, value) != value:
            raise TenantryError(f"{flag}: {quoted(key)} is given two values")
    return found


def moment(flag: str, text: str | None) -> datetime | None:
    """A date or a time, in UTC unless it says otherwise, or a duration before now."""
    if text is None:
        return None
    if text.endswith(tuple("dhms")):
        return datetime.now(UTC) - duration(flag, text)
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        examples = "2026-01-31, 2026-01-31T12:00:00Z or 2h"
        raise TenantryError(f"{flag}: {quoted(text)} is not a time such as {examples}") from None
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)
