"""The etcd client: the only module that speaks gRPC to it."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import grpc
from aetcd import rpc

from federation.errors import ApiError, Expired, TenantryError, TooLarge, Unavailable, quoted

MAX_GUARDS = 64
"""etcd allows 128 operations on the way from a transaction down to any nested one. With 64 at each
of two levels, 64 guards can protect 4,096 changes."""

_CALL_TIMEOUT = 3.0
_CONNECT_TIMEOUT = 1.0
_RENEWAL_TIMEOUT = 1.5
_PAGE_TIMEOUT = 30.0
_PAGE_SIZE = 500
# A member that is cut off from its peers then fails at once, instead of going silent.
_REQUIRE_LEADER = (("hasleader", "true"),)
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


class KeyValue(NamedTuple):
    key: str
    value: bytes | None
    """None if the key was deleted."""
    revision: int


class Unchanged(NamedTuple):
    """A guard: the key was last written at this revision, or is absent if that is 0."""

    key: str
    revision: int


class NothingNew(NamedTuple):
    """A guard: no key from `first` to `last` was written after this revision."""

    first: str
    last: str
    revision: int


Guard = Unchanged | NothingNew


class _Endpoint:
    def __init__(self, url: str, tls: EtcdTls) -> None:
        self.url = url
        self.channel = _open_channel(url, tls)
        self.kv = rpc.KVStub(self.channel)
        self.watch = rpc.WatchStub(self.channel)
        self.lease = rpc.LeaseStub(self.channel)
        self.maintenance = rpc.MaintenanceStub(self.channel)
        self.streams: set[Any] = set()

    def is_connected(self) -> bool:
        return self.channel.get_state(try_to_connect=True) == grpc.ChannelConnectivity.READY


class Etcd:
    """Talks to one endpoint at a time, and moves to the next when that one fails."""

    def __init__(self, urls: Sequence[str], tls: EtcdTls | None = None) -> None:
        self._endpoints = [_Endpoint(url, tls or EtcdTls()) for url in urls]

    async def close(self) -> None:
        for endpoint in self._endpoints:
            await endpoint.channel.close(None)

    async def get(self, key: str) -> KeyValue | None:
        response = await self._read(rpc.RangeRequest(key=key.encode()), _CALL_TIMEOUT)
        return _key_value(response.kvs[0]) if response.kvs else None

    async def scan(self, prefix: str, revision: int = 0) -> tuple[int, list[KeyValue]]:
        """Every key under a prefix, read in pages at one revision, and that revision."""
        request = rpc.RangeRequest(key=prefix.encode(), range_end=_end(prefix), limit=_PAGE_SIZE)
        request.revision = revision
        found: list[KeyValue] = []
        while True:
            response = await self._read(request, _PAGE_TIMEOUT)
            found.extend(map(_key_value, response.kvs))
            request.revision = request.revision or response.header.revision
            if not response.more:
                return request.revision, found
            request.key = response.kvs[-1].key + b"\0"

    async def transact(
        self, guards: Sequence[Guard], changes: dict[str, bytes | None]
    ) -> int | None:
        """Put and delete keys atomically. Returns the new revision, or None if a guard failed."""
        operations = [_operation(key, value) for key, value in changes.items()]
        if len(operations) > MAX_GUARDS:
            operations = [
                rpc.RequestOp(request_txn=rpc.TxnRequest(success=operations[at : at + MAX_GUARDS]))
                for at in range(0, len(operations), MAX_GUARDS)
            ]
        request = rpc.TxnRequest(compare=map(_comparison, guards), success=operations)
        # Never repeated: a transaction whose answer was lost may have been committed.
        response = await self._call("Txn", request, _CALL_TIMEOUT)
        return int(response.header.revision) if response.succeeded else None

    async def delete_between(self, first: str, end: str) -> None:
        """Delete the keys from `first` up to, but not including, `end`."""
        request = rpc.DeleteRangeRequest(key=first.encode(), range_end=end.encode())
        await self._call("DeleteRange", request, _PAGE_TIMEOUT)

    async def put_leased(self, key: str, value: bytes, seconds: int) -> int:
        """Write a key that lasts for as long as its lease is renewed. Returns the lease."""
        granted = await self._call("LeaseGrant", rpc.LeaseGrantRequest(TTL=seconds), _CALL_TIMEOUT)
        request = rpc.PutRequest(key=key.encode(), value=value, lease=granted.ID)
        await self._call("Put", request, _CALL_TIMEOUT)
        return int(granted.ID)

    async def renew(self, lease: int) -> bool:
        """False if it has run out."""
        endpoint, requests = await self._connected(), iter([rpc.LeaseKeepAliveRequest(ID=lease)])
        stream = endpoint.lease.LeaseKeepAlive(
            requests, timeout=_RENEWAL_TIMEOUT, metadata=_REQUIRE_LEADER
        )
        try:
            response = await _next_response(stream)
        except grpc.aio.AioRpcError as error:
            raise self._failure(endpoint, error) from error
        finally:
            stream.cancel()
        if response is None:
            raise Unavailable(f"etcd at {endpoint.url} did not answer a renewal")
        return bool(response.TTL > 0)

    async def revoke(self, lease: int) -> None:
        await self._call("LeaseRevoke", rpc.LeaseRevokeRequest(ID=lease), _RENEWAL_TIMEOUT)

    async def compact(self, revision: int) -> None:
        """Discard history before a revision. Raises `Expired` if that was already done."""
        await self._call("Compact", rpc.CompactionRequest(revision=revision), _PAGE_TIMEOUT)

    async def complaints(self) -> dict[str, list[str]]:
        """What each endpoint says is wrong, such as having no leader or an alarm."""

        async def of(endpoint: _Endpoint) -> list[str]:
            try:
                status = await endpoint.maintenance.Status(
                    rpc.StatusRequest(), timeout=_CALL_TIMEOUT
                )
            except grpc.aio.AioRpcError as error:
                return [f"it does not answer ({error.code().name.lower()})"]
            return [" ".join(each.split()) for each in status.errors]

        endpoints = sorted(self._endpoints, key=lambda each: each.url)
        found = await asyncio.gather(*map(of, endpoints))
        return {endpoint.url: it for endpoint, it in zip(endpoints, found, strict=True)}

    async def watch(self, prefix: str, after: int) -> AsyncGenerator[list[KeyValue], None]:
        """Changes under a prefix, in whole revisions, starting with an empty batch once live.

        Never ends by itself. Raises `Expired` when the history since `after` is gone.
        """
        endpoint = await self._connected()
        create = rpc.WatchCreateRequest(
            key=prefix.encode(), range_end=_end(prefix), start_revision=after + 1
        )
        requests = iter([rpc.WatchRequest(create_request=create)])
        stream = endpoint.watch.Watch(requests, metadata=_REQUIRE_LEADER)
        endpoint.streams.add(stream)
        try:
            while (response := await _next_response(stream)) is not None:
                if response.compact_revision:
                    raise Expired(f"etcd has compacted revision {after}")
                if response.canceled:
                    break
                yield [_change(event) for event in response.events]
        except grpc.aio.AioRpcError as error:
            raise self._failure(endpoint, error) from error
        finally:
            endpoint.streams.remove(stream)
            stream.cancel()
        raise Unavailable(f"the watch on etcd at {endpoint.url} has ended")

    async def _read(self, request: Any, timeout: float) -> Any:
        try:
            return await self._call("Range", request, timeout)
        except Unavailable:
            if len(self._endpoints) == 1 or not self._endpoints[0].is_connected():
                raise
        return await self._call("Range", request, timeout)

    async def _call(self, method: str, request: Any, timeout: float) -> Any:
        endpoint = await self._connected()
        try:
            call = getattr(endpoint.lease if method.startswith("Lease") else endpoint.kv, method)
            return await call(request, timeout=timeout, metadata=_REQUIRE_LEADER)
        except grpc.aio.AioRpcError as error:
            raise self._failure(endpoint, error) from error

    async def _connected(self) -> _Endpoint:
        """The first endpoint with a connection. Failing that, any: its error will say why."""
        deadline = asyncio.get_running_loop().time() + _CONNECT_TIMEOUT
        while True:
            for endpoint in self._endpoints:
                if endpoint.is_connected():
                    return endpoint
            if asyncio.get_running_loop().time() > deadline:
                return self._endpoints[0]
            await asyncio.sleep(0.02)

    def _failure(self, endpoint: _Endpoint, error: grpc.aio.AioRpcError) -> ApiError:
        details = error.details() or error.code().name
        if error.code() == grpc.StatusCode.OUT_OF_RANGE:
            return Expired(details)
        if "too large" in details or "larger than max" in details or "too many op" in details:
            return TooLarge(f"the write is more than etcd takes in one transaction: {details}")
        if endpoint is not self._endpoints[-1]:
            self._endpoints.remove(endpoint)
            self._endpoints.append(endpoint)
            for stream in endpoint.streams:
                stream.cancel()
        return Unavailable(f"etcd at {endpoint.url} is unavailable: {details}")


async def _next_response(stream: Any) -> Any:
    """The next message, or None if the stream is over."""
    try:
        response = await stream.read()
    except asyncio.CancelledError:
        # gRPC raises this for a cancelled call too, when nobody has cancelled our task.
        task = asyncio.current_task()
        if task is None or task.cancelling():
            raise
        return None
    return None if response is grpc.aio.EOF else response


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


def _end(prefix: str) -> bytes:
    return (prefix[:-1] + chr(ord(prefix[-1]) + 1)).encode()


def _key_value(pair: Any) -> KeyValue:
    return KeyValue(pair.key.decode(), pair.value, pair.mod_revision)


def _change(event: Any) -> KeyValue:
    change = _key_value(event.kv)
    return change._replace(value=None) if event.type == rpc.Event.DELETE else change


def _operation(key: str, value: bytes | None) -> Any:
    if value is None:
        return rpc.RequestOp(request_delete_range=rpc.DeleteRangeRequest(key=key.encode()))
    return rpc.RequestOp(request_put=rpc.PutRequest(key=key.encode(), value=value))


def _comparison(guard: Guard) -> Any:
    if isinstance(guard, Unchanged):
        return rpc.Compare(
            key=guard.key.encode(),
            target=rpc.Compare.MOD,
            result=rpc.Compare.EQUAL,
            mod_revision=guard.revision,
        )
    return rpc.Compare(
        key=guard.first.encode(),
        range_end=guard.last.encode() + b"\0",
        target=rpc.Compare.MOD,
        result=rpc.Compare.LESS,
        mod_revision=guard.revision + 1,
    )
