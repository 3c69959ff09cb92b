"""Timestamps, and durations such as `1h30m`, as the API and the command line write them."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import AfterValidator, AwareDatetime, Strict

from federation.errors import quoted

Timestamp = Annotated[AwareDatetime, Strict(False)]

_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_TERM = re.compile(r"([0-9]{1,5}(?:\.[0-9]{1,3})?)([dhms])")


def now() -> datetime:
    """The time in whole seconds, which is all that Kubernetes timestamps hold."""
    return datetime.now(UTC).replace(microsecond=0)


def parse_duration(text: str) -> timedelta:
    if text != "0" and (not text or len(text) > 16 or _TERM.sub("", text)):
        raise ValueError(f'{quoted(text)} is not a duration; write it like "90s", "1h30m" or "7d"')
    seconds = sum(float(count) * _UNIT_SECONDS[unit] for count, unit in _TERM.findall(text))
    return timedelta(seconds=seconds)


def parse_moment(text: str) -> datetime:
    """Parse a date or a time (UTC by default), or a duration, which means that long ago."""
    try:
        if text.endswith(tuple(_UNIT_SECONDS)):
            return datetime.now(UTC) - parse_duration(text)
        parsed = datetime.fromisoformat(text)
        return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        examples = "2026-01-31, 2026-01-31T12:00:00Z or 2h"
        raise ValueError(f"{quoted(text)} is not a time such as {examples}") from None


def _duration(text: str) -> str:
    parse_duration(text)
    return text


Duration = Annotated[str, AfterValidator(_duration)]


def age(since: datetime | None) -> str:
    """How long ago, in the largest unit that gives at least 2: `90s`, `17m`, `3d`."""
    if since is None:
        return "<unknown>"
    seconds = max(0, int((now() - since).total_seconds()))
    unit = next((unit for unit, size in _UNIT_SECONDS.items() if seconds >= 2 * size), "s")
    return f"{seconds // _UNIT_SECONDS[unit]}{unit}"
