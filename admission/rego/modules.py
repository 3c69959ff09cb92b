"""A template's Rego: checking it, and keeping it apart from that of other templates."""

import re
from functools import cached_property
from typing import Literal

from federation.model.base import Model, OmitEmpty, digest

_COMMENT_OR_STRING = r"""#[^\n]*|"(?:\\.|[^"\\])*"|`[^`]*`"""
PACKAGE_LINE = re.compile(r"^[ \t]*package[ \t]+(\S+)", re.MULTILINE)
_LIBRARY = re.compile(rf"({_COMMENT_OR_STRING})|(?<![\w.])data\.lib\b")
_KEYWORDS = re.compile(r"^[ \t]*import[ \t]+(rego\.v1|future\.keywords\S*)", re.MULTILINE)


class Modules(Model):
    main: str
    libs: OmitEmpty[list[str]] = []
    version: Literal["v0", "v1"] = "v0"

    @cached_property
    def key(self) -> str:
        return f"t{digest(self.document())}"

    @property
    def uses_inventory(self) -> bool:
        return any("inventory" in each for each in (self.main, *self.libs))

    def files(self) -> dict[str, str]:
        """Each under `data.<key>`, since templates share the names of their libraries."""
        files = {}
        for at, text in enumerate([self.main, *self.libs]):
            text = _LIBRARY.sub(lambda it: it[1] or f"data.{self.key}.lib", text)
            heading = f"package {self.key}." + (r"\1" if at else "main")
            if self.version == "v1":
                text, heading = _KEYWORDS.sub("", text), f"{heading}\nimport rego.v1"
            files[f"{self.key}/{at}.rego"] = PACKAGE_LINE.sub(heading, text, count=1)
        return files
