"""How fast each identity may ask."""

import math
import time
from dataclasses import astuple, dataclass

from federation.auth.identity import Identity
from federation.errors import TooManyRequests

_MAX_REMEMBERED = 10_000


@dataclass(frozen=True)
class _Allowance:
    what: str
    per_second: float
    burst: int


_OF_THE_PLATFORM = _Allowance("requests", per_second=2000, burst=10_000)
_REQUESTS = _Allowance("requests", per_second=50, burst=500)
_WRITES = _Allowance("writes", per_second=0.2, burst=300)
"""Each object that is written leaves an audit record."""
_WRITTEN = _Allowance("MiB of objects", per_second=0.1, burst=64)
"""etcd keeps each version until it is compacted, so rewriting one object fills it too."""


class Throttle:
    def __init__(self) -> None:
        self._paid_until: dict[tuple[str, _Allowance], float] = {}

    def admit_request(self, identity: Identity) -> None:
        self._admit(identity, _OF_THE_PLATFORM if identity.is_platform else _REQUESTS, 1)

    def admit_writes(self, identity: Identity, count: int) -> None:
        if not identity.is_platform:
            self._admit(identity, _WRITES, count)

    def require_bytes(self, identity: Identity, size: int) -> None:
        """Refuse a write that is too much for now. Only one that is stored is charged."""
        if not identity.is_platform:
            self._require(identity, _WRITTEN, size / 2**20)

    def charge_bytes(self, identity: Identity, size: int) -> None:
        if not identity.is_platform:
            self._charge(identity, _WRITTEN, size / 2**20)

    def _admit(self, identity: Identity, allowance: _Allowance, amount: float) -> None:
        self._require(identity, allowance, amount)
        self._charge(identity, allowance, amount)

    def _require(self, identity: Identity, allowance: _Allowance, amount: float) -> None:
        owed = self._paid_until.get((identity.user, allowance), 0) - time.monotonic()
        if (wait := max(0, owed) + (amount - allowance.burst) / allowance.per_second) > 0:
            what, per_second, burst = astuple(allowance)
            rate = f"{burst} {what} at once, then {per_second:g} a second"
            raise TooManyRequests(f'user "{identity.user}" may send {rate}', math.ceil(wait))

    def _charge(self, identity: Identity, allowance: _Allowance, amount: float) -> None:
        key, moment = (identity.user, allowance), time.monotonic()
        if len(self._paid_until) > _MAX_REMEMBERED:
            self._paid_until = {it: due for it, due in self._paid_until.items() if due > moment}
        start = max(self._paid_until.get(key, moment), moment)
        self._paid_until[key] = start + amount / allowance.per_second
