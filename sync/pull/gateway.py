"""The hub's HTTP routes for pull agents: the feed, reports, Events and token exchange.

A pull agent runs Tenantry's controllers inside a member cluster, and calls the hub from there. The
feed streams it the objects that concern its cluster. It posts reports (fields of an object's
status) and notes (Events and audit records). It trades a one-time invitation for its first token.

An agent is trusted only for its own cluster. Each feature's `Sharing` says what the agent is shown
of a kind, and which objects it may report on.
"""

import asyncio
import re
from collections.abc import Iterable, Mapping
from contextlib import AsyncExitStack
from datetime import timedelta
from typing import Any, TypeVar

import orjson
from aiohttp import web
from pydantic import ValidationError

from federation.api import wire
from federation.auth.identity import AGENTS, INVITED, Identity
from federation.errors import BadRequest, Forbidden, Unauthorized, Unavailable
from federation.kinds.access_token import AccessToken, AccessTokenSpec
from federation.kinds.audit import AuditRecord
from federation.kinds.cluster import Cluster
from federation.kinds.heartbeat import Heartbeat, HeartbeatStatus
from federation.kinds.restoration import is_restore_pending
from federation.model.base import Model
from federation.model.clock import now
from federation.model.paths import format_path
from federation.model.resource import ObjectMeta, Resource
from federation.model.validation import as_field_error
from federation.recorder import EventRecorder
from federation.runtime.tasks import HandlerFailed, interrupted_by_failed_handlers
from federation.store import writes
from federation.store.store import MAX_WRITES, Store, retry_on_conflict
from federation.store.writes import Write
from sync.pull import protocol
from sync.pull.feed import Feed
from sync.pull.protocol import PROTOCOL, Batch, Credential, Note, ProtocolMismatch, Report
from sync.runtime.local_link import LocalLink
from sync.runtime.sharing import Audience, Sharing

M = TypeVar("M", bound=Model)

_TOKEN_LIFE = timedelta(days=30)
_WRITE_TIMEOUT = 15
_HUB_ONLY_FIELDS = {"held_removals", "renewed_token"}
"""The fields of a Cluster's status that an agent may not write."""


