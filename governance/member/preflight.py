"""Telling the hub what it needs to check a task's budget."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from federation.runtime.controller import Controller
from governance.kinds.report import IsolationReportStatus
from governance.kinds.task import IsolationTask, PinnedPod
from governance.member.agents import NodeAgents, absence
from governance.member.task_index import TaskIndex
from governance.node.pods import bypassed
from governance.plan.preflight import sight
from sync.kube.capacity import Capacity, NodeRoom, PodRequirements, capacity_of
from sync.kube.informer import WatchSpec
from sync.kube.objects import DISRUPTION_BUDGET, POD
from sync.runtime.member import Member, MemberController
from sync.runtime.survey import NODES
from tenants.budget.plan.counting import pod_size
from tenants.kinds.report import UsageReport

_SETTLING = 0.5
_INTERVAL = 10
"""For what no pod near the target shows: the room, and the tenant's other namespaces."""


class PreflightReporter(MemberController):
    def __init__(self, member: Member) -> None:
        self._member = member
        self._docket = TaskIndex(member, _needs_a_budget)
        self._agents = NodeAgents(member)
        self._budgets = member.watch(WatchSpec(DISRUPTION_BUDGET))
        self._nodes = member.watch(NODES)
        self._controller = Controller(
            "sightings", self._reconcile, workers=2, cluster=member.cluster.name
        )

    async def run(self) -> None:
        queue = self._controller.queue

        def budget_changed(*_: object) -> None:
            for key in self._docket.tasks:
                queue.add_after(key, _SETTLING)

        with (
            self._docket.following(
                lambda task: queue.add(task.key, bulk=task.spec.severity != "Critical"),
                lambda key: queue.add_after(key, _SETTLING),
            ),
            self._budgets.changes.subscribed(budget_changed),
        ):
            await self._controller.run()

    async def _reconcile(self, key: str) -> float | None:
        if (task := self._docket.tasks.get(key)) is None:
            return None
        for informer in (self._docket.pods, self._budgets, self._nodes):
            informer.require_synced()
        usage = self._member.hub.view(UsageReport).get(self._member.cluster.name, task.tenant)
        # One that the tenant only asked for, and that is somebody else's, has no UID there.
        own = [each.name for each in (usage.status.namespaces if usage else ()) if each.uid]
        seen = sight(
            task,
            [pod for namespace in own for pod in self._docket.pods.list(namespace)],
            [budget for namespace in own for budget in self._budgets.list(namespace)],
        )
        if task.spec.rules.destroys and not task.spec.rules.budget.ignore_room:
            seen = seen.but(lacks_room=await self._without_room(seen.pods))
        if task.spec.rules.dry_run:
            seen = seen.but(obstacle=await self._obstacle(task, seen.pods))
        await self._docket.answer(task, IsolationReportStatus(sighting=seen))
        return _INTERVAL

    async def _obstacle(self, task: IsolationTask, pods: Sequence[PinnedPod]) -> str:
        """What a node would answer to any of the task's orders."""
        actions, container = task.spec.rules.actions, task.spec.target.container
        orders = [[it for it in actions if it.delay <= last.delay] for last in actions]
        for pod in pods:
            if (agent := self._agents.of(pod.node)) is None:
                return absence(pod.node)
            live = await self._member.client.find(POD.path(pod.name, pod.namespace))
            for order in orders:
                if live and (why := bypassed(order, container, live["spec"], agent.plain_runtimes)):
                    return f"{pod} {why}"
        return ""

    async def _without_room(self, pods: Sequence[PinnedPod]) -> str:
        """The first for which a replacement would find none, without counting on what it frees."""
        site = NodeRoom(self._capacity())
        for at, pod in enumerate(pods):
            live = await self._member.client.find(POD.path(pod.name, pod.namespace))
            owners = live["metadata"].get("ownerReferences", ()) if live else ()
            # A DaemonSet's comes back in the very place that it leaves.
            if live and any(it.get("controller") and it["kind"] != "DaemonSet" for it in owners):
                variant = PodRequirements.of(live["spec"], pod_size(live["spec"]), key=str(at))
                if not site.fit(variant):
                    return str(pod)
                site.reserve(variant, 1)
        return ""

    def _capacity(self) -> Capacity:
        """Not the CapacityReport, which is a moment behind: a Destroy cannot be taken back."""
        taken: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for pod in self._docket.pods:
            taken[pod["node"]].update(pod["requests"])
        return capacity_of(self._nodes, taken)


def _needs_a_budget(task: IsolationTask) -> bool:
    will_destroy = task.status.phase == "Active" and task.spec.rules.destroys
    return task.is_waiting or (will_destroy and not task.is_destroying)
