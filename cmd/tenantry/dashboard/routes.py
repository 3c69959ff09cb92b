"""What the hub serves under /dashboard, to anybody: the pages, and the way to sign in."""

from functools import partial
from pathlib import Path

from aiohttp import web

from federation.api import wire
from federation.auth.oidc import Oidc
from federation.errors import BadRequest, NotFound, quoted

ROOT = "dashboard"

_STATIC = Path(__file__).with_name("static")
_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'",
    *(f"{source}-src 'self'" for source in ("script", "style", "img", "connect")),
    *(f"{directive} 'none'" for directive in ("base-uri", "form-action", "frame-ancestors")),
    # No string can become markup, even through a mistake of ours.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": "; ".join(_POLICY),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def dashboard_routes(oidc: Oidc | None) -> list[web.RouteDef]:
    files = {
        path.relative_to(_STATIC).as_posix(): path
        for path in _STATIC.rglob("*")
        if path.suffix in _TYPES
    }
    return [
        *(web.get(path, _to_the_dashboard) for path in ("/", f"/{ROOT}")),
        web.get(f"/{ROOT}/oidc", partial(_how_to_sign_in, oidc)),
        web.post(f"/{ROOT}/oidc", partial(_redeem, oidc)),
        web.get(f"/{ROOT}/{{name:.*}}", partial(_file, files)),
    ]


async def _to_the_dashboard(_: web.Request) -> web.Response:
    return web.Response(status=302, headers={"Location": f"/{ROOT}/"})


async def _file(files: dict[str, Path], request: web.Request) -> web.Response:
    name = request.match_info["name"] or "index.html"
    if (path := files.get(name)) is None:
        raise NotFound(f"the dashboard has no file {quoted(name)}")
    return web.Response(
        body=path.read_bytes(), content_type=_TYPES[path.suffix], charset="utf-8", headers=_HEADERS
    )


async def _how_to_sign_in(oidc: Oidc | None, request: web.Request) -> web.Response:
    return wire.respond(request, await oidc.authorization() if oidc else {})


async def _redeem(oidc: Oidc | None, request: web.Request) -> web.Response:
    """The hub asks on the page's behalf, so that the page may talk to nobody else."""
    body, fields = await wire.document(request), ("code", "code_verifier", "redirect_uri")
    if oidc is None:
        raise NotFound("this hub has no OIDC issuer")
    if not (isinstance(body, dict) and all(isinstance(body.get(it), str) for it in fields)):
        raise BadRequest(f"the body must have {', '.join(fields)}")
    return wire.respond(request, {"token": await oidc.redeem({it: body[it] for it in fields})})
