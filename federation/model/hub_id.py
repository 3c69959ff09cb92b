"""The ID by which a member cluster knows which hub it belongs to.

A new hub's ID is a UUID. A hub that is restored from a backup gets a successor of the old ID,
`UUID.NUMBER` with a higher number. A member then accepts the restored hub and turns the old one
away.
"""

import time
import uuid


def new() -> str:
    return str(uuid.uuid4())


def successor_of(hub_id: str) -> str:
    """The number comes from the clock, since one backup can be restored more than once."""
    lineage, number = _parts(hub_id)
    return f"{lineage}.{max(number + 1, int(time.time()))}"


def succeeds(candidate: str, other: str) -> bool:
    (lineage, number), (other_lineage, other_number) = _parts(candidate), _parts(other)
    return lineage == other_lineage and number > other_number


def _parts(hub_id: str) -> tuple[str, int]:
    lineage, _, number = hub_id.partition(".")
    return lineage, int(number) if number.isdecimal() else 0
