"""Answers the AdmissionReviews of Rego policies, with the help of OPA.

It runs in `tenantry agent`, in or beside a member cluster. Each Rego policy has a webhook
configuration in the member, with the Rego and its parameters in an annotation. The reviewer watches
those configurations, and never asks the hub.

A rule that reads `data.inventory` sees the objects of all tenants, and its messages may name them.
So when such a rule finds a violation, it is run again on an inventory of only the request's own
namespace. The requester is shown only the messages that both runs give.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

import orjson
import structlog
from aiohttp import web
from prometheus_client import Histogram

from admission.kinds.findings import WITHHELD
from admission.kinds.plan import Rego
from admission.member.inventory import Inventory
from admission.plan import objects
from admission.plan.evaluator import as_review
from admission.plan.objects import WebhookPolicy
from admission.rego.opa import Opa, RegoError
from federation.errors import TenantryError, some
from federation.model.base import Document
from federation.runtime.tasks import Signal, running
from sync.kube.client import Client
from sync.kube.informer import Informer, WatchSpec
from sync.kube.objects import NAMESPACE, WEBHOOK, metadata_only

_RULE_TIMEOUT = 2
_ANSWER_TIMEOUT = objects.WEBHOOK_TIMEOUT - 1
_FORGET_DELAY = 5

_DURATION = Histogram(
    "tenantry_policy_webhook_duration_seconds",
    "How long a verdict takes, by verdict.",
    ["verdict"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2),
)

log = structlog.get_logger()


class RegoReviewer:
    def __init__(self, client: Client, opa: Opa) -> None:
        self._opa = opa
        self.inventory = Inventory(client, opa)
        labelled = {"labelSelector": objects.POLICY_LABEL}
        configurations = WatchSpec(WEBHOOK, selectors=labelled, trim=metadata_only)
        self._configurations = Informer(client, configurations)
        self._namespaces = Informer(client, WatchSpec(NAMESPACE, trim=metadata_only))
        self._policies: dict[str, WebhookPolicy] = {}
        self._changed = Signal()
        self._needs_loading = asyncio.Event()

    @asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        """Run the watches during the block, which starts once each first list was attempted."""
        with self._configurations.changes.subscribed(self._configuration_changed):
            async with running(
                configurations=self._configurations.run(),
                namespaces=self._namespaces.run(),
                inventory=self.inventory.run(),
                loading=self._load_ahead(),
            ):
                await self._configurations.tried.wait()
                await self._namespaces.tried.wait()
                yield

    async def validate(self, http_request: web.Request) -> web.Response:
        """The handler of `/validate/{name}`. A constraint's policy is named KIND.NAME."""
        started, name = time.monotonic(), http_request.match_info["name"]
        try:
            request = orjson.loads(await http_request.read())["request"]
            response = {"uid": request["uid"], "allowed": True}
        except (ValueError, LookupError, TypeError):
            raise web.HTTPBadRequest(text="this takes an AdmissionReview") from None
        if name == objects.WEBHOOK_PROBE:  # A check that the API server can reach this webhook.
            return _review_response(response | {"warnings": [name]})
        try:
            messages, verdict = await self._messages(name, request), "violation"
        except TenantryError as error:
            log.warning("no verdict", policy=name, error=str(error))
            messages, verdict = [f"the policy failed: {error}"], "error"
        if messages:
            if (policy := self._policies.get(name)) is None:
                raise web.HTTPNotFound(text=messages[0])  # The API server applies failurePolicy.
            lines = [f"[{name.partition('.')[2]}] {message}" for message in messages]
            if policy.denies and (verdict != "error" or policy.failure_policy == "Fail"):
                status = {"code": 403, "message": some(lines, 20, "\n")}
                response |= {"allowed": False, "status": status}
            else:
                response["warnings"] = lines[:20]
        _DURATION.labels(verdict if messages else "pass").observe(time.monotonic() - started)
        return _review_response(response)

    async def _messages(self, name: str, request: Document) -> list[str]:
        deadline = asyncio.get_running_loop().time() + _ANSWER_TIMEOUT
        try:
            async with asyncio.timeout_at(deadline):
                while (policy := self._policies.get(name)) is None:
                    await self._changed.wait()  # The API server's watch may be ahead of ours.
                await self.inventory.wait_for(policy.rego.inventory)
                review = as_review(request, self._namespaces.get(request.get("namespace", "")))
                [messages] = await self._opa.verdicts(policy.rego, [review], _RULE_TIMEOUT)
        except TimeoutError:
            problem = self.inventory.problem or "the webhook is not ready for it yet"
            raise RegoError(problem) from None
        if not (messages and policy.rego.modules.uses_inventory):
            return messages
        safe = await self._confined_messages(policy.rego, review, deadline)
        shown = [message for message in messages if message in safe]
        if len(shown) == len(messages):
            return messages
        log.info(
            "withheld a message from the requester",
            policy=name,
            namespace=request.get("namespace", ""),
            name=request.get("name", ""),
            messages=some([message for message in messages if message not in safe], 20, "; "),
        )
        return [*shown, f"the object violates this constraint; {WITHHELD}"]

    async def _confined_messages(self, rego: Rego, review: Document, deadline: float) -> list[str]:
        """The rule's messages when it sees nothing of other tenants, and so cannot disclose them.

        A failure here is only logged. If it were raised, the failure policy could change the
        verdict.
        """
        try:
            async with asyncio.timeout_at(deadline):
                [messages] = await self._opa.verdicts(rego, [review], _RULE_TIMEOUT, confined=True)
        except (TenantryError, TimeoutError) as error:
            log.warning("cannot tell which messages are safe to show", error=repr(error))
            return []
        return messages

    def _configuration_changed(self, old: Document | None, new: Document | None) -> None:
        name, text = objects.plan_of(new or old), objects.annotation(new, objects.POLICY_ANNOTATION)
        try:
            if new and text:
                self._policies[name] = WebhookPolicy.model_validate_json(text)
            elif not new:
                # The API server may go on calling for a moment after the configuration is deleted.
                asyncio.get_running_loop().call_later(_FORGET_DELAY, self._forget, name)
        except ValueError as error:
            message = "keeping the last readable version of a policy"
            log.warning(message, policy=name, error=str(error))
        self._policies_changed()

    def _forget(self, name: str) -> None:
        if name not in map(objects.plan_of, self._configurations):
            self._policies.pop(name, None)
            self._policies_changed()

    def _policies_changed(self) -> None:
        policies = self._policies.values()
        self.inventory.want(
            (kind for policy in policies for kind in policy.rego.inventory),
            (name for policy in policies for name in policy.unsynced),
        )
        self._changed.notify()
        self._needs_loading.set()

    async def _load_ahead(self) -> None:
        """Load modules and inventory changes into OPA early, so that requests seldom wait."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self._needs_loading.wait()
            self._needs_loading.clear()
            wanted = [policy.rego.modules for policy in self._policies.values()]
            loads = [partial(self._opa.prepare, modules) for modules in wanted]
            for step in (*loads, partial(self._opa.keep_only, wanted)):
                try:
                    await step()
                except TenantryError as error:
                    log.warning("cannot load Rego", error=str(error))


def _review_response(response: Document) -> web.Response:
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    return web.Response(body=orjson.dumps(review), content_type="application/json")
