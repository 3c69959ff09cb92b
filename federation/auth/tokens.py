"""Authenticates the bearer tokens that the hub issues itself.

An issued token has the form `tnt_NAME_SECRET`. The hub stores only its SHA-256, in the AccessToken
object called NAME, so deleting that object revokes the token.
"""

import hashlib
import hmac
import secrets
from collections.abc import Awaitable, Callable
from datetime import timedelta

from federation.auth.identity import HubRole, Identity
from federation.errors import Unauthorized
from federation.kinds.access_token import AccessToken
from federation.model.base import Document
from federation.model.clock import now
from federation.model.resource import View, unknown_spec

_PREFIX = "tnt_"


class AdminToken:
    """Accepts the token that the hub generates for its first administrator."""

    def __init__(self, token: str) -> None:
        self._token = token

    async def identify(self, token: str) -> Identity | None:
        known = token.isascii() and hmac.compare_digest(token, self._token)
        return Identity("admin", frozenset([HubRole.ADMIN])) if known else None


class IssuedTokens:
    def __init__(self, tokens: View[AccessToken], catch_up: Callable[[], Awaitable[None]]) -> None:
        self._tokens = tokens
        self._catch_up = catch_up

    async def identify(self, token: str) -> Identity | None:
        if not (token.startswith(_PREFIX) and token.isascii()):
            return None
        name, digest = token.removeprefix(_PREFIX).partition("_")[0], _digest(token)
        if self._tokens.get(name) is None:
            await self._catch_up()  # Another replica may have issued it a moment ago.
        issued = self._tokens.get(name)
        if issued is None or not hmac.compare_digest(issued.spec.digest, digest):
            raise Unauthorized("the token is unknown, or was revoked")
        if issued.spec.expires_at <= now():
            raise Unauthorized("the token has expired")
        if problem := unknown_spec(issued):
            raise Unauthorized(problem)

        def is_valid() -> bool:
            current = self._tokens.get(name)
            return bool(current and current.spec == issued.spec and issued.spec.expires_at > now())

        return Identity(issued.spec.user, frozenset(issued.spec.groups), is_valid)


def new_token(user: str, groups: list[str], life: timedelta) -> tuple[str, Document]:
    """A new token, and the AccessToken to create for it, which holds only the token's digest."""
    name = secrets.token_hex(6)
    token = f"{_PREFIX}{name}_{secrets.token_hex(32)}"
    expiry = (now() + life).isoformat()
    spec = {"user": user, "groups": groups, "expiresAt": expiry, "digest": _digest(token)}
    return token, {"metadata": {"name": name}, "spec": spec}


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
