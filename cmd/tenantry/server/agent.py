"""The process of `tenantry agent`, which runs in or beside one member cluster.

It has two jobs, and does either or both. It runs the cluster's controllers for a hub that cannot
reach the cluster (pull mode), and it serves the cluster's admission webhooks for Rego and quota.
The first enforces policies written in Rego. The second asks the hub for more quota on demand.
"""

import asyncio
from collections.abc import Callable
from datetime import timedelta

from yarl import URL

from admission.member.webhook import serve_webhook
from federation.model.base import Document
from federation.runtime.tasks import running
from sync.kube.client import Connection
from sync.kube.webhook_server import WebhookServer
from sync.pull.agent import Agent
from sync.runtime.webhooks import Webhooks
from tenantry.server.features import FEATURES
from tenantry.server.listening import listen, serving_metrics


async def run_agent(
    hub: Connection | None,
    member: Callable[[], Connection],
    webhook_url: URL | None,
    webhook_listen: str | None,
    metrics_listen: str | None,
    *,
    renew_every: timedelta,
    takeover: bool,
) -> None:
    webhooks, is_listening = Webhooks(), asyncio.Event()

    def on_listening(address: Document) -> None:
        webhooks.servers.append(WebhookServer("Agent", address))
        is_listening.set()

    services = {}
    if url := webhook_url:
        _, listener = listen(webhook_listen or f"{url.host}:{url.port}", "--webhook-listen")
        services["webhook"] = serve_webhook(member, url, listener, webhooks.routes(), on_listening)
    async with serving_metrics(metrics_listen), running(**services):
        if url:
            await is_listening.wait()
        if hub:
            await Agent(
                hub, member, FEATURES, webhooks, renew_every=renew_every, takeover=takeover
            ).run()
        else:
            await asyncio.Future()
