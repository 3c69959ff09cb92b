"""Reading the files that `-f` names."""

import sys
from collections.abc import Collection
from pathlib import Path

from federation.errors import BadRequest, TenantryError, quoted
from federation.model.base import Document
from federation.model.parsing import parse_yaml
from federation.model.paths import lookup


def documents_in(path: Path, kinds: Collection[str] | None = None) -> list[Document]:
    """The path `-` is standard input."""
    try:
        parsed = parse_yaml(sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes())
    except BadRequest as error:
        raise TenantryError(f"{path}: {error}") from error
    documents = [each for it in parsed for each in (lookup(it, ("items",)) or [it])]
    for document in documents:
        if not isinstance(document, dict):
            raise TenantryError(f"{path}: holds something that is not an object")
        if kinds and (kind := str(document.get("kind"))) not in kinds:
            raise TenantryError(f"{path}: this takes a {' or a '.join(kinds)}, not {quoted(kind)}")
    if not documents:
        raise TenantryError(f"{path} is empty")
    return documents
