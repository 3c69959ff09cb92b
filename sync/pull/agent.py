"""The pull agent: it runs the member worker inside a cluster that the hub cannot reach.

The member worker is the set of Tenantry's controllers for one cluster. The agent opens every
connection itself. It follows the hub's feed (a stream of the objects that concern its cluster),
sends reports and heartbeats, and keeps its own token for the hub renewed. While the hub is
unreachable, it works from the last known state.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from importlib.metadata import version

import structlog
from tenacity import AsyncRetrying, retry_if_exception, wait_exponential

from federation.errors import ApiError, TenantryError
from federation.kinds.cluster import Cluster
from federation.kinds.heartbeat import Heartbeat, HeartbeatStatus
from federation.model.clock import now
from federation.runtime.tasks import running
from federation.runtime.waiting import wait_until
from sync.kube.client import Client, Connection
from sync.kube.errors import RemoteError, StatusError
from sync.kube.webhook_server import WebhookServer
from sync.lifecycle import enrolment
from sync.pull import protocol
from sync.pull.credential import AgentCredential
from sync.pull.remote_link import HubRestored, RemoteLink
from sync.runtime.feature import Feature, shared_kinds
from sync.runtime.webhooks import Webhooks
from sync.runtime.worker import MemberWorker

_BACKOFF = wait_exponential(multiplier=0.5, max=10)
_TOKEN_CHECK_INTERVAL = 30

log = structlog.get_logger()


@dataclass(eq=False)
class Agent:
    hub: Connection
    member: Callable[[], Connection]
    """Called again regularly, because the kubelet rotates a pod's token."""
    features: Sequence[Feature]
    webhooks: Webhooks
    renew_every: timedelta
    takeover: bool
    """Manage the cluster even if it records that another hub does."""

    async def run(self) -> None:
        """Returns when its cluster has left the hub."""
        headers = ((protocol.PROTOCOL_HEADER, str(protocol.PROTOCOL)),)
        async with Client(replace(self.hub, headers=headers)) as hub:
            credential = AgentCredential(hub, self.member, self.hub.headers, self.renew_every)
            retrying = AsyncRetrying(retry=retry_if_exception(_is_temporary), wait=_BACKOFF)
            await retrying(credential.obtain)
            shared = shared_kinds(self.features)
            link = self.webhooks.views = RemoteLink(credential.client, shared, self.webhooks)
            self.webhooks.servers.append(WebhookServer.hub(self.hub.server, self.hub.ca))
            try:
                async with running(notes=link.send_notes(), renewal=credential.keep_renewed()):
                    await self._follow_hub(link)
            except StatusError as error:
                if not any(cluster.terminating for cluster in link.view(Cluster).list()):
                    raise TenantryError(f"the hub no longer takes this agent: {error}") from error
        async with Client(self.member()) as member:
            await enrolment.erase_record(member)
            await enrolment.erase_agent_credential(member)
        log.info("the cluster has left the hub")

    async def _follow_hub(self, link: RemoteLink) -> None:
        while True:
            try:
                async with running(feed=link.follow()):
                    await link.synced.wait()
                    await self._work(link)
            except HubRestored:
                log.warning("the hub has been restored from a backup; starting again")

    async def _work(self, link: RemoteLink) -> None:
        [cluster] = link.view(Cluster).list()
        log.info("working", cluster=cluster.name)
        if self.takeover:
            async with Client(self.member()) as member:
                await enrolment.take_over(member, link.hub_id)
        async with running(heartbeat=_send_heartbeats(link, cluster.name)):
            while True:
                await self._work_until_token_rotates(link, cluster)

    async def _work_until_token_rotates(self, link: RemoteLink, cluster: Cluster) -> None:
        connection = self.member()
        async with running(worker=MemberWorker(cluster, connection, link, self.features).run()):
            await wait_until(
                lambda: self.member() != connection, timeout=None, interval=_TOKEN_CHECK_INTERVAL
            )


async def _send_heartbeats(link: RemoteLink, cluster: str) -> None:
    while True:
        status = HeartbeatStatus(at=now(), version=version("tenantry"))
        try:
            await link.report(Heartbeat, cluster, status)
        except ApiError as error:
            log.debug("cannot send a heartbeat", error=str(error))
        await asyncio.sleep(protocol.BEAT_INTERVAL)


def _is_temporary(error: BaseException) -> bool:
    """The hub or the member may be unreachable for a while when the agent starts."""
    if isinstance(error, RemoteError) and not (isinstance(error, StatusError) and error.code < 500):
        log.warning("cannot start yet; retrying", error=str(error))
        return True
    return False
