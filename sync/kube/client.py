"""An HTTP client for a Kubernetes API server, or for the hub. Objects are plain dictionaries.

The hub (Tenantry's control plane) serves a Kubernetes-style API, so member workers, agents and the
CLI all use this one client. A refusal is raised as `StatusError`, and no answer as `Unreachable`.
"""

import asyncio
import os
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from copy import copy
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Self

import aiohttp
import orjson
from aiohttp_socks import ProxyConnectionError, ProxyConnector, ProxyError, ProxyTimeoutError
from yarl import URL

from federation.errors import shortened
from federation.kinds.cluster import Cluster, as_pem
from federation.model.base import Document
from sync.kube.errors import StatusError, Unreachable, ignoring_status
from sync.kube.objects import FIELD_MANAGER

_TIMEOUT = 30.0
_CONNECT_TIMEOUT = 5.0
_DOWNLOAD_TIMEOUT = 600.0
_PAGE_SIZE = 500
_MAX_EVENT_BYTES = 8 * 1024 * 1024
_MAX_BATCH_BYTES = 2 * 1024 * 1024 * 1024
"""The longest line that `lines` takes. The hub streams changes to a pull agent as JSON lines, and
the first holds every object that the agent may see, which can be as much as etcd holds."""
_LARGE_BODY_BYTES = 48 * 1024
_LARGE_BODIES_IN_FLIGHT = 3
_MAX_THROTTLED_RETRIES = 3
_MAX_TLS_CONTEXTS = 4096
_TRANSPORT_ERRORS = (
    aiohttp.ClientError,
    TimeoutError,
    orjson.JSONDecodeError,
    ProxyConnectionError,
    ProxyError,
    ProxyTimeoutError,
)


@dataclass(frozen=True)
class Connection:
    """Where a server is, how to trust it, and who we are to it."""

    server: str
    ca: str | None = None
    insecure: bool = False
    server_name: str | None = None
    proxy: str | None = field(default=None, repr=False)
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    client_certificate: tuple[str, str] | None = None
    """The files of a certificate and its key. Only ever from a local kubeconfig."""

    @classmethod
    def to(cls, cluster: Cluster) -> Self:
        spec = cluster.spec
        proxy = spec.proxy_url
        if proxy and spec.proxy_login:
            user, _, password = spec.proxy_login.partition(":")
            proxy = str(URL(proxy).with_user(user).with_password(password))
        return cls(
            server=spec.endpoint,
            ca=as_pem(spec.ca_bundle) if spec.ca_bundle else None,
            insecure=spec.insecure_skip_tls_verify,
            server_name=spec.tls_server_name,
            proxy=proxy,
            headers=bearer(cluster.token),
        )

    def tls(self) -> ssl.SSLContext:
        """The context is shared by all connections with these settings. Do not change it."""
        files = self.client_certificate
        try:
            written_at = tuple(Path(file).stat().st_mtime_ns for file in files or ())
            return _tls_context(self.ca, self.insecure, files, written_at)
        except (OSError, TypeError) as error:
            problem = f"the certificates for {self.server} are unusable: {error}"
            raise Unreachable(problem) from error


@lru_cache(maxsize=_MAX_TLS_CONTEXTS)
def _tls_context(
    ca: str | None,
    insecure: bool,
    client_certificate: tuple[str, str] | None,
    _written_at: tuple[int, ...],
) -> ssl.SSLContext:
    """Cached, because loading CAs blocks the event loop, and every retry makes a new client.

    `_written_at` is part of the cache's key, so that a rotated client certificate is read again.
    """
    context = ssl.create_default_context(cadata=ca)
    if client_certificate:
        context.load_cert_chain(*client_certificate)
    # Trust what kubectl trusts: any certificate in the bundle, however it was made.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


@dataclass(frozen=True)
class DryRunResult:
    """The object, the refusal and the warnings with which a server answered a dry run."""

    result: Document
    refusal: StatusError | None
    warnings: list[str]


def bearer(token: str) -> tuple[tuple[str, str], ...]:
    return (("Authorization", f"Bearer {token}"),)


