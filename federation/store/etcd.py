"""The hub's etcd client. It returns from a write, or reports a change, only once it is on disk.

Old versions of etcd answer before they sync, so each endpoint has a `barrier` that waits for the
sync. A guard is a comparison that must hold for a transaction to commit. Here a member is a member
of the etcd cluster.
"""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from functools import partial
from typing import Any, NamedTuple

import grpc
import structlog
from aetcd import rpc

from federation.errors import ApiError, Expired, TooLarge, Unavailable
from federation.runtime.waiting import wait_until
from federation.store.endpoint import CALL_TIMEOUT, REQUIRE_LEADER, Endpoint, EtcdTls, MemberStatus

MAX_GUARDS = 64
"""etcd allows 128 operations on the way from a transaction down to any nested one. With 64 at each
of two levels, 64 guards can protect 4,096 changes."""

_CONNECT_TIMEOUT = 1.0
_RENEWAL_TIMEOUT = 1.5
_PAGE_TIMEOUT = 30.0
_PAGE_SIZE = 500

log = structlog.get_logger()


class NoSpace(Unavailable):
    """etcd is full, or so nearly that the hub keeps the rest for deletions."""

    code, reason = 507, "InsufficientStorage"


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


class Etcd:
    """Talks to one endpoint at a time, and moves to the next when that one fails."""

    def __init__(self, urls: Sequence[str], tls: EtcdTls | None = None) -> None:
        self._endpoints = [Endpoint(url, tls or EtcdTls()) for url in urls]
        self.bytes_sent = 0
        """The size of all transactions so far."""

    async def close(self) -> None:
        for endpoint in self._endpoints:
            await endpoint.channel.close(None)

    async def get(self, key: str) -> KeyValue | None:
        """Unlike a scan, this may see a write that is not on disk yet."""
        response = await self._read(rpc.RangeRequest(key=key.encode()), CALL_TIMEOUT, synced=False)
        return _key_value(response.kvs[0]) if response.kvs else None

    async def scan(self, prefix: str, revision: int = 0) -> tuple[int, list[KeyValue]]:
        """Every key under a prefix, read in pages at one revision, and that revision."""
        request = rpc.RangeRequest(
            key=prefix.encode(), range_end=_range_end(prefix), limit=_PAGE_SIZE
        )
        request.revision = revision
        found: list[KeyValue] = []
        while True:
            response = await self._read(request, _PAGE_TIMEOUT, synced=not request.revision)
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
        self.bytes_sent += sum(len(key) + len(value or b"") for key, value in changes.items())
        # Never repeated: a transaction whose answer was lost may have been committed.
        response = await self._call("Txn", request, CALL_TIMEOUT)
        return int(response.header.revision) if response.succeeded else None

    async def delete(self, key: str) -> int:
        """Returns the new revision. Unlike a transaction, this works while etcd is full."""
        request = rpc.DeleteRangeRequest(key=key.encode())
        return int((await self._call("DeleteRange", request, CALL_TIMEOUT)).header.revision)

    async def delete_between(self, first: str, end: str) -> None:
        """Delete the keys from `first` up to, but not including, `end`."""
        request = rpc.DeleteRangeRequest(key=first.encode(), range_end=end.encode())
        await self._call("DeleteRange", request, _PAGE_TIMEOUT)

    async def put_leased(self, key: str, value: bytes, seconds: int) -> int:
        """Write a key that lasts for as long as its lease is renewed. Returns the lease."""
        granted = await self._call("LeaseGrant", rpc.LeaseGrantRequest(TTL=seconds), CALL_TIMEOUT)
        request = rpc.PutRequest(key=key.encode(), value=value, lease=granted.ID)
        await self._call("Put", request, CALL_TIMEOUT)
        return int(granted.ID)

    async def renew(self, lease: int) -> bool:
        """Renew a lease. Returns False if it has already expired."""
        endpoint, requests = await self._connected(), iter([rpc.LeaseKeepAliveRequest(ID=lease)])
        stream = endpoint.lease.LeaseKeepAlive(
            requests, timeout=_RENEWAL_TIMEOUT, metadata=REQUIRE_LEADER
        )
        try:
            response = await _next_response(stream)
        except grpc.aio.AioRpcError as error:
            raise self._handle_failure(endpoint, error) from error
        finally:
            stream.cancel()
        if response is None:
            raise Unavailable(f"etcd at {endpoint.url} did not answer a renewal")
        return bool(response.TTL > 0)

    async def revoke(self, lease: int) -> None:
        await self._call("LeaseRevoke", rpc.LeaseRevokeRequest(ID=lease), _RENEWAL_TIMEOUT)

    async def compact(self, revision: int) -> None:
        """Discard history before a revision. It is no error if that was already done."""
        request = rpc.CompactionRequest(revision=revision, physical=True)
        try:
            await self._call("Compact", request, _PAGE_TIMEOUT)
        except Expired:
            log.debug("history is already compacted", revision=revision)

    async def statuses(self) -> dict[Endpoint, MemberStatus]:
        """The status of each endpoint that answers. Raises `Unavailable` if none does."""
        statuses, errors = await self.statuses_and_errors()
        if not statuses:
            raise Unavailable("; ".join(errors.values()))
        return statuses

    async def defragment(self) -> None:
        """Defragment the members one by one, even those that are not among our endpoints."""
        listed = {status.id: endpoint for endpoint, status in (await self.statuses()).items()}
        first = next(iter(listed.values()))
        for member in (await first.ask(first.cluster.MemberList, rpc.MemberListRequest())).members:
            if member.ID in listed:
                await listed[member.ID].defragment()
            elif member.clientURLs:
                unlisted = Endpoint(member.clientURLs[0], first.tls)
                try:
                    await unlisted.defragment()
                except Unavailable as error:
                    log.warning("cannot defragment a member of etcd", error=str(error))
                finally:
                    await unlisted.channel.close(None)

    async def disarm(self) -> None:
        """Clear the NOSPACE alarms. A member that is still full raises its own again."""
        endpoint = await self._connected()
        alarm, request = endpoint.maintenance.Alarm, rpc.AlarmRequest
        for raised in (await endpoint.ask(alarm, request(action=request.GET))).alarms:
            if raised.alarm == rpc.NOSPACE:
                deactivate = partial(request, action=request.DEACTIVATE, alarm=rpc.NOSPACE)
                await endpoint.ask(alarm, deactivate(memberID=raised.memberID))

    async def watch(self, prefix: str, after: int) -> AsyncGenerator[list[KeyValue], None]:
        """Changes under a prefix, in whole revisions, starting with an empty batch once live.

        Never ends by itself. Raises `Expired` when the history since `after` is gone.
        """
        endpoint = await self._connected()
        create = rpc.WatchCreateRequest(
            key=prefix.encode(), range_end=_range_end(prefix), start_revision=after + 1
        )
        requests = iter([rpc.WatchRequest(create_request=create)])
        stream = endpoint.watch.Watch(requests, metadata=REQUIRE_LEADER)
        endpoint.streams.add(stream)
        try:
            while (response := await _next_response(stream)) is not None:
                if response.compact_revision:
                    raise Expired(f"etcd has compacted revision {after}")
                if response.canceled:
                    break
                if response.events:
                    await endpoint.barrier.wait(response.header)
                yield [_change(event) for event in response.events]
        except grpc.aio.AioRpcError as error:
            raise self._handle_failure(endpoint, error) from error
        finally:
            endpoint.streams.remove(stream)
            stream.cancel()
        raise Unavailable(f"the watch on etcd at {endpoint.url} has ended")

    async def statuses_and_errors(self) -> tuple[dict[Endpoint, MemberStatus], dict[str, str]]:
        """The status of each endpoint that answers, and by URL the error of each that does not."""
        endpoints = sorted(self._endpoints, key=lambda endpoint: endpoint.url)
        answers = await asyncio.gather(*map(Endpoint.status, endpoints), return_exceptions=True)
        statuses, errors = {}, {}
        for endpoint, answer in zip(endpoints, answers, strict=True):
            if isinstance(answer, MemberStatus):
                statuses[endpoint] = answer
            elif isinstance(answer, Unavailable):
                errors[endpoint.url] = str(answer)
            else:
                raise answer
        return statuses, errors

    async def _read(self, request: Any, timeout: float, *, synced: bool) -> Any:
        try:
            return await self._call("Range", request, timeout, synced=synced)
        except Unavailable:
            if len(self._endpoints) == 1 or not self._endpoints[0].is_connected():
                raise
        return await self._call("Range", request, timeout, synced=synced)

    async def _call(self, method: str, request: Any, timeout: float, *, synced: bool = True) -> Any:
        """With `synced`, return only once the revision of the response is on disk."""
        endpoint = await self._connected()
        try:
            call = getattr(endpoint.lease if method.startswith("Lease") else endpoint.kv, method)
            response = await call(request, timeout=timeout, metadata=REQUIRE_LEADER)
            if synced:
                await endpoint.barrier.wait(response.header)
        except grpc.aio.AioRpcError as error:
            raise self._handle_failure(endpoint, error) from error
        return response

    async def _connected(self) -> Endpoint:
        """The first endpoint with a connection. Failing that, any: its error will say why."""

        def first_connected() -> Endpoint | None:
            return next(filter(Endpoint.is_connected, self._endpoints), None)

        connected = await wait_until(first_connected, timeout=_CONNECT_TIMEOUT, interval=0.02)
        return connected or self._endpoints[0]

    def _handle_failure(self, endpoint: Endpoint, error: grpc.aio.AioRpcError) -> ApiError:
        """The error to raise. If the endpoint itself failed, the others are preferred from now."""
        details = error.details() or error.code().name
        if error.code() == grpc.StatusCode.OUT_OF_RANGE:
            return Expired(details)
        if "too large" in details or "larger than max" in details or "too many op" in details:
            return TooLarge(f"the write is more than etcd takes in one transaction: {details}")
        if "database space exceeded" in details:
            return NoSpace(
                f"etcd at {endpoint.url} is full and takes no writes; if that lasts, "
                "raise its --quota-backend-bytes"
            )
        endpoint.barrier.reset()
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


def _range_end(prefix: str) -> bytes:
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
    compare = partial(rpc.Compare, target=rpc.Compare.MOD)
    if isinstance(guard, Unchanged):
        key = guard.key.encode()
        return compare(key=key, result=rpc.Compare.EQUAL, mod_revision=guard.revision)
    key, end = guard.first.encode(), guard.last.encode() + b"\0"
    return compare(key=key, range_end=end, result=rpc.Compare.LESS, mod_revision=guard.revision + 1)
