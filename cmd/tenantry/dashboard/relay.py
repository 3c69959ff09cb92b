"""A way in on loopback for a browser, which so needs neither the hub's CA nor the user's token."""

import asyncio
import hmac
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress

from aiohttp import web

from federation.api import wire
from federation.errors import ApiError, Unauthorized, Unavailable
from sync.kube.client import Client
from sync.kube.errors import RemoteError, StatusError
from tenantry.dashboard.routes import ROOT

_ASKED = ("Accept", "Content-Type")
_ANSWERED = (
    "Content-Type",
    "Content-Security-Policy",
    "Cache-Control",
    "Location",
    "Referrer-Policy",
    "X-Content-Type-Options",
)


class Relay:
    """The link works once, since other users of the machine can read a browser's command line."""

    def __init__(self, hub: Client) -> None:
        self._hub = hub
        self._ticket: str | None = secrets.token_urlsafe(24)
        self._key = secrets.token_urlsafe(32)

    async def serve(self, listener: socket.socket, announce: Callable[[str], object]) -> None:
        app = web.Application(client_max_size=wire.MAX_BODY_BYTES)
        app.add_routes(
            [web.post("/ticket", self._redeem), web.route("*", "/{_:.*}", self._pass_on)]
        )
        runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1
        )
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            host, port = listener.getsockname()
            await asyncio.to_thread(announce, f"http://{host}:{port}/{ROOT}/#ticket={self._ticket}")
            await asyncio.Future()
        finally:
            await runner.cleanup()

    async def _redeem(self, request: web.Request) -> web.Response:
        if not (self._ticket and _bears(request, self._ticket)):
            return _failure(
                request, Unauthorized("that link is used up; run `tenantry dashboard` again")
            )
        self._ticket = None
        return wire.respond(request, {"token": self._key})

    async def _pass_on(self, request: web.Request) -> web.StreamResponse:
        is_public = request.rel_url.raw_parts[1] in ("", ROOT) and ".." not in request.path
        if not (is_public or _bears(request, self._key)):
            return _failure(request, Unauthorized("open the link that `tenantry dashboard` prints"))
        headers = [(name, request.headers[name]) for name in _ASKED if name in request.headers]
        response = web.StreamResponse()
        try:
            async with self._hub.relayed(
                request.method,
                request.rel_url.raw_path,
                request.query,
                await request.read(),
                headers,
            ) as answer:
                response.set_status(answer.status)
                response.headers.update(
                    {it: answer.headers[it] for it in _ANSWERED if it in answer.headers}
                )
                with suppress(ConnectionResetError):  # The browser has left the page.
                    await response.prepare(request)
                    async for chunk in answer.content.iter_any():
                        await response.write(chunk)
        except RemoteError as error:
            if not response.prepared:
                is_rejected = isinstance(error, StatusError) and error.code == 401
                return _failure(request, (Unauthorized if is_rejected else Unavailable)(str(error)))
        return response


def _bears(request: web.Request, secret: str) -> bool:
    given = request.headers.get("Authorization", "").encode(errors="replace")
    return hmac.compare_digest(given, f"Bearer {secret}".encode())


def _failure(request: web.Request, error: ApiError) -> web.Response:
    return wire.respond(request, error.status(), error.code)
