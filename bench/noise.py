"""The heaviest requests that one user can send within the limits, ignoring `Retry-After`."""

import asyncio
import itertools
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace

import aiohttp
import orjson
import yaml
from yarl import URL

from bench import shapes
from federation.api import wire
from federation.api.callers import MAX_REQUESTS, MAX_WATCHES
from federation.api.storage import BYTES_FOR_A_VALUE, MAX_BYTES
from federation.kinds.revision import NamespacedRevision
from federation.model.base import Document
from tenants.kinds import sizes
from tenants.kinds.tenant import Tenant
from testbed.api import Api
from workloads.kinds import sizes as workload_sizes
from workloads.kinds.workload import Workload

_SECONDS = 8
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_TENANT = Tenant.kind.path(shapes.TENANT)
_WORKLOADS = Workload.kind.path(namespace=shapes.TENANT)
_REVISIONS = NamespacedRevision.kind.path(namespace=shapes.TENANT)
_TABLE = f"{wire.JSON};as=Table;v=v1;g=meta.k8s.io"


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    body: bytes | None = None
    headers: dict[str, str] = field(default_factory=dict)


def _sending(method: str, path: str, document: object, media_type: str = wire.JSON) -> Request:
    is_yaml = media_type == wire.YAML
    body = yaml.dump(document, Dumper=yaml.CSafeDumper).encode() if is_yaml else None
    return Request(method, path, body or orjson.dumps(document), {"Content-Type": media_type})


def _creations(document: Document, prefix: str, count: int) -> list[Request]:
    request = _sending("POST", _WORKLOADS, document)
    names = (f"{prefix}-{index}".encode() for index in range(count))
    body = request.body or b""
    return [replace(request, body=body.replace(shapes.NAME.encode(), name)) for name in names]


def _densest() -> Document:
    """As many values and as much patching as are allowed, on every cluster."""
    document = shapes.with_patches(5, variables=1630)
    document["spec"]["placement"] = {"strategy": "Duplicated"}
    return document


