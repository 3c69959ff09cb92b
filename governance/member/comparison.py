"""Listing the isolations that accepting a pending restore of the hub would end in a member.

No open IsolationTask is restored, and the worker releases every pod that no task asks to isolate.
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
