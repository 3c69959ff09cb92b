"""The member controller that installs the quota webhook, once a probe has reached a server of it.

The webhook delays a create that does not fit its namespace's quota until the hub has moved more of
the tenant's budget there. The cluster's agent or the hub serves it. The installer first registers a
probe hook for each of those servers, and calls it with a dry run. It then points the real hooks at
the first server that answered, and reports the result in the Cluster's `status.quotaOnDemand`. The
API server authenticates to the webhook with a token, of which the hub keeps only a digest.
"""

import asyncio
import secrets
import time
from collections.abc import Mapping
from typing import Any

from federation.errors import shortened
from federation.kinds.cluster import Cluster, ClusterStatus, QuotaOnDemand
from federation.model.base import Document
from federation.runtime.events import updated
from sync.kube.applier import Applier, ApplyError, Change, StaleCache
from sync.kube.errors import StatusError
from sync.kube.informer import WatchSpec
from sync.kube.objects import MUTATING_WEBHOOK, NAMESPACE, WEBHOOK, ObjectType
from sync.kube.webhook_server import WebhookServer, token_in
from sync.runtime.member import Member, MemberController
from sync.runtime.webhooks import token_digest
from tenants.budget.plan.counting import objects_counted
from tenants.budget.plan.webhook_configuration import NAME, PROBE_ANSWER, WebhookConfiguration
from tenants.kinds.plan import TenantPlan

UNREACHABLE = "WebhookUnreachable"
"""No probe got through from the member's API server to the agent or the hub."""
NOT_INSTALLED = "WebhookNotInstalled"
"""The webhook's configuration cannot be written to the member."""

_KEY = "quota-webhook"
_PROBE_INTERVAL = 0.1
_PROBE_ATTEMPTS = 50
_MAX_FAILED_CALLS = 3
_REPROBE_SECONDS = 300
_RETRY_SECONDS = 30
_MAX_COUNTED_KINDS = 200

_FIX_HUB_URL = "start the hub with an --external-url that this cluster's API server can reach"
_FIX_USE_AGENT = "let its agent serve the webhook: set the chart's agent.webhook, or --webhook-url"
_FIX_AGENT_URL = "let the API server reach the agent's --webhook-url"
_FIX_RIGHTS = "run `tenantry cluster join` again, or upgrade the agent's chart"


