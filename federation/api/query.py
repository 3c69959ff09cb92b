"""Parses what a list or a watch on the hub asks for: its selectors and its continue token.

Unlike in Kubernetes, a list across namespaces is not refused for lack of rights. It is filtered to
the caller's scope, which is the set of tenants that the caller may see. On the hub, each tenant
has one namespace, which has the tenant's name.
"""

import base64
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import orjson
from aiohttp import web

from federation.api.intake import Target
from federation.auth.authorizer import Scope
from federation.errors import BadRequest
from federation.fairness import pause_if_due
from federation.model.index import Key
from federation.model.selectors import FieldSelector, LabelSelector
from federation.store.table import Entry, Table

_MAX_SELECTOR_TERMS = 500


@dataclass(frozen=True)
class Selection:
    """The filter of a list or a watch: the caller's scope, the namespace and the selectors."""

    scope: Scope
    namespace: str | None
    labels: LabelSelector | None
    fields: FieldSelector | None

    @classmethod
    def of(cls, request: web.Request, target: Target, scope: Scope) -> Self:
        labels = fields = None
        try:
            for name in ("labelSelector", "fieldSelector"):
                if request.query.get(name, "").count(",") >= _MAX_SELECTOR_TERMS:
                    raise ValueError(f"has more than the limit of {_MAX_SELECTOR_TERMS} terms")
            if text := request.query.get(name := "labelSelector"):
                labels = LabelSelector.parse(text)
            if text := request.query.get(name := "fieldSelector"):
                fields = FieldSelector.parse(text, target.kind.selectable_fields)
        except ValueError as error:
            raise BadRequest(f"{name}: {error}") from error
        return cls(scope, target.namespace or None, labels, fields)

    def matches(self, entry: Entry[Any]) -> bool:
        return (
            self.scope.covers(*entry.key)
            and self.namespace in (None, entry.key[0])
            and (self.fields is None or self.fields.matches(entry.fields))
            and (self.labels is None or self.labels.matches(entry.labels))
        )

    async def among(self, table: Table[Any], revision: int) -> list[Entry[Any]]:
        """The objects that matched at a revision, in the order of their keys."""
        namespaces = [self.namespace]
        if self.namespace is None and table.model.kind.namespaced and not self.scope.everywhere:
            namespaces = [*sorted(self.scope.tenants)]
        entries = [*chain.from_iterable(table.snapshot(revision, name) for name in namespaces)]
        matching = []
        for entry in entries:
            if self.matches(entry):
                matching.append(entry)
            if self.labels or self.fields:
                await pause_if_due()
        return matching


@dataclass(frozen=True)
class Continuation:
    """A continue token: the revision of the first page, and the last key that was returned."""

    revision: int
    after: Key

    def __str__(self) -> str:
        return base64.urlsafe_b64encode(orjson.dumps([self.revision, *self.after])).decode()

    @classmethod
    def parse(cls, token: str) -> Self:
        try:
            revision, namespace, name = orjson.loads(base64.urlsafe_b64decode(token))
            return cls(int(revision), (str(namespace), str(name)))
        except (ValueError, TypeError) as error:
            raise BadRequest("continue: not a token from an earlier page of this list") from error
