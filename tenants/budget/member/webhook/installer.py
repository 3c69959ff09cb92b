"""The controller that installs the quota webhook in one member, once a probe has reached it."""

import asyncio
import secrets
import time
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from federation.errors import shortened
from federation.kinds.cluster import Cluster, ClusterStatus, QuotaOnDemand
from federation.model.base import Document
from federation.runtime.controller import Controller
from sync.kube.applier import Applier, ApplyError, Change, StaleCache
from sync.kube.errors import StatusError
from sync.kube.informer import WatchSpec
from sync.kube.objects import MUTATING_WEBHOOK, NAMESPACE, WEBHOOK, ObjectType
from sync.kube.webhook_server import WebhookServer, token_in
from sync.runtime.member import Member, MemberController
from sync.runtime.webhooks import token_digest
from tenants.budget.plan.counting import objects_counted
from tenants.budget.plan.webhook_configuration import NAME, PROBE_ANSWER, Configuration
from tenants.kinds.plan import TenantPlan

_KEY = "quota-webhook"
_PROBE_INTERVAL = 0.1
_PROBE_ATTEMPTS = 50
_CALL_ATTEMPTS = 3
_SECONDS_BETWEEN_PROBES = 300
_SECONDS_BETWEEN_FAILED_PROBES = 30
_MAX_COUNTED_KINDS = 200

_OPEN_THE_HUB = "start the hub with an --external-url that this cluster's API server can reach"
_USE_THE_AGENT = "let its agent serve the webhook: set the chart's agent.webhook, or --webhook-url"
_OPEN_THE_AGENT = "let the API server reach the agent's --webhook-url"
_RESTORE_RIGHTS = "run `tenantry cluster join` again, or upgrade the agent's chart"


