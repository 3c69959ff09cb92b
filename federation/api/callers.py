"""Per-user limits in the hub's API: concurrent requests, body size, CPU time and idle connections.

One event loop serves all users, so each user gets a `LoopShare`, a fixed fraction of its time.
Platform identities are exempt from these limits. They are admins, GitOps tools, the monitoring
systems that report violations, and the agents of member clusters.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from aiohttp import web

from federation.auth.identity import Identity
from federation.errors import TooManyRequests
from federation.fairness import LoopShare

MAX_REQUESTS = 32
MAX_WATCHES = 50
MAX_IDLE_CONNECTIONS = 100

_MAX_BODY_VALUES = 12_000
_MAX_ANONYMOUS_BODY_BYTES = 8 * 1024
_LOOP_FRACTION = 0.15
_MAX_COSTLY_REQUESTS = 2
_MAX_TRACKED_USERS = 1000


@dataclass(eq=False)
class Caller:
    """The limits that all requests of one user share. The defaults mean no limit."""

    name: str = ""
    share: LoopShare | None = None
    max_body_bytes: int | None = None
    """Set only if it is lower than the limit for every request."""
    max_body_values: int | None = None
    """The most JSON or YAML values that a request's body may hold."""
    costly_requests: asyncio.Semaphore | None = None
    """Held by a request that keeps a body or a computed response in memory. Others wait for it."""
    converter_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held while the user has a job in the parser process, so that users take turns there."""
    in_flight: dict[str, int] = field(default_factory=lambda: {"requests": 0, "watches": 0})

    @contextmanager
    def counted(self, *, is_watch: bool) -> Iterator[None]:
        """Count a request as in flight during the block. Refuse it if the user has too many."""
        what, limit = ("watches", MAX_WATCHES) if is_watch else ("requests", MAX_REQUESTS)
        # Only a signed-in user with limits has `costly_requests`. Others are just counted.
        if self.costly_requests and self.in_flight[what] >= limit:
            problem = f'user "{self.name}" has {limit} {what} in flight, which is the limit'
            raise TooManyRequests(problem, retry_after=1)
        self.in_flight[what] += 1
        try:
            yield
        finally:
            self.in_flight[what] -= 1

    @property
    def is_idle(self) -> bool:
        return not (any(self.in_flight.values()) or (self.share and self.share.rest_due))


class Callers:
    def __init__(self) -> None:
        self._by_user: dict[tuple[str, bool], Caller] = {}
        self._prune_at = _MAX_TRACKED_USERS
        # All requests without a token count as one caller. A limit on concurrent requests would let
        # any of them lock the others out of signing in, so their bodies are limited instead.
        self.anonymous = Caller(
            share=LoopShare(_LOOP_FRACTION),
            max_body_bytes=_MAX_ANONYMOUS_BODY_BYTES,
            max_body_values=_MAX_BODY_VALUES,
        )

    def of(self, identity: Identity) -> Caller:
        key = identity.user, identity.is_platform
        if key not in self._by_user:
            if len(self._by_user) >= self._prune_at:
                callers = self._by_user.items()
                self._by_user = {user: caller for user, caller in callers if not caller.is_idle}
                self._prune_at = _MAX_TRACKED_USERS + len(self._by_user)
            self._by_user[key] = (
                Caller() if identity.is_platform else _caller_with_limits(identity.user)
            )
        return self._by_user[key]


def _caller_with_limits(user: str) -> Caller:
    share, costly = LoopShare(_LOOP_FRACTION), asyncio.Semaphore(_MAX_COSTLY_REQUESTS)
    return Caller(user, share, max_body_values=_MAX_BODY_VALUES, costly_requests=costly)


class IdleConnections:
    """Closes a user's oldest idle connections, since each holds buffers and maybe a response.

    A connection is identified by the task that serves it. It belongs to the user who sent its last
    request.
    """

    def __init__(self) -> None:
        self._users: dict[asyncio.Task[None], str] = {}
        self._by_user: dict[str, OrderedDict[asyncio.Task[None], asyncio.Transport]] = {}

    def mark_busy(self, request: web.Request) -> None:
        self._forget(request.task)

    def mark_idle(self, request: web.Request, user: str) -> None:
        if request.transport is None:
            return
        self._users[request.task] = user
        request.task.add_done_callback(self._forget)
        idle = self._by_user.setdefault(user, OrderedDict())
        idle[request.task] = request.transport
        if len(idle) > MAX_IDLE_CONNECTIONS:
            oldest, transport = next(iter(idle.items()))
            self._forget(oldest)
            transport.abort()

    def _forget(self, connection: asyncio.Task[None]) -> None:
        if (user := self._users.pop(connection, None)) is not None:
            connection.remove_done_callback(self._forget)
            del self._by_user[user][connection]
            if not self._by_user[user]:
                del self._by_user[user]
