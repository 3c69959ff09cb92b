"""A field's description is the docstring below it.

Pydantic's `use_attribute_docstrings` reads those whenever a model is imported, which is a third of
a command's start. Here they are read when a schema is asked for.
"""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise

from federation.model.base import Model


def descriptions(model: type[Model]) -> dict[str, str]:
    """By the fields' names in JSON."""
    found: dict[str, str] = {}
    for base in reversed(model.__mro__):
        if issubclass(base, Model):
            found |= _in_module(base.__module__).get(base.__name__, {})
    fields = model.model_fields.items()
    return {field.alias or name: found[name] for name, field in fields if found.get(name)}


@cache
def _in_module(name: str) -> dict[str, dict[str, str]]:
    tree = ast.parse(inspect.getsource(sys.modules[name]))
    return {it.name: _in_class(it) for it in tree.body if isinstance(it, ast.ClassDef)}


def _in_class(definition: ast.ClassDef) -> dict[str, str]:
    found = {}
    for statements in pairwise(definition.body):
        match statements:
            case ast.AnnAssign(target=ast.Name(field)), ast.Expr(ast.Constant(str(text))):
                found[field] = inspect.cleandoc(text)
    return found
