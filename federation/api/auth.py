"""Who is calling."""

import hmac
from dataclasses import dataclass
from typing import Protocol

from aiohttp import web


@dataclass(frozen=True)
class Identity:
    user: str


IDENTITY = web.RequestKey("identity", Identity)


class Authenticator(Protocol):
    async def identify(self, token: str) -> Identity | None:
        """Whose bearer token this is, or None if it is nobody's."""


class AdminToken:
    """Knows the one token that the hub makes for its administrator."""

    def __init__(self, token: str) -> None:
        self._token = token

    async def identify(self, token: str) -> Identity | None:
        known = token.isascii() and hmac.compare_digest(token, self._token)
        return Identity("admin") if known else None
