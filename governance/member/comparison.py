"""Listing the isolations that accepting a pending restore of the hub would end in a member.

An isolation throttles, cuts off or pauses a pod for as long as an IsolationTask on the hub asks for
it. No open task is restored from a backup, and the worker releases every pod that no task asks to
isolate.

The member worker runs this comparison, and `tenantry restore diff` shows its lines.
"""

from governance.member.agents import NodeAgents
from governance.node.pods import pod_name
from sync.runtime.member import Member
from tenants.member.pods import RUNNING_PODS


class IsolationComparison:
    def __init__(self, member: Member) -> None:
        self._agents = NodeAgents(member)
        self._pods = member.watch(RUNNING_PODS)

    async def differences(self) -> list[str]:
        isolated = self._agents.isolated_pods()
        pods = (pod for pod in self._pods if pod["metadata"]["uid"] in isolated)
        return sorted(f"the isolation of the pod {pod_name(pod)} would be lifted" for pod in pods)
