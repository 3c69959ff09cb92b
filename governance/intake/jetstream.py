"""The hub's consumer of Violations from a NATS JetStream subject.

A Violation reports that a tenant's pod breaches an SLO. Each message is the JSON of a Violation's
spec, and is acknowledged only once it is stored in etcd.
"""

import asyncio
import ssl
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import nats
import structlog
from nats.aio.msg import Msg
from nats.js.api import ConsumerConfig
from nats.js.errors import NotFoundError

from federation.errors import BadRequest, TenantryError
from federation.model.parsing import parse_json
from federation.runtime.backoff import Backoff
from federation.store.store import Store
from governance.hub import metrics
from governance.intake.inbox import Delivery, Inbox

CONSUMER = "tenantry"
"""The name of the durable JetStream consumer."""

_SOURCE = "nats"
_BATCH_SIZE = 100
_MAX_BACKLOG = 10_000
"""Fetching stops at this many messages, so that they can be stored and acknowledged."""
_ACK_SECONDS = 10
_BACKOFF = Backoff(first=0.5, longest=10)

_Subscription = nats.js.JetStreamContext.PullSubscription

log = structlog.get_logger()


@dataclass(frozen=True)
class Subject:
    """A NATS subject, and how to reach its servers."""

    name: str
    url: str = field(repr=False)
    credentials: Path | None = None
    ca: Path | None = None

    @property
    def needs_tls(self) -> bool:
        """The client refuses a server without TLS once it is given an SSL context."""
        urls = self.url.split(",")
        return bool(self.ca) or any(url.startswith(("tls://", "wss://")) for url in urls)


async def consume(store: Store, subject: Subject) -> None:
    """Runs in every replica that serves the API. They share one durable consumer."""
    inbox, failures = Inbox(store, _SOURCE), 0
    tls: ssl.SSLContext | None = None
    while True:
        try:
            async with AsyncExitStack() as stack:
                if tls is None and subject.needs_tls:
                    # Loading the CAs is slow, so it is done once, and not on the event loop.
                    tls = await asyncio.to_thread(ssl.create_default_context, cafile=subject.ca)
                subscription = await _subscribe(subject, tls, stack)
                while True:
                    messages = await _fetch_backlog(subscription)
                    failures = 0
                    await _store_and_ack(inbox, messages)
        except (nats.errors.Error, TenantryError, OSError) as error:
            failures += 1
            log.warning("cannot take violations from NATS", error=str(error) or repr(error))
            await asyncio.sleep(_BACKOFF.after(failures))


async def _fetch_backlog(subscription: _Subscription) -> list[Msg]:
    """Fetch every waiting message, so that no breach is acted on whose end is already queued."""
    messages: list[Msg] = []
    with suppress(TimeoutError):
        messages += await subscription.fetch(_BATCH_SIZE, timeout=5)
        while messages and messages[-1].metadata.num_pending and len(messages) < _MAX_BACKLOG:
            messages += await subscription.fetch(_BATCH_SIZE, timeout=1)
    return messages


async def _subscribe(
    subject: Subject, tls: ssl.SSLContext | None, stack: AsyncExitStack
) -> _Subscription:
    async def log_error(error: Exception) -> None:
        log.debug("NATS reports an error", error=repr(error))

    connection = await nats.connect(
        subject.url.split(","),
        allow_reconnect=False,
        max_reconnect_attempts=1,
        error_cb=log_error,
        user_credentials=subject.credentials and str(subject.credentials),
        tls=tls,
    )
    stack.push_async_callback(connection.close)
    streams = connection.jetstream()
    try:
        stream = await streams.find_stream_name_by_subject(subject.name)
    except NotFoundError:
        raise TenantryError(f"no stream holds the subject {subject.name}; add one") from None
    config = ConsumerConfig(ack_wait=_ACK_SECONDS, max_ack_pending=2 * _MAX_BACKLOG)
    subscription = await streams.pull_subscribe(subject.name, CONSUMER, stream, config)
    if (found := (await subscription.consumer_info()).config).filter_subject != subject.name:
        await streams.add_consumer(stream, found.evolve(filter_subject=subject.name))
    return subscription


async def _store_and_ack(inbox: Inbox, messages: Sequence[Msg]) -> None:
    readable = []
    for message in messages:
        try:
            readable.append((message, _delivery(message.data)))
        except BadRequest as error:
            log.warning("a message is not a violation", source=_SOURCE, error=str(error))
            metrics.RECEIVED.labels(_SOURCE, "rejected").inc()
            await message.term()
    deliveries = [delivery for _, delivery in readable]
    results = await inbox.save(deliveries, f"nats:{CONSUMER}") if deliveries else []
    for (message, _), result in zip(readable, results, strict=True):
        if result.outcome == "overflow":
            await message.nak(delay=60)
        else:
            await (message.term() if result.outcome == "rejected" else message.ack())


def _delivery(data: bytes) -> Delivery:
    spec = parse_json(data)
    if not (isinstance(spec, dict) and spec.get("startedAt")):
        raise BadRequest("it must be a Violation's spec with startedAt, which tells breaches apart")
    return Delivery([spec.get(key) for key in ("slo", "severity", "target", "startedAt")], spec)
