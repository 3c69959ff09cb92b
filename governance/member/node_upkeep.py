"""The member controller that looks after the node agents, which isolate pods on their nodes.

To isolate a pod is to throttle, cut off or pause it. An IsolationTask asks for that with a numbered
order, and an agent announces each order that it has in force as a hold. This controller issues and
renews the agents' certificate. It also releases every pod that an agent still isolates although no
IsolationTask asks for that, as after a task is deleted or the hub is restored. Its keys are the
names of nodes, and one more for the certificate.
"""

from federation.runtime.controller import Controller
from federation.runtime.events import not_deleted
from governance.kinds.task import IsolationTask
from governance.member.agents import NodeAgents, agent_started, node_of
from governance.member.tasks import SelectedTasks
from governance.node.protocol import NodeOrder
from sync.runtime.member import Member

_RENEWAL_SECONDS = 86400
_CERTIFICATES = "/certificates"
"""The queue key for renewing the certificate. No node can have this name."""


def node_upkeep_controller(member: Member, agents: NodeAgents, tasks: SelectedTasks) -> Controller:
    """`tasks` are those that have an order."""

    async def reconcile(node: str) -> float | None:
        if node == _CERTIFICATES:
            await agents.issue_certificates()
            return _RENEWAL_SECONDS
        wanted = {task.metadata.uid for task in tasks}
        for hold in agent.holds if (agent := agents.on(node)) else ():
            if hold.task not in wanted:
                # An order without actions is a release. It reuses the hold's number, so that a
                # worker with newer state can undo it.
                await agents.send(node, NodeOrder(**dict(hold)))
        return None

    def all_keys() -> list[str]:
        nodes = [node for node, _ in agents]
        return [*nodes, _CERTIFICATES] if nodes else []

    def nodes_if_dropped(task: IsolationTask) -> list[str]:
        is_dropped = tasks.key_if_selected(task) and not tasks.get(task.key)
        return [pod.node for pod in task.status.pods] if is_dropped else []

    return (
        member.controller("node-agents", reconcile, workers=4, all_keys=all_keys)
        .watches(agents.leases, lambda lease: [node_of(lease)], when=not_deleted)
        .watches(agents.leases, lambda _: [_CERTIFICATES], when=agent_started)
        .watches(IsolationTask, nodes_if_dropped)
    )
