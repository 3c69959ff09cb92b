"""The member controller that keeps quota for pods that have ended and are about to be replaced.

The hub moves a tenant's unused quota to other namespaces. When a node is drained, the evicted pods
must not lose their room that way. So when a pod with a controller ends, its size goes on counting
toward the namespace's expected use, which the usage report carries to the hub. The controller's
object then says whether the pod is still wanted. Where it cannot say, as for an operator's pods,
the size counts for a short grace period. The keys are namespaces.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from federation.model.base import Document
from federation.model.quantity import Amounts, exceeding, highest, total
from federation.runtime.tasks import Subscribers
from sync.kube.objects import DEPLOYMENT, POD, REPLICA_SET, name_of
from sync.runtime.member import Member
from tenants.budget.member.totals import CLAIMS, NamespaceTotals
from tenants.budget.plan.counting import counted_by
from tenants.budget.plan.owners import is_object_name, is_rolling_out, owner_type, wanted_pods
from tenants.budget.plan.resources import only
from tenants.kinds.report import NamespaceUsage
from tenants.member.pods import RUNNING_PODS, PodController

GRACE_SECONDS = 20
_DEBOUNCE_SECONDS = 0.05
_RECHECK_SECONDS = 0.5
_SLOW_RECHECK_SECONDS = 3


@dataclass
class _EndedPod:
    uid: str
    controller: PodController
    size: Amounts
    last_seen: float
    """When it last existed. Some controllers replace a pod only once it is gone."""


@dataclass(frozen=True)
class _Desired:
    """How many pods an owner wants."""

    pods: int = 0
    is_certain: bool = True
    """False if a controller that we do not know may want more."""


class ReplacementTracker:
    def __init__(self, member: Member, has_quota: Callable[[str], bool]) -> None:
        self.changes: Subscribers[[str]] = Subscribers()
        """Notified of a namespace whose expected use has changed."""
        self.controller = member.controller("replacements", self._reconcile)
        self._client = member.client
        self._has_quota = has_quota
        self._pods = member.watch(RUNNING_PODS)
        self._running = NamespaceTotals(self._pods, self.changes.notify, _size_while_running)
        self._claims = NamespaceTotals(
            member.watch(CLAIMS), self.changes.notify, _size_unless_ephemeral
        )
        self._ended_totals: dict[str, Amounts] = {}
        self._ended: dict[str, dict[str, list[_EndedPod]]] = {}
        """By namespace and owner, the oldest first."""
        self._use_before_start: dict[str, Amounts] = {}
        """By namespace, the last reported use of pods that ended before this worker started."""
        self._start_grace_ends = 0.0

    @contextmanager
    def following(self) -> Iterator[None]:
        """Keep `expected_use` current. Enter this before starting anything that reads it."""
        self._start_grace_ends = time.monotonic() + GRACE_SECONDS
        with (
            self._running.following(),
            self._claims.following(),
            self._pods.subscribed(self._pod_changed),
        ):
            for pod in self._pods:
                if pod["ending"] and pod["controller"]:
                    self._note_end(pod)
            yield

    @property
    def is_current(self) -> bool:
        return self._pods.error is None

    def expected_use(self, namespace: str) -> Amounts:
        """What a namespace's pods and PVCs use once those that are being replaced are back."""
        present = (totals.of(namespace) for totals in (self._running, self._claims))
        with_ended = total([*present, self._ended_totals.get(namespace, {})])
        return highest(with_ended, self._use_before_start.get(namespace, {}))

    def resume_from(self, last: NamespaceUsage) -> None:
        """Give the grace period to pods that the last report shows, and that have ended since."""
        reported = highest(last.used, last.kept)
        of_pods = {name: amount for name, amount in reported.items() if counted_by(name) is POD}
        # `count/pods` includes finished pods, which the watch on running pods does not show.
        present = self._running.of(last.name) | only(last.used, ["count/pods"])
        if ended := exceeding(of_pods, present):
            self._use_before_start[last.name] = ended
            self.controller.queue.add_after(last.name, GRACE_SECONDS)

    def _pod_changed(self, old: Document | None, new: Document | None) -> None:
        is_same = old and new and old["metadata"]["uid"] == new["metadata"]["uid"]
        keeps_running = is_same and new and not new["ending"]
        if old and old["controller"] and not old["ending"] and not keeps_running:
            self._note_end(old)
        if new and new["controller"] and not is_same and not new["ending"]:
            namespace = new["metadata"]["namespace"]
            if ended := self._ended.get(namespace, {}).get(new["owner"]):
                self._add_to_total(namespace, ended.pop(0).size, -1)

    def _note_end(self, pod: Document) -> None:
        namespace, uid = pod["metadata"]["namespace"], pod["metadata"]["uid"]
        if self._has_quota(namespace):
            ended = _EndedPod(uid, pod["controller"], _size_of(pod), time.monotonic())
            self._add_to_total(namespace, ended.size, 1)
            self._ended.setdefault(namespace, {}).setdefault(pod["owner"], []).append(ended)
            self.controller.queue.add_after(namespace, _DEBOUNCE_SECONDS)

    def _add_to_total(self, namespace: str, size: Amounts, sign: int) -> None:
        change = {name: amount * sign for name, amount in size.items()}
        self._ended_totals[namespace] = total([self._ended_totals.get(namespace, {}), change])

    async def _reconcile(self, namespace: str) -> float | None:
        before, by_owner = self.expected_use(namespace), self._ended.get(namespace, {})
        if time.monotonic() >= self._start_grace_ends:
            self._use_before_start.pop(namespace, None)
        desired_by_owner = {
            owner: await self._desired_pods(namespace, pods[-1].controller)
            for owner, pods in list(by_owner.items())
            if pods
        }
        now, pods = time.monotonic(), self._pods.list(namespace)
        existing = {pod["metadata"]["uid"] for pod in pods}
        running = Counter(pod["owner"] for pod in pods if not pod["ending"])
        for owner, ended in list(by_owner.items()):
            for pod in ended:
                pod.last_seen = now if pod.uid in existing else pod.last_seen
            if desired := desired_by_owner.get(owner):
                ended[:] = _still_wanted(ended, desired, running[owner], now)
            if not ended:
                del by_owner[owner]
        remaining = self._ended.get(namespace, {}).values()
        self._ended_totals[namespace] = total(pod.size for ended in remaining for pod in ended)
        if self.expected_use(namespace) != before:
            self.changes.notify(namespace)
        if not self._ended.get(namespace):
            self._ended.pop(namespace, None)
            del self._ended_totals[namespace]
            return self._start_grace_ends - now if namespace in self._use_before_start else None
        latest = max(pod.last_seen for ended in self._ended[namespace].values() for pod in ended)
        return _RECHECK_SECONDS if now - latest < GRACE_SECONDS else _SLOW_RECHECK_SECONDS

    async def _desired_pods(self, namespace: str, controller: PodController) -> _Desired:
        type_ = owner_type(controller.group, controller.kind)
        if type_ is None or not is_object_name(controller.name):
            return _Desired(is_certain=False)
        if controller.deployment and (deployment := await self._deployment(namespace, controller)):
            replicas = wanted_pods(DEPLOYMENT, deployment)
            # A rollout reuses the surge pod's room until the last old pod is gone, so keep it.
            return _Desired(2 * replicas if is_rolling_out(deployment) else replicas)
        owner = await self._client.find(type_.path(controller.name, namespace))
        if owner is None:
            return _Desired()
        # A controller such as Argo Rollouts scales one ReplicaSet down, and then another up.
        parents = {parent["kind"] for parent in owner["metadata"].get("ownerReferences", ())}
        has_operator = type_ is REPLICA_SET and bool(parents - {DEPLOYMENT.kind})
        is_orphaned = DEPLOYMENT.kind in parents and controller.deployment is not None
        pods = 0 if is_orphaned else wanted_pods(type_, owner)
        return _Desired(pods, is_certain=not has_operator)

    async def _deployment(self, namespace: str, controller: PodController) -> Document | None:
        """Read by a list, since the hub's role in a member allows no get of Deployments."""
        named = {"fieldSelector": f"metadata.name={controller.deployment}"}
        found, _ = await self._client.list(DEPLOYMENT.path("", namespace), named)
        return next((match for match in found if name_of(match) == controller.deployment), None)


def _size_of(pod: Document) -> Amounts:
    """An ephemeral volume's claim ends with its pod, and the replacement needs a new one."""
    size: Amounts = pod["size"] | pod["ephemeral_claims"]
    return size


def _size_while_running(pod: Document) -> Amounts:
    return {} if pod["ending"] else _size_of(pod)


def _size_unless_ephemeral(claim: Document) -> Amounts:
    """A claim that ends with its pod is counted in that pod's size instead."""
    return {} if claim["ends_with_a_pod"] else claim["size"]


def _still_wanted(
    ended: list[_EndedPod], desired: _Desired, running: int, now: float
) -> list[_EndedPod]:
    """The ended pods that the owner will replace, and those within the grace period if unsure."""
    first_wanted = len(ended) - max(0, desired.pods - running)
    return [
        pod
        for index, pod in enumerate(ended)
        if index >= first_wanted or (not desired.is_certain and now - pod.last_seen < GRACE_SECONDS)
    ]
