"""The member controller that carries out the orders in IsolationTasks, and reports how it went.

A task isolates pods that breach an SLO, with actions such as ThrottleCPU, Pause and Destroy. Its
order, which the hub writes, says which of those actions must be in force. It is sent to the node
agent of each of the task's pods. For a Destroy, the pod is then deleted. Orders are idempotent, so
each is sent again from time to time, and whenever an agent has restarted or no longer announces it
on its Lease (as a hold). An agent answers with receipts: the old and the new value of each limit
that it set.
"""

import asyncio
import time

from federation.errors import TenantryError, shortened, some
from federation.model.base import Document
from federation.model.clock import parse_duration
from federation.model.resource import UNKNOWN_FIELD, unknown_spec
from governance.kinds.report import Execution, IsolationReportStatus
from governance.kinds.task import IsolationOrder, IsolationReceipt, IsolationTask, PinnedPod
from governance.member.agents import NodeAgents, agent_started, announcement_on, node_of
from governance.member.node_upkeep import node_upkeep_controller
from governance.member.tasks import SelectedTasks
from governance.node.protocol import NodeOrder, OrderRefused
from sync.kube.errors import StatusError
from sync.kube.objects import POD
from sync.runtime.member import Member, MemberController
from tenants.member.pods import RUNNING_PODS

_RETRY_SECONDS = 1
_RESEND_SECONDS = 30


class Isolator(MemberController):
    def __init__(self, member: Member) -> None:
        self._member = member
        self._tasks = tasks = SelectedTasks(member, _has_order)
        self._pods = member.watch(RUNNING_PODS)
        self._agents = NodeAgents(member)
        self._first_tried: dict[str, tuple[int, float]] = {}
        """The number of each task's order, and when this worker first tried it.

        `retryFor` counts from then, so that no task fails because the hub was away.
        """
        self.controller = (
            member.controller("isolator", self._reconcile, workers=32, all_keys=tasks.all_keys)
            .watches(IsolationTask, tasks.key_if_selected)
            .watches(self._pods, self._tasks_losing_pods)
            .handles(self._agents.leases, self._resend_lost_orders, replay=True)
            .also_runs(nodes=node_upkeep_controller(member, self._agents, tasks).run)
        )

    def cleanup_complete(self) -> bool:
        return not self._agents.isolated_pods()

    def _tasks_losing_pods(self, changed: Document) -> list[str]:
        """The tasks in this pod's namespace of which a pod is gone or is being deleted."""
        tasks = filter(None, map(self._tasks.get, self._tasks.keys_in_namespace_of(changed)))
        return [task.key for task in tasks if any(map(self._is_ending, task.status.pods))]

    def _resend_lost_orders(self, old: Document | None, new: Document | None) -> None:
        """Compare an agent's last two announcements, and queue the tasks that it may have lost."""
        if self._member.cluster.terminating:
            self._member.changed.set()
        if not (new and (after := announcement_on(new))):
            return
        before = announcement_on(old)
        lost = {hold.task for hold in (before.holds if before else ()) if hold not in after.holds}
        restarted = node_of(new) if agent_started(old, new) else None
        for task in self._tasks:
            if task.metadata.uid in lost or any(pod.node == restarted for pod in task.status.pods):
                self.controller.queue.add(task.key)

    async def _reconcile(self, key: str) -> float | None:
        task = self._tasks.get(key)
        if task is None or (order := task.status.order) is None:
            self._first_tried.pop(key, None)
            return None
        self._pods.require_synced()
        if key not in self._first_tried or self._first_tried[key][0] != order.sequence:
            self._first_tried[key] = order.sequence, time.monotonic()
        pods = [pod for pod in task.status.pods if self._live_pod(pod)]
        leaving = [str(pod) for pod in pods if self._is_ending(pod)]
        results = await asyncio.gather(*(self._execute(task, order, pod) for pod in pods))
        errors = sorted((error for error in results if isinstance(error, TenantryError)), key=str)
        receipts = [receipt for found in results if isinstance(found, list) for receipt in found]
        retry_for = parse_duration(task.spec.rules.retry_for).total_seconds()
        execution = Execution(
            sequence=order.sequence,
            problem=shortened(some([*dict.fromkeys(map(str, errors))], 3, "; "), 1000),
            reason=errors[0].reason if errors else "",
            subject=errors[0].subject if errors else "",
            refused=any(isinstance(error, OrderRefused) for error in errors),
            overdue=bool(errors) and time.monotonic() - self._first_tried[key][1] > retry_for,
            gone=not pods,
            leaving=some(leaving),
            receipts=[*map(_with_reason, receipts)],
        )
        await self._tasks.report(task, IsolationReportStatus(execution=execution))
        return _RETRY_SECONDS if errors else _RESEND_SECONDS

    async def _execute(
        self, task: IsolationTask, order: IsolationOrder, pod: PinnedPod
    ) -> list[IsolationReceipt] | TenantryError:
        """Carry out the order on one pod. An error is returned, so the other pods still get it."""
        request = NodeOrder(
            task=task.metadata.uid,
            pod=pod.uid,
            sequence=order.sequence,
            deadline=task.deadline,
            tenant=task.tenant,
            container=task.spec.target.container,
            actions=list(task.ordered_actions),
        )
        if not (request.actions or task.status.receipts or self._agents.on(pod.node)):
            return []  # Nothing was ever in force, so there is nothing to release.
        if request.actions and (problem := unknown_spec(task)):
            return OrderRefused(problem, reason=UNKNOWN_FIELD)
        try:
            receipts = [] if order.force else (await self._agents.send(pod.node, request)).receipts
            if not task.is_destroying:
                return receipts
            await self._delete(pod, grace=0 if order.force else 1)
        except TenantryError as error:
            return error
        message = f"{pod} is deleted, but has not gone yet"
        return TenantryError(message, reason="PodTerminating", subject=str(pod))

    async def _delete(self, pod: PinnedPod, grace: int) -> None:
        options = {"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": grace}
        try:
            await self._member.client.request("DELETE", POD.path(pod.name, pod.namespace), options)
        except StatusError as error:
            if error.code not in (404, 409):  # The pod is gone, or another has taken its name.
                raise

    def _live_pod(self, pod: PinnedPod) -> Document | None:
        live = self._pods.get(pod.name, pod.namespace)
        return live if live and live["metadata"]["uid"] == pod.uid else None

    def _is_ending(self, pod: PinnedPod) -> bool:
        """Whether the pod is gone or is being deleted."""
        return (live := self._live_pod(pod)) is None or live["ending"]


def _with_reason(receipt: IsolationReceipt) -> IsolationReceipt:
    """The node sends no reason, because a worker of an earlier release would reject the field."""
    return receipt.but(reason="Unchanged" if receipt.applied == receipt.previous else "Tightened")


def _has_order(task: IsolationTask) -> bool:
    return task.is_acting and task.status.order is not None
