"""Sends the hub's large responses in chunks, and disconnects clients that stop reading.

The next chunk is written only when the client has read the last, so a slow client holds little
memory. Between chunks, other requests get the event loop.
"""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing, contextmanager

import structlog
from aiohttp import web

from federation.api import wire
from federation.errors import ApiError
from federation.fairness import pause_if_due

CHUNK_BYTES = 64 * 1024

_WRITE_TIMEOUT = 15

log = structlog.get_logger()


async def write(response: web.StreamResponse, content: bytes) -> None:
    """Raises `TimeoutError` if the client stops reading."""
    for start in range(0, len(content), CHUNK_BYTES):
        async with asyncio.timeout(_WRITE_TIMEOUT):
            await response.write(content[start : start + CHUNK_BYTES])
        await pause_if_due()


@contextmanager
def dropping_slow_reader(request: web.Request) -> Iterator[None]:
    try:
        yield
    except (TimeoutError, ConnectionError) as error:
        log.debug("dropping a client that is slow or gone", error=repr(error))
        abort(request)


def abort(request: web.Request) -> None:
    if request.transport:
        request.transport.abort()


async def streamed(
    request: web.Request, chunks: AsyncGenerator[bytes, None], content_type: str
) -> web.StreamResponse:
    """Send a response whose chunks are each produced only when the one before has been read."""
    response = web.StreamResponse(headers={"Content-Type": content_type})
    async with aclosing(chunks):
        first = await anext(chunks)  # A failure up to here can still be answered with a Status.
        with dropping_slow_reader(request):
            await response.prepare(request)
            await write(response, first)
            try:
                async for chunk in chunks:
                    await write(response, chunk)
            except ApiError as error:
                log.warning("cannot finish an answer", path=request.path, error=str(error))
                abort(request)
    return response


async def finish_response(request: web.Request, response: web.StreamResponse) -> web.StreamResponse:
    """Convert a handler's response to YAML if that was asked for. Send it now if it is large."""
    if not (isinstance(response, web.Response) and isinstance(body := response.body, bytes)):
        return response
    if response.content_type == wire.JSON and wire.wants_yaml(request):
        response.body = body = await wire.as_yaml(request, body)
        response.content_type, response.charset = wire.YAML, "utf-8"
    if len(body) <= CHUNK_BYTES or request.method == "HEAD":
        return response
    headers: Mapping[str, str] = {**response.headers, "Content-Length": str(len(body))}
    response = web.StreamResponse(status=response.status, headers=headers)
    with dropping_slow_reader(request):
        await response.prepare(request)
        await write(response, body)
    return response
