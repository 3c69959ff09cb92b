"""Opens the listening sockets of the hub, a cluster's agent and `tenantry dashboard`.

It also runs the plain HTTP servers of the last two: the agent's metrics, and the dashboard's proxy.
"""

import socket
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import Any

import prometheus_client
from aiohttp import web

from federation.errors import TenantryError, quoted


def listen(address: str, flag: str = "--listen") -> tuple[str, socket.socket]:
    """Bind the address. Returns the host by which this machine reaches it, and the socket."""
    host, _, port = address.rpartition(":")
    host = host.strip("[]")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise TenantryError(f"{flag}: {quoted(address)} is not HOST:PORT, such as 127.0.0.1:7443")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, int(port)), family=family)
    except OSError as error:
        # Python appends "(while attempting to bind on address ...)", which our message repeats.
        cause = str(error.strerror).partition(" (while")[0].lower()
        raise TenantryError(f"cannot listen on {address}: {cause}") from error
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), listener


def serving_metrics(address: str | None) -> AbstractAsyncContextManager[None]:
    """Serve /livez and /metrics for the length of the block, if there is an address."""

    async def livez(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def metrics(_: web.Request) -> web.Response:
        headers = {"Content-Type": prometheus_client.CONTENT_TYPE_PLAIN_0_0_4}
        return web.Response(body=prometheus_client.generate_latest(), headers=headers)

    app = web.Application()
    app.add_routes([web.get("/livez", livez), web.get("/metrics", metrics)])
    return nullcontext() if address is None else serving(app, listen(address)[1])


@asynccontextmanager
async def serving(app: web.Application, sock: socket.socket, **options: Any) -> AsyncIterator[None]:
    """Serve plain HTTP for the length of the block. `options` are those of aiohttp's AppRunner."""
    runner = web.AppRunner(app, access_log=None, **options)
    await runner.setup()
    try:
        await web.SockSite(runner, sock).start()
        yield
    finally:
        await runner.cleanup()
