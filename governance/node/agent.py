"""The node agent's process, which runs on each node of a member and isolates pods there.

An order (`NodeOrder`) tells the agent to throttle, cut off, pause or kill one pod until a deadline.
The enforcer carries orders out, and keeps them in a journal on the node's disk.

The agent announces its address and its orders in force on a Lease. The cluster's worker sees the
Lease, puts a certificate into a Secret, and then sends orders over gRPC. The enforcer starts before
all of that, so the orders in the journal expire on time even if the API server cannot be reached.
"""

import asyncio
import secrets
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
import structlog
from tenacity import retry, retry_if_exception_type, wait_fixed

from federation.errors import TenantryError
from federation.model.base import Document
from federation.model.names import HUB_NAMESPACE
from federation.runtime.files import exclusive
from federation.runtime.tasks import running
from governance.node import protocol
from governance.node.cgroups import Cgroup
from governance.node.enforcer import Enforcer
from governance.node.journal import Journal
from governance.node.pods import NodePods
from governance.node.protocol import Announcement, NodeOrder, NodeResponse, OrderRefused
from sync.kube.client import Client
from sync.kube.errors import RemoteError
from sync.kube.informer import Informer, WatchSpec
from sync.kube.objects import LEASE, MANAGED_BY, NODE, SECRET, name_of

_ANNOUNCEMENT_SECONDS = 15
_CERTIFICATE_SECRET = WatchSpec(SECRET, HUB_NAMESPACE, names=[protocol.AGENT_SECRET])

log = structlog.get_logger()

_with_retries = retry(
    retry=retry_if_exception_type(RemoteError),
    wait=wait_fixed(2),
    before_sleep=lambda attempt: log.warning(
        "cannot use the API server", error=str(attempt.outcome and attempt.outcome.exception())
    ),
)


@dataclass(frozen=True)
class NodeSettings:
    node: str
    port: int
    state: Path
    cgroups: Path
    plain_runtimes: Collection[str]


class NodeAgent:
    def __init__(self, client: Client, settings: NodeSettings) -> None:
        self._client = client
        self._settings = settings
        self._pods = NodePods(client, settings.node, settings.plain_runtimes)
        self._secret = Informer(client, _CERTIFICATE_SECRET)

    async def run(self) -> None:
        with exclusive(self._settings.state):
            journal = Journal(self._settings.state)
            self._enforcer = Enforcer(Cgroup(self._settings.cgroups), journal, self._pods)
            async with running(
                enforcer=self._enforcer.controller.run(),
                pods=self._pods.pods.run(),
                namespaces=self._pods.namespaces.run(),
                secret=self._secret.run(),
            ):
                address = _address(await self._node(), self._settings.port)
                async with running(server=self._serve(address)):
                    await self._announce(address, journal)

    async def _node(self) -> Document:
        return await _with_retries(self._client.get)(NODE.path(self._settings.node))

    async def _announce(self, address: str, journal: Journal) -> None:
        """Write the Lease on each change. Also repeat it, since it is deleted with the Node."""
        run, last, due = secrets.token_hex(8), None, 0.0
        runtimes = sorted(self._settings.plain_runtimes)
        while True:
            self._enforcer.changed.clear()
            current = Announcement(
                address=address, run=run, plain_runtimes=runtimes, holds=journal.in_force()
            )
            if current != last or time.monotonic() >= due:
                lease = _lease(await self._node(), current)
                await _with_retries(self._client.apply)(LEASE.path_of(lease), lease)
                last, due = current, time.monotonic() + _ANNOUNCEMENT_SECONDS
            with suppress(TimeoutError):
                async with asyncio.timeout(due - time.monotonic()):
                    await self._enforcer.changed.wait()

    async def _serve(self, address: str) -> None:
        """Serve once the Secret exists, and restart the server whenever the Secret changes."""
        changed = asyncio.Event()
        with self._secret.changes.subscribed(lambda *_: changed.set()):
            while True:
                changed.clear()
                secret = self._secret.get(protocol.AGENT_SECRET, HUB_NAMESPACE)
                server = await self._start_server(address, secret) if secret else None
                try:
                    await changed.wait()
                finally:
                    if server:
                        await server.stop(grace=5)

    async def _start_server(self, address: str, secret: Document) -> grpc.aio.Server:
        files = protocol.files_in(secret)
        credentials = grpc.ssl_server_credentials(
            [(files["tls.key"], files["tls.crt"])], files["ca.crt"], require_client_auth=True
        )
        method: Any = grpc.unary_unary_rpc_method_handler(
            self._enforce, NodeOrder.model_validate_json, protocol.encode
        )
        service = grpc.method_handlers_generic_handler(protocol.SERVICE, {protocol.METHOD: method})
        server = grpc.aio.server(handlers=[service], options=[("grpc.so_reuseport", 0)])
        try:
            server.add_secure_port(address, credentials)
        except RuntimeError:
            raise TenantryError(f"cannot listen on {address}; is the port in use?") from None
        await server.start()
        log.info("serving", address=address)
        return server

    async def _enforce(
        self, order: NodeOrder, context: grpc.aio.ServicerContext[Any, Any]
    ) -> NodeResponse:
        if [*context.auth_context().get("x509_common_name", ())] != [protocol.CALLER.encode()]:
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, "only the worker gives orders")
        try:
            # A caller that hangs up must not leave a pod half changed.
            return await asyncio.shield(self._enforcer.enforce(order))
        except (TenantryError, OSError) as error:
            is_refused = isinstance(error, OrderRefused)
            code = grpc.StatusCode.FAILED_PRECONDITION if is_refused else grpc.StatusCode.ABORTED
            reason = (protocol.REASON_METADATA, protocol.reason_of(error))
            await context.abort(code, str(error), (reason,))


def _lease(node: Document, announcement: Announcement) -> Document:
    name, uid = name_of(node), node["metadata"]["uid"]
    metadata = {
        "name": protocol.LEASE_PREFIX + name,
        "namespace": HUB_NAMESPACE,
        "labels": MANAGED_BY | {protocol.LABEL: "true"},
        "annotations": {protocol.LABEL: protocol.encode(announcement).decode()},
        "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid}],
    }
    return LEASE.new(metadata)


def _address(node: Document, port: int) -> str:
    for entry in node["status"].get("addresses", ()):
        if entry["type"] == "InternalIP":
            host = entry["address"]
            return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    raise TenantryError(f"the node {node['metadata']['name']} has no InternalIP")
