"""Checks a ConstraintTemplate's Rego with `opa check`, before the hub stores it.

OPA is given a capabilities file without the built-in functions that reach the network, so a
template that calls one fails to compile.
"""

import asyncio
import re
import tempfile
from pathlib import Path

import orjson

from admission.rego.modules import PACKAGE_LINE, Modules
from federation.errors import Cause, Unavailable, shortened
from federation.runtime.process import completed
from federation.runtime.programs import locate

_FORBIDDEN = (
    "http.send",
    "net.lookup_ip_addr",
    "opa.runtime",
    "json.match_schema",
    "json.verify_schema",
)
"""Each of these could reach the network, or read OPA's environment."""
_CHECK_TIMEOUT = 20


async def check_modules(modules: Modules, field: str) -> list[Cause]:
    """The errors in a template's rule and libraries. `field` is their path in the template."""
    libraries = {f"libs[{index}]": library for index, library in enumerate(modules.libs)}
    sources = {"rego": modules.main} | libraries
    for name, text in sources.items():
        package = PACKAGE_LINE.search(text)
        if name != "rego" and not (package and re.match(r"lib\b", package[1])):
            return [Cause(f"{field}.{name}", "its package must be under lib")]
    flags = ["--v0-compatible"] * (modules.version == "v0")
    with tempfile.TemporaryDirectory(prefix="tenantry-") as scratch:
        capabilities = orjson.loads(await _opa(scratch, "capabilities", "--current", *flags))
        capabilities["builtins"] = [
            builtin for builtin in capabilities["builtins"] if builtin["name"] not in _FORBIDDEN
        ]
        capabilities["allow_net"] = []
        Path(scratch, "allowed").write_bytes(orjson.dumps(capabilities))  # noqa: ASYNC240
        files = {f"{index}.rego": name for index, name in enumerate(sources)}
        for file, name in files.items():
            Path(scratch, file).write_text(sources[name])  # noqa: ASYNC240
        flags = ["--capabilities=allowed", "--format=json", *flags]
        output = await _opa(scratch, "check", *flags, *files)
    causes = []
    for error in orjson.loads(output)["errors"][:10] if output.strip() else ():
        place, message = error.get("location") or {}, shortened(error["message"], 200)
        # OPA names the function only in its message. Either way, the template is refused.
        if message.removeprefix("undefined function ") in _FORBIDDEN:
            message = f"{message.split()[-1]} is not allowed: a template cannot reach the network"
        where = f"line {place['row']}, column {place['col']}: " if place.get("row") else ""
        causes.append(Cause(f"{field}.{files.get(place.get('file', ''), 'rego')}", where + message))
    if not causes and not re.search(r"^\s*violation\b", modules.main, re.MULTILINE):
        causes.append(Cause(f"{field}.rego", "has no rule named violation"))
    return causes


async def _opa(directory: str, *arguments: str) -> bytes:
    program = await asyncio.to_thread(locate, "opa")
    try:
        async with asyncio.timeout(_CHECK_TIMEOUT):
            done = await completed([program, *arguments], cwd=directory)
    except TimeoutError:
        raise Unavailable(f"OPA has not checked the Rego after {_CHECK_TIMEOUT} s") from None
    output = done.stdout + done.stderr
    if output.strip() and not output.startswith(b"{"):
        raise Unavailable(f"OPA says: {shortened(output.decode(errors='replace'), 300)}")
    return output
