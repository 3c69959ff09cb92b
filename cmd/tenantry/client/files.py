"""Reads the YAML or JSON files that a `tenantry` command is given, as with `-f`."""

import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from federation.errors import BadRequest, TenantryError, quoted
from federation.model.base import Document
from federation.model.parsing import parse_yaml


def documents_in(path: Path, kinds: Collection[str] | None = None) -> list[Document]:
    """The objects in a file, with Lists unpacked. `-` is standard input.

    If `kinds` is given, an object of any other kind is an error.
    """
    try:
        parsed = parse_yaml(sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes())
    except BadRequest as error:
        raise TenantryError.caused_by(error, str(path)) from error
    documents = [item for document in parsed for item in _items(document, path)]
    for document in documents:
        if not isinstance(document, dict):
            raise TenantryError(f"{path}: holds something that is not an object")
        if kinds and not document.get("kind"):
            raise TenantryError(f"{path}: kind: is required")
        if kinds and (kind := str(document.get("kind"))) not in kinds:
            raise TenantryError(f"{path}: this takes a {' or a '.join(kinds)}, not {quoted(kind)}")
    if not documents:
        raise TenantryError(f"{path} is empty")
    return documents


def documents_in_all(paths: Iterable[Path], kinds: Collection[str] | None = None) -> list[Document]:
    return [document for path in paths for document in documents_in(path, kinds)]


def _items(document: Any, path: Path) -> list[Any]:
    if not (isinstance(document, dict) and "items" in document):
        return [document]
    if not isinstance(items := document["items"] or [], list):
        raise TenantryError(f"{path}: items: must be a list")
    return items
