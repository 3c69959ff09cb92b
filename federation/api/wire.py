"""Reads the body and the query parameters of a request to the hub, and builds JSON responses.

A body is limited in size and in how long it may take to arrive. A large one is parsed in a child
process, so that it does not stall the event loop.
"""

import asyncio
import zlib
from collections.abc import Collection
from typing import Any

import orjson
from aiohttp import web

from federation.api import protobuf
from federation.api.callers import Caller
from federation.api.conversion import Job, convert
from federation.api.converter import Converter, is_small
from federation.auth.identity import Identity
from federation.errors import BadRequest, RequestTimeout, TooLarge, UnsupportedMediaType, quoted
from federation.fairness import pause_if_due

MAX_BODY_BYTES = 1024 * 1024

IDENTITY = web.RequestKey("identity", Identity)
CALLER = web.RequestKey("caller", Caller)
CONVERTER = web.AppKey("converter", Converter)

_BODY_TIMEOUT = 30
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32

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
    limit, received = request[CALLER].max_body_bytes or MAX_BODY_BYTES, bytearray()
    _check_length(request.content_length or 0, limit)
    try:
        async with asyncio.timeout(_BODY_TIMEOUT):
            async for chunk in request.content.iter_any():
                received += chunk
                _check_length(len(received), limit)
    except TimeoutError:
        problem = f"the request body did not arrive within the limit of {_BODY_TIMEOUT} s"
        raise RequestTimeout(problem) from None
    except web.RequestPayloadError as error:
        raise BadRequest("the request body cannot be decoded") from error
    encoding = request.headers.get("Content-Encoding", "identity").lower()
    return bytes(received) if encoding == "identity" else _inflated(received, encoding, limit)


def _inflated(compressed: bytearray, encoding: str, limit: int) -> bytes:
    """Decompress here, since aiohttp would also decompress the whole body of a refused request."""
    if encoding not in ("gzip", "deflate"):
        raise UnsupportedMediaType(f"Content-Encoding: cannot read {quoted(encoding)}; use gzip")
    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        inflated = inflater.decompress(compressed, limit + 1)
    except zlib.error as error:
        raise BadRequest(f"the request body cannot be decoded as {encoding}") from error
    _check_length(len(inflated), limit)
    if not inflater.eof or inflater.unused_data:
        raise BadRequest(f"the request body cannot be decoded as one {encoding} stream")
    return inflated


def _check_length(length: int, limit: int) -> None:
    if length > limit:
        size = "1 MiB" if limit == MAX_BODY_BYTES else f"{limit // 1024} KiB"
        raise TooLarge(f"the request body is larger than the limit of {size}")


async def documents(request: web.Request) -> list[Any]:
    """The documents in the body: one in JSON, or any number in YAML."""
    raw, max_values = await body(request), request[CALLER].max_body_values
    if not raw.strip():
        return []
    if request.content_type == protobuf.MEDIA_TYPE:
        return [protobuf.document(raw)]
    if request.content_type not in (*_JSON_TYPES, *_YAML_TYPES):
        found = quoted(request.content_type)
        raise UnsupportedMediaType(f"cannot read {found}; send {JSON} or {YAML}")
    is_json = request.content_type in _JSON_TYPES
    job = Job(action="parse-json" if is_json else "parse-yaml", max_values=max_values)
    parsed: list[Any] = orjson.loads(await _converted(request, job, raw))
    await pause_if_due()
    return parsed


def wants_yaml(request: web.Request) -> bool:
    return request.headers.get("Accept", "").startswith(YAML)


async def as_yaml(request: web.Request, encoded_json: bytes) -> bytes:
    return await _converted(request, Job(action="write-yaml", max_values=None), encoded_json)


async def _converted(request: web.Request, job: Job, content: bytes) -> bytes:
    if is_small(job, content):
        return convert(job, content)
    async with request[CALLER].converter_lock:
        return await request.app[CONVERTER].run(job, content)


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
    """Answer with a document, or with JSON that is already encoded.

    The server turns it into YAML if that was asked for.
    """
    body = content if isinstance(content, bytes) else orjson.dumps(content)
    return web.Response(body=body, status=status, content_type=JSON)
