"""Taking orders, and holding every pod to its orders until they end, with or without the hub."""

import asyncio
from datetime import UTC, datetime
from weakref import WeakValueDictionary

import structlog

from federation.errors import TenantryError
from federation.model.base import Document
from federation.runtime.controller import Controller
from governance.node.cgroups import Cgroup
from governance.node.holds import Holds
from governance.node.pods import NodePods, container_ids, title
from governance.node.protocol import NodeOrder, Outcome, Refusal
from governance.node.sandbox import Sandbox

_CHECK_INTERVAL = 2
"""A reload of systemd or a new container can undo what was set."""

log = structlog.get_logger()


class Enforcer:
    def __init__(self, root: Cgroup, holds: Holds, pods: NodePods) -> None:
        self.changed = asyncio.Event()
        """Set when the holds may have changed."""
        self._root = root
        self._holds = holds
        self._pods = pods
        self._cgroups: dict[str, Cgroup] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._controller = Controller("holds", self._check)

    async def run(self) -> None:
        with self._pods.pods.changes.subscribed(self._pod_changed):
            for uid in self._holds:
                self._controller.queue.add(uid)
            await self._controller.run()

    async def enforce(self, order: NodeOrder) -> Outcome:
        async with self._locks.setdefault(order.pod, asyncio.Lock()):
            record = self._holds[order.pod]
            if (last := record.orders.get(order.task)) and last.sequence > order.sequence:
                raise Refusal(f"order {order.sequence} is stale: {last.sequence} has been given")
            if order.actions and order.deadline <= datetime.now(UTC):
                raise Refusal(f"the order is stale: it ended at {order.deadline:%FT%TZ}")
            if order != last:
                if order.actions:
                    self._pods.vet(order)
                log.info("taking an order", pod=order.pod, actions=[*map(str, order.actions)])
                self._holds[order.pod] = record.but(orders=record.orders | {order.task: order})
            self._controller.queue.add_after(order.pod, _CHECK_INTERVAL)
            sandbox, failures = await self._settle(order.pod)
            if failure := failures.get(order.task):
                raise failure
            if sandbox is None and order.actions and order.actions[-1].type != "Destroy":
                raise TenantryError("the pod has no cgroup on this node")
            return Outcome(receipts=await sandbox.receipts(order) if sandbox else [])

    def _pod_changed(self, old: Document | None, new: Document | None) -> None:
        if (pod := new or old) and self._holds[uid := pod["metadata"]["uid"]].orders:
            self._controller.queue.add(uid)

    async def _check(self, uid: str) -> float | None:
        async with self._locks.setdefault(uid, asyncio.Lock()):
            _, failures = await self._settle(uid)
        # Not raised: a backoff would let a deadline pass.
        for failure in {*map(str, failures.values())}:
            log.warning("a pod is not as it should be", error=failure)
        record = self._holds[uid]
        if record.saved or any(each.actions for each in record.orders.values()):
            return _CHECK_INTERVAL
        self._cgroups.pop(uid, None)
        ends = (each.deadline - datetime.now(UTC) for each in record.orders.values())
        return min((each.total_seconds() for each in ends), default=None)

    async def _settle(self, uid: str) -> tuple[Sandbox | None, dict[str, TenantryError]]:
        record = self._holds[uid].at(datetime.now(UTC))
        if pod := self._pods.find(uid):
            record = record.but(title=title(pod), containers=container_ids(pod))
        if not (uid in self._cgroups and self._cgroups[uid].exists()):
            self._cgroups.pop(uid, None)
            self._cgroups |= {uid: found} if (found := self._root.pod(uid)) else {}
        cgroup = self._cgroups.get(uid)
        self._holds[uid] = record if cgroup else record.but(saved={})
        self.changed.set()
        if cgroup is None:
            return None, {}
        sandbox = Sandbox(uid, cgroup, self._holds, is_leaving=self._pods.is_leaving(uid))
        return sandbox, await sandbox.settle()
