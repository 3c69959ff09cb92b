"""The hub controller that looks after each Cluster object.

It renews the hub's token for a push cluster, notices when the agent of a pull cluster goes silent,
and finishes the deletion of a Cluster once the member's worker has withdrawn all tenant access.

The hub calls a push cluster's API server itself, while a pull cluster runs an agent that calls the
hub. A leave is the deletion of a Cluster, and `status.released` says that tenant access is gone.
"""

from federation.kinds.access_token import AccessToken
from federation.kinds.audit import AuditRecord
from federation.kinds.cluster import CONNECTED, Cluster
from federation.kinds.heartbeat import Heartbeat
from federation.kinds.restoration import Restoration, is_restore_pending
from federation.model.clock import now
from federation.recorder import EventRecorder
from federation.replicas import Replica
from federation.runtime.controller import Controller
from federation.runtime.events import created_or_deleted
from federation.store import writes
from federation.store.store import Store
from sync.kube.client import Client, Connection
from sync.kube.errors import RemoteError, StatusError
from sync.kube.tokens import ExpiringToken, request_token
from sync.lifecycle import enrolment
from sync.lifecycle.agent_monitor import AgentMonitor

_TIMEOUT = 5.0
_MAX_SLEEP = 3600.0
"""The longest wait between checks of a token. Timers stop while a machine is suspended."""


class ClusterReconciler:
    def __init__(self, replica: Replica, store: Store, recorder: EventRecorder) -> None:
        self._store = store
        self._recorder = recorder
        self._agents = AgentMonitor(store, recorder)
        self.controller = (
            Controller("cluster-upkeep", self._reconcile, store, workers=32, owns=store.owns)
            .watches(Cluster)
            .resyncs_on(Restoration, when=created_or_deleted)
            .resyncs_on(replica.changes)
            .handles(replica.changes, self._agents.forget_all)
        )

    async def _reconcile(self, name: str) -> float | None:
        cluster = self._store.view(Cluster).get(name)
        if cluster is None or cluster.is_finalized:
            await self._clean_up_after_agent(name)
            return None
        if cluster.is_pulled and not cluster.terminating:
            return await self._agents.check(cluster)
        # A leave waits until a restore is accepted. A renewal changes nothing in the member.
        leave_must_wait = is_restore_pending(self._store) and cluster.seconds_until_forced is None
        if cluster.terminating and not leave_must_wait:
            return await self._finish_leave(cluster)
        return await self._renew_token(cluster)

    async def _clean_up_after_agent(self, name: str) -> None:
        self._agents.forget(name)
        if heartbeat := self._store.view(Heartbeat).get(name):
            await self._store.commit(writes.delete(heartbeat))
        if self._store.view(Cluster).get(name) is None:
            tokens = self._store.view(AccessToken).list()
            of_agent = (token for token in tokens if token.spec.user.startswith(f"agent:{name}:"))
            await self._store.delete_all(of_agent)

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

        def with_new_token(current: Cluster | None) -> Cluster | None:
            is_same = current is not None and current.token == cluster.token
            return current.with_renewed(renewed) if current and is_same else None

        # Its worker may have reported meanwhile, which is no reason to ask for another token.
        await self._store.modify(Cluster, cluster.name, with_new_token)
        self._recorder.record(cluster, "TokenRenewed", "renewed the hub's token for the member")
        return None

    async def _finish_leave(self, cluster: Cluster) -> float | None:
        if cluster.status.id is None or cluster.belongs_elsewhere:
            action, detail = "leave", "the hub did not manage the cluster"
        elif cluster.status.released and cluster.is_pulled:
            action, detail = "leave", "tenant access is withdrawn; the agent can be uninstalled"
        elif cluster.status.released:
            action, detail = "leave", await self._remove_hub_account(cluster)
        elif cluster.seconds_until_forced == 0:
            action, detail = "force-leave", "tenant access and the hub's account may remain"
        else:
            return cluster.seconds_until_forced
        record = AuditRecord.of(cluster, action, detail)
        await self._store.commit(writes.update(cluster, cluster.finalized()), writes.create(record))
        return None

    async def _remove_hub_account(self, cluster: Cluster) -> str:
        try:
            async with Client(Connection.to(cluster), _TIMEOUT) as client:
                removed = await enrolment.uninstall_account(client, self._store.hub_id)
        except RemoteError as error:
            # If an earlier attempt did remove the account, the member now refuses our token.
            refused = isinstance(error, StatusError) and error.code in (401, 403)
            if not refused and cluster.seconds_until_forced is None:
                raise
            return f"tenant access is withdrawn; the hub's account may remain: {error}"
        account = "is removed" if removed else "is not one that Tenantry made, and remains"
        return f"tenant access is withdrawn; the hub's account {account}"
