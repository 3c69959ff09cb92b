"""A pull agent's token for the hub.

A pull agent runs inside a member cluster, and calls the hub from there. It makes each token itself,
stores it in a Secret in the member, and sends the hub only its digest. The first token is
authorized by a one-time invitation, and each later one by the last.
"""

import asyncio
import base64
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

import structlog

from federation.auth.tokens import new_token
from federation.errors import TenantryError
from federation.model.clock import now
from federation.model.names import HUB_NAMESPACE
from federation.model.paths import lookup
from sync.kube.client import Client, Connection, bearer
from sync.kube.errors import RemoteError, ignoring_status
from sync.kube.objects import MANAGED_BY, NAMESPACE, SECRET, name_of
from sync.lifecycle.enrolment import AGENT_SECRET
from sync.pull import protocol
from sync.pull.protocol import Credential

_SECRET_PATH = SECRET.path(AGENT_SECRET, HUB_NAMESPACE)
_RETRY_SECONDS = 5
_MAX_SLEEP_SECONDS = 3600

log = structlog.get_logger()


@dataclass
class AgentCredential:
    hub: Client
    """A client that has no token of its own."""
    member: Callable[[], Connection]
    invitation: tuple[tuple[str, str], ...]
    """The header that carries the invitation."""
    renew_every: timedelta
    _token: str = ""
    _issued: datetime | None = None

    def client(self) -> Client:
        return self.hub.with_headers(bearer(self._token))

    async def obtain(self) -> None:
        """Use the invitation, which locks earlier agents out, or else load the stored token."""
        invited = self.hub.with_headers(self.invitation)
        if await _is_accepted(invited):
            await self._replace_token(invited)
            return
        async with Client(self.member()) as member:
            stored = lookup(await member.find(_SECRET_PATH), ("data",)) or {}
        texts = {key: base64.b64decode(value).decode() for key, value in stored.items()}
        self._issued = datetime.fromisoformat(texts["issued"]) if "issued" in texts else None
        for token in filter(None, (texts.get("token"), texts.get("previous"))):
            self._token = token
            if await _is_accepted(self.client()):
                self._issued = self._issued if self._token == texts["token"] else None
                return
        raise TenantryError(
            "the hub takes neither a stored credential nor the invitation, which works once; "
            "run `tenantry cluster invite` again"
        )

    async def keep_renewed(self) -> None:
        while True:
            wait = (self._issued + self.renew_every - now()).total_seconds() if self._issued else 0
            if wait > 0:
                await asyncio.sleep(min(wait, _MAX_SLEEP_SECONDS))
                continue
            try:
                await self._replace_token(self.client())
            except RemoteError as error:
                log.warning("cannot renew the credential for the hub", error=str(error))
                await asyncio.sleep(_RETRY_SECONDS)

    async def _replace_token(self, hub: Client) -> None:
        """Store a new token beside the last and then register it, so a crash loses neither."""
        token, document = new_token("", [], timedelta())
        texts = {"token": token, "previous": self._token, "issued": now().isoformat()}
        data = {key: base64.b64encode(text.encode()).decode() for key, text in texts.items()}
        secret = SECRET.new({"name": AGENT_SECRET, "labels": MANAGED_BY}, data=data)
        async with Client(self.member()) as member:
            if await member.find(NAMESPACE.path(HUB_NAMESPACE)) is None:
                await member.create(NAMESPACE.path(), NAMESPACE.new({"name": HUB_NAMESPACE}))
            await member.apply(_SECRET_PATH, secret)
        credential = Credential(name=name_of(document), digest=document["spec"]["digest"])
        await hub.create(protocol.CREDENTIALS, credential.document())
        self._token, self._issued = token, now()


async def _is_accepted(hub: Client) -> bool:
    with ignoring_status(401):
        await hub.get("/identity")
        return True
    return False
