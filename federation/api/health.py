"""/livez and /readyz, with named checks."""

from collections.abc import Awaitable, Callable, Mapping

import structlog
from aiohttp import web

from federation.errors import NotFound, TenantryError, quoted

Check = Callable[[], Awaitable[None]]
"""Raises a `TenantryError` if what it checks is not well."""

log = structlog.get_logger()


async def _ping() -> None:
    """Passes whenever the event loop gets round to it."""


async def report(request: web.Request, checks: Mapping[str, Check]) -> web.Response:
    """Run the checks. Anybody may ask, so only their names are given; the causes are in the log."""
    checks = {"ping": _ping, **checks}
    if only := request.match_info.get("check"):
        if only not in checks:
            raise NotFound(f"there is no check {quoted(only)}; there are {', '.join(checks)}")
        checks = {only: checks[only]}
    excluded = request.query.getall("exclude", [])
    passed = {name: await _passes(check) for name, check in checks.items() if name not in excluded}

    healthy = all(passed.values())
    if healthy and "verbose" not in request.query:
        return web.Response(text="ok")
    lines = [f"[+]{name} ok" if ok else f"[-]{name} failed" for name, ok in passed.items()]
    lines.append(f"{request.path.split('/')[1]} check {'passed' if healthy else 'failed'}\n")
    return web.Response(text="\n".join(lines), status=200 if healthy else 503)


async def _passes(check: Check) -> bool:
    try:
        await check()
    except TenantryError as error:
        log.warning("a health check failed", error=str(error))
        return False
    return True