class Client:
    """Each client has its own connection pool, so that a slow server delays no other."""

    def __init__(self, connection: Connection, timeout: float = _TIMEOUT) -> None:
        self.server = connection.server.rstrip("/")
        self.connection = connection
        self._timeout = timeout
        self._large_bodies = asyncio.Semaphore(_LARGE_BODIES_IN_FLIGHT)
        self._headers: tuple[tuple[str, str], ...] = ()
        self._http_proxy = connection.proxy
        connector: Callable[..., aiohttp.TCPConnector] = aiohttp.TCPConnector
        if connection.proxy and connection.proxy.startswith("socks5:"):
            connector, self._http_proxy = partial(ProxyConnector.from_url, connection.proxy), None
        self._session = aiohttp.ClientSession(
            connector=connector(ssl=connection.tls(), limit=0, keepalive_timeout=60),
            headers=[("User-Agent", "tenantry"), *connection.headers],
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    def sign_in(self, connection: Connection) -> None:
        """Use this connection's token from now on, without closing the open connections."""
        self._session.headers.update(connection.headers)

    def impersonating(self, user: str) -> Self:
        """A client that impersonates this user, and shares our connections."""
        return self.with_headers((("Impersonate-User", user),))

    def with_headers(self, headers: tuple[tuple[str, str], ...]) -> Self:
        client = copy(self)
        client._headers = headers
        return client

    async def get(self, path: str, query: Mapping[str, str] | None = None) -> Document:
        return await self.request("GET", path, query=query)

    async def find(self, path: str) -> Document | None:
        with ignoring_status(404):
            return await self.get(path)
        return None

    async def list(
        self,
        path: str,
        query: Mapping[str, str] | None = None,
        trim: Callable[[Document], Document] = lambda document: document,
    ) -> tuple[list[Document], str]:
        """Every object, read in pages, and the resource version to watch from."""
        items: list[Document] = []
        async for page in self.pages(path, query):
            items.extend(map(trim, page["items"]))
        return items, page["metadata"]["resourceVersion"]

    async def pages(
        self, path: str, query: Mapping[str, str] | None = None, size: int = _PAGE_SIZE
    ) -> AsyncIterator[Document]:
        page_query = {**(query or {}), "limit": str(size)}
        while True:
            page = await self.get(path, page_query)
            yield page | {"items": page.get("items") or []}  # Some servers leave out an empty list.
            if not page["metadata"].get("continue"):
                return
            page_query["continue"] = page["metadata"]["continue"]

    async def create(
        self, collection: str, document: Document, *, dry_run: bool = False
    ) -> Document:
        return await self.request("POST", collection, document, _dry_run(dry_run))

    async def apply(self, path: str, document: Document) -> Document:
        query = {"fieldManager": FIELD_MANAGER, "force": "true"}
        return await self.request("PATCH", path, document, query, "application/apply-patch+yaml")

    async def merge(self, path: str, patch: Document, *, dry_run: bool = False) -> Document:
        query = _dry_run(dry_run)
        return await self.request("PATCH", path, patch, query, "application/merge-patch+json")

    async def delete(self, path: str, uid: str) -> None:
        """Delete the object that has this UID. It is no error if that one is already gone."""
        options = {"preconditions": {"uid": uid}, "propagationPolicy": "Background"}
        try:
            await self.request("DELETE", path, options)
        except StatusError as error:
            if error.code != 404 and not (error.code == 409 and uid in str(error)):
                raise

    async def trial(
        self, method: str, path: str, body: Any = None, headers: Sequence[tuple[str, str]] = ()
    ) -> DryRunResult:
        """Make a dry run. A refusal is returned, not raised."""
        patch = method == "PATCH"
        sent = [("Content-Type", "application/merge-patch+json" if patch else "application/json")]
        data = None if body is None else orjson.dumps(body)
        async with self._open(
            method, path, _dry_run(True), self._timeout, data, [*sent, *headers], tolerated=500
        ) as response:
            answer = await response.read()
            warnings = [_warning(header) for header in response.headers.getall("Warning", ())]
            if response.status < 300:
                return DryRunResult(orjson.loads(answer), None, warnings)
            return DryRunResult({}, StatusError.from_response(response.status, answer), warnings)

    async def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        query: Mapping[str, str] | None = None,
        content_type: str = "application/json",
    ) -> Document:
        data = None if body is None else orjson.dumps(body)
        # A connection's TLS buffers grow to the size of its largest body, and never shrink.
        is_large = data is not None and len(data) > _LARGE_BODY_BYTES
        headers = [("Content-Type", content_type), *([("Connection", "close")] if is_large else [])]
        async with (
            self._large_bodies if is_large else nullcontext(),
            self._open(method, path, query, self._timeout, data, headers) as response,
        ):
            answer: Document = orjson.loads(await response.read())
            return answer

    @asynccontextmanager
    async def watch(
        self, path: str, query: Mapping[str, str], seconds: int
    ) -> AsyncIterator[AsyncIterator[Document]]:
        """Watch for this many seconds. A stream that lasts longer has been dropped, and fails."""
        query = {**query, "watch": "true", "timeoutSeconds": str(seconds)}
        async with self._open("GET", path, query, seconds + _CONNECT_TIMEOUT) as response:
            yield _events(response)

    def relayed(
        self,
        method: str,
        path: str,
        query: Mapping[str, str],
        body: bytes,
        headers: Sequence[tuple[str, str]],
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        """Forward another client's request with our credential. The answer may be a stream."""
        timeout = aiohttp.ClientTimeout(connect=_CONNECT_TIMEOUT)
        return self._open(method, path, query, timeout, body or None, headers, tolerated=600)

    async def download(self, path: str) -> bytes:
        async with self._open("GET", path, None, _DOWNLOAD_TIMEOUT) as response:
            return await response.read()

    async def lines(self, path: str, silence: float) -> AsyncGenerator[Document, None]:
        """An endless stream of JSON lines. It fails if nothing comes for `silence` seconds."""
        timeout = aiohttp.ClientTimeout(connect=_CONNECT_TIMEOUT, sock_read=silence)
        async with self._open("GET", path, None, timeout) as response:
            async for document in _json_lines(response, _MAX_BATCH_BYTES):
                yield document

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        timeout: float | aiohttp.ClientTimeout,
        data: bytes | None = None,
        headers: Sequence[tuple[str, str]] = (),
        tolerated: int = 300,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Send a request. A status code of `tolerated` or above is raised as a `StatusError`."""
        if not isinstance(timeout, aiohttp.ClientTimeout):
            timeout = aiohttp.ClientTimeout(total=timeout, connect=_CONNECT_TIMEOUT)
        try:
            for retries_left in range(_MAX_THROTTLED_RETRIES, -1, -1):
                async with self._session.request(
                    method,
                    URL(self.server + path),
                    params=query,
                    data=data,
                    headers=[*headers, *self._headers],
                    proxy=self._http_proxy,
                    server_hostname=self.connection.server_name,
                    allow_redirects=False,
                    timeout=timeout,
                ) as response:
                    if response.status < tolerated and response.status not in (401, 429):
                        yield response
                        return
                    if response.status != 429 or not retries_left:
                        raise StatusError.from_response(response.status, await response.read())
                await asyncio.sleep(1)
        except _TRANSPORT_ERRORS as error:
            raise Unreachable(f"cannot reach {self.server}: {_describe_failure(error)}") from error


def _warning(header: str) -> str:
    """The text of `299 - "text"`."""
    return header.partition('"')[2].removesuffix('"').replace('\\"', '"')


def _dry_run(wanted: bool) -> dict[str, str]:
    return {"dryRun": "All"} if wanted else {}


async def _json_lines(response: aiohttp.ClientResponse, max_bytes: int) -> AsyncIterator[Document]:
    unfinished = bytearray()
    async for chunk in response.content.iter_any():
        *line_ends, rest = chunk.split(b"\n")
        for end in line_ends:
            if line := unfinished + end:
                yield orjson.loads(line)
            unfinished.clear()
        unfinished += rest
        if len(unfinished) > max_bytes:
            raise aiohttp.ClientPayloadError(f"it sent a line of more than {max_bytes:,} bytes")


async def _events(response: aiohttp.ClientResponse) -> AsyncIterator[Document]:
    async for event in _json_lines(response, _MAX_EVENT_BYTES):
        if event["type"] == "ERROR":
            raise StatusError(event["object"])
        yield event


def _describe_failure(error: Exception) -> str:
    match error:
        case TimeoutError():
            return "no answer in time"
        case orjson.JSONDecodeError():
            return "the answer is not from a Kubernetes API server"
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered {error.status}"  # Its own text has the login in it.
        case aiohttp.ClientConnectorCertificateError():
            detail = getattr(error.certificate_error, "verify_message", error.certificate_error)
            return f"its certificate is not trusted ({detail})"
        case aiohttp.ClientSSLError() | aiohttp.ClientConnectorDNSError():
            return str(error.os_error)
        case OSError(errno=int(number)):
            return os.strerror(number).lower()
        case _:
            return shortened(" ".join(str(error).split()) or type(error).__name__, 200)
