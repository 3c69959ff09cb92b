"""The admission webhook for Rego. It takes its duties from the member, and never asks the hub."""

import asyncio
import base64
import socket
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from functools import partial

import orjson
import structlog
from aiohttp import web
from prometheus_client import Histogram
from yarl import URL

from admission.kinds.findings import WITHHELD
from admission.kinds.plan import Rego
from admission.member.inventory import Inventory
from admission.plan import objects
from admission.plan.judge import as_review
from admission.plan.objects import WEBHOOK_NAME, Announcement, Duty
from admission.rego.opa import Opa, RegoError
from federation.certificates import ServingCertificate
from federation.errors import TenantryError, some
from federation.model.base import Document
from federation.model.names import HUB_NAMESPACE
from federation.model.paths import lookup
from federation.runtime.tasks import Signal, running
from sync.kube.authority import kept_authority
from sync.kube.client import Client, Connection
from sync.kube.errors import RemoteError
from sync.kube.informer import Informer, WatchSpec
from sync.kube.objects import LEASE, MANAGED_BY, NAMESPACE, WEBHOOK, metadata_only
from sync.kube.tokens import kept_signed_in

_RULE_SECONDS = 2
_ANSWER_SECONDS = objects.WEBHOOK_SECONDS - 1
_BEAT_INTERVAL = 5
_MAX_REVIEW_BYTES = 8 * 1024 * 1024

_DURATION = Histogram(
    "tenantry_policy_webhook_duration_seconds",
    "How long a verdict takes, by verdict.",
    ["verdict"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2),
)

log = structlog.get_logger()


async def serve_webhook(
    member: Callable[[], Connection],
    url: URL,
    listener: socket.socket,
    other_routes: Sequence[web.RouteDef],
    on_listening: Callable[[Document], None],
) -> None:
    """`on_listening` is given the `clientConfig` by which the API server reaches it."""
    async with kept_signed_in(member) as client:
        await _serve(client, url, listener, other_routes, on_listening)


async def _serve(
    client: Client,
    url: URL,
    listener: socket.socket,
    other_routes: Sequence[web.RouteDef],
    on_listening: Callable[[Document], None],
) -> None:
    authority = await kept_authority(client, WEBHOOK_NAME)
    certificate = ServingCertificate(authority, [str(url.host)], None)
    address = _client_config(url) | {
        "caBundle": base64.b64encode(authority.certificate_pem).decode()
    }
    async with Opa() as opa:
        webhook = _Webhook(client, opa)
        app = web.Application(client_max_size=_MAX_REVIEW_BYTES)
        app.router.add_post("/validate/{name}", webhook.validate)
        app.router.add_get("/readyz", _ready)
        app.add_routes(other_routes)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=objects.WEBHOOK_SECONDS)
        await runner.setup()
        try:
            async with webhook.following(), running(certificate=certificate.run()):
                await web.SockSite(
                    runner, listener, ssl_context=certificate.context, backlog=1024
                ).start()
                log.info("serving the webhook", url=str(url))
                on_listening(address)
                await webhook.announce(address)
        finally:
            await runner.cleanup()


