"""Service account tokens: requesting one, and knowing when to renew it.

`tenantry cluster join` requests the token with which the hub calls a member cluster, and the hub
renews it at half its lifetime. `refreshing_client` is for Tenantry's own pods in a member.
"""

import asyncio
import base64
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

import orjson

from federation.runtime.tasks import running
from sync.kube.client import Client, Connection
from sync.kube.objects import SERVICE_ACCOUNT

LIFETIME = timedelta(days=30)
"""The lifetime that we ask for. A member may grant less."""
_TOKEN_CHECK_INTERVAL = 30


@dataclass(frozen=True)
class ExpiringToken:
    """What a service account's token says about itself."""

    namespace: str
    account: str
    issued: datetime
    expires: datetime

    @classmethod
    def read(cls, token: str) -> Self | None:
        """None for a token that never expires, or is not a service account's."""
        try:
            claims = orjson.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
            owner = claims["kubernetes.io"]
            issued, expires = (datetime.fromtimestamp(claims[key], UTC) for key in ("iat", "exp"))
            return cls(owner["namespace"], owner["serviceaccount"]["name"], issued, expires)
        except (ValueError, LookupError, TypeError, OverflowError, OSError):
            return None

    @property
    def renewal_due(self) -> datetime:
        return self.issued + (self.expires - self.issued) / 2


async def request_token(client: Client, namespace: str, account: str) -> str:
    request = {
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenRequest",
        "spec": {"expirationSeconds": int(LIFETIME.total_seconds())},
    }
    granted = await client.create(f"{SERVICE_ACCOUNT.path(account, namespace)}/token", request)
    return str(granted["status"]["token"])


@asynccontextmanager
async def refreshing_client(connection: Callable[[], Connection]) -> AsyncIterator[Client]:
    """A client that calls `connection` again regularly, because the kubelet rotates its token."""

    async def keep_signed_in() -> None:
        while True:
            await asyncio.sleep(_TOKEN_CHECK_INTERVAL)
            client.sign_in(connection())

    async with Client(connection()) as client, running(token=keep_signed_in()):
        yield client
