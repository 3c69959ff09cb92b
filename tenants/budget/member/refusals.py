"""The member controller that finds the objects which a ResourceQuota keeps from being created.

A Warning Event about a refused create starts an ask: the size and the number of the objects that do
not fit. The usage report carries the asks to the hub, which treats them as demand for the tenant's
budget (its quota across all clusters). Kubernetes soon stops repeating such an Event, so the
owner's own object, such as the ReplicaSet, is read to tell when the ask ends. Once there is room,
the owner is annotated, which makes its controller try again at once. The keys are namespaces.
"""

from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta

from federation.model.base import Document
from federation.model.clock import now
from federation.model.paths import lookup
from federation.model.quantity import Amounts, exceeding, highest, listed, total
from federation.runtime.tasks import Subscribers
from sync.kube import objects
from sync.kube.informer import WatchSpec
from sync.kube.objects import CLAIM, POD, ObjectType
from sync.runtime.member import Member
from tenants.budget.member.waking import ControllerWaker
from tenants.budget.plan.counting import claim_size, counted_by, ephemeral_claims, pod_size
from tenants.budget.plan.owners import missing_pods, owner_type
from tenants.budget.plan.refusal_parser import Refusal, refusal_in
from tenants.budget.plan.resources import only
from tenants.kinds.report import QuotaAsk
from tenants.member.pods import RUNNING_PODS

_MAX_ASKS = 16
_MAX_REFUSALS = 64
_REFUSAL_LIFETIME = timedelta(minutes=6)
"""A controller that is refused often gets one Event in five minutes, so it is polled in between."""
_UNKNOWN_OWNER_LIFETIME = timedelta(minutes=2)
"""How long an ask lasts if its owner is of a kind that does not say what it wants."""
_POLL_SECONDS = 2.0


def _trimmed(event: Document) -> Document:
    metadata = {key: event["metadata"][key] for key in ("name", "namespace", "resourceVersion")}
    return {"metadata": metadata, "refusal": refusal_in(event)}


_WARNINGS = WatchSpec(objects.EVENT, selectors={"fieldSelector": "type=Warning"}, trim=_trimmed)


