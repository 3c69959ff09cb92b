"""`tenantry node-agent`: checks its flags, and starts the agent on one node of a member cluster.

The agent isolates a pod that breaches an SLO: it throttles, cuts off, pauses or kills the pod. A
release undoes that.
"""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from federation.errors import TenantryError, UsageError
from tenantry.commands.flags import LogFormat, LogLevel
from tenantry.commands.values import parsed


async def node_agent(
    *,
    node_name: str | None = None,
    port: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=65535))] = 7444,
    state_dir: Path = Path("/var/lib/tenantry-node"),
    cgroup_root: Path = Path("/sys/fs/cgroup"),
    plain_runtime_classes: str = "runc,crun,nvidia",
    member_kubeconfig: Path | None = None,
    service_account_dir: Path = Path("/var/run/secrets/kubernetes.io/serviceaccount"),
    self_test: bool = False,
    log_level: LogLevel = "info",
    log_format: LogFormat = "auto",
) -> None:
    """Isolate tenants' pods on this node when the hub orders it. Needs root and the host's PIDs.

    Example: `tenantry node-agent --self-test`, then `tenantry node-agent --node-name node-1`

    Parameters
    ----------
    node_name
        The name of this Node.
    port
        The port to listen on, at the Node's InternalIP.
    state_dir
        Where the agent keeps pods' original limits, for their release. It must outlast the process.
    cgroup_root
        Where the host's cgroups are mounted.
    plain_runtime_classes
        The runtime classes whose pods are ordinary processes of the node, separated by commas.
    member_kubeconfig
        The cluster's kubeconfig. By default, the service account of the pod that this runs in.
    service_account_dir
        Where that pod has its token and its CA.
    self_test
        Try each action on a process of the agent's own, and exit.
    """
    from federation.model.names import dns_subdomain
    from federation.runtime.logs import configure_logs
    from federation.runtime.tasks import until_signalled
    from governance.node.agent import NodeSettings
    from governance.node.cgroups import Cgroup
    from tenantry.server.in_cluster import member_connection
    from tenantry.server.node_agent import run_node_agent, run_self_test

    if not Cgroup(cgroup_root).exists():
        raise TenantryError(f"--cgroup-root: {cgroup_root} holds no cgroups")
    if self_test:
        await run_self_test(cgroup_root)
        return
    if node_name is None:
        raise UsageError("give --node-name, or --self-test")
    node = parsed("--node-name", node_name, dns_subdomain)
    plain = [name.strip() for name in plain_runtime_classes.split(",")]
    member = await member_connection(member_kubeconfig, service_account_dir)
    configure_logs(log_level, log_format)
    settings = NodeSettings(node, port, state_dir, cgroup_root, plain)
    await until_signalled(run_node_agent(member, settings))
