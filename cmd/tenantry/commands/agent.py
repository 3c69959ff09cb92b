"""`tenantry agent`: checks its flags, and starts the agent of one member cluster.

The agent runs in or beside that cluster. If the hub cannot reach the cluster, the agent connects to
the hub and runs the cluster's controllers itself. It can also serve admission webhooks, which
enforce Rego policies and ask the hub for more quota on demand.
"""

import re
from pathlib import Path

from federation.errors import TenantryError, UsageError, quoted
from tenantry.commands.flags import LogFormat, LogLevel
from tenantry.commands.values import duration

_WEBHOOK_URL = r"https://([-a-zA-Z0-9.]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?/?"


async def agent(
    *,
    hub_kubeconfig: Path | None = None,
    member_kubeconfig: Path | None = None,
    service_account_dir: Path = Path("/var/run/secrets/kubernetes.io/serviceaccount"),
    listen: str | None = None,
    webhook_url: str | None = None,
    webhook_listen: str | None = None,
    renew_every: str = "7d",
    takeover: bool = False,
    log_level: LogLevel = "info",
    log_format: LogFormat = "auto",
) -> None:
    """Run a cluster's agent: for a hub that cannot reach the cluster, for its webhooks, or both.

    Example: `tenantry agent --hub-kubeconfig invitation.yaml --member-kubeconfig edge-1.yaml`

    Parameters
    ----------
    hub_kubeconfig
        From `tenantry cluster invite`: the hub's address, its CA, and a token that works once.
    member_kubeconfig
        The cluster's kubeconfig. By default, the service account of the pod that this runs in.
    service_account_dir
        Where that pod has its token and its CA.
    listen
        A HOST:PORT on which to serve /livez and /metrics, in plain HTTP and to anybody.
    webhook_url
        Serve the webhooks for Rego and, with a hub, for quota. The API server reaches this URL.
    webhook_listen
        The HOST:PORT on which to serve them. By default, the URL's own.
    renew_every
        How often the agent replaces its credential for the hub, which lasts for 30 days.
    takeover
        Take the cluster from the hub that has it now.
    """
    from yarl import URL

    from federation.runtime.logs import configure_logs
    from federation.runtime.tasks import until_signalled
    from sync.kube.kubeconfig import read_kubeconfig
    from tenantry.server.agent import run_agent
    from tenantry.server.in_cluster import member_connection

    every = duration("--renew-every", renew_every)
    if not 1 <= every.total_seconds() <= 20 * 86400:
        raise UsageError("--renew-every: must be between 1s and 20d")
    if not (hub_kubeconfig or webhook_url):
        raise UsageError("give --hub-kubeconfig, --webhook-url, or both")
    if (takeover and not hub_kubeconfig) or (webhook_listen and not webhook_url):
        raise UsageError(
            "--takeover needs --hub-kubeconfig, and --webhook-listen needs --webhook-url"
        )
    if webhook_url and not re.fullmatch(_WEBHOOK_URL, webhook_url):
        shown = quoted(webhook_url)
        raise UsageError(f"--webhook-url: {shown} is not https://HOST or https://HOST:PORT")
    hub = await read_kubeconfig(hub_kubeconfig) if hub_kubeconfig else None
    if hub and (hub.insecure or not hub.server.startswith("https://")):
        raise TenantryError(f"{hub_kubeconfig}: an agent must be able to check that it is the hub")
    member = await member_connection(member_kubeconfig, service_account_dir)
    url = URL(webhook_url) if webhook_url else None
    configure_logs(log_level, log_format)
    await until_signalled(
        run_agent(hub, member, url, webhook_listen, listen, renew_every=every, takeover=takeover)
    )
