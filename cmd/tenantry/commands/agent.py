"""`tenantry agent`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from federation.errors import TenantryError, UsageError, quoted
from tenantry.commands.flags import LogFormat, LogLevel
from tenantry.commands.values import duration

if TYPE_CHECKING:
    import socket

    from yarl import URL

    from federation.model.base import Document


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
    """Work beside a cluster: for a hub that cannot reach it, as its webhook for Rego, or both.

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
    webhook_url
        Serve the webhooks for Rego and, with a hub, for quota. The API server reaches this URL.
    webhook_listen
        The HOST:PORT for it. By default, the URL's own.
    renew_every
        How often the agent replaces its credential for the hub, which lasts for 30 days.
    takeover
        Take the cluster from the hub that has it now.
    """
    import asyncio

    from admission.member.webhook import serve_webhook
    from federation.runtime.logs import configure_logs
    from federation.runtime.tasks import running, until_signalled
    from sync.kube.kubeconfig import read_kubeconfig
    from sync.kube.webhook_server import WebhookServer
    from sync.pull.agent import Agent
    from sync.runtime.webhooks import Webhooks
    from tenantry.server.features import FEATURES
    from tenantry.server.in_cluster import member_connection
    from tenantry.server.listening import monitored

    every = duration("--renew-every", renew_every)
    if not 1 <= every.total_seconds() <= 20 * 86400:
        raise UsageError("--renew-every: must be between 1s and 20d")
    if not (hub_kubeconfig or webhook_url):
        raise UsageError("give --hub-kubeconfig, --webhook-url, or both")
    if (takeover and not hub_kubeconfig) or (webhook_listen and not webhook_url):
        raise UsageError(
            "--takeover needs --hub-kubeconfig, and --webhook-listen needs --webhook-url"
        )
    hub = await read_kubeconfig(hub_kubeconfig) if hub_kubeconfig else None
    if hub and (hub.insecure or not hub.server.startswith("https://")):
        raise TenantryError(f"{hub_kubeconfig}: an agent must be able to check that it is the hub")
    member = await member_connection(member_kubeconfig, service_account_dir)
    webhooks, is_listening = Webhooks(), asyncio.Event()

    def on_listening(address: "Document") -> None:
        webhooks.servers.append(WebhookServer("Agent", address))
        is_listening.set()

    services = {}
    if webhook_url:
        url, listener = _webhook_address(webhook_url, webhook_listen)
        services["webhook"] = serve_webhook(member, url, listener, webhooks.routes(), on_listening)
    configure_logs(log_level, log_format)

    async def run() -> None:
        async with monitored(listen), running(**services):
            if webhook_url:
                await is_listening.wait()
            if hub:
                await Agent(
                    hub, member, FEATURES, webhooks, renew_every=every, takeover=takeover
                ).run()
            else:
                await asyncio.Future()

    await until_signalled(run())


def _webhook_address(text: str, address: str | None) -> tuple["URL", "socket.socket"]:
    from yarl import URL

    from tenantry.server.listening import listen

    if not re.fullmatch(r"https://([-a-zA-Z0-9.]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?/?", text):
        raise UsageError(f"--webhook-url: {quoted(text)} is not https://HOST or https://HOST:PORT")
    url = URL(text)
    return url, listen(address or f"{url.host}:{url.port}", "--webhook-listen")[1]
