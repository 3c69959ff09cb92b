"""While a restore is pending: the isolations that accepting it would lift in a member."""

from federation.model.clock import now
from governance.member.agents import NodeAgents
from sync.runtime.member import Member
from tenants.member.pods import RUNNING_PODS


class IsolationComparison:
    """No open task is restored, and a worker lifts every hold that no task asks for."""

    def __init__(self, member: Member) -> None:
        self._agents = NodeAgents(member)
        self._pods = member.watch(RUNNING_PODS)

    async def differences(self) -> list[str]:
        held = {
            hold.pod for _, agent in self._agents for hold in agent.holds if hold.deadline > now()
        }
        return sorted(
            f"the isolation of the pod {metadata['namespace']}/{metadata['name']} would be lifted"
            for pod in self._pods
            if (metadata := pod["metadata"])["uid"] in held
        )
