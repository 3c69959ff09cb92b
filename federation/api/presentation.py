"""The forms in which objects are returned: as they are, or as the Table that kubectl prints."""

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


@dataclass(frozen=True)
class Presentation:
    kind: Kind
    table_includes: str | None = None
    """How much of the object each row carries, or None if no Table is wanted."""

    @classmethod
    def of(cls, request: web.Request, kind: Kind) -> Self:
        for offer in request.headers.get("Accept", "").split(","):
            media_type, *parameters = (part.strip() for part in offer.split(";"))
            conversion = {each for each in parameters if each.startswith(("as=", "v="))}
            if media_type == wire.JSON and conversion == {"as=Table", "v=v1"}:
                includes = wire.choice(request, "includeObject", ("None", "Metadata", "Object"))
                return cls(kind, includes or "Metadata")
            if media_type in _PLAIN_TYPES and not conversion:
                return cls(kind)
        raise NotAcceptable(f"only {wire.JSON}, {wire.YAML} and a Table in JSON are available")

    def one(self, entry: Entry[Any]) -> bytes:
        if self.table_includes is None:
            return self._public(entry)
        return self.many([entry], {"resourceVersion": str(entry.revision)})

    def many(self, entries: Sequence[Entry[Any]], metadata: Document) -> bytes:
        if self.table_includes is None:
            head = {"apiVersion": self.kind.api_version, "kind": f"{self.kind.name}List"}
            items = [orjson.Fragment(self._public(entry)) for entry in entries]
            return orjson.dumps({**head, "metadata": metadata, "items": items})
        columns = self.kind.columns if self.kind.bare_columns else (_NAME, *self.kind.columns, _AGE)
        table = {
            "apiVersion": "meta.k8s.io/v1",
            "kind": "Table",
            "metadata": metadata,
            "columnDefinitions": [_definition(column) for column in columns],
            "rows": [self._row(entry, columns) for entry in entries],
        }
        return orjson.dumps(table)

    def _public(self, entry: Entry[Any]) -> bytes:
        if self.kind.version == entry.model.kind.version:
            return entry.public
        return orjson.dumps(orjson.loads(entry.public) | {"apiVersion": self.kind.api_version})

    def _row(self, entry: Entry[Any], columns: Sequence[Column]) -> Document:
        row: Document = {"cells": [column.cell(entry.object) for column in columns]}
        if self.table_includes == "Object":
            row["object"] = orjson.Fragment(self._public(entry))
        elif self.table_includes == "Metadata":
            row["object"] = {
                "apiVersion": "meta.k8s.io/v1",
                "kind": "PartialObjectMetadata",
                "metadata": entry.document()["metadata"],
            }
        return row


def _definition(column: Column) -> Document:
    return {
        "name": column.name,
        "type": "string",
        "format": "name" if column is _NAME else "",
        "description": "",
        "priority": int(column.wide),
    }
