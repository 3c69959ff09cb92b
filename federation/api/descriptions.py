"""Reads each field's description for the OpenAPI schema from the docstring below the field.

Pydantic's `use_attribute_docstrings` would read them whenever a model is imported, which takes a
third of a command's start-up time. This module reads them only when a schema is requested.
"""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise

from federation.model.base import Model


def descriptions(model: type[Model]) -> dict[str, str]:
    """The descriptions of a model's fields, keyed by their names in JSON."""
    found: dict[str, str] = {}
    for base in reversed(model.__mro__):
        if issubclass(base, Model):
            found |= _docstrings_by_class(base.__module__).get(base.__name__, {})
    fields = model.model_fields.items()
    return {field.alias or name: found[name] for name, field in fields if found.get(name)}


@cache
def _docstrings_by_class(name: str) -> dict[str, dict[str, str]]:
    tree = ast.parse(inspect.getsource(sys.modules[name]))
    return {
        node.name: _docstrings_by_field(node)
        for node in tree.body
        if isinstance(node, ast.ClassDef)
    }


def _docstrings_by_field(definition: ast.ClassDef) -> dict[str, str]:
    found = {}
    for statements in pairwise(definition.body):
        match statements:
            case ast.AnnAssign(target=ast.Name(field)), ast.Expr(ast.Constant(str(text))):
                found[field] = inspect.cleandoc(text)
    return found
