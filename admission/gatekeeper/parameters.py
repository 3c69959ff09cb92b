"""Checks a constraint's parameters against its template's schema, and fills in their defaults.

Gatekeeper makes a CRD from each template, and leaves this work to the API server. The hub has no
CRDs, so it does the same here, with the OpenAPI schema read as JSON Schema draft 4. There is one
difference: an unknown parameter is refused where Kubernetes would drop it.

    schema       {properties: {label: {type: string}, most: {default: 3}}}
    {label: a}   is stored as {label: a, most: 3}
    {lable: a}   is refused: unknown field; did you mean "label"?
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from federation.errors import Cause, shortened, suggestion
from federation.model.base import Document
from federation.model.paths import format_path

_ROOT = ("spec", "parameters")


def check_schema(schema: Document) -> str | None:
    """What is wrong with the schema itself, or None."""
    from jsonschema import Draft4Validator, SchemaError

    if "'$ref':" in str(schema):
        return "may not have a $ref"
    try:
        Draft4Validator.check_schema(_as_json_schema(schema))
    except SchemaError as error:
        return f"{format_path(error.absolute_path)}: {shortened(error.message, 200)}"
    return None


def parameter_errors(given: Document, schema: Document, *, is_closed: bool) -> list[Cause]:
    """With `is_closed`, a parameter that the schema does not name is an error too."""
    from jsonschema import Draft4Validator

    causes = [
        Cause(format_path((*_ROOT, *error.absolute_path)), shortened(error.message, 200))
        for error in islice(Draft4Validator(_as_json_schema(schema)).iter_errors(given), 20)
    ]
    return [*causes, *islice(_unknown_fields(given, schema, _ROOT), 20 if is_closed else 0)]


def with_defaults(value: Any, schema: Any) -> Any:
    if not isinstance(schema, dict):
        return value
    if isinstance(value, list):
        return [with_defaults(item, schema.get("items")) for item in value]
    if not isinstance(value, dict):
        return value
    properties = schema.get("properties", {})
    defaults = {key: field["default"] for key, field in properties.items() if "default" in field}
    stated = {key: item for key, item in value.items() if item is not None}
    merged = defaults | stated
    return {key: with_defaults(item, properties.get(key)) for key, item in merged.items()}


def _unknown_fields(value: Any, schema: Any, path: tuple[str | int, ...]) -> Iterator[Cause]:
    """Unknown fields. If they were dropped, a mistyped parameter could switch a rule off."""
    if not isinstance(schema, dict):
        return
    for index, item in enumerate(value) if isinstance(value, list) else ():
        yield from _unknown_fields(item, schema.get("items"), (*path, index))
    known = schema.get("properties", {})
    additional = schema.get("additionalProperties")
    is_open = schema.get("x-kubernetes-preserve-unknown-fields") or additional
    for key, item in value.items() if isinstance(value, dict) else ():
        if key not in known and known and not is_open:
            yield Cause(format_path((*path, key)), f"unknown field{suggestion(key, known)}")
        yield from _unknown_fields(item, known.get(key, additional), (*path, key))


def _as_json_schema(schema: Any) -> Any:
    """The OpenAPI schema as JSON Schema: with `nullable` as a type, and no empty keywords."""
    if not isinstance(schema, dict):
        return schema
    stated = {key: value for key, value in schema.items() if value not in (None, [])}
    converted = {key: value for key, value in stated.items() if key not in ("id", "$schema")}
    if isinstance(converted.get("properties"), dict):
        converted["properties"] = {k: _as_json_schema(v) for k, v in schema["properties"].items()}
    for key in converted.keys() & {"items", "additionalProperties"}:
        converted[key] = _as_json_schema(schema[key])
    if schema.get("nullable") and "type" in schema:
        converted["type"] = [schema["type"], "null"]
    return converted
