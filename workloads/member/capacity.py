"""Following a member's pods: what is free on its nodes, and how each workload's pods stand."""

import asyncio
from collections import Counter
from collections.abc import Collection
from contextlib import ExitStack
from datetime import datetime

import structlog

from federation.errors import ApiError
from federation.model.base import Document
from federation.runtime.tasks import Subscribers
from sync.kube.capacity import capacity_of
from sync.kube.objects import labels_of
from sync.runtime.member import Member
from sync.runtime.survey import NODES
from tenants.labels import WORKLOAD
from tenants.member.pods import RUNNING_PODS
from workloads.kinds.capacity import CapacityReport
from workloads.kinds.workload_plan import PodCounts

_INTERVAL = 0.5
"""Longer than a usage report takes, so that a pod is counted as used before it is unreserved."""
_NODES_A_SECOND = 200

log = structlog.get_logger()


def census_of(pods: Collection[Document]) -> PodCounts:
    stuck = [datetime.fromisoformat(each["stuck"][0]) for each in pods if each["stuck"]]
    bound = sum(bool(each["node"]) and not each["ending"] for each in pods)
    return PodCounts(pods=len(pods), bound=bound, unschedulable_since=min(stuck, default=None))


class CapacityReporter:
    def __init__(self, member: Member) -> None:
        self.pods = member.watch(RUNNING_PODS)
        self.news: Subscribers[[str, Collection[str]]] = Subscribers()
        """Of a namespace and some workloads in it, once the hub has their pods in its figures."""
        self._member = member
        self._nodes = member.watch(NODES)
        self._taken: dict[str, Counter[str]] = {}
        self._counted: dict[str, list[Document]] = {}
        self._touched: dict[str, set[str]] = {}
        self._changed = asyncio.Event()
        self.is_published = asyncio.Event()

    def counted(self, namespace: str) -> list[Document]:
        """The pods that the last CapacityReport covers."""
        return self._counted.get(namespace, [])

    async def run(self) -> None:
        with ExitStack() as stack:
            stack.enter_context(self.pods.changes.subscribed(self._pod_changed))
            stack.enter_context(self._nodes.changes.subscribed(lambda *_: self._changed.set()))
            for informer in (self.pods, self._nodes):
                stack.enter_context(informer.state_changes.subscribed(self._changed.set))
            for pod in self.pods:
                self._pod_changed(None, pod)
            self._changed.set()
            while True:
                await self._changed.wait()
                self._changed.clear()
                if not (self.pods.problem or self._nodes.problem):
                    await self._publish()
                await asyncio.sleep(len(self._taken) / _NODES_A_SECOND)

    def _pod_changed(self, old: Document | None, new: Document | None) -> None:
        for pod, add in ((old, Counter.subtract), (new, Counter.update)):
            if pod:
                if pod["node"]:
                    add(self._taken.setdefault(pod["node"], Counter()), pod["requests"])
                workloads = self._touched.setdefault(pod["metadata"]["namespace"], set())
                workloads.add(labels_of(pod).get(WORKLOAD, ""))
        self._changed.set()

    async def _publish(self) -> None:
        touched, self._touched = self._touched, {}
        pods = {namespace: list(self.pods.list(namespace)) for namespace in touched}
        self._taken = {node: used for node, used in self._taken.items() if used["pods"]}
        try:
            capacity = capacity_of(self._nodes, self._taken)
            await self._member.hub.report(CapacityReport, self._member.cluster.name, capacity)
        except ApiError as error:
            log.warning("cannot report the cluster's capacity", error=str(error))
            self._changed.set()
        if self.is_published.is_set():
            await asyncio.sleep(_INTERVAL)
        self._counted = {name: it for name, it in (self._counted | pods).items() if it}
        self.is_published.set()
        for namespace, workloads in touched.items():
            self.news.notify(namespace, workloads)
