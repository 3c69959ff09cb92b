"""The member controller that reports what the hub needs to check a task's isolation limits.

An IsolationTask throttles, cuts off, pauses or kills pods that breach an SLO. The limits cap how
many pods are isolated at once. The report is the task's preflight: which pods it targets, which
replicas and PodDisruptionBudgets depend on them, and whether a destroyed pod could be replaced. It
is kept current while the task waits to begin, and while a Destroy is still ahead.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from governance.kinds.report import IsolationReportStatus, Preflight
from governance.kinds.task import IsolationTask, PinnedPod, is_mild
from governance.member.agents import NodeAgents, agent_missing
from governance.member.tasks import SelectedTasks
from governance.node.pods import why_unsupported
from governance.node.protocol import ACTION_UNSUPPORTED
from governance.plan.preflight import run_preflight
from sync.kube.capacity import Capacity, NodeRoom, PodRequirements, capacity_of
from sync.kube.informer import WatchSpec
from sync.kube.objects import DISRUPTION_BUDGET, POD
from sync.runtime.member import Member, MemberController
from sync.runtime.survey import NODES
from tenants.budget.plan.counting import pod_size
from tenants.kinds.report import UsageReport
from tenants.member.pods import RUNNING_PODS

_DEBOUNCE_SECONDS = 0.5
_REFRESH_SECONDS = 10
"""For changes that queue no task: the nodes' free capacity, and the tenant's other namespaces."""


class PreflightReporter(MemberController):
    def __init__(self, member: Member) -> None:
        self._member = member
        self._tasks = tasks = SelectedTasks(member, _needs_preflight)
        self._pods = member.watch(RUNNING_PODS)
        self._agents = NodeAgents(member)
        self._pdbs = member.watch(WatchSpec(DISRUPTION_BUDGET))
        self._nodes = member.watch(NODES)
        self.controller = (
            member.controller("sightings", self._reconcile, workers=2, all_keys=tasks.all_keys)
            .watches(IsolationTask, tasks.key_if_selected, bulk=is_mild)
            .watches(self._pods, tasks.keys_in_namespace_of, delay=_DEBOUNCE_SECONDS)
            .watches(self._pdbs, lambda _: tasks.all_keys(), delay=_DEBOUNCE_SECONDS)
        )

    async def _reconcile(self, key: str) -> float | None:
        if (task := self._tasks.get(key)) is None:
            return None
        for informer in (self._pods, self._pdbs, self._nodes):
            informer.require_synced()
        usage = self._member.hub.view(UsageReport).get(self._member.cluster.name, task.tenant)
        # A namespace that the tenant asked for, but that is somebody else's, has no UID there.
        owned = [entry.name for entry in (usage.status.namespaces if usage else ()) if entry.uid]
        pods = [pod for namespace in owned for pod in self._pods.list(namespace)]
        pdbs = [pdb for namespace in owned for pdb in self._pdbs.list(namespace)]
        preflight = run_preflight(task, pods, pdbs)
        if task.spec.rules.destroys and not task.spec.rules.budget.ignore_room:
            preflight = preflight.but(
                lacks_room=await self._first_irreplaceable_pod(preflight.pods)
            )
        if task.spec.rules.dry_run:
            preflight = await self._with_obstacle(task, preflight)
        await self._tasks.report(task, IsolationReportStatus(sighting=preflight))
        return _REFRESH_SECONDS

    async def _with_obstacle(self, task: IsolationTask, preflight: Preflight) -> Preflight:
        """For a dry run, add why a node would refuse the actions at some stage of the task."""
        actions, container = task.spec.rules.actions, task.spec.target.container
        orders = [[action for action in actions if action.delay <= last.delay] for last in actions]
        for pod in preflight.pods:
            if (agent := self._agents.on(pod.node)) is None:
                error = agent_missing(pod.node)
                return preflight.but(obstacle=str(error), reason=error.reason, subject=pod.node)
            live = await self._member.client.find(POD.path(pod.name, pod.namespace)) or {}
            for order in orders if live else ():
                if why := why_unsupported(order, container, live["spec"], agent.plain_runtimes):
                    blamed = preflight.but(reason=ACTION_UNSUPPORTED, subject=pod.node)
                    return blamed.but(obstacle=f"{pod} {why}")
        return preflight

    async def _first_irreplaceable_pod(self, pods: Sequence[PinnedPod]) -> str:
        """The first pod whose replacement would fit on no node. What it frees is not counted."""
        room = NodeRoom(self._capacity())
        for index, pod in enumerate(pods):
            live = await self._member.client.find(POD.path(pod.name, pod.namespace)) or {}
            owners = live["metadata"].get("ownerReferences", ()) if live else ()
            # The replacement of a DaemonSet's pod takes the place that the pod leaves.
            if any(owner.get("controller") and owner["kind"] != "DaemonSet" for owner in owners):
                needs = PodRequirements.of(live["spec"], pod_size(live["spec"]), key=str(index))
                if not room.fit(needs):
                    return str(pod)
                room.reserve(needs, 1)
        return ""

    def _capacity(self) -> Capacity:
        """Computed afresh, since the CapacityReport lags and a Destroy cannot be undone."""
        requested: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for pod in self._pods:
            requested[pod["node"]].update(pod["requests"])
        return capacity_of(self._nodes, requested)


def _needs_preflight(task: IsolationTask) -> bool:
    will_destroy = task.status.phase == "Active" and task.spec.rules.destroys
    return task.is_waiting or (will_destroy and not task.is_destroying)
