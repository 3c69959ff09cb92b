"""The part of the node agent that accepts orders, and keeps each pod as its orders say.

An order is the full list of actions (throttle, cut off, pause or kill) that one IsolationTask wants
in force on one pod, with a sequence number and a deadline. The enforcer checks a new order, stores
it in the journal on disk, and then applies all of that pod's orders together, through a `Sandbox`:
the pod's cgroups and network. An order with a lower number than the task's last one is refused, so
a delayed request cannot undo a release (an order with no actions).

A controller applies each pod's orders again every few seconds, because a reload of systemd or a
restarted container can undo a limit. It also drops an order at its deadline, which releases the
pod. That needs only the journal and the clock, so an isolation ends on time even if the hub and
the API server are both down. A lock for each pod keeps requests and the controller apart.
"""

import asyncio
from datetime import UTC, datetime
from weakref import WeakValueDictionary

import structlog

from federation.errors import TenantryError
from federation.model.base import Document
from federation.runtime.controller import Controller
from governance.node.cgroups import Cgroup, NotRunning
from governance.node.journal import Journal
from governance.node.pods import NodePods, container_ids, pod_name
from governance.node.protocol import NodeOrder, NodeResponse, OrderRefused
from governance.node.sandbox import Sandbox

_REAPPLY_SECONDS = 2

log = structlog.get_logger()


class Enforcer:
    def __init__(self, root: Cgroup, journal: Journal, pods: NodePods) -> None:
        self.changed = asyncio.Event()
        """Set when the orders in force may have changed."""
        self._root = root
        self._journal = journal
        self._pods = pods
        self._cgroups: dict[str, Cgroup] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self.controller = Controller("holds", self._reconcile, all_keys=lambda: journal)
        self.controller.watches(pods.pods, self._uid_if_ordered)

    async def enforce(self, order: NodeOrder) -> NodeResponse:
        async with self._locks.setdefault(order.pod, asyncio.Lock()):
            self._accept(order)
            self.controller.queue.add_after(order.pod, _REAPPLY_SECONDS)
            sandbox, failures = await self._apply(order.pod)
            if failure := failures.get(order.task):
                raise failure
            if sandbox is None and order.actions and order.actions[-1].type != "Destroy":
                raise NotRunning("the pod has no cgroup on this node")
            return NodeResponse(receipts=await sandbox.receipts(order) if sandbox else [])

    def _accept(self, order: NodeOrder) -> None:
        """Store the order in the journal, or raise the reason for refusing it."""
        record = self._journal[order.pod]
        if (last := record.orders.get(order.task)) and last.sequence > order.sequence:
            message = f"order {order.sequence} is stale: {last.sequence} has been given"
            raise OrderRefused(message, reason="OrderStale")
        if order.actions and order.deadline <= datetime.now(UTC):
            message = f"the order is stale: it ended at {order.deadline:%FT%TZ}"
            raise OrderRefused(message, reason="OrderStale")
        if order != last:
            if order.actions:
                self._pods.validate(order)
            log.info("taking an order", pod=order.pod, actions=[*map(str, order.actions)])
            self._journal[order.pod] = record.but(orders=record.orders | {order.task: order})

    def _uid_if_ordered(self, pod: Document) -> list[str]:
        uid = pod["metadata"]["uid"]
        return [uid] if self._journal[uid].orders else []

    async def _reconcile(self, uid: str) -> float | None:
        async with self._locks.setdefault(uid, asyncio.Lock()):
            _, failures = await self._apply(uid)
        # Failures are logged and not raised, because a backoff could outlast a deadline.
        for failure in {*map(str, failures.values())}:
            log.warning("cannot apply a pod's orders", error=failure)
        record = self._journal[uid]
        if record.saved or any(order.actions for order in record.orders.values()):
            return _REAPPLY_SECONDS
        self._cgroups.pop(uid, None)
        remaining = (order.deadline - datetime.now(UTC) for order in record.orders.values())
        return min((duration.total_seconds() for duration in remaining), default=None)

    async def _apply(self, uid: str) -> tuple[Sandbox | None, dict[str, TenantryError]]:
        """Returns the pod's sandbox, unless it has no cgroup, and what has failed, by task."""
        record = self._journal[uid].without_expired(datetime.now(UTC))
        if pod := self._pods.find(uid):
            record = record.but(title=pod_name(pod), containers=container_ids(pod))
        cached = self._cgroups.pop(uid, None)
        cgroup = cached if cached and cached.exists() else self._root.pod(uid)
        self._journal[uid] = record if cgroup else record.but(saved={})
        self.changed.set()
        if cgroup is None:
            return None, {}
        self._cgroups[uid] = cgroup
        sandbox = Sandbox(uid, cgroup, self._journal, is_terminating=self._pods.is_terminating(uid))
        return sandbox, await sandbox.apply()
