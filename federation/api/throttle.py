"""Rate limits for each user of the hub's API: requests, writes, and bytes written.

Each limit is a token bucket, which is stored as the time at which it will be full again. Platform
identities have only a high limit on requests. They are admins, GitOps tools, the monitoring systems
that report violations, and the agents of member clusters.
"""

import math
import time
from dataclasses import astuple, dataclass

from federation.auth.identity import Identity
from federation.errors import TooManyRequests

_MAX_BUCKETS = 10_000


@dataclass(frozen=True)
class _RateLimit:
    what: str
    per_second: float
    burst: int


_PLATFORM_REQUESTS = _RateLimit("requests", per_second=2000, burst=10_000)
_REQUESTS = _RateLimit("requests", per_second=50, burst=500)
_WRITES = _RateLimit("writes", per_second=0.2, burst=300)
"""The rate is low because each object that is written leaves an audit record in etcd."""
_WRITTEN_MIB = _RateLimit("MiB of objects", per_second=0.1, burst=64)
"""etcd keeps each version until it is compacted, so even rewriting one object fills etcd."""


class Throttle:
    def __init__(self) -> None:
        self._full_at: dict[tuple[str, _RateLimit], float] = {}

    def admit_request(self, identity: Identity) -> None:
        self._admit(identity, _PLATFORM_REQUESTS if identity.is_platform else _REQUESTS, 1)

    def admit_writes(self, identity: Identity, count: int) -> None:
        if not identity.is_platform:
            self._admit(identity, _WRITES, count)

    def require_bytes(self, identity: Identity, size: int) -> None:
        """Refuse a write that is over the limit. `charge_bytes` counts it once it is stored."""
        if not identity.is_platform:
            self._require(identity, _WRITTEN_MIB, size / 2**20)

    def charge_bytes(self, identity: Identity, size: int) -> None:
        if not identity.is_platform:
            self._charge(identity, _WRITTEN_MIB, size / 2**20)

    def _admit(self, identity: Identity, limit: _RateLimit, amount: float) -> None:
        self._require(identity, limit, amount)
        self._charge(identity, limit, amount)

    def _require(self, identity: Identity, limit: _RateLimit, amount: float) -> None:
        refill_seconds = self._full_at.get((identity.user, limit), 0) - time.monotonic()
        if (wait := max(0, refill_seconds) + (amount - limit.burst) / limit.per_second) > 0:
            what, per_second, burst = astuple(limit)
            rate = f"{burst} {what} at once, then {per_second:g} a second"
            raise TooManyRequests(f'user "{identity.user}" may send {rate}', math.ceil(wait))

    def _charge(self, identity: Identity, limit: _RateLimit, amount: float) -> None:
        key, moment = (identity.user, limit), time.monotonic()
        if len(self._full_at) > _MAX_BUCKETS:
            self._full_at = {bucket: due for bucket, due in self._full_at.items() if due > moment}
        start = max(self._full_at.get(key, moment), moment)
        self._full_at[key] = start + amount / limit.per_second
