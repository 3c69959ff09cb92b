"""`tenantry dashboard`: a proxy on loopback between the user's browser and the hub.

The proxy adds the user's credentials, so the browser needs neither their token nor the hub's CA.
Other users of the machine can read a browser's command line, so the link that opens it holds only
a one-time ticket. The page exchanges that for a session key, which every API request must carry.
"""

import asyncio
import hmac
import secrets
import socket
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from aiohttp import web

from federation.api import wire
from federation.errors import ApiError, Unauthorized, Unavailable
from sync.kube.client import Client
from sync.kube.errors import RemoteError, StatusError
from tenantry.dashboard.routes import ROOT
from tenantry.server.listening import serving

_REQUEST_HEADERS = ("Accept", "Content-Type")
_RESPONSE_HEADERS = (
    "Content-Type",
    "Content-Security-Policy",
    "Cache-Control",
    "Location",
    "Referrer-Policy",
    "X-Content-Type-Options",
)


class Relay:
    def __init__(self, hub: Client) -> None:
        self._hub = hub
        self._ticket: str | None = secrets.token_urlsafe(24)
        self._session_key = secrets.token_urlsafe(32)

    async def serve(self, listener: socket.socket, announce: Callable[[str], object]) -> None:
        app = web.Application(client_max_size=wire.MAX_BODY_BYTES)
        app.add_routes(
            [web.post("/ticket", self._redeem_ticket), web.route("*", "/{_:.*}", self._proxy)]
        )
        async with serving(app, listener, handler_cancellation=True, shutdown_timeout=0.1):
            host, port = listener.getsockname()
            await asyncio.to_thread(announce, f"http://{host}:{port}/{ROOT}/#ticket={self._ticket}")
            await asyncio.Future()

    async def _redeem_ticket(self, request: web.Request) -> web.Response:
        if not (self._ticket and _has_bearer(request, self._ticket)):
            return _bad_link(request, "that link is used up; run `tenantry dashboard` again")
        self._ticket = None
        return wire.respond(request, {"token": self._session_key})

    async def _proxy(self, request: web.Request) -> web.StreamResponse:
        is_page = request.rel_url.raw_parts[1] == ROOT and ".." not in request.path
        is_public = is_page or request.path == "/"
        if not (is_public or _has_bearer(request, self._session_key)):
            return _bad_link(request, "open the link that `tenantry dashboard` prints")
        path, headers = request.rel_url.raw_path, _pick_headers(request.headers, _REQUEST_HEADERS)
        body, response = await request.read(), web.StreamResponse()
        try:
            # Anybody on this machine can ask for a public path, so it never gets our token.
            headers += [("Authorization", "")] if is_public else []
            relayed = self._hub.relayed(request.method, path, request.query, body, headers)
            async with relayed as answer:
                response.set_status(answer.status)
                response.headers.update(_pick_headers(answer.headers, _RESPONSE_HEADERS))
                with suppress(ConnectionResetError):  # The browser has left the page.
                    await response.prepare(request)
                    async for chunk in answer.content.iter_any():
                        await response.write(chunk)
        except RemoteError as error:
            if not response.prepared:
                is_rejected = isinstance(error, StatusError) and error.code == 401
                return _failure(request, (Unauthorized if is_rejected else Unavailable)(str(error)))
        return response


def _pick_headers(headers: Mapping[str, str], names: Iterable[str]) -> list[tuple[str, str]]:
    return [(name, headers[name]) for name in names if name in headers]


def _has_bearer(request: web.Request, secret: str) -> bool:
    given = request.headers.get("Authorization", "").encode(errors="replace")
    return hmac.compare_digest(given, f"Bearer {secret}".encode())


def _bad_link(request: web.Request, message: str) -> web.Response:
    """A 401 for a bad ticket or key, as opposed to a 401 from the hub.

    The page tells them apart by `details.kind`. After this one it keeps its stored session key,
    which another tab may still be using.
    """
    return _failure(request, Unauthorized(message, kind="DashboardLink"))


def _failure(request: web.Request, error: ApiError) -> web.Response:
    return wire.respond(request, error.status(), error.code)
