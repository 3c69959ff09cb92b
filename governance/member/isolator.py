"""Carrying out the hub's orders, and keeping each node's state equal to what is wanted."""

import asyncio
import time
from dataclasses import dataclass, field

from federation.errors import TenantryError, shortened, some
from federation.model.base import Document
from federation.model.clock import now, parse_duration
from federation.model.paths import lookup
from federation.model.resource import unknown_spec
from federation.runtime.controller import Controller
from federation.runtime.tasks import running
from governance.kinds.report import Execution, IsolationReportStatus
from governance.kinds.task import IsolationOrder, IsolationReceipt, IsolationTask, PinnedPod
from governance.member.agents import NodeAgents, announcement_on
from governance.member.task_index import TaskIndex
from governance.node.protocol import LEASE_PREFIX, NodeOrder, Refusal
from sync.kube.errors import StatusError
from sync.kube.objects import POD, name_of
from sync.runtime.member import Member, MemberController

_RETRY_INTERVAL = 1
_CHECK_INTERVAL = 30
_RENEWAL_INTERVAL = 86400
_CERTIFICATES = "/certificates"
"""No node has that name."""


@dataclass
class _Attempt:
    """Counted from when this worker took up the order, so that a hub's absence fails nothing."""

    sequence: int
    since: float = field(default_factory=time.monotonic)


class Isolator(MemberController):
    def __init__(self, member: Member) -> None:
        name = member.cluster.name
        self._member = member
        self._docket = TaskIndex(member, lambda it: it.is_acting and it.status.order is not None)
        self._agents = NodeAgents(member)
        self._attempts: dict[str, _Attempt] = {}
        self._orders = Controller("isolator", self._carry_out, workers=32, cluster=name)
        self._nodes = Controller("node-agents", self._tend, workers=4, cluster=name)

    async def run(self) -> None:
        with (
            self._docket.following(self._task_changed, self._pod_changed),
            self._agents.leases.changes.subscribed(self._lease_changed),
        ):
            for lease in self._agents.leases:
                self._lease_changed(None, lease)
            async with running(nodes=self._nodes.run()):
                await self._orders.run()

    def cleanup_complete(self) -> bool:
        return not any(it.deadline > now() for _, agent in self._agents for it in agent.holds)

    def _task_changed(self, task: IsolationTask) -> None:
        self._orders.queue.add(task.key)
        for pod in () if task.key in self._docket.tasks else task.status.pods:
            self._nodes.queue.add(pod.node)

    def _pod_changed(self, key: str) -> None:
        pods = map(self._live, self._docket.tasks[key].status.pods)
        if any(each is None or each["ending"] for each in pods):
            self._orders.queue.add(key)

    def _lease_changed(self, old: Document | None, new: Document | None) -> None:
        before, after = announcement_on(old), announcement_on(new)
        if self._member.cluster.terminating:
            self._member.changed.set()
        if not (new and after):
            return
        node = name_of(new).removeprefix(LEASE_PREFIX)
        self._nodes.queue.add(node)
        if is_new := before is None or before.run != after.run:
            self._nodes.queue.add(_CERTIFICATES)
        lost = {it.task for it in (before.holds if before else ()) if it not in after.holds}
        for task in self._docket.tasks.values():
            if task.metadata.uid in lost or (
                is_new and any(it.node == node for it in task.status.pods)
            ):
                self._orders.queue.add(task.key)

    async def _tend(self, node: str) -> float | None:
        """Lifts what no task asks for, as after a restore. Lifting is never the risky way."""
        if node == _CERTIFICATES:
            await self._agents.certify()
            return _RENEWAL_INTERVAL
        wanted = {each.metadata.uid for each in self._docket.tasks.values()}
        for hold in [it for name, agent in self._agents if name == node for it in agent.holds]:
            if hold.task not in wanted:
                # Under the same number, so that a worker which knows better can put it back.
                await self._agents.send(node, NodeOrder(**dict(hold)))
        return None

    async def _carry_out(self, key: str) -> float | None:
        task = self._docket.tasks.get(key)
        if task is None or (order := task.status.order) is None:
            self._attempts.pop(key, None)
            return None
        self._docket.pods.require_synced()
        if key not in self._attempts or self._attempts[key].sequence != order.sequence:
            self._attempts[key] = _Attempt(order.sequence)
        pods = [each for each in task.status.pods if self._live(each)]
        leaving = [str(each) for each in pods if lookup(self._live(each), ("ending",))]
        outcomes = await asyncio.gather(*(self._on_pod(task, order, each) for each in pods))
        errors = [each for each in outcomes if isinstance(each, TenantryError)]
        patience = parse_duration(task.spec.rules.retry_for).total_seconds()
        execution = Execution(
            sequence=order.sequence,
            problem=shortened(some(sorted({*map(str, errors)}), 3, "; "), 1000),
            refused=any(isinstance(each, Refusal) for each in errors),
            overdue=bool(errors) and time.monotonic() - self._attempts[key].since > patience,
            gone=not pods,
            leaving=some(leaving),
            receipts=[it for each in outcomes if isinstance(each, list) for it in each],
        )
        await self._docket.answer(task, IsolationReportStatus(execution=execution))
        return _RETRY_INTERVAL if errors else _CHECK_INTERVAL

    async def _on_pod(
        self, task: IsolationTask, order: IsolationOrder, pod: PinnedPod
    ) -> list[IsolationReceipt] | TenantryError:
        """One pod's failure must not cut short what is being done to the others."""
        wish = NodeOrder(
            task=task.metadata.uid,
            pod=pod.uid,
            sequence=order.sequence,
            deadline=task.deadline,
            tenant=task.tenant,
            container=task.spec.target.container,
            actions=list(task.ordered),
        )
        if not (wish.actions or task.status.receipts or self._agents.of(pod.node)):
            return []  # Nothing was ever in force, so there is nothing to release.
        if wish.actions and (problem := unknown_spec(task)):
            return Refusal(problem)
        try:
            receipts = [] if order.force else (await self._agents.send(pod.node, wish)).receipts
            if not task.is_destroying:
                return receipts
            await self._delete(pod, grace=0 if order.force else 1)
        except TenantryError as error:
            return error
        return TenantryError(f"{pod} is deleted, but has not gone yet")

    async def _delete(self, pod: PinnedPod, grace: int) -> None:
        options = {"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": grace}
        try:
            await self._member.client.request("DELETE", POD.path(pod.name, pod.namespace), options)
        except StatusError as error:
            if error.code not in (404, 409):  # It has gone, and may have a successor.
                raise

    def _live(self, pod: PinnedPod) -> Document | None:
        live = self._docket.pods.get(pod.name, pod.namespace)
        return live if live and live["metadata"]["uid"] == pod.uid else None
