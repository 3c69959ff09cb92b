"""A constraint's parameters, held to its template's schema as a CRD would hold them."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from federation.errors import Cause, shortened, suggestion
from federation.model.base import Document
from federation.model.paths import spelled

_ROOT = ("spec", "parameters")


def check_schema(schema: Document) -> str | None:
    from jsonschema import Draft4Validator, SchemaError

    if "'$ref':" in str(schema):
        return "may not have a $ref"
    try:
        Draft4Validator.check_schema(_as_json_schema(schema))
    except SchemaError as error:
        return f"{spelled(error.absolute_path)}: {shortened(error.message, 200)}"
    return None


def parameter_errors(given: Document, schema: Document, *, is_closed: bool) -> list[Cause]:
    from jsonschema import Draft4Validator

    causes = [
        Cause(spelled((*_ROOT, *each.absolute_path)), shortened(each.message, 200))
        for each in islice(Draft4Validator(_as_json_schema(schema)).iter_errors(given), 20)
    ]
    return [*causes, *islice(_unknown(given, schema, _ROOT), 20 if is_closed else 0)]


def with_defaults(value: Any, schema: Any) -> Any:
    if not isinstance(schema, dict):
        return value
    if isinstance(value, list):
        return [with_defaults(each, schema.get("items")) for each in value]
    if not isinstance(value, dict):
        return value
    properties = schema.get("properties", {})
    defaults = {key: it["default"] for key, it in properties.items() if "default" in it}
    stated = {key: it for key, it in value.items() if it is not None}
    return {key: with_defaults(it, properties.get(key)) for key, it in (defaults | stated).items()}


def _unknown(value: Any, schema: Any, path: tuple[str | int, ...]) -> Iterator[Cause]:
    """Kubernetes would drop these, and a mistyped parameter would silently switch a rule off."""
    if not isinstance(schema, dict):
        return
    for at, item in enumerate(value) if isinstance(value, list) else ():
        yield from _unknown(item, schema.get("items"), (*path, at))
    known = schema.get("properties", {})
    is_open = schema.get("x-kubernetes-preserve-unknown-fields") or schema.get(
        "additionalProperties"
    )
    for key, item in value.items() if isinstance(value, dict) else ():
        if key not in known and known and not is_open:
            yield Cause(spelled((*path, key)), f"unknown field{suggestion(key, known)}")
        yield from _unknown(item, known.get(key, schema.get("additionalProperties")), (*path, key))


def _as_json_schema(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    converted = {
        key: it
        for key, it in schema.items()
        if key not in ("id", "$schema") and it not in (None, [])
    }
    if isinstance(converted.get("properties"), dict):
        converted["properties"] = {k: _as_json_schema(v) for k, v in schema["properties"].items()}
    for key in converted.keys() & {"items", "additionalProperties"}:
        converted[key] = _as_json_schema(schema[key])
    if schema.get("nullable") and "type" in schema:
        converted["type"] = [schema["type"], "null"]
    return converted