class RefusalTracker:
    def __init__(self, member: Member, quota_of: Callable[[str], tuple[Amounts, Amounts]]) -> None:
        """`quota_of` gives a namespace's limits and its use."""
        self.changes: Subscribers[[str]] = Subscribers()
        """Notified of a namespace whose asks have changed."""
        self._client = member.client
        self._quota_of = quota_of
        self._waker = ControllerWaker(member.client)
        self._pods = member.watch(RUNNING_PODS)
        self._events = member.watch(_WARNINGS)
        self._refused: dict[str, dict[tuple[str, str], Refusal]] = {}
        """By namespace, then by owner and size, oldest first. An owner may want several sizes."""
        self._asks: dict[str, list[QuotaAsk]] = {}
        self.controller = (
            member.controller("refusals", self._reconcile)
            .handles(self._events, self._event_changed)
            .on_start(self._replay_events)
        )

    def asks(self, namespace: str) -> list[QuotaAsk]:
        return self._asks.get(namespace, [])

    def use_changed(self, namespace: str) -> None:
        if self._asks.get(namespace):
            self.controller.queue.add_after(namespace, 0.1)

    def _replay_events(self) -> None:
        for event in sorted(self._events, key=lambda old: int(old["metadata"]["resourceVersion"])):
            self._event_changed(None, event)

    def _event_changed(self, _: Document | None, event: Document | None) -> None:
        if event is None or (refusal := event["refusal"]) is None:
            return
        namespace = event["metadata"]["namespace"]
        granted, _used = self._quota_of(namespace)
        # Tenantry's admission policy refuses extended resources, such as GPUs, that have no quota.
        # Its message names one resource and no use.
        is_from_policy = len(refusal.requested) == 1 and not refusal.used
        limited = refusal.requested if is_from_policy else only(refusal.requested, granted)
        if not (granted and limited):
            return
        refusal = replace(refusal, requested=limited)
        refused = self._refused.setdefault(namespace, {})
        key = refusal.owner, "" if refusal.pod_owner_type else listed(refusal.requested)
        if earlier := refused.pop(key, None):
            # A refusal names only what was exceeded, so the earlier ones add to what is known.
            requested = only(earlier.requested, granted) | refusal.requested
            refusal = replace(refusal, requested=requested, generation=earlier.generation)
        refused[key] = refusal
        if len(refused) > _MAX_REFUSALS:
            del refused[next(iter(refused))]
        self.controller.queue.add(namespace)

    async def _reconcile(self, namespace: str) -> float | None:
        refused, asks = self._refused.get(namespace, {}), []
        waiting: dict[str, Amounts] = {}
        for key, refusal in list(refused.items()):
            if type_ := refusal.pod_owner_type:
                ask = await self._ask_for_pods(namespace, key, refusal, type_)
            else:
                ask = await self._ask_for_one(namespace, refusal)
            has_expired = not type_ or now() - refusal.at > _REFUSAL_LIFETIME
            if ask:
                asks.append(ask)
                if owned_by := owner_type(refusal.group, refusal.kind):
                    waiting[owned_by.path(refusal.name, namespace)] = ask.each
            elif refused.get(key) is refusal and has_expired:
                del refused[key]
        asks = _smallest_asks(asks)
        if asks != self.asks(namespace):
            self._asks[namespace] = asks
            self.changes.notify(namespace)
        await self._waker.wake_those_with_room(namespace, waiting, *self._quota_of(namespace))
        if self._refused.get(namespace):
            return _POLL_SECONDS
        self._refused.pop(namespace, None)
        self._asks.pop(namespace, None)
        return None

    async def _ask_for_pods(
        self, namespace: str, key: tuple[str, str], refusal: Refusal, type_: ObjectType
    ) -> QuotaAsk | None:
        owner = await self._client.find(type_.path(refusal.name, namespace))
        template = lookup(owner, ("spec", "template", "spec"))
        if not (owner and template and (count := missing_pods(type_, owner))):
            return None
        # The template lacks what the LimitRange adds, and the Event lacks what was not exceeded.
        size, generation = pod_size(template), owner["metadata"].get("generation")
        has_changed = refusal.generation not in (None, generation)
        outdated = size.keys() if has_changed else set()
        known = only(refusal.requested, refusal.requested.keys() - outdated)
        if refusal.generation != generation and self._refused[namespace].get(key) is refusal:
            self._refused[namespace][key] = replace(refusal, requested=known, generation=generation)
        return QuotaAsk(owner=refusal.owner, each=highest(size, known), count=count)

    async def _ask_for_one(self, namespace: str, refusal: Refusal) -> QuotaAsk | None:
        ask = QuotaAsk(owner=refusal.owner, each=refusal.requested)
        is_for_claim = all(counted_by(name) is CLAIM for name in refusal.requested)
        if is_for_claim and (refusal.group, refusal.kind) == (POD.group, POD.kind):
            missing = await self._missing_ephemeral_claims(namespace, refusal.name)
            return ask.but(each=missing[0] | ask.each) if missing else None
        if type_ := owner_type(refusal.group, refusal.kind):
            owner = await self._client.find(type_.path(refusal.name, namespace))
            is_wanted = owner is not None and missing_pods(type_, owner) > 0
        else:
            is_wanted = now() - refusal.at < _UNKNOWN_OWNER_LIFETIME
        # Once the use has risen by the object's size, the object has probably been admitted.
        needed = total([refusal.requested, only(refusal.used, refusal.requested)])
        return ask if is_wanted and exceeding(needed, self._quota_of(namespace)[1]) else None

    async def _missing_ephemeral_claims(self, namespace: str, pod_name: str) -> list[Amounts]:
        is_cached = self._pods.get(pod_name, namespace)
        pod = await self._client.find(POD.path(pod_name, namespace)) if is_cached else None
        volumes = ephemeral_claims(pod["spec"]) if pod else {}
        templates = {f"{pod_name}-{name}": template for name, template in volumes.items()}
        claims, _ = await self._client.list(CLAIM.path("", namespace)) if templates else ([], "")
        existing = set(map(objects.name_of, claims))
        return [claim_size(claim) for name, claim in templates.items() if name not in existing]


def _smallest_asks(asks: list[QuotaAsk]) -> list[QuotaAsk]:
    """The asks to report. One that can never be met is large, and must not crowd out the rest."""
    sums = total(ask.each for ask in asks)

    def largest_part(ask: QuotaAsk) -> float:
        parts = (amount.milli / (sums[name].milli or 1) for name, amount in ask.each.items())
        return max(parts, default=0)

    return sorted(sorted(asks, key=largest_part)[:_MAX_ASKS], key=lambda ask: ask.owner)
