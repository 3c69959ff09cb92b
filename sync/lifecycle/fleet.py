"""The hub controller that runs one member worker for each push cluster that this replica owns.

A member worker runs all of Tenantry's controllers for one cluster. The hub calls a push cluster's
API server itself, while a pull cluster's worker runs in an agent there. The hub's replicas share
the clusters out among themselves. This controller never talks to a member, so a cluster that hangs
cannot delay the start of another's worker.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import structlog
from prometheus_client import Gauge

from federation.kinds.cluster import Cluster
from federation.kinds.restoration import WRITES_HELD, Restoration, is_restore_pending
from federation.recorder import EventRecorder
from federation.replicas import Replica
from federation.runtime.controller import Controller
from federation.runtime.tasks import restarted_on_failure, stop
from sync.kube.client import Connection
from sync.lifecycle.clusters import ClusterReconciler
from sync.runtime.feature import Feature, shared_kinds
from sync.runtime.local_link import LocalLink
from sync.runtime.view import ClusterView
from sync.runtime.webhooks import Webhooks
from sync.runtime.worker import MemberWorker

_READY = Gauge("tenantry_cluster_ready", "1 if the cluster is Ready.", ["cluster"])
_RESTORE_PENDING = Gauge("tenantry_restore_pending", "1 while a restore awaits acceptance.")

log = structlog.get_logger()


@dataclass(frozen=True)
class _RunningWorker:
    cluster_uid: str
    connection: Connection
    task: asyncio.Task[None]


@dataclass(eq=False)
class Fleet:
    replica: Replica
    recorder: EventRecorder
    features: Sequence[Feature]
    webhooks: Webhooks

    def __post_init__(self) -> None:
        self._store = store = self.replica.leased_store("controllers")
        self._workers: dict[str, _RunningWorker] = {}
        clusters = ClusterReconciler(self.replica, store, self.recorder)
        self.controller = (
            Controller("cluster-workers", self._reconcile, store)
            .watches(Cluster)
            .resyncs_on(self.replica.changes)
            .handles(Restoration, self._show_pending_restore)
            .on_start(self._show_pending_restore)
            .also_runs(clusters=clusters.controller.run)
        )

    async def run(self) -> None:
        try:
            await self.controller.run()
        finally:
            await asyncio.gather(*(stop(worker.task) for worker in self._workers.values()))

    async def _reconcile(self, name: str) -> None:
        """Keep one worker on the cluster, with its current address and token."""
        worker = self._workers.get(name)
        if worker and not self._is_current(worker, self._store.view(Cluster).get(name)):
            await stop(self._workers.pop(name).task)

        cluster = self._store.view(Cluster).get(name)
        if cluster is None or not self._store.owns(name):
            _READY.remove(name)
            return
        _READY.labels(name).set(cluster.status.ready)
        if name not in self._workers and self._needs_worker(cluster):
            work = restarted_on_failure("member-worker", partial(self._run_worker, cluster))
            task = asyncio.create_task(work, name=f"member-{name}")
            self._workers[name] = _RunningWorker(cluster.metadata.uid, Connection.to(cluster), task)

    async def _run_worker(self, cluster: Cluster) -> None:
        view = ClusterView(self._store, cluster, shared_kinds(self.features), is_agent=False)
        link = LocalLink(self._store, self.recorder, self.webhooks, view)
        with view.following():
            await MemberWorker(cluster, Connection.to(cluster), link, self.features).run()

    def _is_current(self, worker: _RunningWorker, cluster: Cluster | None) -> bool:
        if cluster is None or not self._needs_worker(cluster):
            return False
        is_same_cluster = worker.cluster_uid == cluster.metadata.uid
        return is_same_cluster and worker.connection == Connection.to(cluster)

    def _needs_worker(self, cluster: Cluster) -> bool:
        return self._store.owns(cluster.name) and not (cluster.is_finalized or cluster.is_pulled)

    def _show_pending_restore(self, old: Restoration | None = None, _: object = None) -> None:
        _RESTORE_PENDING.set(is_restore_pending(self._store))
        if is_restore_pending(self._store) and old is None:
            log.warning(WRITES_HELD)
