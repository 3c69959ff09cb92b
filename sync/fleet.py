"""The hub's care of its Clusters: a worker for each, fresh tokens, and an orderly leave."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

import structlog
from prometheus_client import Gauge

from federation.kinds.audit import AuditRecord
from federation.kinds.cluster import CONNECTED, Cluster
from federation.model.clock import now
from federation.recorder import Recorder
from federation.runtime.controller import Controller
from federation.runtime.tasks import stop
from federation.store import writes
from federation.store.store import Store
from sync import enrolment
from sync.client import Client, Connection, Refused, RemoteError
from sync.local_link import LocalLink
from sync.member import MemberControllerFactory
from sync.tokens import ExpiringToken, request_token
from sync.worker import MemberWorker

_TIMEOUT = 5.0
_MAX_SLEEP = 3600.0
"""Timers stand still while a machine is suspended, and tokens do not."""

_READY = Gauge("tenantry_cluster_ready", "1 if the cluster is Ready.", ["cluster"])

log = structlog.get_logger()


@dataclass(frozen=True)
class _Running:
    uid: str
    connection: Connection
    task: asyncio.Task[None]


class Fleet:
    def __init__(
        self, store: Store, recorder: Recorder, features: Sequence[MemberControllerFactory]
    ) -> None:
        self._store = store
        self._recorder = recorder
        self._features = features
        self._clusters = store.view(Cluster)
        self._workers: dict[str, _Running] = {}
        # Apart, because only the second talks to members, and so can be held up by them.
        self._staffing = Controller("cluster-workers", self._staff)
        self._upkeep = Controller("cluster-upkeep", self._keep_up, workers=32)

    async def run(self) -> None:
        try:
            with self._clusters.subscribed(self._changed):
                for cluster in self._clusters.list():
                    self._changed(None, cluster)
                await asyncio.gather(self._staffing.run(), self._upkeep.run())
        finally:
            await asyncio.gather(*(stop(worker.task) for worker in self._workers.values()))

    def _changed(self, old: Cluster | None, new: Cluster | None) -> None:
        if cluster := new or old:
            self._staffing.queue.add(cluster.name)
            self._upkeep.queue.add(cluster.name)

    async def _staff(self, name: str) -> None:
        """Keep one worker on each cluster, with its current address and token."""
        if worker := self._workers.get(name):
            cluster = self._clusters.get(name)
            wanted = cluster and (cluster.metadata.uid, Connection.to(cluster))
            if wanted != (worker.uid, worker.connection) or (cluster and cluster.is_finalized):
                await stop(self._workers.pop(name).task)

        cluster = self._clusters.get(name)
        if cluster is None:
            _READY.remove(name)
            return
        _READY.labels(name).set(cluster.status.ready)
        if name not in self._workers and not cluster.is_finalized:
            connection, link = Connection.to(cluster), LocalLink(self._store, self._recorder)
            work = MemberWorker(cluster, connection, link, self._features).run()
            task = asyncio.create_task(work, name=f"member-{name}")
            self._workers[name] = _Running(cluster.metadata.uid, connection, task)

    async def _keep_up(self, name: str) -> float | None:
        cluster = self._clusters.get(name)
        if cluster is None or cluster.is_finalized:
            return None
        if cluster.terminating:
            return await self._finish_leave(cluster)
        return await self._renew_token(cluster)

    async def _renew_token(self, cluster: Cluster) -> float | None:
        token = ExpiringToken.read(cluster.token)
        if token is None or not cluster.status.holds(CONNECTED):
            return None
        if (wait := (token.renewal_due - now()).total_seconds()) > 0:
            return min(wait, _MAX_SLEEP)
        try:
            async with Client(Connection.to(cluster), _TIMEOUT) as client:
                renewed = await request_token(client, token.namespace, token.account)
        except RemoteError as error:
            message = f"the token expires at {token.expires:%Y-%m-%d %H:%M} UTC: {error}"
            self._recorder.record(cluster, "TokenRenewalFailed", message, warning=True)
            raise
        await self._store.commit(writes.update(cluster, cluster.with_renewed(renewed)))
        self._recorder.record(cluster, "TokenRenewed", "renewed the hub's token for the member")
        return None

    async def _finish_leave(self, cluster: Cluster) -> float | None:
        if cluster.status.id is None or cluster.belongs_elsewhere:
            action, detail = "leave", "the hub had no hold on the cluster"
        elif cluster.status.released:
            action, detail = "leave", await self._give_up_account(cluster)
        elif cluster.seconds_until_forced == 0:
            action, detail = "force-leave", "tenant access and the hub's account may remain"
        else:
            return cluster.seconds_until_forced
        record = AuditRecord.of(cluster, action, detail)
        await self._store.commit(writes.update(cluster, cluster.finalized()), writes.create(record))
        return None

    async def _give_up_account(self, cluster: Cluster) -> str:
        try:
            async with Client(Connection.to(cluster), _TIMEOUT) as client:
                removed = await enrolment.uninstall_account(client, self._store.hub_id)
        except RemoteError as error:
            # A refusal is also what an earlier attempt leaves behind when it succeeds.
            refused = isinstance(error, Refused) and error.code in (401, 403)
            if not refused and cluster.seconds_until_forced is None:
                raise
            return f"tenant access is withdrawn; the hub's account may remain: {error}"
        account = "is removed" if removed else "is not one that Tenantry made, and remains"
        return f"tenant access is withdrawn; the hub's account {account}"