class AgentGateway:
    def __init__(
        self, store: Store, recorder: EventRecorder, shared: Mapping[type[Resource], Sharing]
    ) -> None:
        self._store = store
        self._recorder = recorder
        self._shared = shared
        self._link = LocalLink(store, recorder)
        self._feeds: set[Feed] = set()

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get(protocol.FEED, self._feed),
            web.post(protocol.REPORTS, self._report),
            web.post(protocol.NOTES, self._note),
            web.post(protocol.CREDENTIALS, self._register_credential),
        ]

    def close_feeds(self) -> None:
        for feed in self._feeds:
            feed.close()

    def _cluster_of(self, identity: Identity, groups: Iterable[str] = (AGENTS,)) -> Cluster:
        if identity.groups.isdisjoint(groups):
            raise Forbidden(f'user "{identity.user}" is not an agent that has joined')
        name = identity.user.removeprefix("agent:").partition(":")[0]
        cluster = self._store.view(Cluster).get(name)
        is_its_agent = cluster and cluster.is_pulled and cluster.agent == identity.user
        if not (cluster and is_its_agent and identity.is_valid()):
            raise Unauthorized("the agent's cluster has left the hub, or its token was revoked")
        return cluster

    async def _feed(self, request: web.Request) -> web.StreamResponse:
        identity = request[wire.IDENTITY]
        # A replica that is behind must not take the agent back to an earlier state.
        await self._store.catch_up()
        cluster = self._cluster_of(identity)
        if (agent_protocol := _protocol_of(request)) != PROTOCOL:
            if agent_protocol < PROTOCOL:
                await self._record_old_agent(cluster, agent_protocol)
            raise ProtocolMismatch(agent=agent_protocol, hub=PROTOCOL)
        response, feed = web.StreamResponse(), Feed(self._store, cluster, self._shared)
        await response.prepare(request)
        try:
            async with interrupted_by_failed_handlers(), AsyncExitStack() as stack:
                stack.enter_context(feed.following())
                self._feeds.add(feed)
                stack.callback(self._feeds.remove, feed)
                while not feed.closed and not self._store.cache.problem:
                    hub, items = self._store.hub_id, feed.take_changes()
                    batch = Batch.model_construct(protocol=PROTOCOL, hub=hub, items=items)
                    async with asyncio.timeout(_WRITE_TIMEOUT):
                        await response.write(orjson.dumps(batch.document()) + b"\n")
                    await feed.wait()
                    self._cluster_of(identity)  # Its token may have been revoked meanwhile.
        except (Unauthorized, TimeoutError, HandlerFailed):
            response.force_close()  # When it connects again, it gets everything, or learns why not.
        return response

    async def _record_old_agent(self, cluster: Cluster, agent_protocol: int) -> None:
        """An agent that starts without a feed sends no heartbeat, so its request counts as one."""
        last = self._store.view(Heartbeat).get(cluster.name)
        same = last.status if last and last.status.protocol == agent_protocol else None
        if same is None or abs(now() - same.at).total_seconds() >= protocol.BEAT_INTERVAL:
            version = same.version if same else ""
            beat = HeartbeatStatus(at=now(), version=version, protocol=agent_protocol)
            await self._link.report(Heartbeat, cluster.name, beat)

    async def _report(self, request: web.Request) -> web.Response:
        audience = Audience(self._cluster_of(request[wire.IDENTITY]), self._store)
        report = _parsed(Report, await wire.document(request))
        agent_protocol = _protocol_of(request)
        if agent_protocol > PROTOCOL:
            raise ProtocolMismatch(agent=agent_protocol, hub=PROTOCOL)
        if agent_protocol < PROTOCOL and report.resource != Heartbeat.kind.resource:
            # An outdated agent gets no feed, so its reports would rest on stale state. It would
            # repeat a refused report on its Cluster five times a second, so that one is dropped.
            if report.resource == Cluster.kind.resource:
                return wire.respond(request, {"revision": 0})
            raise ProtocolMismatch(agent=agent_protocol, hub=PROTOCOL)
        model = {shared.kind.resource: shared for shared in self._shared}.get(report.resource)
        if not (model and self._shared[model].reportable(report.name, report.namespace, audience)):
            raise Forbidden(f"that object does not concern the cluster {audience.cluster.name}")
        shape: Any = model.model_fields["status"].annotation
        status, fields = _parsed(shape, report.status), set(report.fields)
        fields &= shape.model_fields.keys()  # A later agent may report more than this hub knows.
        if forbidden := sorted(fields & _HUB_ONLY_FIELDS):
            raise Forbidden(f"an agent may not report {', '.join(forbidden)}")
        known = {name: getattr(status, name) for name in shape.model_fields}
        stated = shape.model_construct(_fields_set=fields, **known)
        if model is Heartbeat:
            stated = stated.but(protocol=agent_protocol)
        await self._link.report(model, report.name, stated, report.namespace)
        stored = self._store.view(model).get(report.name, report.namespace)
        revision = int(stored.metadata.resource_version) if stored else 0
        return wire.respond(request, {"revision": revision})

    async def _note(self, request: web.Request) -> web.Response:
        cluster = self._cluster_of(request[wire.IDENTITY])
        note = _parsed(Note, await wire.document(request))
        about, audience = note.about, Audience(cluster, self._store)
        model = {served.kind.name: served for served in self._store.cache.models}.get(about.kind)
        found = self._store.view(model).get(about.name, about.namespace) if model else None
        # A tenant is known to an agent only through its TenantPlan, which has the same name.
        is_shown = any(
            sharing.shown(namesake, audience)
            for kind, sharing in self._shared.items()
            if (namesake := self._store.view(kind).get(about.name, about.namespace))
        )
        if found is None or not is_shown:
            # The object may have gone since the agent acted, so record the note on the Cluster.
            found, note = cluster, note.but(message=f"{about}: {note.message}")
        if note.action:
            record = AuditRecord.of(found, note.action, note.message, actor=f"agent:{cluster.name}")
            await self._store.commit(writes.create(record))
        else:
            self._recorder.record(found, note.reason, note.message, warning=note.warning)
        return wire.respond(request, {})

    async def _register_credential(self, request: web.Request) -> web.Response:
        credential = _parsed(Credential, await wire.document(request))
        # A token is PREFIX_NAME_SECRET. This is the name of the caller's, in a list.
        presented = request.headers["Authorization"].split("_")[1:2]
        expires = await self._exchange_token(request[wire.IDENTITY], credential, presented)
        return wire.respond(request, {"expiresAt": expires})

    @retry_on_conflict
    async def _exchange_token(
        self, identity: Identity, credential: Credential, presented: list[str]
    ) -> str:
        """Store an agent's new token, and delete its invitation in the same transaction.

        The agent's current token lasts until the next renewal, in case it loses the new one.
        """
        cluster = self._cluster_of(identity, (AGENTS, INVITED))
        tokens = self._store.view(AccessToken)
        if tokens.get(credential.name):
            raise BadRequest("name: a token of that name exists")
        is_invited = INVITED in identity.groups
        if is_restore_pending(self._store) and not is_invited:
            raise Unavailable("a token from a backup is not renewed until the restore is accepted")
        spent = [token for token in tokens.list() if token.spec.user == cluster.agent]
        if not is_invited:  # A renewal keeps the presented token, and any unused invitation.
            older = (token for token in spent if token.name not in presented)
            spent = [token for token in older if AGENTS in token.spec.groups]
        spent.sort(key=lambda token: token.name not in presented)
        user, expiry, digest = cluster.agent, now() + _TOKEN_LIFE, credential.digest
        spec = AccessTokenSpec(user=user, groups=[AGENTS], expires_at=expiry, digest=digest)
        action = "agent-joined" if is_invited else "agent-renewed"
        batch: list[Write[Any]] = [
            writes.create(AccessToken(metadata=ObjectMeta(name=credential.name), spec=spec)),
            writes.create(AuditRecord.of(cluster, action, actor=f"agent:{cluster.name}")),
        ]
        await self._store.commit(*batch, *map(writes.delete, spent[: MAX_WRITES - len(batch)]))
        return spec.expires_at.isoformat()


def _protocol_of(request: web.Request) -> int:
    text = request.headers.get(protocol.PROTOCOL_HEADER, str(protocol.UNSTATED_PROTOCOL))
    if not re.fullmatch("[0-9]{1,6}", text):
        raise BadRequest(f"{protocol.PROTOCOL_HEADER}: must be a number, such as {PROTOCOL}")
    return int(text)


def _parsed(model: type[M], document: Any) -> M:
    try:
        return model.from_stored(document)
    except ValidationError as error:
        cause = as_field_error(error)
        raise BadRequest(f"{format_path(cause.path)}: {cause}") from None
