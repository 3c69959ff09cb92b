"""How fast each identity may ask."""

import math
import time
from dataclasses import astuple, dataclass

from federation.auth.identity import AGENTS, HubRole, Identity
from federation.errors import TooManyRequests

_TRUSTED = frozenset([HubRole.ADMIN, HubRole.GITOPS, HubRole.REPORTER, AGENTS])
_MAX_REMEMBERED = 10_000


@dataclass(frozen=True)
class _Allowance:
    what: str
    per_second: float
    burst: int


_OF_THE_PLATFORM = _Allowance("requests", per_second=2000, burst=10_000)
_REQUESTS = _Allowance("requests", per_second=50, burst=500)
_WRITES = _Allowance("writes", per_second=0.2, burst=300)
"""Each leaves an audit record, and one tenant must not be able to push out everybody else's."""


class Throttle:
    def __init__(self) -> None:
        self._paid_until: dict[tuple[str, _Allowance], float] = {}

    def admit_request(self, identity: Identity) -> None:
        self._admit(identity, _OF_THE_PLATFORM if identity.groups & _TRUSTED else _REQUESTS)

    def admit_write(self, identity: Identity) -> None:
        if not identity.groups & _TRUSTED:
            self._admit(identity, _WRITES)

    def _admit(self, identity: Identity, allowance: _Allowance) -> None:
        key, moment = (identity.user, allowance), time.monotonic()
        until = max(self._paid_until.get(key, moment), moment) + 1 / allowance.per_second
        if (wait := until - moment - allowance.burst / allowance.per_second) > 0:
            what, per_second, burst = astuple(allowance)
            rate = f"{burst} {what} at once, then {per_second:g} a second"
            raise TooManyRequests(f'user "{identity.user}" may make {rate}', math.ceil(wait))
        if len(self._paid_until) > _MAX_REMEMBERED:
            self._paid_until = {it: due for it, due in self._paid_until.items() if due > moment}
        self._paid_until[key] = until
