"""A ConstraintTemplate's Rego, and the renaming that keeps it apart from other templates. No I/O.

One OPA runs all templates, and many of them have libraries of the same name. So each template's
packages are moved under a key that is made from its text: `data.lib.x` becomes `data.<key>.lib.x`.
"""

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
        return any("inventory" in text for text in (self.main, *self.libs))

    def files(self) -> dict[str, str]:
        """The renamed sources by file name, with the main module first."""
        files = {}
        for index, text in enumerate([self.main, *self.libs]):
            text = _LIBRARY.sub(lambda match: match[1] or f"data.{self.key}.lib", text)
            heading = f"package {self.key}." + (r"\1" if index else "main")
            if self.version == "v1":
                text, heading = _KEYWORDS.sub("", text), f"{heading}\nimport rego.v1"
            files[f"{self.key}/{index}.rego"] = PACKAGE_LINE.sub(heading, text, count=1)
        return files
