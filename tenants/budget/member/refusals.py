"""Finding what a quota has refused to a controller, and that the controller still wants.

Kubernetes reports such a refusal in a Warning Event, whose reason depends on the controller:
`FailedCreate`, `ReplicaSetCreateError`, `FailedBinding` for an ephemeral volume,
`FailedResourceClaimCreation`, `FailedToUpdateEndpointSlices`, and whatever an operator chooses. So
every Warning is read, and only its message counts.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from federation.model.base import Document
from federation.model.clock import now
from federation.model.paths import lookup
from federation.model.quantity import ZERO, Amounts, Quantity, exceeding, highest, listed, total
from federation.runtime.controller import Controller
from federation.runtime.tasks import Subscribers
from sync.kube import objects
from sync.kube.informer import WatchSpec
from sync.kube.objects import CLAIM, POD, ObjectType
from sync.runtime.member import Member
from tenants.budget.member.waking import ControllerWaker
from tenants.budget.plan.counting import claim_size, counted_by, ephemeral_claims, pod_size
from tenants.budget.plan.owners import is_object_name, missing_pods, owner_type
from tenants.kinds.report import QuotaAsk
from tenants.labels import OUR_QUOTAS
from tenants.member.pods import RUNNING_PODS

_REFUSAL = re.compile(
    rf"exceeded quota: (?:{'|'.join(OUR_QUOTAS)}), requested: (\S+), used: (\S+), limited:"
)
_UNBUDGETED = re.compile(r"is not in the budget; a platform admin can add (requests\.\S{1,320}) ")
"""The guard on extended resources refuses a pod before the quota sees it."""
_AMOUNT = re.compile(r"([^=,]{1,320})=([0-9]{1,20}(?:[KMGTPE]i|[mkMGTPE]|e[0-9]{1,2})?)(?:,|$)")
_MAX_MESSAGE_LENGTH = 4096
_MAX_ASKS = 16
_MAX_REFUSALS = 64
_SILENCE = timedelta(minutes=6)
"""A controller that was refused often gets one Event in five minutes, so we go on asking it."""
_INTERVAL = 2.0
_UNKNOWN_OWNER_WAITS = timedelta(minutes=2)


@dataclass(frozen=True)
class Refusal:
    group: str
    kind: str
    name: str
    requested: Amounts
    """Only the resources that were exceeded."""
    used: Amounts
    at: datetime
    generation: int | None = None
    """That of its owner when we first looked. A later template may need less."""

    @property
    def owner(self) -> str:
        return f"{self.kind}/{self.name}"[:320]

    @property
    def pod_owner_type(self) -> ObjectType | None:
        """Set if a pod was refused, and its controller's object says how many it wants."""
        is_of_a_pod = all(counted_by(name) is POD for name in self.requested)
        return owner_type(self.group, self.kind) if is_of_a_pod else None


def refusal_in(event: Document) -> Refusal | None:
    """Tenant users can write Events, so nothing in one is taken on trust."""
    message, involved = (event.get("message") or "")[:_MAX_MESSAGE_LENGTH], event["involvedObject"]
    if not is_object_name(involved.get("name", "")):
        return None
    if match := _REFUSAL.search(message):
        requested, used = (
            {name: Quantity.parse(text) for name, text in _AMOUNT.findall(part)}
            for part in match.groups()
        )
    else:
        requested, used = dict.fromkeys(_UNBUDGETED.findall(message)[:1], Quantity(1000)), {}
    group = involved.get("apiVersion", "").rpartition("/")[0]
    refusal = Refusal(
        group,
        involved.get("kind", ""),
        involved["name"],
        requested,
        used,
        _time_of(event),
    )
    return refusal if requested else None


def _time_of(event: Document) -> datetime:
    created = event["metadata"]["creationTimestamp"]
    last = lookup(event, ("series", "lastObservedTime")) or event.get("lastTimestamp") or created
    # These times are all in UTC, so their texts sort as they do.
    return min(now(), datetime.fromisoformat(max(created, last)))


def _trimmed(event: Document) -> Document:
    metadata = {key: event["metadata"][key] for key in ("name", "namespace", "resourceVersion")}
    return {"metadata": metadata, "refusal": refusal_in(event)}


