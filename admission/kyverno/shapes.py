"""The type of a field, as far as it is known while a Kyverno rule is translated into CEL.

This is part of `tenantry policy import`. What Kyverno does with a value depends on its type, so a
known type saves a test in the CEL. The types come from the models of the Kubernetes Python client,
in their notation. For example, `shape("V1PodSpec").field("containers")` is `list[V1Container]`. A
custom resource has the shape ANY.
"""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

JsonType = Literal["string", "int", "bool", "list", "map", "any"]

_TYPES: dict[str, JsonType] = {"str": "string", "datetime": "string", "int": "int", "bool": "bool"}
_CONTAINER = re.compile(r"(list|dict)[\[(](?:str, )?(.*)[\])]")


@dataclass(frozen=True)
class Shape:
    """A value has one of the types in `models`. If there are none, it can have any type."""

    models: frozenset[str] = frozenset()

    @property
    def type(self) -> JsonType:
        json_types = {_json_type(name) for name in self.models}
        return json_types.pop() if len(json_types) == 1 else "any"

    @property
    def is_scalar(self) -> bool:
        """In the client's models, `object` is a number or a string."""
        return bool(self.models) and self.models <= {*_TYPES, "object", "float"}

    @property
    def has_fixed_keys(self) -> bool:
        return bool(self.models) and all(hasattr(_models(), name) for name in self.models)

    @property
    def item(self) -> "Shape":
        """The shape of a list's items, or of the values of a map with free keys."""
        found = [_CONTAINER.fullmatch(name) for name in self.models]
        return Shape(frozenset(match[2] for match in found if match)) if all(found) else ANY

    def field(self, name: str) -> "Shape":
        if not self.has_fixed_keys:
            return self.item if self.type == "map" else ANY
        types = (_fields(owner).get(name) for owner in self.models)
        return Shape(frozenset(filter(None, types)))

    def __or__(self, other: "Shape") -> "Shape":
        return Shape(self.models | other.models) if self.models and other.models else ANY


def shape(name: str) -> Shape:
    return Shape(frozenset([name]))


ANY, STRING, INT, BOOL = Shape(), shape("str"), shape("int"), shape("bool")


def shape_of_kind(api_version: str, kind: str) -> Shape:
    name = api_version.rpartition("/")[2].capitalize() + kind
    return shape(name) if hasattr(_models(), name) else ANY


def shape_of_value(value: object) -> Shape:
    name = type(value).__name__
    if name in ("str", "int", "bool", "float"):
        return shape(name)
    return ANY if value is None else shape({"list": "list[?]", "dict": "dict[str, ?]"}[name])


def _json_type(name: str) -> JsonType:
    if name.startswith("list"):
        return "list"
    if name in _TYPES:
        return _TYPES[name]
    return "map" if name.startswith("dict") or hasattr(_models(), name) else "any"


@cache
def _fields(model: str) -> dict[str, str]:
    described = getattr(_models(), model)
    return {described.attribute_map[name]: type_ for name, type_ in described.openapi_types.items()}


def _models() -> Any:
    from kubernetes_asyncio.client import models  # Importing it takes most of a second.

    return models
