"""Generates the hub's OpenAPI v3 documents from the pydantic models that validate requests."""

import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import orjson
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from federation.api import wire
from federation.api.descriptions import descriptions
from federation.api.discovery import verbs
from federation.api.mutations import PATCH_TYPES
from federation.model.base import Document
from federation.model.resource import Kind, Resource

_SCHEMAS = "#/components/schemas/"
_WRITE_PARAMETERS = {"dryRun": "string", "fieldManager": "string", "fieldValidation": "string"}
_PARAMETERS = {
    "get": {"resourceVersion": "string"},
    "list": {
        "allowWatchBookmarks": "boolean",
        "continue": "string",
        "fieldSelector": "string",
        "labelSelector": "string",
        "limit": "integer",
        "resourceVersion": "string",
        "resourceVersionMatch": "string",
        "sendInitialEvents": "boolean",
        "timeoutSeconds": "integer",
        "watch": "boolean",
    },
    "create": _WRITE_PARAMETERS,
    "update": _WRITE_PARAMETERS,
    "patch": _WRITE_PARAMETERS | {"force": "boolean"},
    "delete": {"dryRun": "string"},
}
_PUBLISHED_AS = "x-published-as"
"""A temporary key in a schema: the name to publish it under, if not that of its class."""
_COLLECTION_METHODS = {"list": "get", "create": "post"}
_OBJECT_METHODS = {"get": "get", "update": "put", "patch": "patch", "delete": "delete"}


class _KubernetesDialect(GenerateJsonSchema):
    """The subset of OpenAPI 3.0 that Kubernetes tools read."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        generated = super().model_schema(schema)
        for field, text in descriptions(schema["cls"]).items():
            if field in generated["properties"]:
                generated["properties"][field]["description"] = text
        if name := vars(schema["cls"]).get("schema_name"):
            generated[_PUBLISHED_AS] = name
        return generated

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        inner, default = self.generate_inner(schema["schema"]), schema.get("default")
        return inner | {"default": default} if isinstance(default, str | int) else inner

    def literal_schema(self, schema: core_schema.LiteralSchema) -> JsonSchemaValue:
        return {"type": "string", "enum": list(schema["expected"])}

    def tagged_union_schema(self, schema: core_schema.TaggedUnionSchema) -> JsonSchemaValue:
        # The value is a string or an object. If the schema has no type, its properties apply to
        # objects only, and `kubectl explain` can list them. It cannot do that through a oneOf.
        resolved = self.resolve_ref_schema(self.generate_inner(schema["choices"]["[object]"]))
        omitted = ("type", "title", _PUBLISHED_AS)
        return {key: value for key, value in resolved.items() if key not in omitted}


def openapi_document(models: Sequence[type[Resource]]) -> Document:
    """The document for the kinds of one API version."""
    _, generated = models_json_schema(
        [(model, "validation") for model in models],
        ref_template=_SCHEMAS + "{model}",
        schema_generator=_KubernetesDialect,
    )
    published = _with_published_names(generated["$defs"])
    schemas = {name: _for_kubectl(schema) for name, schema in published.items()}
    paths: Document = {}
    for model in models:
        kind, schema = model.kind, schemas[model.__name__]
        schema["x-kubernetes-group-version-kind"] = [_gvk(kind)]
        schema["properties"] |= {
            "apiVersion": {"type": "string", "description": f'Always "{kind.api_version}".'},
            "kind": {"type": "string", "description": f'Always "{kind.name}".'},
        }
        paths |= _paths(model)
    return {
        "openapi": "3.0.0",
        "info": {"title": "Tenantry", "version": version("tenantry")},
        "paths": paths,
        "security": [{"BearerToken": []}],
        "components": {
            "schemas": schemas,
            "securitySchemes": {"BearerToken": {"type": "http", "scheme": "bearer"}},
        },
    }


def _with_published_names(schemas: Document) -> Document:
    """Rename each schema whose model has a `schema_name`, and every reference to it."""
    names = {name: schema.pop(_PUBLISHED_AS, name) for name, schema in schemas.items()}
    text = orjson.dumps({names[name]: schema for name, schema in schemas.items()}).decode()
    return dict(orjson.loads(re.sub(rf"(?<={_SCHEMAS})\w+", lambda ref: names[ref[0]], text)))


def _for_kubectl(schema: Document) -> Document:
    schema = {key: value for key, value in schema.items() if key not in ("title", "propertyNames")}
    if "$ref" in schema and len(schema) > 1:
        # OpenAPI 3.0 ignores the keys beside a $ref.
        schema["allOf"] = [{"$ref": schema.pop("$ref")}]
    if schema.get("additionalProperties") is False:
        # kubectl would print the type as a map.
        del schema["additionalProperties"]
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            schema[key] = _for_kubectl(schema[key])
    if fields := schema.get("properties"):
        schema["properties"] = {key: _for_kubectl(field) for key, field in fields.items()}
    return schema


def _paths(model: type[Resource]) -> Document:
    kind = model.kind
    namespace = "{namespace}" if kind.namespaced else ""
    one = kind.path("{name}", namespace)
    routes = {
        kind.path(): ({"list": "get"}, verbs(model)),
        kind.path(namespace=namespace): (_COLLECTION_METHODS, verbs(model)),
        one: (_OBJECT_METHODS, verbs(model)),
        f"{one}/status": (_OBJECT_METHODS, verbs(model, "status")),
    }
    return {
        path: {
            "parameters": [
                {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
                for name in ("namespace", "name")
                if f"{{{name}}}" in path
            ],
            **{methods[verb]: _operation(model, verb) for verb in methods if verb in allowed},
        }
        for path, (methods, allowed) in routes.items()
        if allowed
    }


def _operation(model: type[Resource], verb: str) -> Document:
    reference = {"$ref": _SCHEMAS + model.__name__}
    listing = {"type": "object", "properties": {"items": {"type": "array", "items": reference}}}
    content = {wire.JSON: {"schema": listing if verb == "list" else reference}}
    code = "201" if verb == "create" else "200"
    operation: Document = {
        "x-kubernetes-group-version-kind": _gvk(model.kind),
        "parameters": [
            {"name": name, "in": "query", "schema": {"type": type_}}
            for name, type_ in _PARAMETERS[verb].items()
        ],
        "responses": {code: {"description": "OK", "content": content}},
    }
    if verb in ("create", "update"):
        bodies = {media: {"schema": reference} for media in (wire.JSON, wire.YAML)}
        operation["requestBody"] = {"required": True, "content": bodies}
    elif verb == "patch":
        bodies = {media: {"schema": {}} for media in PATCH_TYPES}
        operation["requestBody"] = {"required": True, "content": bodies}
    return operation


def _gvk(kind: Kind) -> Document:
    return {"group": kind.group, "version": kind.version, "kind": kind.name}
