"""Finding the pods that a quota has refused, and that their controllers still want."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime, timedelta
from urllib.parse import quote

from federation.model.base import Document
from federation.model.clock import now
from federation.model.paths import lookup
from federation.model.quantity import Amounts, Quantity, highest
from federation.runtime.controller import Controller
from federation.runtime.tasks import Subscribers
from sync import objects
from sync.informer import Watched
from sync.member import Member
from sync.objects import ObjectType
from tenants.budget.counting import pod_size
from tenants.kinds.report import Ask
from tenants.labels import FENCE_NAME

OWNER_TYPES = (
    objects.DAEMON_SET,
    objects.JOB,
    objects.REPLICA_SET,
    objects.REPLICATION_CONTROLLER,
    objects.STATEFUL_SET,
)

_REFUSAL = re.compile(rf"exceeded quota: {FENCE_NAME}, requested: (\S+), used:")
_AMOUNT = re.compile(r"([^=,]{1,320})=([0-9]{1,20}(?:[KMGTPE]i|[mkMGTPE]|e[0-9]{1,2})?)(?:,|$)")
_MAX_ASKS = 8
_MAX_OWNERS = 24
_SILENCE = timedelta(minutes=6)
"""A controller that was refused often gets one Event in five minutes, so we go on asking it."""
_INTERVAL = 2.0
_UNKNOWN_OWNER_WAITS = timedelta(minutes=2)


def requested(message: str) -> Amounts:
    """Only the resources that were exceeded. Nothing, if the message is about something else."""
    refusal = _REFUSAL.search(message)
    found = _AMOUNT.findall(refusal[1]) if refusal else ()
    return {name: Quantity.parse(text) for name, text in found}


def missing_pods(type_: ObjectType, owner: Document) -> int:
    spec, status = owner["spec"], owner.get("status", {})
    if type_ is objects.DAEMON_SET:
        wanted, present = (
            status.get("desiredNumberScheduled", 0),
            status.get("currentNumberScheduled", 0),
        )
    elif type_ is objects.JOB:
        is_over = any(each["status"] == "True" for each in status.get("conditions") or ())
        wanted, present = spec["parallelism"], status.get("active", 0)
        wanted = (
            0
            if is_over
            else min(wanted, spec.get("completions", wanted) - status.get("succeeded", 0))
        )
    else:
        wanted, present = spec["replicas"], status.get("replicas", 0)
        if spec.get("podManagementPolicy") == "OrderedReady":
            wanted = min(wanted, status.get("readyReplicas", 0) + 1)
    return max(0, int(wanted - present))


@dataclass(frozen=True)
class _Refused:
    kind: str
    name: str
    each: Amounts
    at: datetime


def _trimmed(event: Document) -> Document:
    kept = ("metadata", "involvedObject", "message", "lastTimestamp")
    return {key: event.get(key) for key in kept}


class Refusals:
    """An Event starts an ask. Since Events soon dry up, it is the owner that says when it ends."""

    def __init__(self, member: Member) -> None:
        self.news: Subscribers[[str]] = Subscribers()
        self._client = member.client
        self._events = [
            member.watch(Watched(objects.EVENT, selectors={"fieldSelector": it}, trim=_trimmed))
            for it in ("reason=FailedCreate", "reason=ReplicaSetCreateError")
        ]
        self._refused: dict[str, dict[str, _Refused]] = {}
        self._asks: dict[str, list[Ask]] = {}
        self._controller = Controller("refusals", self._reconcile, cluster=member.cluster.name)

    def asks(self, namespace: str) -> list[Ask]:
        return self._asks.get(namespace, [])

    def use_changed(self, namespace: str) -> None:
        if self._asks.get(namespace):
            self._controller.queue.add_after(namespace, 0.1)

    async def run(self) -> None:
        with ExitStack() as stack:
            for informer in self._events:
                stack.enter_context(informer.changes.including(self._event_changed))
                for event in sorted(
                    informer, key=lambda it: int(it["metadata"]["resourceVersion"])
                ):
                    self._event_changed(None, event)
            await self._controller.run()

    def _event_changed(self, _: Document | None, event: Document | None) -> None:
        if event is None:
            return
        namespace, involved = event["metadata"]["namespace"], event["involvedObject"]
        kind, name = involved.get("kind", ""), involved.get("name", "")
        owner, each = f"{kind}/{name}"[:320], requested(event["message"] or "")
        earlier = self._refused.get(namespace, {}).pop(owner, None)
        if each and name:
            at = datetime.fromisoformat(
                event["lastTimestamp"] or event["metadata"]["creationTimestamp"]
            )
            each = highest(earlier.each if earlier else {}, each)
            self._refused.setdefault(namespace, {})[owner] = _Refused(kind, name, each, at)
            if len(refused := self._refused[namespace]) > _MAX_OWNERS:
                del refused[next(iter(refused))]
        if earlier or each:
            self._controller.queue.add(namespace)

    async def _reconcile(self, namespace: str) -> float | None:
        refused, asks = self._refused.get(namespace, {}), []
        for owner, refusal in _newest_first(refused):
            if ask := await self._ask(namespace, owner, refusal):
                asks.append(ask)
            elif refused.get(owner) is refusal and now() - refusal.at > _SILENCE:
                del refused[owner]
            if len(asks) == _MAX_ASKS:
                break
        asks.sort(key=lambda ask: ask.owner)
        if asks != self.asks(namespace):
            self._asks[namespace] = asks
            self.news.notify(namespace)
        if self._refused.get(namespace):
            return _INTERVAL
        self._refused.pop(namespace, None)
        self._asks.pop(namespace, None)
        return None

    async def _ask(self, namespace: str, owner: str, refusal: _Refused) -> Ask | None:
        type_ = next((each for each in OWNER_TYPES if each.kind == refusal.kind), None)
        if type_ is None:
            is_recent = now() - refusal.at < _UNKNOWN_OWNER_WAITS
            return Ask(owner=owner, each=refusal.each) if is_recent else None
        live = await self._client.find(type_.path(quote(refusal.name, safe=""), namespace))
        template = lookup(live, ("spec", "template", "spec"))
        if not (live and template and (count := missing_pods(type_, live))):
            return None
        # The template lacks what the LimitRange adds, and the Event lacks what was not exceeded.
        return Ask(owner=owner, each=pod_size(template) | refusal.each, count=count)


def _newest_first(refused: dict[str, _Refused]) -> Iterator[tuple[str, _Refused]]:
    return reversed(list(refused.items()))
