"""The hub's gRPC connection to one etcd server. Here a member is a member of the etcd cluster.

It holds the stubs through which the etcd client reads and writes, and makes the calls that concern
this server alone: its status, its quota and its defragmentation.
"""

import re
import ssl
import tempfile
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

import aiohttp
import grpc
from aetcd import rpc

from federation.errors import TenantryError, Unavailable, quoted
from federation.store.durability import SyncBarrier, syncs_before_answering

CALL_TIMEOUT = 3.0
# A member that is cut off from its peers then fails at once, instead of going silent.
REQUIRE_LEADER = (("hasleader", "true"),)

_DEFRAGMENT_TIMEOUT = 300.0
_QUOTA_METRIC = re.compile(r"^etcd_server_quota_backend_bytes (\S+)$", re.MULTILINE)
_CHANNEL_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 50),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 5_000),
    ("grpc.http2.max_pings_without_data", 0),
    # Each of these costs CPU on every call, for something that we do ourselves or do not need.
    ("grpc.enable_retries", 0),
    ("grpc.enable_channelz", 0),
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 4 * 1024 * 1024),
    ("grpc.use_local_subchannel_pool", 1),
)


@dataclass(frozen=True)
class EtcdTls:
    ca: bytes | None = None
    certificate: bytes | None = None
    key: bytes | None = None


@dataclass(frozen=True)
class MemberStatus:
    id: int
    revision: int
    size: int
    """The size of its database file, which is what the quota limits."""
    in_use: int
    """The size that a defragmentation would leave."""
    has_leader: bool
    errors: list[str]
    """What it says is wrong, such as having no leader or an alarm."""


class Endpoint:
    def __init__(self, url: str, tls: EtcdTls) -> None:
        self.url = url
        self.tls = tls
        self.channel = _open_channel(url, tls)
        self.kv = rpc.KVStub(self.channel)
        self.watch = rpc.WatchStub(self.channel)
        self.lease = rpc.LeaseStub(self.channel)
        self.cluster = rpc.ClusterStub(self.channel)
        self.maintenance = rpc.MaintenanceStub(self.channel)
        self.streams: set[Any] = set()
        """The open watches, which the etcd client cancels when it moves to another endpoint."""
        self.barrier = SyncBarrier(self._read_header)
        """Waits until a write is on disk, for versions of etcd that answer before that."""

    def is_connected(self) -> bool:
        return self.channel.get_state(try_to_connect=True) == grpc.ChannelConnectivity.READY

    async def status(self) -> MemberStatus:
        status = await self.ask(self.maintenance.Status, rpc.StatusRequest())
        self.barrier.is_needed = not syncs_before_answering(status.version)
        header, errors = status.header, [" ".join(error.split()) for error in status.errors]
        size, in_use, has_leader = status.dbSize, status.dbSizeInUse, bool(status.leader)
        return MemberStatus(header.member_id, header.revision, size, in_use, has_leader, errors)

    async def defragment(self) -> None:
        """Shrink the database file to what is in use. The member serves nothing meanwhile."""
        await self.ask(self.maintenance.Defragment, rpc.DefragmentRequest(), _DEFRAGMENT_TIMEOUT)

    async def quota(self) -> int | None:
        """The member's --quota-backend-bytes, or None if it serves no metrics that give it."""
        parts = urlsplit(self.url)
        connector: aiohttp.BaseConnector
        if parts.scheme == "unix":
            connector, url = aiohttp.UnixConnector(unquote(parts.path)), "http://localhost/metrics"
        else:
            has_tls = self.tls != EtcdTls()
            connector = aiohttp.TCPConnector(ssl=_ssl_context(self.tls) if has_tls else True)
            url = f"{parts.scheme}://{parts.netloc}/metrics"
        timeout = aiohttp.ClientTimeout(total=CALL_TIMEOUT)
        try:
            async with (
                aiohttp.ClientSession(connector=connector, timeout=timeout) as session,
                session.get(url, allow_redirects=False) as response,
            ):
                found = _QUOTA_METRIC.search(await response.text())
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unavailable(f"cannot read {url}: {error!r}") from error
        quota = int(float(found[1])) if found else 0
        return quota if quota > 0 else None

    async def ask(self, method: Any, request: Any, timeout: float = CALL_TIMEOUT) -> Any:
        """Make a call that concerns this member, and that no other could answer for it."""
        try:
            return await method(request, timeout=timeout)
        except grpc.aio.AioRpcError as error:
            cause = error.details() or error.code().name.lower()
            raise Unavailable(f"etcd at {self.url} does not answer: {cause}") from error

    async def _read_header(self) -> Any:
        request = rpc.RangeRequest(key=b"/", count_only=True)
        return (await self.kv.Range(request, timeout=CALL_TIMEOUT, metadata=REQUIRE_LEADER)).header


def _ssl_context(tls: EtcdTls) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=tls.ca.decode() if tls.ca else None)
    if tls.certificate and tls.key:
        with tempfile.NamedTemporaryFile() as file:
            file.write(tls.certificate + b"\n" + tls.key)
            file.flush()
            context.load_cert_chain(file.name)
    return context


def _open_channel(url: str, tls: EtcdTls) -> grpc.aio.Channel:
    parts = urlsplit(url)
    if parts.scheme == "https" and parts.netloc:
        credentials = grpc.ssl_channel_credentials(tls.ca, tls.key, tls.certificate)
        return grpc.aio.secure_channel(parts.netloc, credentials, _CHANNEL_OPTIONS)
    if not (parts.scheme == "unix" or (parts.scheme == "http" and parts.netloc)):
        raise TenantryError(f"{quoted(url)} is not an etcd URL, such as https://host:2379")
    if tls != EtcdTls():
        raise TenantryError(f"TLS files were given for etcd, but {url} is not an https URL")
    return grpc.aio.insecure_channel(parts.netloc or url, _CHANNEL_OPTIONS)
