"""A hub's ID. Each restore makes an heir of it, so that members can turn the old hub away."""

import time
import uuid


def new() -> str:
    return str(uuid.uuid4())


def heir_of(hub_id: str) -> str:
    """By the clock, since one backup can be restored more than once."""
    line, number = _parts(hub_id)
    return f"{line}.{max(number + 1, int(time.time()))}"


def succeeds(heir: str, other: str) -> bool:
    (line, number), (other_line, other_number) = _parts(heir), _parts(other)
    return line == other_line and number > other_number


def _parts(hub_id: str) -> tuple[str, int]:
    line, _, number = hub_id.partition(".")
    return line, int(number) if number.isdecimal() else 0
