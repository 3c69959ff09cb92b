"""Encodes objects for the hub's read responses: as JSON, or as the Table that kubectl prints.

The input is cache entries. An `Entry` holds an object's stored bytes, and memoizes the forms that
are derived from them: the parsed `object`, and the `public` JSON without write-only fields.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import orjson
from aiohttp import web

from federation.api import wire
from federation.errors import NotAcceptable
from federation.model.base import Document
from federation.model.clock import age
from federation.model.resource import Column, Kind
from federation.store.table import Entry

_NAME = Column("Name", lambda resource: resource.name)
_AGE = Column("Age", lambda resource: age(resource.metadata.creation_timestamp))
_PLAIN_TYPES = ("", "*/*", "application/*", wire.JSON, wire.YAML)
_MAX_CACHED_BYTES = 32 * 1024


@dataclass(frozen=True)
class Presentation:
    """The form in which a request wants objects of one kind, according to its Accept header."""

    kind: Kind
    table_includes: str | None = None
    """How much of the object each row carries, or None if no Table is wanted."""

    @classmethod
    def of(cls, request: web.Request, kind: Kind) -> Self:
        for offer in request.headers.get("Accept", "").split(","):
            media_type, *parameters = (part.strip() for part in offer.split(";"))
            conversion = {part for part in parameters if part.startswith(("as=", "v="))}
            if media_type == wire.JSON and conversion == {"as=Table", "v=v1"}:
                includes = wire.choice(request, "includeObject", ("None", "Metadata", "Object"))
                return cls(kind, includes or "Metadata")
            if media_type in _PLAIN_TYPES and not conversion:
                return cls(kind)
        raise NotAcceptable(f"only {wire.JSON}, {wire.YAML} and a Table in JSON are available")

    def one(self, entry: Entry[Any]) -> bytes:
        if self.table_includes is None:
            return self._public_json(entry)
        metadata = {"resourceVersion": str(entry.revision)}
        return self.many([self.item(entry)], metadata)

    @property
    def items_field(self) -> str:
        return "items" if self.table_includes is None else "rows"

    def many(self, items: Sequence[bytes], metadata: Document) -> bytes:
        fragments = [orjson.Fragment(item) for item in items]
        return orjson.dumps(self.head(metadata) | {self.items_field: fragments})

    def head(self, metadata: Document) -> Document:
        """A list without its items."""
        if self.table_includes is None:
            kind = f"{self.kind.name}List"
            return {"apiVersion": self.kind.api_version, "kind": kind, "metadata": metadata}
        return {
            "apiVersion": "meta.k8s.io/v1",
            "kind": "Table",
            "metadata": metadata,
            "columnDefinitions": [_column_definition(column) for column in self._columns],
        }

    def item(self, entry: Entry[Any]) -> bytes:
        return self._public_json(entry) if self.table_includes is None else self._row(entry)

    @property
    def _columns(self) -> Sequence[Column]:
        return self.kind.columns if self.kind.bare_columns else (_NAME, *self.kind.columns, _AGE)

    def _public_json(self, entry: Entry[Any]) -> bytes:
        # A large object is encoded from a throwaway copy, so that its JSON does not stay in memory.
        is_large = len(entry.stored) > _MAX_CACHED_BYTES
        public = (entry.at(entry.revision) if is_large else entry).public
        if self.kind.version == entry.model.kind.version:
            return public
        return orjson.dumps(orjson.loads(public) | {"apiVersion": self.kind.api_version})

    def _row(self, entry: Entry[Any]) -> bytes:
        # Use the parsed object if it is memoized. Otherwise decode a copy that is not kept.
        resource = entry.object if "object" in vars(entry) else entry.decode()
        row: Document = {"cells": [column.cell(resource) for column in self._columns]}
        if self.table_includes == "Object":
            row["object"] = orjson.Fragment(self._public_json(entry))
        elif self.table_includes == "Metadata":
            row["object"] = {
                "apiVersion": "meta.k8s.io/v1",
                "kind": "PartialObjectMetadata",
                "metadata": resource.metadata.document(),
            }
        return orjson.dumps(row)


def _column_definition(column: Column) -> Document:
    return {
        "name": column.name,
        "type": "string",
        "format": "name" if column is _NAME else "",
        "description": "",
        "priority": int(column.wide),
    }
