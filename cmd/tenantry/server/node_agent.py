"""The process of `tenantry node-agent`, which runs on each node of a member cluster.

When the hub decides to isolate a pod that breaches an SLO, this agent throttles, cuts off, pauses
or kills it. `member` gives the connection to the cluster's API server.
"""

from collections.abc import Callable
from pathlib import Path

from federation.errors import TenantryError, some
from governance.node.agent import NodeAgent, NodeSettings
from governance.node.cgroups import Cgroup
from governance.node.self_test import self_test
from sync.kube.client import Connection
from sync.kube.tokens import refreshing_client
from tenantry.client.printing import print_table


async def run_node_agent(member: Callable[[], Connection], settings: NodeSettings) -> None:
    async with refreshing_client(member) as client:
        await NodeAgent(client, settings).run()


async def run_self_test(cgroup_root: Path) -> None:
    """Try each isolation action on a process of our own, and print which of them work here."""
    problems = {check: problem async for check, problem in self_test(Cgroup(cgroup_root))}
    print_table(["CHECK", "RESULT"], [[check, problems[check] or "ok"] for check in problems])
    if failed := [check for check, problem in problems.items() if problem]:
        raise TenantryError(f"on this node, these do not work: {some(failed)}")
