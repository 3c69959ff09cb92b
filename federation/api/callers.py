"""What each user may have in flight, and their share of the event loop."""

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
_COSTLY_AT_ONCE = 2
_MAX_REMEMBERED = 1000


@dataclass(eq=False)
class Caller:
    """The limits that one user's requests have in common. As it is made, it sets none."""

    name: str = ""
    share: LoopShare | None = None
    max_body_bytes: int | None = None
    """If lower than everybody's."""
    max_body_values: int | None = None
    costly: asyncio.Semaphore | None = None
    """Held by a request that keeps a body or a computed answer in memory. Others queue for it."""
    converting: asyncio.Lock = field(default_factory=asyncio.Lock)
    """A user has one job at a time with the converter, so users take turns there."""
    in_flight: dict[str, int] = field(default_factory=lambda: {"requests": 0, "watches": 0})

    @contextmanager
    def counted(self, *, is_watch: bool) -> Iterator[None]:
        what, most = ("watches", MAX_WATCHES) if is_watch else ("requests", MAX_REQUESTS)
        if self.costly and self.in_flight[what] >= most:
            problem = f'user "{self.name}" has {most} {what} in flight, which is the limit'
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
        self._prune_at = _MAX_REMEMBERED
        # All who have no token are one caller. A limit in flight would let any of them lock the
        # others out of signing in, so their bodies are small instead.
        self.anonymous = Caller(
            share=LoopShare(_LOOP_FRACTION),
            max_body_bytes=_MAX_ANONYMOUS_BODY_BYTES,
            max_body_values=_MAX_BODY_VALUES,
        )

    def of(self, identity: Identity) -> Caller:
        key = identity.user, identity.is_platform
        if key not in self._by_user:
            if len(self._by_user) >= self._prune_at:
                self._by_user = {key: it for key, it in self._by_user.items() if not it.is_idle}
                self._prune_at = _MAX_REMEMBERED + len(self._by_user)
            self._by_user[key] = Caller() if identity.is_platform else _limited(identity.user)
        return self._by_user[key]


def _limited(user: str) -> Caller:
    return Caller(
        user,
        LoopShare(_LOOP_FRACTION),
        max_body_values=_MAX_BODY_VALUES,
        costly=asyncio.Semaphore(_COSTLY_AT_ONCE),
    )


class IdleConnections:
    """Closes a user's oldest idle connections. Each holds buffers, and maybe an unread answer.

    A connection is known by the task that serves it, and belongs to the user of its last request.
    """

    def __init__(self) -> None:
        self._users: dict[asyncio.Task[None], str] = {}
        self._by_user: dict[str, OrderedDict[asyncio.Task[None], asyncio.Transport]] = {}

    def now_busy(self, request: web.Request) -> None:
        self._forget(request.task)

    def now_idle(self, request: web.Request, user: str) -> None:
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
