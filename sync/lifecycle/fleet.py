"""The hub's care of its Clusters: a worker for each, fresh tokens, and an orderly leave."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import structlog
from prometheus_client import Gauge

from federation.kinds.access_token import AccessToken
from federation.kinds.audit import AuditRecord
from federation.kinds.cluster import AGENT_TOO_OLD, CONNECTED, NO_AGENT, WATCHING, Cluster
from federation.kinds.heartbeat import Heartbeat
from federation.kinds.restoration import HELD, Restoration, is_held
from federation.model.clock import now
from federation.model.conditions import Finding
from federation.recorder import EventRecorder
from federation.replicas import Replica
from federation.runtime.controller import Controller
from federation.runtime.tasks import restarted_on_failure, stop
from federation.store import writes
from sync.kube.client import Client, Connection
from sync.kube.errors import RemoteError, StatusError
from sync.kube.tokens import ExpiringToken, request_token
from sync.lifecycle import enrolment
from sync.pull.protocol import BEAT_INTERVAL, PROTOCOL, SILENCE
from sync.runtime.feature import Feature, shared_kinds
from sync.runtime.local_link import LocalLink
from sync.runtime.view import ClusterView
from sync.runtime.webhooks import Webhooks
from sync.runtime.worker import MemberWorker

_TIMEOUT = 5.0
_MAX_SLEEP = 3600.0
"""Timers stand still while a machine is suspended, and tokens do not."""

_READY = Gauge("tenantry_cluster_ready", "1 if the cluster is Ready.", ["cluster"])
_HELD = Gauge("tenantry_restore_pending", "1 while a restore awaits acceptance.")

log = structlog.get_logger()


@dataclass(frozen=True)
class _Running:
    uid: str
    connection: Connection
    task: asyncio.Task[None]


class Fleet:
    def __init__(
        self,
        replica: Replica,
        recorder: EventRecorder,
        features: Sequence[Feature],
        webhooks: Webhooks,
    ) -> None:
        self._webhooks = webhooks
        self._replica = replica
        self._store = store = replica.leased_store("controllers")
        self._last_beats: dict[str, tuple[str, float]] = {}
        """For each agent: the version of its heartbeat, and when we first saw that."""
        self._recorder = recorder
        self._features = features
        self._clusters = store.view(Cluster)
        self._workers: dict[str, _Running] = {}
        # Apart, because only the second talks to members, and so can be held up by them.
        self._staffing = Controller("cluster-workers", self._staff)
        self._upkeep = Controller("cluster-upkeep", self._keep_up, workers=32, owns=store.owns)

    async def run(self) -> None:
        try:
            with (
                self._clusters.subscribed(self._changed),
                self._replica.changes.subscribed(self._resync),
                self._store.view(Restoration).subscribed(self._restoration_changed),
            ):
                self._resync()
                await asyncio.gather(self._staffing.run(), self._upkeep.run())
        finally:
            await asyncio.gather(*(stop(worker.task) for worker in self._workers.values()))

    def _resync(self) -> None:
        _HELD.set(is_held(self._store))
        if is_held(self._store):
            log.warning(HELD)
        self._last_beats.clear()
        for cluster in self._clusters.list():
            self._changed(None, cluster)

    def _restoration_changed(self, old: Restoration | None, new: Restoration | None) -> None:
        if old is None or new is None:
            self._resync()

    def _changed(self, old: Cluster | None, new: Cluster | None) -> None:
        if cluster := new or old:
            self._staffing.queue.add(cluster.name)
            self._upkeep.queue.add(cluster.name)

    async def _staff(self, name: str) -> None:
        """Keep one worker on each cluster, with its current address and token."""
        if worker := self._workers.get(name):
            cluster = self._clusters.get(name)
            wanted = cluster and (cluster.metadata.uid, Connection.to(cluster))
            if wanted != (worker.uid, worker.connection) or not (
                cluster and self._needs_worker(cluster)
            ):
                await stop(self._workers.pop(name).task)

        cluster = self._clusters.get(name)
        if cluster is None or not self._store.owns(name):
            _READY.remove(name)
            return
        _READY.labels(name).set(cluster.status.ready)
        if name not in self._workers and self._needs_worker(cluster):
            connection = Connection.to(cluster)
            work = restarted_on_failure("member-worker", partial(self._run_worker, cluster))
            task = asyncio.create_task(work, name=f"member-{name}")
            self._workers[name] = _Running(cluster.metadata.uid, connection, task)

    async def _run_worker(self, cluster: Cluster) -> None:
        view = ClusterView(self._store, cluster, shared_kinds(self._features), is_agent=False)
        link = LocalLink(self._store, self._recorder, self._webhooks, view)
        with view.following():
            await MemberWorker(cluster, Connection.to(cluster), link, self._features).run()

    def _needs_worker(self, cluster: Cluster) -> bool:
        return self._store.owns(cluster.name) and not (cluster.is_finalized or cluster.is_pulled)

    async def _keep_up(self, name: str) -> float | None:
        cluster = self._clusters.get(name)
        if cluster is None or cluster.is_finalized:
            self._last_beats.pop(name, None)
            if beat := self._store.view(Heartbeat).get(name):
                await self._store.commit(writes.delete(beat))
            for token in self._store.view(AccessToken).list():
                if token.spec.user.startswith(f"agent:{name}:") and not self._clusters.get(name):
                    await self._store.commit(writes.delete(token))
            return None
        if cluster.is_pulled and not cluster.terminating:
            return await self._listen_for_agent(cluster)
        # A leave waits until a restore is accepted. A renewal changes nothing in the member.
        leave_must_wait = is_held(self._store) and cluster.seconds_until_forced is None
        if cluster.terminating and not leave_must_wait:
            return await self._finish_leave(cluster)
        return await self._renew_token(cluster)

    async def _listen_for_agent(self, cluster: Cluster) -> float:
        await self._store.catch_up()  # Silence means nothing while we cannot hear.
        beat, moment = self._store.view(Heartbeat).get(cluster.name), time.monotonic()
        version = beat.metadata.resource_version if beat else ""
        has_just_beaten = self._last_beats.setdefault(cluster.name, (version, moment))[0] != version
        if has_just_beaten:
            self._last_beats[cluster.name] = version, moment
        is_silent = moment - self._last_beats[cluster.name][1] > SILENCE
        status = cluster.status
        was_there = status.holds(CONNECTED) or status.connection_reason == AGENT_TOO_OLD
        if beat and has_just_beaten and beat.status.protocol < PROTOCOL:
            cause = (
                f"its agent speaks protocol {beat.status.protocol} and the hub speaks {PROTOCOL}; "
                "upgrade the agent. Until then the cluster keeps enforcing, and takes no changes"
            )
            too_old = Finding(CONNECTED, False, AGENT_TOO_OLD, cause, stalls=True, is_unknown=True)
            await self._mark_disconnected(cluster, too_old, warning=True)
        elif not status.conditions or (is_silent and was_there):
            cause = (
                f"its agent has been silent for {SILENCE} s" if beat else "its agent has not joined"
            )
            absent = Finding(CONNECTED, False, NO_AGENT, cause)
            await self._mark_disconnected(cluster, absent, warning=beat is not None)
        return BEAT_INTERVAL / 2

    async def _mark_disconnected(self, cluster: Cluster, why: Finding, *, warning: bool) -> None:
        generation = cluster.metadata.generation
        findings = [why, Finding(WATCHING, False, "NotConnected")]
        status = cluster.status.but(
            conditions=cluster.status.concluding(findings, generation),
            observed_generation=generation,
            restore_differences=None,
        )
        if status != cluster.status:
            await self._store.commit(writes.update(cluster, cluster.but(status=status)))
            self._recorder.record(cluster, why.reason, why.message, warning=warning)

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

        def with_the_token(current: Cluster | None) -> Cluster | None:
            is_same = current is not None and current.token == cluster.token
            return current.with_renewed(renewed) if current and is_same else None

        # Its worker may have reported meanwhile, which is no reason to ask for another token.
        await self._store.modify(Cluster, cluster.name, with_the_token)
        self._recorder.record(cluster, "TokenRenewed", "renewed the hub's token for the member")
        return None

    async def _finish_leave(self, cluster: Cluster) -> float | None:
        if cluster.status.id is None or cluster.belongs_elsewhere:
            action, detail = "leave", "the hub had no hold on the cluster"
        elif cluster.status.released and cluster.is_pulled:
            action, detail = "leave", "tenant access is withdrawn; the agent can be uninstalled"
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
            refused = isinstance(error, StatusError) and error.code in (401, 403)
            if not refused and cluster.seconds_until_forced is None:
                raise
            return f"tenant access is withdrawn; the hub's account may remain: {error}"
        account = "is removed" if removed else "is not one that Tenantry made, and remains"
        return f"tenant access is withdrawn; the hub's account {account}"