class _Webhook:
    def __init__(self, client: Client, opa: Opa) -> None:
        self._client = client
        self._opa = opa
        self._inventory = Inventory(client, opa)
        self._configurations = Informer(
            client,
            WatchSpec(WEBHOOK, selectors={"labelSelector": objects.LABEL}, trim=metadata_only),
        )
        self._namespaces = Informer(client, WatchSpec(NAMESPACE, trim=metadata_only))
        self._duties: dict[str, Duty] = {}
        self._changed = Signal()
        self._needs_loading = asyncio.Event()

    @asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        with self._configurations.changes.subscribed(self._configuration_changed):
            async with running(
                configurations=self._configurations.run(),
                namespaces=self._namespaces.run(),
                inventory=self._inventory.run(),
                loading=self._load_ahead(),
            ):
                await self._configurations.tried.wait()
                await self._namespaces.tried.wait()
                yield

    async def announce(self, address: Document) -> None:
        while True:
            announcement = Announcement(
                client_config=address, inventory_problem=self._inventory.problem
            )
            annotations = {objects.ANNOUNCEMENT: orjson.dumps(announcement.document()).decode()}
            metadata = {"name": WEBHOOK_NAME, "namespace": HUB_NAMESPACE, "labels": MANAGED_BY}
            renewed = {"renewTime": f"{datetime.now(UTC):%FT%T.%fZ}"}
            lease = LEASE.new(metadata | {"annotations": annotations}, spec=renewed)
            try:
                await self._client.apply(LEASE.path_of(lease), lease)
            except RemoteError as error:
                log.warning("cannot announce the webhook", error=str(error))
            await asyncio.sleep(_BEAT_INTERVAL)

    async def validate(self, request: web.Request) -> web.Response:
        started, name = time.monotonic(), request.match_info["name"]
        try:
            asked = orjson.loads(await request.read())["request"]
            response = {"uid": asked["uid"], "allowed": True}
        except (ValueError, LookupError, TypeError):
            raise web.HTTPBadRequest(text="this takes an AdmissionReview") from None
        if name == objects.WEBHOOK_PROBE:
            return _review(response | {"warnings": [name]})
        try:
            messages, verdict = await self._messages(name, asked), "violation"
        except TenantryError as error:
            log.warning("no verdict", policy=name, error=str(error))
            messages, verdict = [f"the policy failed: {error}"], "error"
        if messages:
            if (duty := self._duties.get(name)) is None:
                raise web.HTTPNotFound(text=messages[0])  # The API server knows what that means.
            lines = [f"[{name.partition('.')[2]}] {each}" for each in messages]
            if duty.denies and (verdict != "error" or duty.failure_policy == "Fail"):
                response |= {
                    "allowed": False,
                    "status": {"code": 403, "message": some(lines, 20, "\n")},
                }
            else:
                response["warnings"] = lines[:20]
        _DURATION.labels(verdict if messages else "pass").observe(time.monotonic() - started)
        return _review(response)

    async def _messages(self, name: str, asked: Document) -> list[str]:
        deadline = asyncio.get_running_loop().time() + _ANSWER_SECONDS
        try:
            async with asyncio.timeout_at(deadline):
                while (duty := self._duties.get(name)) is None:
                    await self._changed.wait()  # The API server can hear of it before we do.
                await self._inventory.has(duty.rego.inventory)
                review = as_review(asked, self._namespaces.get(asked.get("namespace", "")))
                [messages] = await self._opa.verdicts(duty.rego, [review], _RULE_SECONDS)
        except TimeoutError:
            raise RegoError(
                self._inventory.problem or "the webhook is not ready for it yet"
            ) from None
        if not (messages and duty.rego.modules.use_the_inventory):
            return messages
        harmless = await self._confined_messages(duty.rego, review, deadline)
        shown = [each for each in messages if each in harmless]
        if len(shown) == len(messages):
            return messages
        log.info(
            "withheld a message from the requester",
            policy=name,
            namespace=asked.get("namespace", ""),
            name=asked.get("name", ""),
            messages=some([each for each in messages if each not in harmless], 20, "; "),
        )
        return [*shown, f"the object violates this constraint; {WITHHELD}"]

    async def _confined_messages(self, rego: Rego, review: Document, deadline: float) -> list[str]:
        """What the rule says when it sees nothing of other tenants, and so cannot disclose them.

        A failure here must not change the verdict, which the failure policy could otherwise do.
        """
        try:
            async with asyncio.timeout_at(deadline):
                [messages] = await self._opa.verdicts(rego, [review], _RULE_SECONDS, confined=True)
        except (TenantryError, TimeoutError) as error:
            log.warning("cannot tell which messages are safe to show", error=repr(error))
            return []
        return messages

    def _configuration_changed(self, old: Document | None, new: Document | None) -> None:
        notes = lookup(new or old, ("metadata", "annotations")) or {}
        name, text = notes.get(objects.OWNER, ""), notes.get(objects.DUTY)
        try:
            if new and text:
                self._duties[name] = Duty.model_validate_json(text)
            elif not new:
                # The API server may go on asking for a moment.
                asyncio.get_running_loop().call_later(_BEAT_INTERVAL, self._forget, name)
        except ValueError as error:
            log.warning("keeping the last readable duty", policy=name, error=str(error))
        self._duties_changed()

    def _forget(self, name: str) -> None:
        if all(
            lookup(it, ("metadata", "annotations", objects.OWNER)) != name
            for it in self._configurations
        ):
            self._duties.pop(name, None)
            self._duties_changed()

    def _duties_changed(self) -> None:
        duties = self._duties.values()
        self._inventory.want(
            (kind for it in duties for kind in it.rego.inventory),
            (name for it in duties for name in it.unsynced),
        )
        self._changed.notify()
        self._needs_loading.set()

    async def _load_ahead(self) -> None:
        """So that a request seldom has to wait for OPA to start or to take in changes."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self._needs_loading.wait()
            self._needs_loading.clear()
            wanted = [each.rego.modules for each in self._duties.values()]
            for step in (
                *(partial(self._opa.prepare, it) for it in wanted),
                partial(self._opa.keep_only, wanted),
            ):
                try:
                    await step()
                except TenantryError as error:
                    log.warning("cannot load Rego", error=str(error))


def _review(response: Document) -> web.Response:
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    return web.Response(body=orjson.dumps(review), content_type="application/json")


async def _ready(_: web.Request) -> web.Response:
    """It listens only once it knows its duties."""
    return web.Response(text="ok")


def _client_config(url: URL) -> Document:
    """An API server does not resolve the name of a Service."""
    match str(url.host).split("."):
        case [name, namespace, "svc"]:
            return {"service": {"name": name, "namespace": namespace, "port": url.port}}
        case _:
            return {"url": str(url).removesuffix("/")}
