"""The hub's routes under /dashboard, which need no credentials: static files and OIDC sign-in.

The dashboard is the hub's web UI. Once loaded, it reads the hub's API with the user's token.
"""

from functools import partial
from pathlib import Path

from aiohttp import web

from federation.api import wire
from federation.auth.oidc import Oidc
from federation.errors import BadRequest, NotFound, quoted

ROOT = "dashboard"

_STATIC = Path(__file__).with_name("static")
_CONTENT_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_SECURITY_POLICY = (
    "default-src 'none'",
    *(f"{source}-src 'self'" for source in ("script", "style", "img", "connect")),
    *(f"{directive} 'none'" for directive in ("base-uri", "form-action", "frame-ancestors")),
    # Trusted Types make the browser refuse to parse any string as markup, even by our own mistake.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": "; ".join(_SECURITY_POLICY),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def dashboard_routes(oidc: Oidc | None) -> list[web.RouteDef]:
    served = (path for path in _STATIC.rglob("*") if path.suffix in _CONTENT_TYPES)
    files = {path.relative_to(_STATIC).as_posix(): path for path in served}
    return [
        *(web.get(path, _redirect) for path in ("/", f"/{ROOT}")),
        web.get(f"/{ROOT}/oidc", partial(_oidc_settings, oidc)),
        web.post(f"/{ROOT}/oidc", partial(_redeem_code, oidc)),
        web.get(f"/{ROOT}/{{name:.*}}", partial(_serve_file, files)),
    ]


async def _redirect(_: web.Request) -> web.Response:
    return web.Response(status=302, headers={"Location": f"/{ROOT}/"})


async def _serve_file(files: dict[str, Path], request: web.Request) -> web.Response:
    name = request.match_info["name"] or "index.html"
    if (path := files.get(name)) is None:
        raise NotFound(f"the dashboard has no file {quoted(name)}")
    body, content_type = path.read_bytes(), _CONTENT_TYPES[path.suffix]
    return web.Response(body=body, content_type=content_type, charset="utf-8", headers=_HEADERS)


async def _oidc_settings(oidc: Oidc | None, request: web.Request) -> web.Response:
    return wire.respond(request, await oidc.authorization() if oidc else {})


async def _redeem_code(oidc: Oidc | None, request: web.Request) -> web.Response:
    """Exchange an OIDC code for a token, so that the page itself connects only to the hub."""
    body, fields = await wire.document(request), ("code", "code_verifier", "redirect_uri")
    if oidc is None:
        raise NotFound("this hub has no OIDC issuer")
    if not (isinstance(body, dict) and all(isinstance(body.get(key), str) for key in fields)):
        raise BadRequest(f"the body must have {', '.join(fields)}")
    return wire.respond(request, {"token": await oidc.redeem({key: body[key] for key in fields})})
