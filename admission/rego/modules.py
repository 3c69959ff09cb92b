"""A template's Rego: checking it, and keeping it apart from that of other templates."""

import asyncio
import re
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Literal

import orjson

from federation.errors import Cause, Unavailable, shortened
from federation.model.base import Model, OmitEmpty, digest
from federation.runtime.process import completed
from federation.runtime.programs import locate

_FORBIDDEN = (
    "http.send",
    "net.lookup_ip_addr",
    "opa.runtime",
    "json.match_schema",
    "json.verify_schema",
)
"""Each could reach the network, or read OPA's environment."""
_CHECK_TIMEOUT = 20
_TEXT = r"""#[^\n]*|"(?:\\.|[^"\\])*"|`[^`]*`"""
_PACKAGE = re.compile(r"^[ \t]*package[ \t]+(\S+)", re.MULTILINE)
_LIBRARY = re.compile(rf"({_TEXT})|(?<![\w.])data\.lib\b")
_KEYWORDS = re.compile(r"^[ \t]*import[ \t]+(rego\.v1|future\.keywords\S*)", re.MULTILINE)


class Modules(Model):
    main: str
    libs: OmitEmpty[list[str]] = []
    version: Literal["v0", "v1"] = "v0"

    @cached_property
    def key(self) -> str:
        return f"t{digest(self.document())}"

    @property
    def use_the_inventory(self) -> bool:
        return any("inventory" in each for each in (self.main, *self.libs))

    def files(self) -> dict[str, str]:
        """Each under `data.<key>`, since templates share the names of their libraries."""
        files = {}
        for at, text in enumerate([self.main, *self.libs]):
            text = _LIBRARY.sub(lambda it: it[1] or f"data.{self.key}.lib", text)
            heading = f"package {self.key}." + (r"\1" if at else "main")
            if self.version == "v1":
                text, heading = _KEYWORDS.sub("", text), f"{heading}\nimport rego.v1"
            files[f"{self.key}/{at}.rego"] = _PACKAGE.sub(heading, text, count=1)
        return files


async def check_modules(modules: Modules, field: str) -> list[Cause]:
    sources = {"rego": modules.main} | {f"libs[{at}]": it for at, it in enumerate(modules.libs)}
    for name, text in sources.items():
        package = _PACKAGE.search(text)
        if name != "rego" and not (package and re.match(r"lib\b", package[1])):
            return [Cause(f"{field}.{name}", "its package must be under lib")]
    dialect = ["--v0-compatible"] * (modules.version == "v0")
    with tempfile.TemporaryDirectory(prefix="tenantry-") as scratch:
        allowed = orjson.loads(await _opa(scratch, "capabilities", "--current", *dialect))
        allowed["builtins"] = [it for it in allowed["builtins"] if it["name"] not in _FORBIDDEN]
        Path(scratch, "allowed").write_bytes(orjson.dumps(allowed | {"allow_net": []}))  # noqa: ASYNC240
        files = {f"{at}.rego": name for at, name in enumerate(sources)}
        for file, name in files.items():
            Path(scratch, file).write_text(sources[name])  # noqa: ASYNC240
        said = await _opa(
            scratch, "check", "--capabilities=allowed", "--format=json", *dialect, *files
        )
    causes = []
    for error in orjson.loads(said)["errors"][:10] if said.strip() else ():
        place, message = error.get("location") or {}, shortened(error["message"], 200)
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
    said = done.stdout + done.stderr
    if said.strip() and not said.startswith(b"{"):
        raise Unavailable(f"OPA says: {shortened(said.decode(errors='replace'), 300)}")
    return said