class WebhookInstaller(MemberController):
    def __init__(self, member: Member) -> None:
        self._member = member
        self._name = member.cluster.name
        self._informers = {
            type_.kind: member.watch(WatchSpec(type_, names=[NAME]))
            for type_ in (WEBHOOK, MUTATING_WEBHOOK)
        }
        self._applier = Applier(member.client, self._informers)
        self._status = member.cluster.status.quota_on_demand or QuotaOnDemand(state="Probing")
        self._token = ""
        self._active: WebhookServer | None = None
        self._probe_failure = ""
        self._next_probe = 0.0
        self._counted = member.hub.view(TenantPlan).index("counted-kinds", self._counted_kinds)
        self.controller = (
            member.controller(_KEY, self._reconcile, workers=1, all_keys=lambda: [_KEY])
            .resyncs_on(TenantPlan, when=self._counted_kinds_changed)
            .resyncs_on(Cluster, when=updated(_wants_webhook))
            .resyncs_on(*self._informers.values())
            .resyncs_on(*(informer.state_changes for informer in self._informers.values()))
        )

    def cluster_status(self) -> Mapping[str, Any]:
        return {"quota_on_demand": self._status}

    def cleanup_complete(self) -> bool:
        return not any(informer.get(NAME) for informer in self._informers.values())

    def _counted_kinds(self, plan: TenantPlan | None) -> set[str]:
        """The kinds that a tenant's budget limits here, as `plural.group`. Empty if Static."""
        quota = plan.spec.tenant.quota if plan and self._name in plan.spec.clusters else None
        kinds = map(objects_counted, quota.hard if quota and quota.is_dynamic else ())
        return {f"{plural}.{group}" for group, plural in kinds}

    def _counted_kinds_changed(self, old: TenantPlan | None, new: TenantPlan | None) -> bool:
        return self._counted_kinds(old) != self._counted_kinds(new)

    async def _reconcile(self, _: str) -> float | None:
        if not _wants_webhook(self._member.cluster):
            await self._remove(WEBHOOK, MUTATING_WEBHOOK)
            self._active, self._next_probe = None, 0
            self._set_status(QuotaOnDemand(state="Off", token_digest=self._status.token_digest))
            return None
        try:
            await self._install()
        except StaleCache:
            raise
        except ApplyError as error:
            self._report(NOT_INSTALLED, self._redacted(str(error)), _FIX_RIGHTS)
            return _RETRY_SECONDS
        return max(0, self._next_probe - time.monotonic())

    async def _install(self) -> None:
        if not self._token:
            await self._resume_or_make_token()
        configuration = self._configuration()
        await self._write_validating(configuration)
        if time.monotonic() >= self._next_probe:
            self._active, self._probe_failure = await self._first_that_answers(configuration)
            wait = _RETRY_SECONDS if self._probe_failure else _REPROBE_SECONDS
            self._next_probe = time.monotonic() + wait
            await self._write_validating(configuration)
        if self._active:
            await self._write(configuration.mutating(self._active))
            self._report()
        else:
            await self._remove(MUTATING_WEBHOOK)
            self._report(UNREACHABLE, self._probe_failure, self._fix_for_unreachable())

    async def _resume_or_make_token(self) -> None:
        """A worker that starts again finds its token in the member, and need not probe at once."""
        live = self._informers[WEBHOOK.kind].get(NAME)
        hooks = (live.get("webhooks") if live else None) or []
        token = token_in(hooks[0]["clientConfig"]) if hooks else ""
        if token_digest(token) == self._status.token_digest:
            self._token, configuration = token, self._configuration(token)
            for server in configuration.servers[:1] if self._status.state == "Active" else ():
                wanted = _addresses(configuration.validating(server, ()))
                if wanted == _addresses(live or {})[: len(wanted)]:
                    self._active = server
                    self._next_probe = time.monotonic() + _REPROBE_SECONDS
            return
        token = secrets.token_hex(32)
        self._status = QuotaOnDemand(state="Probing", token_digest=token_digest(token))
        # The hub must know the token before the first probe, so report its digest at once.
        status = ClusterStatus(quota_on_demand=self._status)
        await self._member.hub.report(Cluster, self._name, status)
        self._token = token

    def _configuration(self, token: str = "") -> WebhookConfiguration:
        servers = self._member.hub.webhooks.servers
        return WebhookConfiguration(self._name, token or self._token, servers)

    async def _first_that_answers(
        self, configuration: WebhookConfiguration
    ) -> tuple[WebhookServer | None, str]:
        """The first server that the API server can call, and why the earlier ones failed."""
        failures: list[str] = []
        for server in configuration.servers:
            if not (failure := await self._probe(configuration.probe(server))):
                return server, "; ".join(failures)
            failures.append(f"the API server cannot call the {server.name.lower()}: {failure}")
        return None, self._redacted("; ".join(failures))

    async def _probe(self, probe: Document) -> str:
        """Returns why the probe failed, or an empty string if the server answered.

        The API server calls a new webhook only after a moment, so silence is not yet a failure.
        """
        failures: list[str] = []
        for _ in range(_PROBE_ATTEMPTS):
            try:
                dry_run = await self._member.client.trial("POST", NAMESPACE.path(), probe)
            except StatusError as error:
                # The API server answers a failed call to a webhook with an internal error.
                failures.append(str(error).rpartition("failed to call webhook: ")[2])
            else:
                if PROBE_ANSWER in dry_run.warnings:
                    return ""
                failures += [str(dry_run.refusal)] if dry_run.refusal else []
            if len(failures) == _MAX_FAILED_CALLS:
                break
            await asyncio.sleep(_PROBE_INTERVAL * (1 + 4 * len(failures)))
        return failures[-1] if failures else "it calls no admission webhooks"

    def _fix_for_unreachable(self) -> str:
        if any(server.name == "Agent" for server in self._member.hub.webhooks.servers):
            return _FIX_AGENT_URL
        return _FIX_USE_AGENT if self._member.cluster.is_pulled else _FIX_HUB_URL

    async def _write_validating(self, configuration: WebhookConfiguration) -> None:
        kinds = (name.partition(".") for name in self._counted.values())
        counted = sorted((group, plural) for plural, _, group in kinds)[:_MAX_COUNTED_KINDS]
        await self._write(configuration.validating(self._active, counted))

    async def _write(self, wanted: Document) -> None:
        informer = self._informers[wanted["kind"]]
        informer.require_synced()
        if live := informer.get(NAME):
            if _without_platform_selectors(live) == _without_platform_selectors(wanted):
                return
            wanted = wanted | {"metadata": live["metadata"]}
        self._applier.check_hot_loop(Change("updated", wanted["kind"], "", NAME))
        await self._applier.put(informer.type, wanted)

    async def _remove(self, *types: ObjectType) -> None:
        for type_ in types:
            if live := self._informers[type_.kind].get(NAME):
                await self._applier.delete(type_, live)
        self._member.changed.set()

    def _report(self, reason: str = "", message: str = "", fix: str = "") -> None:
        server = self._active.name if self._active else None
        status = self._status.but(state="Active" if server else "Unavailable", served_by=server)
        self._set_status(status.but(reason=reason, message=message, fix=fix))

    def _set_status(self, status: QuotaOnDemand) -> None:
        if status != self._status:
            self._status = status
            self._member.changed.set()

    def _redacted(self, message: str) -> str:
        return shortened(message.replace(self._token or "\0", "TOKEN"), 600)


def _wants_webhook(cluster: Cluster) -> bool:
    return cluster.spec.quota_on_demand != "Off" and not cluster.terminating


def _addresses(configuration: Document) -> list[Document]:
    return [hook["clientConfig"] for hook in configuration.get("webhooks") or ()]


def _without_platform_selectors(configuration: Document) -> list[Document]:
    """AKS adds `matchExpressions` to every webhook, to keep it off its own namespaces."""
    return [
        hook | {"namespaceSelector": hook["namespaceSelector"].get("matchLabels")}
        for hook in configuration.get("webhooks") or ()
    ]
