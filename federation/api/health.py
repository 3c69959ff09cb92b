"""Serves the hub's /livez and /readyz, with named checks as kube-apiserver has them."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

import structlog
from aiohttp import web

from federation.errors import NotFound, TenantryError, quoted


@dataclass(frozen=True)
class CheckNote:
    """Text that a passing check adds to its line. It is public, since probes need no token."""

    text: str
    is_warning: bool = False
    """A warning is shown even without `?verbose`."""


Check = Callable[[], Awaitable[CheckNote | None]]
"""A check fails by raising a `TenantryError`."""

log = structlog.get_logger()


async def _ping() -> None:
    """Passes whenever the event loop is responsive enough to run it."""


async def report(request: web.Request, checks: Mapping[str, Check]) -> web.Response:
    """Run the checks. The request needs no token, so the cause of a failure is only logged."""
    checks = {"ping": _ping, **checks}
    if only := request.match_info.get("check"):
        if only not in checks:
            raise NotFound(f"there is no check {quoted(only)}; there are {', '.join(checks)}")
        checks = {only: checks[only]}
    excluded = request.query.getall("exclude", [])
    lines, healthy, verbose = [], True, "verbose" in request.query
    for name, check in checks.items():
        if name in excluded:
            continue
        try:
            note = await check()
        except TenantryError as error:
            log.warning("a health check failed", error=str(error))
            lines.append(f"[-]{name} failed")
            healthy = False
        else:
            lines.append(f"[+]{name} ok: {note.text}" if note else f"[+]{name} ok")
            verbose = verbose or bool(note and note.is_warning)

    if healthy and not verbose:
        return web.Response(text="ok")
    lines.append(f"{request.path.split('/')[1]} check {'passed' if healthy else 'failed'}\n")
    return web.Response(text="\n".join(lines), status=200 if healthy else 503)
