"""Listing the isolations that accepting a pending restore of the hub would end in a member.

No open IsolationTask is restored, and the worker releases every pod that no task asks to isolate.
"""

from federation.model.clock import now
from governance.member.agents import NodeAgents
from sync.runtime.member import Member
from tenants.member.pods import RUNNING_PODS


class IsolationComparison:
    def __init__(self, member: Member) -> None:
        self._agents = NodeAgents(member)
        self._pods = member.watch(RUNNING_PODS)

    async def differences(self) -> list[str]:
        holds = (hold for _, agent in self._agents for hold in agent.holds)
        held = {hold.pod for hold in holds if hold.deadline > now()}
        return sorted(
            f"the isolation of the pod {metadata['namespace']}/{metadata['name']} would be lifted"
            for pod in self._pods
            if (metadata := pod["metadata"])["uid"] in held
        )