class NoisyUser:
    """Each scenario prepares its requests, and returns what sends them."""

    def __init__(self, api: Api, session: aiohttp.ClientSession) -> None:
        self.answers: Counter[int] = Counter()
        self._api = api
        self._session = session

    def large_bodies(self) -> Awaitable[None]:
        bodies = (["x"] * 250_000, [{"a": 1}] * 5900, [{"a": "é" * 30}] * 5900)
        types = (wire.YAML, wire.JSON)
        return self._repeat(
            [
                _sending("POST", _REVIEWS, {"spec": body}, type_)
                for body in bodies
                for type_ in types
            ]
        )

    def members(self) -> Awaitable[None]:
        counts = {"a": sizes.MAX_MEMBERS, "b": sizes.MAX_MEMBERS, "c": 4000}
        specs = [shapes.with_members(count, prefix) for prefix, count in counts.items()]
        return self._repeat([_sending("PATCH", _TENANT, spec, wire.MERGE_PATCH) for spec in specs])

    def mistakes(self) -> Awaitable[None]:
        """Every item of a long list is wrong, and each is an error for the validator to make."""
        pod: Document = {"containers": [{}] * 4900}
        documents = [
            shapes.workload(shapes.deployment() | {"spec": {"template": {"spec": pod}}}),
            shapes.workload(shapes.deployment(), placement={"tolerations": [{"kez": 1}] * 590}),
        ]
        members = {"spec": {"members": [{"rolle": 1}] * 1000, "overrides": [{"limit": 1}] * 4900}}
        requests = [_sending("POST", "/explain", document) for document in documents]
        return self._repeat([*requests, _sending("PATCH", _TENANT, members, wire.MERGE_PATCH)])

    def explanations(self) -> Awaitable[None]:
        documents = [shape.make(shape.most) for shape in shapes.SHAPES.values()]
        documents.append(_densest())
        workloads = [document for document in documents if document.get("kind") == "Workload"]
        return self._repeat([_sending("POST", "/explain", document) for document in workloads])

    def contested_applies(self) -> Awaitable[None]:
        """Several managers take one object's fields from each other, and lose races."""
        path, requests = f"{_WORKLOADS}/{shapes.NAME}?force=true&fieldManager=", []
        for manager in range(1, 5):
            document = shapes.with_labels(200)
            weights = {f"member-{index}": manager for index in range(1150)}
            document["spec"]["placement"] = {"weights": weights}
            requests.append(_sending("PATCH", f"{path}{manager}", document, wire.APPLY_PATCH))
        return self._repeat(requests)

    def dense_workloads(self) -> Awaitable[None]:
        """These take half of the tenant's storage on the hub, and the next scenario the rest."""
        count = MAX_BYTES // (2 * workload_sizes.MAX_WORKLOAD_VALUES * BYTES_FOR_A_VALUE)
        return self._send(_creations(_densest(), "dense", count))

    def large_workloads(self) -> Awaitable[None]:
        return self._send(_creations(shapes.with_text(250_000), "large", 100))

    def lists(self) -> Awaitable[None]:
        selector = ",".join(f"!l{index}" for index in range(500))
        paths = [_WORKLOADS, _REVISIONS, f"{_WORKLOADS}?labelSelector={selector}"]
        accepted = (wire.JSON, wire.YAML, _TABLE)
        requests = [
            Request("GET", path, None, {"Accept": type_}) for path in paths for type_ in accepted
        ]
        return self._repeat([*requests, Request("GET", "/usage?from=2000-01-01&by=day,namespace")])

    async def stalled_connections(self) -> None:
        """Lists and watches that are never read, and bodies that never end."""
        url, tls = URL(self._api.server), self._api.connection.tls()
        head = f"HTTP/1.1\r\nHost: hub\r\nAuthorization: Bearer {self._api.token}\r\n"
        unfinished = f"POST /explain {head}Content-Length: 1000000\r\n\r\n{'x' * 999_999}"
        requests = [f"GET {_WORKLOADS}?watch=true {head}\r\n"] * MAX_WATCHES
        requests += [
            f"GET {_WORKLOADS} {head}\r\n",
            f"GET {_REVISIONS} {head}\r\n",
            unfinished,
        ] * 75
        writers = []
        for request in requests:
            _, writer = await asyncio.open_connection(url.host, url.port, ssl=tls)
            writer.write(request.encode())
            writers.append(writer)
        await asyncio.sleep(_SECONDS)
        for writer in writers:
            writer.transport.abort()

    def small_requests(self) -> Awaitable[None]:
        return self._repeat([Request("GET", _TENANT)], clients=200)

    async def _repeat(self, requests: list[Request], clients: int = MAX_REQUESTS) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS):
                await self._send(itertools.cycle(requests), clients)

    async def _send(self, requests: Iterable[Request], clients: int = MAX_REQUESTS) -> None:
        async def client() -> None:
            for request in pending:
                async with self._session.request(
                    request.method, request.path, data=request.body, headers=request.headers
                ) as response:
                    self.answers[response.status] += 1
                    async for _ in response.content.iter_any():
                        pass

        pending = iter(requests)
        async with asyncio.TaskGroup() as tasks:
            for _ in range(clients):
                tasks.create_task(client())


SCENARIOS: dict[str, Callable[[NoisyUser], Awaitable[None]]] = {
    "Bodies of up to 1 MiB, with no role": NoisyUser.large_bodies,
    "Replacing 1,000 and 4,000 members": NoisyUser.members,
    "Objects with thousands of mistakes": NoisyUser.mistakes,
    "`/explain` at each limit": NoisyUser.explanations,
    "Contested applies of 1,350 fields": NoisyUser.contested_applies,
    "Workloads of 5,000 values": NoisyUser.dense_workloads,
    "Workloads of 250 kB, until the tenant is full": NoisyUser.large_workloads,
    "Lists of all that in JSON, YAML and tables": NoisyUser.lists,
    "Unread lists and watches, and unfinished bodies": NoisyUser.stalled_connections,
    "Small requests on 200 connections": NoisyUser.small_requests,
}


@asynccontextmanager
async def session_of(api: Api) -> AsyncIterator[aiohttp.ClientSession]:
    connector = aiohttp.TCPConnector(ssl=api.connection.tls(), limit=0)
    headers = dict(api.connection.headers)
    async with aiohttp.ClientSession(api.server, connector=connector, headers=headers) as session:
        yield session
