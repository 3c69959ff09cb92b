"""The type of a field, as far as it is known. What Kyverno does with a value depends on it."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

Sort = Literal["string", "int", "bool", "list", "map", "any"]

_SCALARS: dict[str, Sort] = {"str": "string", "datetime": "string", "int": "int", "bool": "bool"}
_CONTAINER = re.compile(r"(list|dict)[\[(](?:str, )?(.*)[\])]")


@dataclass(frozen=True)
class Shape:
    """One of these types, in the notation of the Kubernetes client's models. Any, if none."""

    types: frozenset[str] = frozenset()

    @property
    def sort(self) -> Sort:
        sorts = {_sort_of(each) for each in self.types}
        return sorts.pop() if len(sorts) == 1 else "any"

    @property
    def is_scalar(self) -> bool:
        """In the client's models, `object` is a number or a string."""
        return bool(self.types) and self.types <= {*_SCALARS, "object", "float"}

    @property
    def has_fixed_keys(self) -> bool:
        return bool(self.types) and all(hasattr(_models(), each) for each in self.types)

    @property
    def item(self) -> "Shape":
        """Of a list, or of a map with free keys."""
        found = [_CONTAINER.fullmatch(each) for each in self.types]
        return Shape(frozenset(it[2] for it in found if it)) if all(found) else ANY

    def field(self, name: str) -> "Shape":
        if not self.has_fixed_keys:
            return self.item if self.sort == "map" else ANY
        return Shape(frozenset(it for each in self.types if (it := _fields(each).get(name))))

    def __or__(self, other: "Shape") -> "Shape":
        return Shape(self.types | other.types) if self.types and other.types else ANY


def shape(name: str) -> Shape:
    return Shape(frozenset([name]))


ANY, STRING, INT, BOOL = Shape(), shape("str"), shape("int"), shape("bool")


def shape_of_kind(api_version: str, kind: str) -> Shape:
    name = api_version.rpartition("/")[2].capitalize() + kind
    return shape(name) if hasattr(_models(), name) else ANY


def shape_of_value(value: object) -> Shape:
    names = {
        str: "str",
        int: "int",
        bool: "bool",
        float: "float",
        list: "list[?]",
        dict: "dict[str, ?]",
    }
    return shape(names[type(value)]) if value is not None else ANY


def _sort_of(name: str) -> Sort:
    if name.startswith("list"):
        return "list"
    return _SCALARS.get(name) or (
        "map" if name.startswith("dict") or hasattr(_models(), name) else "any"
    )


@cache
def _fields(model: str) -> dict[str, str]:
    described = getattr(_models(), model)
    return {described.attribute_map[name]: it for name, it in described.openapi_types.items()}


def _models() -> Any:
    from kubernetes_asyncio.client import models  # It takes most of a second.

    return models
