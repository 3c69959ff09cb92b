"""Authenticates users of the hub by ID tokens from an OpenID Connect issuer.

It also does the hub's part of the authorization code flow, by which the dashboard signs users in.
"""

import asyncio
import ssl
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import aiohttp
import structlog
from joserfc import jws, jwt
from joserfc.errors import JoseError
from joserfc.jwk import KeySet

from federation.auth.identity import HubRole, Identity
from federation.errors import TenantryError, Unauthorized, Unavailable

_ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_RESERVED_PREFIXES = ("system:", "tenantry:")
_DISCOVERY_PATH = "/.well-known/openid-configuration"
_CLOCK_SKEW_SECONDS = 30
_KEYS_MAX_AGE = 300.0
_KEYS_MIN_AGE = 1.0
"""The fewest seconds between refreshes of the issuer's keys. Any caller can trigger one with an
unknown key ID, and must not be able to flood the issuer."""

log = structlog.get_logger()


@dataclass(frozen=True)
class OidcSettings:
    issuer: str
    audience: str
    user_claim: str
    groups_claim: str
    roles: Mapping[str, frozenset[HubRole]]
    """The hub roles that each of the issuer's groups has."""
    ca: str | None = None
    scopes: str = "openid"
    """The scopes that the dashboard requests."""


class Oidc:
    def __init__(self, settings: OidcSettings) -> None:
        if not settings.issuer.startswith("https://"):
            raise TenantryError("the OIDC issuer must be an https URL")
        self._settings = settings
        self._tls = ssl.create_default_context(cadata=settings.ca)
        self._keys: KeySet | None = None
        self._discovered: Mapping[str, Any] = {}
        self._refreshed_at = float("-inf")
        self._refresh_lock = asyncio.Lock()

    async def identify(self, token: str) -> Identity | None:
        if token.count(".") != 2 or not token.isascii():
            return None
        try:
            key_id = jws.extract_compact(token.encode()).headers().get("kid")
            claims = jwt.decode(token, await self._keys_including(key_id), _ALGORITHMS).claims
            jwt.JWTClaimsRegistry(
                leeway=_CLOCK_SKEW_SECONDS,
                iss={"essential": True, "value": self._settings.issuer},
                aud={"essential": True, "value": self._settings.audience},
                exp={"essential": True},
            ).validate(claims)
        except (JoseError, ValueError, TypeError, AttributeError) as error:
            cause = error.error if isinstance(error, JoseError) else "it is malformed"
            claim = f" ({error.claim})" if hasattr(error, "claim") else ""
            raise Unauthorized(f"the ID token is not valid: {cause}{claim}") from error
        # The leeway is for a token that is not valid yet. An expired token gets none.
        if claims["exp"] <= time.time():
            raise Unauthorized("the ID token has expired")
        return self._identity(claims)

    async def authorization(self) -> dict[str, str]:
        """Where a browser begins the code flow, as a public client."""
        return {
            "endpoint": await self._endpoint("authorization_endpoint"),
            "clientId": self._settings.audience,
            "scope": self._settings.scopes,
        }

    async def redeem(self, grant: Mapping[str, str]) -> str:
        """Exchange an authorization code for an ID token."""
        form = {**grant, "grant_type": "authorization_code", "client_id": self._settings.audience}
        endpoint = await self._endpoint("token_endpoint")
        try:
            async with self._session() as session, session.post(endpoint, data=form) as response:
                return str((await response.json(content_type=None))["id_token"])
        except (aiohttp.ClientError, TimeoutError, ValueError, LookupError) as error:
            log.warning("the OIDC issuer gives no ID token for a code", error=str(error))
            raise Unauthorized("the issuer gave no ID token; sign in again") from error

    async def _endpoint(self, name: str) -> str:
        await self._keys_including(None)
        if not (url := str(self._discovered.get(name))).startswith("https://"):
            raise Unavailable(f"the OIDC issuer's discovery has no https {name}")
        return url

    def _session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._tls),
            timeout=aiohttp.ClientTimeout(total=5),
            raise_for_status=True,
            trust_env=True,
        )

    def _identity(self, claims: Mapping[str, Any]) -> Identity:
        settings = self._settings
        user, groups = claims.get(settings.user_claim), claims.get(settings.groups_claim) or []
        if not isinstance(user, str) or not user or user.startswith(_RESERVED_PREFIXES):
            raise Unauthorized(f"the ID token has no usable {settings.user_claim} claim")
        if settings.user_claim == "email" and claims.get("email_verified", True) is not True:
            raise Unauthorized("the ID token's email is not verified")
        groups = groups if isinstance(groups, list) else [groups]
        # Whoever can name a group at the issuer must not thereby become an admin here.
        names = (group for group in groups if isinstance(group, str))
        claimed = {name for name in names if not name.startswith(_RESERVED_PREFIXES)}
        roles = (role for group in claimed for role in settings.roles.get(group, ()))
        return Identity(user, frozenset([*claimed, *roles]), lambda: time.time() < claims["exp"])

    async def _keys_including(self, key_id: object) -> KeySet:
        known = self._keys is not None and any(key.kid == key_id for key in self._keys)
        # A token with a known key does not queue behind a slow issuer.
        if not (known and self._refresh_lock.locked()):
            async with self._refresh_lock:
                max_age = _KEYS_MAX_AGE if known else _KEYS_MIN_AGE
                if time.monotonic() - self._refreshed_at > max_age:
                    await self._refresh()
        if self._keys is None:
            raise Unavailable("the hub cannot get the OIDC issuer's keys; see its log")
        return self._keys

    async def _refresh(self) -> None:
        issuer = self._settings.issuer
        try:
            async with self._session() as session:
                config = await _json(session, issuer.rstrip("/") + _DISCOVERY_PATH)
                if config["issuer"] != issuer or not config["jwks_uri"].startswith("https://"):
                    raise ValueError("its discovery names another issuer, or keys without https")
                self._keys = KeySet.import_key_set(await _json(session, config["jwks_uri"]))
                self._discovered = config
        except (aiohttp.ClientError, TimeoutError, JoseError, ValueError, LookupError) as error:
            log.warning("cannot get the OIDC issuer's keys", issuer=issuer, error=repr(error))
        self._refreshed_at = time.monotonic()


async def _json(session: aiohttp.ClientSession, url: str) -> Any:
    async with session.get(url) as response:
        return await response.json(content_type=None)