class Refusals:
    """An Event starts an ask. Since Events soon dry up, it is the owner that says when it ends."""

    def __init__(self, member: Member, quota_of: Callable[[str], tuple[Amounts, Amounts]]) -> None:
        """`quota_of` gives what a namespace is granted, and what it uses."""
        self.news: Subscribers[[str]] = Subscribers()
        self._client = member.client
        self._quota_of = quota_of
        self._waker = ControllerWaker(member.client)
        self._pods = member.watch(RUNNING_PODS)
        self._events = member.watch(
            WatchSpec(objects.EVENT, selectors={"fieldSelector": "type=Warning"}, trim=_trimmed)
        )
        self._refused: dict[str, dict[tuple[str, str], Refusal]] = {}
        """By namespace, the oldest first. An operator may want objects of several sizes."""
        self._asks: dict[str, list[QuotaAsk]] = {}
        self._controller = Controller("refusals", self._reconcile, cluster=member.cluster.name)

    def asks(self, namespace: str) -> list[QuotaAsk]:
        return self._asks.get(namespace, [])

    def use_changed(self, namespace: str) -> None:
        if self._asks.get(namespace):
            self._controller.queue.add_after(namespace, 0.1)

    async def run(self) -> None:
        with self._events.changes.subscribed(self._event_changed):
            for event in sorted(
                self._events, key=lambda it: int(it["metadata"]["resourceVersion"])
            ):
                self._event_changed(None, event)
            await self._controller.run()

    def _event_changed(self, _: Document | None, event: Document | None) -> None:
        if event is None or (refusal := event["refusal"]) is None:
            return
        namespace = event["metadata"]["namespace"]
        granted, _used = self._quota_of(namespace)
        is_of_the_guard = len(refusal.requested) == 1 and not refusal.used
        limited = {it: n for it, n in refusal.requested.items() if it in granted or is_of_the_guard}
        if not (granted and limited):
            return
        refusal = replace(refusal, requested=limited)
        refused = self._refused.setdefault(namespace, {})
        key = refusal.owner, "" if refusal.pod_owner_type else listed(refusal.requested)
        if earlier := refused.pop(key, None):
            # A refusal names only what was exceeded, so the earlier ones add to what is known.
            known = {name: it for name, it in earlier.requested.items() if name in granted}
            requested = known | refusal.requested
            refusal = replace(refusal, requested=requested, generation=earlier.generation)
        refused[key] = refusal
        if len(refused) > _MAX_REFUSALS:
            del refused[next(iter(refused))]
        self._controller.queue.add(namespace)

    async def _reconcile(self, namespace: str) -> float | None:
        refused, asks = self._refused.get(namespace, {}), []
        waiting: dict[str, Amounts] = {}
        for key, refusal in list(refused.items()):
            type_ = refusal.pod_owner_type
            if ask := await (
                self._ask_for_pods(namespace, key, refusal, type_)
                if type_
                else self._ask_for_one(namespace, refusal)
            ):
                asks.append(ask)
                if owned_by := owner_type(refusal.group, refusal.kind):
                    waiting[owned_by.path(refusal.name, namespace)] = ask.each
            elif refused.get(key) is refusal and (not type_ or now() - refusal.at > _SILENCE):
                del refused[key]
        asks = _smallest(asks)
        if asks != self.asks(namespace):
            self._asks[namespace] = asks
            self.news.notify(namespace)
        await self._waker.wake_those_with_room(namespace, waiting, *self._quota_of(namespace))
        if self._refused.get(namespace):
            return _INTERVAL
        self._refused.pop(namespace, None)
        self._asks.pop(namespace, None)
        return None

    async def _ask_for_pods(
        self, namespace: str, key: tuple[str, str], refusal: Refusal, type_: ObjectType
    ) -> QuotaAsk | None:
        owner = await self._find(type_, namespace, refusal.name)
        template = lookup(owner, ("spec", "template", "spec"))
        if not (owner and template and (count := missing_pods(type_, owner))):
            return None
        # The template lacks what the LimitRange adds, and the Event lacks what was not exceeded.
        size, generation = pod_size(template), owner["metadata"].get("generation")
        has_changed = refusal.generation not in (None, generation)
        known = {it: n for it, n in refusal.requested.items() if not (has_changed and it in size)}
        if refusal.generation != generation and self._refused[namespace].get(key) is refusal:
            self._refused[namespace][key] = replace(refusal, requested=known, generation=generation)
        return QuotaAsk(owner=refusal.owner, each=highest(size, known), count=count)

    async def _ask_for_one(self, namespace: str, refusal: Refusal) -> QuotaAsk | None:
        ask = QuotaAsk(owner=refusal.owner, each=refusal.requested)
        is_of_a_claim = all(counted_by(name) is CLAIM for name in refusal.requested)
        if is_of_a_claim and (refusal.group, refusal.kind) == (POD.group, POD.kind):
            missing = await self._missing_ephemeral_claims(namespace, refusal.name)
            return ask.but(each=missing[0] | ask.each) if missing else None
        if type_ := owner_type(refusal.group, refusal.kind):
            owner = await self._find(type_, namespace, refusal.name)
            is_wanted = owner is not None and missing_pods(type_, owner) > 0
        else:
            is_wanted = now() - refusal.at < _UNKNOWN_OWNER_WAITS
        # Once the use has risen by that much, it has probably been admitted.
        needed = {it: refusal.used.get(it, ZERO) + n for it, n in refusal.requested.items()}
        return ask if is_wanted and exceeding(needed, self._quota_of(namespace)[1]) else None

    async def _missing_ephemeral_claims(self, namespace: str, pod_name: str) -> list[Amounts]:
        pod = self._pods.get(pod_name, namespace) and await self._find(POD, namespace, pod_name)
        volumes = ephemeral_claims(pod["spec"]) if pod else {}
        templates = {f"{pod_name}-{name}": template for name, template in volumes.items()}
        claims, _ = await self._client.list(CLAIM.path("", namespace)) if templates else ([], "")
        existing = set(map(objects.name_of, claims))
        return [claim_size(it) for name, it in templates.items() if name not in existing]

    async def _find(self, type_: ObjectType, namespace: str, name: str) -> Document | None:
        return await self._client.find(type_.path(name, namespace))


def _smallest(asks: list[QuotaAsk]) -> list[QuotaAsk]:
    """Those that can never be paid for are the largest, and must crowd out no other."""
    sums = total(ask.each for ask in asks)

    def largest_part(ask: QuotaAsk) -> float:
        return max((it.milli / (sums[name].milli or 1) for name, it in ask.each.items()), default=0)

    return sorted(sorted(asks, key=largest_part)[:_MAX_ASKS], key=lambda ask: ask.owner)
