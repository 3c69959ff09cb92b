"""The HTTPS server of the admission webhook for Rego policies. It runs in the member's agent.

The server announces its address and its CA on a Lease in the member. The policy controller in the
cluster's worker reads that Lease, and points each Rego policy's webhook configuration here. Nothing
in the webhook asks the hub, so it starts and answers while the hub is down.
"""

import asyncio
import base64
import socket
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

import orjson
import structlog
from aiohttp import web
from yarl import URL

from admission.member.inventory import Inventory
from admission.member.reviewer import RegoReviewer
from admission.plan import objects
from admission.plan.objects import WEBHOOK_NAME, Announcement
from admission.rego.opa import Opa
from federation.certificates import ServingCertificate
from federation.model.base import Document
from federation.model.names import HUB_NAMESPACE
from federation.runtime.tasks import running
from sync.kube.authority import stored_authority
from sync.kube.client import Client, Connection
from sync.kube.errors import RemoteError
from sync.kube.objects import LEASE, MANAGED_BY
from sync.kube.tokens import refreshing_client

_RENEW_INTERVAL = 5
_MAX_REVIEW_BYTES = 8 * 1024 * 1024

log = structlog.get_logger()


async def serve_webhook(
    member: Callable[[], Connection],
    url: URL,
    listener: socket.socket,
    other_routes: Sequence[web.RouteDef],
    on_listening: Callable[[Document], None],
) -> None:
    """Serve until cancelled. `member` returns the current connection to the member cluster.

    `on_listening` is given the `clientConfig` by which the API server reaches this server.
    `other_routes` are the agent's other webhooks, which share the server.
    """
    async with refreshing_client(member) as client, Opa() as opa:
        authority = await stored_authority(client, WEBHOOK_NAME)
        certificate = ServingCertificate(authority, [str(url.host)], None)
        ca_bundle = base64.b64encode(authority.certificate_pem).decode()
        address = _client_config(url) | {"caBundle": ca_bundle}
        reviewer = RegoReviewer(client, opa)
        app = web.Application(client_max_size=_MAX_REVIEW_BYTES)
        app.router.add_post("/validate/{name}", reviewer.validate)
        app.router.add_get("/readyz", _ready)
        app.add_routes(other_routes)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=objects.WEBHOOK_TIMEOUT)
        await runner.setup()
        try:
            async with reviewer.following(), running(certificate=certificate.run()):
                site = web.SockSite(runner, listener, ssl_context=certificate.context, backlog=1024)
                await site.start()
                log.info("serving the webhook", url=str(url))
                on_listening(address)
                await _announce(client, address, reviewer.inventory)
        finally:
            await runner.cleanup()


async def _announce(client: Client, address: Document, inventory: Inventory) -> None:
    """Renew the Lease, with the webhook's address and why Rego's data.inventory is stale, if so."""
    while True:
        announcement = Announcement(client_config=address, inventory_problem=inventory.problem)
        text = orjson.dumps(announcement.document()).decode()
        annotations = {objects.ANNOUNCEMENT_ANNOTATION: text}
        metadata = {"name": WEBHOOK_NAME, "namespace": HUB_NAMESPACE, "labels": MANAGED_BY}
        renewed = {"renewTime": f"{datetime.now(UTC):%FT%T.%fZ}"}
        lease = LEASE.new(metadata | {"annotations": annotations}, spec=renewed)
        try:
            await client.apply(LEASE.path_of(lease), lease)
        except RemoteError as error:
            log.warning("cannot announce the webhook", error=str(error))
        await asyncio.sleep(_RENEW_INTERVAL)


async def _ready(_: web.Request) -> web.Response:
    """The server starts to listen only once it has listed its policies."""
    return web.Response(text="ok")


def _client_config(url: URL) -> Document:
    """An API server does not resolve the DNS name of a Service, so it is given a reference."""
    match str(url.host).split("."):
        case [name, namespace, "svc"]:
            return {"service": {"name": name, "namespace": namespace, "port": url.port}}
        case _:
            return {"url": str(url).removesuffix("/")}
