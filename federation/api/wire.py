"""Reading a request's body and query, and writing a response."""

from collections.abc import Collection
from typing import Any

import orjson
import yaml
from aiohttp import web

from federation.api import protobuf
from federation.auth.identity import Identity
from federation.errors import BadRequest, TooLarge, UnsupportedMediaType, quoted
from federation.model.parsing import parse_json, parse_yaml

MAX_BODY_BYTES = 1024 * 1024

IDENTITY = web.RequestKey("identity", Identity)

JSON = "application/json"
YAML = "application/yaml"
MERGE_PATCH = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"

_JSON_TYPES = (JSON, MERGE_PATCH, JSON_PATCH)
# The last two are what curl and aiohttp assume when the user names no type.
_YAML_TYPES = (
    YAML,
    APPLY_PATCH,
    "application/x-yaml",
    "text/yaml",
    "application/x-www-form-urlencoded",
    "application/octet-stream",
)


async def body(request: web.Request) -> bytes:
    try:
        return await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise TooLarge("the request body is larger than the limit of 1 MiB") from None
    except web.RequestPayloadError as error:
        raise BadRequest("the request body cannot be decoded") from error


async def documents(request: web.Request) -> list[Any]:
    """The documents in the body: one in JSON, or any number in YAML."""
    raw = await body(request)
    if not raw.strip():
        return []
    if request.content_type in _JSON_TYPES:
        return [parse_json(raw)]
    if request.content_type in _YAML_TYPES:
        return parse_yaml(raw)
    if request.content_type == protobuf.MEDIA_TYPE:
        return [protobuf.document(raw)]
    raise UnsupportedMediaType(f"cannot read {quoted(request.content_type)}; send {JSON} or {YAML}")


async def document(request: web.Request) -> Any:
    found = await documents(request)
    if len(found) != 1:
        raise BadRequest(f"the body must hold one document, but holds {len(found)}")
    return found[0]


def choice(request: web.Request, name: str, allowed: Collection[str]) -> str:
    """A query parameter that is empty or one of a few words."""
    value = request.query.get(name, "")
    if value and value not in allowed:
        raise BadRequest(f"{name}: {quoted(value)} is not supported; use {' or '.join(allowed)}")
    return value


def flag(request: web.Request, name: str) -> bool | None:
    value = request.query.get(name, "")
    if value.lower() not in ("", "true", "1", "false", "0"):
        raise BadRequest(f"{name}: {quoted(value)} is neither true nor false")
    return value.lower() in ("true", "1") if value else None


def number(request: web.Request, name: str) -> int | None:
    value = request.query.get(name, "")
    if value and not (value.isascii() and value.isdigit() and len(value) <= 18):
        raise BadRequest(f"{name}: {quoted(value)} is not a whole number of 0 or more")
    return int(value) if value else None


def respond(request: web.Request, content: Any, status: int = 200) -> web.Response:
    """Answer with a document, or with JSON that is already encoded."""
    body = content if isinstance(content, bytes) else orjson.dumps(content)
    if request.headers.get("Accept", "").startswith(YAML):
        text = yaml.dump(orjson.loads(body), Dumper=yaml.CSafeDumper, allow_unicode=True)
        return web.Response(text=text, status=status, content_type=YAML)
    return web.Response(body=body, status=status, content_type=JSON)
