"""`tenantry agent`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from federation.errors import TenantryError
from tenantry.commands.values import duration

if TYPE_CHECKING:
    from sync.client import Connection


async def agent(
    *,
    hub_kubeconfig: Path,
    member_kubeconfig: Path | None = None,
    service_account_dir: Path = Path("/var/run/secrets/kubernetes.io/serviceaccount"),
    listen: str | None = None,
    renew_every: str = "7d",
    takeover: bool = False,
    log_level: Literal["debug", "info", "warning", "error"] = "info",
    log_format: Literal["auto", "json", "text"] = "auto",
) -> None:
    """Work beside a cluster that the hub cannot reach.

    Example: `tenantry agent --hub-kubeconfig invitation.yaml --member-kubeconfig edge-1.yaml`

    Parameters
    ----------
    hub_kubeconfig
        From `tenantry cluster invite`: the hub's address, its CA, and a token that works once.
    member_kubeconfig
        For the cluster. By default, the account of the pod that this runs in.
    service_account_dir
        Where that pod has its token and its CA.
    listen
        A HOST:PORT on which to serve /livez and /metrics, in plain HTTP and to anybody.
    renew_every
        How often the agent replaces its credential for the hub, which lasts for 30 days.
    takeover
        Take the cluster from the hub that has it now.
    log_level
        The least severe messages to log.
    log_format
        auto is text on a terminal, and JSON elsewhere.
    """
    import asyncio
    import signal

    from federation.runtime.logs import configure_logs
    from sync.agent import Agent
    from sync.kubeconfig import read_kubeconfig
    from tenantry.features import FEATURES
    from tenantry.listening import monitored

    every = duration("--renew-every", renew_every)
    if not 1 <= every.total_seconds() <= 20 * 86400:
        raise TenantryError("--renew-every: must be between 1s and 20d")
    hub = await read_kubeconfig(hub_kubeconfig)
    if hub.insecure or not hub.server.startswith("https://"):
        raise TenantryError(f"{hub_kubeconfig}: an agent must be able to check that it is the hub")
    member = await read_kubeconfig(member_kubeconfig) if member_kubeconfig else None
    configure_logs(log_level, log_format)
    work = Agent(
        hub,
        lambda: member or _of_this_pod(service_account_dir),
        FEATURES,
        renew_every=every,
        takeover=takeover,
    )

    async def run() -> None:
        async with monitored(listen):
            await work.run()

    task = asyncio.create_task(run())
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()


def _of_this_pod(directory: Path) -> "Connection":
    from yarl import URL

    from sync.client import Connection, bearer

    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{it}") for it in ("HOST", "PORT"))
    if not (host and port):
        raise TenantryError("this is not a pod; give --member-kubeconfig")
    server = str(URL.build(scheme="https", host=host, port=int(port)))
    token = (directory / "token").read_text().strip()
    return Connection(server, (directory / "ca.crt").read_text(), headers=bearer(token))