class WebhookInstaller(MemberController):
    def __init__(self, member: Member) -> None:
        self._member = member
        self._name = member.cluster.name
        self._informers = {
            type_.kind: member.watch(WatchSpec(type_, names=[NAME]))
            for type_ in (WEBHOOK, MUTATING_WEBHOOK)
        }
        self._applier = Applier(member.client, self._informers)
        self._controller = Controller(_KEY, self._reconcile, workers=1, cluster=self._name)
        self._status = member.cluster.status.quota_on_demand or QuotaOnDemand(state="Probing")
        self._token = ""
        self._active: WebhookServer | None = None
        self._probe_failure = ""
        self._next_probe = 0.0
        self._counted: dict[str, set[tuple[str, str]]] = {}
        """For each tenant, the API groups and plurals that its budget limits."""

    async def run(self) -> None:
        plans, clusters = self._member.hub.view(TenantPlan), self._member.hub.view(Cluster)
        with ExitStack() as stack:
            stack.enter_context(plans.subscribed(self._plan_changed))
            stack.enter_context(clusters.subscribed(self._cluster_changed))
            for informer in self._informers.values():
                stack.enter_context(informer.changes.subscribed(self._wake))
                stack.enter_context(informer.state_changes.subscribed(self._wake))
            for plan in plans.list():
                self._plan_changed(None, plan)
            self._wake()
            await self._controller.run()

    def cluster_status(self) -> Mapping[str, Any]:
        return {"quota_on_demand": self._status}

    def cleanup_complete(self) -> bool:
        return not any(informer.get(NAME) for informer in self._informers.values())

    def _wake(self, *_: object) -> None:
        self._controller.queue.add(_KEY)

    def _cluster_changed(self, old: Cluster | None, new: Cluster | None) -> None:
        if old and new and new.name == self._name and _is_wanted(old) != _is_wanted(new):
            self._wake()

    def _plan_changed(self, old: TenantPlan | None, new: TenantPlan | None) -> None:
        before = self._counted.pop(old.name, None) if old else None
        quota = new.spec.tenant.quota if new and self._name in new.spec.clusters else None
        counted = set(map(objects_counted, quota.hard)) if quota and quota.is_dynamic else None
        if new and counted:
            self._counted[new.name] = counted
        if counted != before:
            self._wake()

    async def _reconcile(self, _: str) -> float | None:
        if not _is_wanted(self._member.cluster):
            await self._remove(WEBHOOK, MUTATING_WEBHOOK)
            self._active, self._next_probe = None, 0
            self._set_status(self._status.but(state="Off", served_by=None, message="", fix=""))
            return None
        try:
            await self._install()
        except StaleCache:
            raise
        except ApplyError as error:
            self._report(self._redacted(str(error)), _RESTORE_RIGHTS)
            return _SECONDS_BETWEEN_FAILED_PROBES
        return max(0, self._next_probe - time.monotonic())

    async def _install(self) -> None:
        if not self._token:
            await self._resume_or_make_token()
        configuration = self._configuration()
        await self._write_validating(configuration)
        if time.monotonic() >= self._next_probe:
            self._active, self._probe_failure = await self._first_that_answers(configuration)
            wait = (
                _SECONDS_BETWEEN_FAILED_PROBES if self._probe_failure else _SECONDS_BETWEEN_PROBES
            )
            self._next_probe = time.monotonic() + wait
            await self._write_validating(configuration)
        if self._active:
            await self._write(configuration.mutating(self._active))
            self._report("", "")
        else:
            await self._remove(MUTATING_WEBHOOK)
            self._report(self._probe_failure, self._way_to_reach_a_server())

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
                    self._next_probe = time.monotonic() + _SECONDS_BETWEEN_PROBES
            return
        token = secrets.token_hex(32)
        self._status = QuotaOnDemand(state="Probing", token_digest=token_digest(token))
        await self._member.hub.report(
            Cluster, self._name, ClusterStatus(quota_on_demand=self._status)
        )
        self._token = token

    def _configuration(self, token: str = "") -> Configuration:
        return Configuration(self._name, token or self._token, self._member.hub.webhooks.servers)

    async def _first_that_answers(
        self, configuration: Configuration
    ) -> tuple[WebhookServer | None, str]:
        """With why those before it do not."""
        failures: list[str] = []
        for server in configuration.servers:
            if not (failure := await self._probe(configuration.probe(server))):
                return server, "; ".join(failures)
            failures.append(f"the API server cannot call the {server.name.lower()}: {failure}")
        return None, self._redacted("; ".join(failures))

    async def _probe(self, probe: Document) -> str:
        """A webhook is called a moment after it is stored, so a probe that passes is repeated."""
        failures: list[str] = []
        for _ in range(_PROBE_ATTEMPTS):
            try:
                trial = await self._member.client.trial("POST", NAMESPACE.path(), probe)
            except (
                StatusError
            ) as error:  # A call that fails is an internal error of the API server.
                failures.append(str(error).rpartition("failed to call webhook: ")[2])
            else:
                if PROBE_ANSWER in trial.warnings:
                    return ""
                failures += [str(trial.refusal)] if trial.refusal else []
            if len(failures) == _CALL_ATTEMPTS:
                break
            await asyncio.sleep(_PROBE_INTERVAL * (1 + 4 * len(failures)))
        return failures[-1] if failures else "it calls no admission webhooks"

    def _way_to_reach_a_server(self) -> str:
        if any(server.name == "Agent" for server in self._member.hub.webhooks.servers):
            return _OPEN_THE_AGENT
        return _USE_THE_AGENT if self._member.cluster.is_pulled else _OPEN_THE_HUB

    async def _write_validating(self, configuration: Configuration) -> None:
        counted = sorted(set().union(*self._counted.values()))[:_MAX_COUNTED_KINDS]
        await self._write(configuration.validating(self._active, counted))

    async def _write(self, wanted: Document) -> None:
        informer = self._informers[wanted["kind"]]
        informer.require_synced()
        if live := informer.get(NAME):
            if _without_platform_selectors(live) == _without_platform_selectors(wanted):
                return
            wanted = wanted | {"metadata": live["metadata"]}
        self._applier.refuse_a_fight(Change("updated", wanted["kind"], "", NAME))
        await self._applier.put(informer.type, wanted)

    async def _remove(self, *types: ObjectType) -> None:
        for type_ in types:
            if live := self._informers[type_.kind].get(NAME):
                await self._applier.delete(type_, live)
        self._member.changed.set()

    def _report(self, problem: str, fix: str) -> None:
        self._set_status(
            self._status.but(
                state="Active" if self._active else "Unavailable",
                served_by=self._active.name if self._active else None,
                message=problem,
                fix=fix,
            )
        )

    def _set_status(self, status: QuotaOnDemand) -> None:
        if status != self._status:
            self._status = status
            self._member.changed.set()

    def _redacted(self, message: str) -> str:
        return shortened(message.replace(self._token or "\0", "TOKEN"), 600)


def _is_wanted(cluster: Cluster) -> bool:
    return cluster.spec.quota_on_demand != "Off" and not cluster.terminating


def _addresses(configuration: Document) -> list[Document]:
    return [hook["clientConfig"] for hook in configuration.get("webhooks") or ()]


def _without_platform_selectors(configuration: Document) -> list[Document]:
    """AKS adds `matchExpressions` to every webhook, to keep it off its own namespaces."""
    return [
        hook | {"namespaceSelector": hook["namespaceSelector"].get("matchLabels")}
        for hook in configuration.get("webhooks") or ()
    ]
