"""Taking violations from a NATS JetStream subject. A message is acknowledged once it is stored."""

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

_SOURCE = "nats"
_BATCH = 100
_BACKLOG = 10_000
_ACK_SECONDS = 10
_BACKOFF = Backoff(first=0.5, longest=10)

_Subscription = nats.js.JetStreamContext.PullSubscription

log = structlog.get_logger()


@dataclass(frozen=True)
class Subject:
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
    """Every replica with the API takes part, through one durable consumer."""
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
                    messages = await _backlog(subscription)
                    failures = 0
                    await _take(inbox, messages)
        except (nats.errors.Error, TenantryError, OSError) as error:
            failures += 1
            log.warning("cannot take violations from NATS", error=str(error) or repr(error))
            await asyncio.sleep(_BACKOFF.after(failures))


async def _backlog(subscription: _Subscription) -> list[Msg]:
    """All that is waiting, so that no breach is acted on whose end is in the stream already."""
    messages: list[Msg] = []
    with suppress(TimeoutError):
        messages += await subscription.fetch(_BATCH, timeout=5)
        while messages and messages[-1].metadata.num_pending and len(messages) < _BACKLOG:
            messages += await subscription.fetch(_BATCH, timeout=1)
    return messages


async def _subscribe(
    subject: Subject, tls: ssl.SSLContext | None, stack: AsyncExitStack
) -> _Subscription:
    async def complain(error: Exception) -> None:
        log.debug("NATS reports an error", error=repr(error))

    connection = await nats.connect(
        subject.url.split(","),
        allow_reconnect=False,
        max_reconnect_attempts=1,
        error_cb=complain,
        user_credentials=subject.credentials and str(subject.credentials),
        tls=tls,
    )
    stack.push_async_callback(connection.close)
    streams = connection.jetstream()
    try:
        stream = await streams.find_stream_name_by_subject(subject.name)
    except NotFoundError:
        raise TenantryError(f"no stream holds the subject {subject.name}; add one") from None
    config = ConsumerConfig(ack_wait=_ACK_SECONDS, max_ack_pending=2 * _BACKLOG)
    subscription = await streams.pull_subscribe(subject.name, CONSUMER, stream, config)
    if (found := (await subscription.consumer_info()).config).filter_subject != subject.name:
        await streams.add_consumer(stream, found.evolve(filter_subject=subject.name))
    return subscription


async def _take(inbox: Inbox, messages: Sequence[Msg]) -> None:
    readable = []
    for message in messages:
        try:
            readable.append((message, _delivery(message.data)))
        except BadRequest as error:
            log.warning("a message is not a violation", source=_SOURCE, error=str(error))
            metrics.RECEIVED.labels(_SOURCE, "rejected").inc()
            await message.term()
    fates = await inbox.take([it for _, it in readable], f"nats:{CONSUMER}") if readable else []
    for (message, _), fate in zip(readable, fates, strict=True):
        if fate.result == "overflow":
            await message.nak(delay=60)
        else:
            await (message.term() if fate.result == "rejected" else message.ack())


def _delivery(data: bytes) -> Delivery:
    spec = parse_json(data)
    if not (isinstance(spec, dict) and spec.get("startedAt")):
        raise BadRequest("it must be a Violation's spec with startedAt, which tells breaches apart")
    return Delivery([spec.get(key) for key in ("slo", "severity", "target", "startedAt")], spec)
