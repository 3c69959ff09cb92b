"""A member worker's client for the node agents, which isolate pods on their nodes.

An order (`NodeOrder`) tells an agent to throttle, cut off, pause or kill one pod, or to undo that.
A hold is the agent's statement that such an order is in force.

Each agent announces its address and the orders that it has in force on a Lease. The worker keeps a
CA in a Secret of the member, issues the agents' certificate from it, and calls them over gRPC with
mutual TLS. It writes the Secrets of the CA and of that certificate only once the first agent has
announced itself.
"""

import base64
from collections.abc import Iterator
from functools import partial

import grpc
import structlog
from cryptography import x509

from federation.certificates import is_past_two_thirds
from federation.errors import TenantryError
from federation.model.base import Document
from federation.model.clock import now
from federation.model.names import HUB_NAMESPACE
from federation.model.paths import lookup
from federation.pki import KeyPair
from governance.node import protocol
from governance.node.protocol import Announcement, NodeOrder, NodeResponse, OrderRefused
from sync.kube.authority import stored_authority
from sync.kube.informer import WatchSpec
from sync.kube.objects import LEASE, MANAGED_BY, SECRET, name_of
from sync.runtime.member import Member

_LEASES = WatchSpec(LEASE, HUB_NAMESPACE, {"labelSelector": protocol.LABEL})
_TIMEOUT_SECONDS = 5
_CHANNEL_OPTIONS = (
    ("grpc.ssl_target_name_override", protocol.AGENT),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
)

log = structlog.get_logger()


class NodeAgents:
    def __init__(self, member: Member) -> None:
        self.leases = member.watch(_LEASES)
        self._client = member.client
        self._credentials: grpc.ChannelCredentials | None = None

    def __iter__(self) -> Iterator[tuple[str, Announcement]]:
        for lease in self.leases:
            if announcement := announcement_on(lease):
                yield node_of(lease), announcement

    def isolated_pods(self) -> set[str]:
        """The UIDs of the pods on which some agent has an order in force."""
        return {hold.pod for _, agent in self for hold in agent.holds if hold.deadline > now()}

    def on(self, node: str) -> Announcement | None:
        self.leases.require_synced()
        return announcement_on(self.leases.get(protocol.LEASE_PREFIX + node, HUB_NAMESPACE))

    async def issue_certificates(self) -> grpc.ChannelCredentials:
        """Issue the worker's certificate, and the agents' if it is missing or due for renewal.

        The agents never get the CA's key, so one node cannot give orders to another.
        """
        authority = await stored_authority(self._client, protocol.AUTHORITY_SECRET)
        path = SECRET.path(protocol.AGENT_SECRET, HUB_NAMESPACE)
        if not _has_valid_certificate(await self._client.find(path), authority):
            pair = authority.issue(protocol.AGENT, [protocol.AGENT])
            files = {
                "ca.crt": authority.certificate_pem,
                "tls.crt": pair.certificate_pem,
                "tls.key": pair.key_pem,
            }
            data = {name: base64.b64encode(content).decode() for name, content in files.items()}
            metadata = {"name": protocol.AGENT_SECRET, "labels": MANAGED_BY}
            await self._client.apply(path, SECRET.new(metadata, data=data))
        worker = authority.issue(protocol.CALLER)
        self._credentials = grpc.ssl_channel_credentials(
            authority.certificate_pem, worker.key_pem, worker.certificate_pem
        )
        return self._credentials

    async def send(self, node: str, order: NodeOrder) -> NodeResponse:
        if (agent := self.on(node)) is None:
            raise agent_missing(node)
        credentials = self._credentials or await self.issue_certificates()
        async with grpc.aio.secure_channel(agent.address, credentials, _CHANNEL_OPTIONS) as channel:
            call: grpc.aio.UnaryUnaryMultiCallable[NodeOrder, NodeResponse] = channel.unary_unary(
                f"/{protocol.SERVICE}/{protocol.METHOD}",
                protocol.encode,
                partial(NodeResponse.model_validate_json, extra="ignore"),
            )
            try:
                return await call(order, timeout=_TIMEOUT_SECONDS)
            except grpc.aio.AioRpcError as error:
                raise _call_error(error, node, agent.address) from None


def _call_error(error: grpc.aio.AioRpcError, node: str, address: str) -> TenantryError:
    """An agent of an earlier release sends no reason, so the error's class provides one."""
    reason = str((error.trailing_metadata() or {}).get(protocol.REASON_METADATA) or "")
    if error.code() is grpc.StatusCode.FAILED_PRECONDITION:
        return OrderRefused(f"{node} refuses: {error.details()}", reason=reason, subject=node)
    if error.code() is grpc.StatusCode.ABORTED:
        message = f"the agent of {node} failed: {error.details()}"
        return protocol.EnforcementFailed(message, reason=reason, subject=node)
    message = f"the agent of {node} cannot be reached at {address}: {error.details()}"
    return TenantryError(message, reason="NodeAgentUnreachable", subject=node)


def agent_missing(node: str) -> TenantryError:
    message = f"{node} has no node agent; install it with nodeAgent.enabled"
    return TenantryError(message, reason="NodeAgentMissing", subject=node)


def node_of(lease: Document) -> str:
    return name_of(lease).removeprefix(protocol.LEASE_PREFIX)


def agent_started(old: Document | None, new: Document | None) -> bool:
    """Whether this change of a Lease is the first announcement of a new agent process."""
    before, after = announcement_on(old), announcement_on(new)
    return after is not None and (before is None or before.run != after.run)


def announcement_on(lease: Document | None) -> Announcement | None:
    text = lookup(lease, ("metadata", "annotations", protocol.LABEL))
    try:
        return Announcement.model_validate_json(text, extra="ignore") if text else None
    except ValueError as error:
        log.warning("a node agent's Lease cannot be read", error=str(error))
        return None


def _has_valid_certificate(secret: Document | None, authority: KeyPair) -> bool:
    files = protocol.files_in(secret or {})
    if files.get("ca.crt") != authority.certificate_pem or "tls.crt" not in files:
        return False
    return not is_past_two_thirds(x509.load_pem_x509_certificate(files["tls.crt"]))
