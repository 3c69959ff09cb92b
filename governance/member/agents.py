"""The node agents of a member: finding them, giving them a certificate, and calling them."""

import base64
from collections.abc import Iterator
from functools import partial

import grpc
import structlog
from cryptography import x509

from federation.certificates import is_past_two_thirds
from federation.errors import TenantryError
from federation.model.base import Document
from federation.model.names import HUB_NAMESPACE
from federation.model.paths import lookup
from federation.pki import KeyPair
from governance.node import protocol
from governance.node.protocol import Announcement, NodeOrder, Outcome, Refusal
from sync.kube.authority import kept_authority
from sync.kube.informer import WatchSpec
from sync.kube.objects import LEASE, MANAGED_BY, SECRET, name_of
from sync.runtime.member import Member

_TIMEOUT = 5
_OPTIONS = (
    ("grpc.ssl_target_name_override", protocol.AGENT),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
)

log = structlog.get_logger()


class NodeAgents:
    """Nothing is written to a member that has none."""

    def __init__(self, member: Member) -> None:
        self.leases = member.watch(
            WatchSpec(LEASE, HUB_NAMESPACE, {"labelSelector": protocol.LABEL})
        )
        self._client = member.client
        self._credentials: grpc.ChannelCredentials | None = None

    def __iter__(self) -> Iterator[tuple[str, Announcement]]:
        for lease in self.leases:
            if announcement := announcement_on(lease):
                yield name_of(lease).removeprefix(protocol.LEASE_PREFIX), announcement

    def of(self, node: str) -> Announcement | None:
        self.leases.require_synced()
        return announcement_on(self.leases.get(protocol.LEASE_PREFIX + node, HUB_NAMESPACE))

    async def certify(self) -> grpc.ChannelCredentials:
        """The agents never get the CA's key, so that a node cannot give orders to another."""
        authority = await kept_authority(self._client, protocol.AUTHORITY_SECRET)
        path = SECRET.path(protocol.AGENT_SECRET, HUB_NAMESPACE)
        if not _is_good(await self._client.find(path), authority):
            pair = authority.issue(protocol.AGENT, [protocol.AGENT])
            files = {
                "ca.crt": authority.certificate_pem,
                "tls.crt": pair.certificate_pem,
                "tls.key": pair.key_pem,
            }
            data = {name: base64.b64encode(content).decode() for name, content in files.items()}
            metadata = {"name": protocol.AGENT_SECRET, "labels": MANAGED_BY}
            await self._client.apply(path, SECRET.new(metadata, data=data))
        own = authority.issue(protocol.CALLER)
        self._credentials = grpc.ssl_channel_credentials(
            authority.certificate_pem, own.key_pem, own.certificate_pem
        )
        return self._credentials

    async def send(self, node: str, order: NodeOrder) -> Outcome:
        if (agent := self.of(node)) is None:
            raise TenantryError(absence(node))
        credentials = self._credentials or await self.certify()
        async with grpc.aio.secure_channel(agent.address, credentials, _OPTIONS) as channel:
            call: grpc.aio.UnaryUnaryMultiCallable[NodeOrder, Outcome] = channel.unary_unary(
                f"/{protocol.SERVICE}/{protocol.METHOD}",
                protocol.encode,
                partial(Outcome.model_validate_json, extra="ignore"),
            )
            try:
                return await call(order, timeout=_TIMEOUT)
            except grpc.aio.AioRpcError as error:
                if error.code() is grpc.StatusCode.FAILED_PRECONDITION:
                    raise Refusal(f"{node} refuses: {error.details()}") from None
                is_its_word = error.code() is grpc.StatusCode.ABORTED
                cause = "failed" if is_its_word else f"cannot be reached at {agent.address}"
                raise TenantryError(f"the agent of {node} {cause}: {error.details()}") from None


def absence(node: str) -> str:
    return f"{node} has no node agent; install it with nodeAgent.enabled"


def announcement_on(lease: Document | None) -> Announcement | None:
    text = lookup(lease, ("metadata", "annotations", protocol.LABEL))
    try:
        return Announcement.model_validate_json(text, extra="ignore") if text else None
    except ValueError as error:
        log.warning("a node agent's Lease cannot be read", error=str(error))
        return None


def _is_good(secret: Document | None, authority: KeyPair) -> bool:
    files = {name: base64.b64decode(it) for name, it in (lookup(secret, ("data",)) or {}).items()}
    if files.get("ca.crt") != authority.certificate_pem or "tls.crt" not in files:
        return False
    return not is_past_two_thirds(x509.load_pem_x509_certificate(files["tls.crt"]))
