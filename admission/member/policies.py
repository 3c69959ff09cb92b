"""Keeping the policies in force in one member."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from pydantic import ValidationError

from admission.kinds.findings import PolicyReport, PolicyReportStatus
from admission.kinds.plan import AssignedPolicy, PolicyPlan
from admission.plan import objects
from admission.plan.objects import ANNOUNCEMENT, LABEL, OWNER, WEBHOOK_NAME, Announcement
from federation.errors import TenantryError, shortened
from federation.kinds.cluster import Cluster
from federation.model.base import Document, digest
from federation.model.clock import now
from federation.model.names import HUB_NAMESPACE
from federation.model.paths import lookup
from federation.model.resource import unknown_spec
from federation.runtime.controller import Controller
from sync.kube.applier import Applier, ApplyError, Change, StaleCache
from sync.kube.client import Client
from sync.kube.errors import StatusError
from sync.kube.informer import WatchSpec
from sync.kube.objects import (
    ADMISSION_BINDING,
    ADMISSION_POLICY,
    LEASE,
    NAMESPACE,
    WEBHOOK,
    name_of,
)
from sync.kube.tokens import ExpiringToken
from sync.runtime.member import Member, MemberController

_KEY = "policies"
_TYPES = (ADMISSION_POLICY, ADMISSION_BINDING, WEBHOOK)
_WEBHOOK_CHECK_INTERVAL = 20
_PROBE_INTERVAL = 0.2
_PROBE_ATTEMPTS = 50


class PolicyReconciler(MemberController):
    """One pass covers all policies, so that one probe can show them all to be in effect."""

    def __init__(self, member: Member) -> None:
        self._member = member
        self._name = member.cluster.name
        self._plans = member.hub.view(PolicyPlan)
        ours = {"labelSelector": LABEL}
        self._informers = {
            each.kind: member.watch(WatchSpec(each, selectors=ours)) for each in _TYPES
        }
        self._leases = member.watch(WatchSpec(LEASE, HUB_NAMESPACE, names=[WEBHOOK_NAME]))
        self._applier = Applier(member.client, self._informers)
        self._controller = Controller(_KEY, self._reconcile, workers=1, cluster=self._name)
        self._rendered: dict[str, tuple[object, list[Document]]] = {}
        self._reached: tuple[Document, float] | None = None
        """The address at which the API server last reached the webhook, and when."""
        self._is_confirmed = True
        self._own_users: list[str] | None = None

    async def run(self) -> None:
        with ExitStack() as stack:
            stack.enter_context(self._plans.subscribed(self._wake))
            stack.enter_context(self._member.hub.view(Cluster).subscribed(self._cluster_changed))
            stack.enter_context(self._leases.changes.subscribed(self._wake))
            for informer in self._informers.values():
                stack.enter_context(informer.changes.subscribed(self._wake))
                stack.enter_context(informer.state_changes.subscribed(self._wake))
            self._wake()
            await self._controller.run()

    def cleanup_complete(self) -> bool:
        return not any(each.problem or any(each) for each in self._informers.values())

    def _wake(self, *_: object) -> None:
        self._controller.queue.add(_KEY)

    def _cluster_changed(self, _: Cluster | None, new: Cluster | None) -> None:
        if new and new.name == self._name and new.terminating:
            self._wake()

    async def _reconcile(self, _: str) -> float | None:
        for informer in (self._leases, *self._informers.values()):
            informer.require_synced()
        orders, webhook = orders_for(self._member), self._webhook()
        wanted: dict[str, list[Document]] = {name: [] for name in orders}
        self._rendered = {name: it for name, it in self._rendered.items() if name in orders}
        calling = [it for it in orders if objects.enforcer_of(orders[it], webhook) == "Webhook"]
        trouble = await self._try_the_webhook(webhook) if webhook and calling else ""
        unknown = plans_with_unknown_fields(self._member)
        failures = dict.fromkeys(calling if trouble else (), trouble) | unknown
        for name, order in orders.items():
            if name in unknown:
                continue
            try:
                wanted[name] = await self._render(name, order, webhook)
                # A new one would refuse all that it matches. One that is there is kept up to date.
                if name not in failures or any(map(self._is_there, wanted[name])):
                    await self._write(wanted[name])
            except StaleCache:
                raise
            except (ApplyError, ValidationError) as error:
                failures[name] = shortened(str(error), 600)
        # What a refused version was to replace stays in force.
        kept = [it for documents in wanted.values() for it in documents]
        kept += objects.sentinel("") if kept or failures else []
        kept += [objects.webhook_sentinel(webhook)] if webhook and calling else []
        await self._prune(kept, failures)
        await self._confirm()

        for name, order in orders.items():
            await self._report(name, order, webhook, wanted[name], failures.get(name))
        if self._member.cluster.terminating:
            self._member.changed.set()
        if failures:
            raise TenantryError("; ".join(failures.values()))
        ends = [it.until for each in orders.values() for it in each.assignment.exemptions]
        delays = [(each - now()).total_seconds() for each in ends if each > now()]
        return min([*delays, _WEBHOOK_CHECK_INTERVAL if calling else 3600]) if orders else None

    def _webhook(self) -> Announcement | None:
        lease = self._leases.get(WEBHOOK_NAME, HUB_NAMESPACE)
        text = lookup(lease, ("metadata", "annotations", ANNOUNCEMENT))
        return Announcement.model_validate_json(text, extra="ignore") if text else None

    async def _try_the_webhook(self, webhook: Announcement) -> str:
        """Why the API server cannot call it, if it cannot."""
        address, since = self._reached or (None, 0)
        if address == webhook.client_config and time.monotonic() - since < _WEBHOOK_CHECK_INTERVAL:
            return ""
        await self._write([objects.webhook_sentinel(webhook)])
        try:
            problem = await self._probe(objects.WEBHOOK_PROBE)
        except StatusError as error:  # A call that fails is an internal error of the API server.
            problem = str(error)
        if problem:
            return shortened(f"its webhook does not answer: {problem}", 600)
        self._reached = webhook.client_config, time.monotonic()
        return ""

    async def _probe(self, mark: str) -> str:
        """What a dry run was told, unless it was the warning that has this mark."""
        for _ in range(_PROBE_ATTEMPTS):
            trial = await self._member.client.trial("POST", NAMESPACE.path(), objects.probe(mark))
            if any(mark in each for each in trial.warnings):
                return ""
            if f"{mark}.policy.tenantry.io" in str(trial.refusal):
                break
            await asyncio.sleep(_PROBE_INTERVAL)
        return str(trial.refusal or "a probe passed")

    def _is_there(self, document: Document) -> bool:
        return self._informers[document["kind"]].get(name_of(document)) is not None

    async def _render(
        self, name: str, order: AssignedPolicy, webhook: Announcement | None
    ) -> list[Document]:
        live = [each.until > now() for each in order.assignment.exemptions]
        inputs = order.assignment, live, webhook and webhook.client_config
        if self._rendered.get(name, [None])[0] != inputs:
            if self._own_users is None:
                self._own_users = await users_outside_the_hubs_namespace(self._member.client)
            self._rendered[name] = (
                inputs,
                [*objects.objects_for(name, order, webhook, now(), self._own_users)],
            )
        return self._rendered[name][1]

    async def _write(self, documents: Sequence[Document]) -> None:
        """Each is replaced in place. Deleting one to make it anew would leave a gap."""
        for wanted in documents:
            informer, metadata = self._informers[wanted["kind"]], wanted["metadata"]
            if live := informer.get(metadata["name"]):
                maps = {
                    it: live["metadata"].get(it, {}) | metadata[it]
                    for it in ("labels", "annotations")
                }
                wanted = wanted | {"metadata": live["metadata"] | maps}
                if all(
                    live.get(key) == wanted.get(key) for key in ("metadata", "spec", "webhooks")
                ):
                    continue
            elif stray := await self._member.client.find(informer.type.path_of(wanted)):
                version = {"resourceVersion": stray["metadata"]["resourceVersion"]}
                wanted = wanted | {"metadata": metadata | version}  # It has lost its label.
            self._applier.refuse_a_fight(Change("updated", wanted["kind"], "", metadata["name"]))
            await self._applier.put(informer.type, wanted)
            self._is_confirmed = False

    async def _prune(self, wanted: Sequence[Document], spared: Mapping[str, str]) -> None:
        kept = {(each["kind"], name_of(each)) for each in wanted}
        for informer in reversed(self._informers.values()):
            for live in [*informer]:
                owner = lookup(live, ("metadata", "annotations", OWNER))
                if owner not in spared and (informer.type.kind, name_of(live)) not in kept:
                    await self._applier.delete(informer.type, live)
                    self._is_confirmed = False

    async def _confirm(self) -> None:
        """A policy binds a moment after it is stored. A dry run shows when."""
        present = sorted(
            (it["metadata"]["uid"], it["metadata"].get("generation"))
            for informer in self._informers.values()
            for it in informer
            if lookup(it, ("metadata", "annotations", OWNER))
        )
        if self._is_confirmed or not any(each for _, each in self._rendered.values()):
            return
        mark = digest(present)
        await self._write(objects.sentinel(mark))
        if problem := await self._probe(mark):
            raise TenantryError(f"the member does not enforce policies: {problem}")
        self._is_confirmed = True

    async def _report(
        self,
        name: str,
        order: AssignedPolicy,
        webhook: Announcement | None,
        documents: Sequence[Document],
        failure: str | None,
    ) -> None:
        enforcer, rego = objects.enforcer_of(order, webhook), order.program.rego
        warnings = [*dict.fromkeys(it for each in documents for it in self._type_warnings(each))]
        if rego and rego.modules.use_the_inventory and not rego.inventory:
            warnings.append("it reads data.inventory, but no Config or SyncSet names a kind for it")
        elif rego and rego.inventory and webhook and webhook.inventory_problem:
            warnings.append(webhook.inventory_problem)
        outcome = PolicyReportStatus(
            given=order.assignment.digest,
            failure=failure or "",
            enforcer=enforcer,
            warnings=warnings[:5],
        )
        await report(self._member, name, outcome)

    def _type_warnings(self, document: Document) -> list[str]:
        is_a_policy = document["kind"] == ADMISSION_POLICY.kind
        live = (
            self._informers[ADMISSION_POLICY.kind].get(name_of(document)) if is_a_policy else None
        )
        found = lookup(live, ("status", "typeChecking", "expressionWarnings")) or ()
        return [
            shortened(f"{it['fieldRef']}: {it['warning'].strip().splitlines()[0]}", 300)
            for it in found
        ]


async def users_outside_the_hubs_namespace(client: Client) -> list[str]:
    """Policies let that namespace's accounts through, but a Cluster may have another token."""
    sent = dict(client.connection.headers).get("Authorization", "")
    token = ExpiringToken.read(sent.removeprefix("Bearer "))
    if token and token.namespace == HUB_NAMESPACE:
        return []
    review = await client.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    return [review["status"]["userInfo"]["username"]]


def orders_for(member: Member) -> dict[str, AssignedPolicy]:
    """A cluster that is leaving keeps none."""
    plans = () if member.cluster.terminating else member.hub.view(PolicyPlan).list()
    return {it.name: order for it in plans if (order := it.order_for(member.cluster.name))}


def plans_with_unknown_fields(member: Member) -> dict[str, str]:
    """Why each plan that a later release wrote must be left as it is in the member."""
    plans = () if member.cluster.terminating else member.hub.view(PolicyPlan).list()
    return {plan.name: problem for plan in plans if (problem := unknown_spec(plan))}


async def report(member: Member, plan: str, outcome: PolicyReportStatus) -> None:
    """Unless the hub has those very fields already, or has dropped the policy meanwhile."""
    name = PolicyReport.name_for(plan, member.cluster.name)
    last = member.hub.view(PolicyReport).get(name)
    stated = {field: getattr(outcome, field) for field in outcome.model_fields_set}
    if member.hub.view(PolicyPlan).get(plan) and (
        last is None or last.status.but(**stated) != last.status
    ):
        await member.hub.report(PolicyReport, name, outcome)
