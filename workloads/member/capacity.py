"""The member controller that reports what is free on the cluster's nodes, as its CapacityReport.

The hub's scheduler reserves room for a replica until the Workload's report counts its pod as bound.
If that report came before the CapacityReport that includes the pod, the room would briefly look
free. So the deployer, which writes the Workload's report, counts pods from `reported_pods`, which
lags behind the informer until the hub has the CapacityReport.
"""

import asyncio
from collections import Counter
from collections.abc import Collection
from datetime import datetime

import structlog

from federation.errors import ApiError
from federation.model.base import Document
from federation.runtime.tasks import Subscribers
from sync.kube.capacity import Capacity, capacity_of
from sync.kube.objects import labels_of
from sync.runtime.member import Member
from sync.runtime.reporter import Reporter
from sync.runtime.survey import NODES
from tenants.labels import WORKLOAD
from tenants.member.pods import RUNNING_PODS
from workloads.kinds.capacity import CapacityReport
from workloads.kinds.workload_plan import PodCounts

_SETTLE_SECONDS = 0.5
"""How long `reported_pods` lags behind the report. By then the tenant's UsageReport has told the
hub that a new pod uses quota, so the scheduler can safely drop the quota that it reserved."""
_NODES_PER_SECOND = 200
"""A large cluster reports less often."""

log = structlog.get_logger()


def count_pods(pods: Collection[Document]) -> PodCounts:
    stuck = [datetime.fromisoformat(pod["stuck"][0]) for pod in pods if pod["stuck"]]
    bound = sum(bool(pod["node"]) and not pod["ending"] for pod in pods)
    return PodCounts(pods=len(pods), bound=bound, unschedulable_since=min(stuck, default=None))


class CapacityReporter:
    def __init__(self, member: Member) -> None:
        self.pods = member.watch(RUNNING_PODS)
        self.reported_pods: dict[str, list[Document]] = {}
        """The pods that the last CapacityReport includes, by namespace."""
        self.pods_reported: Subscribers[[str, Collection[str]]] = Subscribers()
        """Notified with a namespace, and the Workloads whose `reported_pods` in it have changed."""
        self.has_reported = asyncio.Event()
        self._nodes = member.watch(NODES)
        self._reporter = Reporter(member.hub, CapacityReport, Capacity())
        self._requested: dict[str, Counter[str]] = {}
        """The sum of the pods' requests, by node."""
        self._changed_workloads: dict[str, set[str]] = {}
        """By namespace, since the last report."""
        keys = [member.cluster.name]
        self.controller = (
            member.controller("capacity", self._reconcile, workers=1, all_keys=lambda: keys)
            .on_start(lambda: self._requested.clear())
            .handles(self.pods, self._track_pod, replay=True)
            .resyncs_on(self.pods, self._nodes, self.pods.state_changes, self._nodes.state_changes)
        )

    def _track_pod(self, old: Document | None, new: Document | None) -> None:
        for pod, add in ((old, Counter.subtract), (new, Counter.update)):
            if pod:
                if pod["node"]:
                    add(self._requested.setdefault(pod["node"], Counter()), pod["requests"])
                workloads = self._changed_workloads.setdefault(pod["metadata"]["namespace"], set())
                workloads.add(labels_of(pod).get(WORKLOAD, ""))

    async def _reconcile(self, cluster: str) -> float | None:
        if self.pods.error or self._nodes.error:
            return None
        changed, self._changed_workloads, retry = self._changed_workloads, {}, None
        pods = {namespace: list(self.pods.list(namespace)) for namespace in changed}
        self._requested = {node: used for node, used in self._requested.items() if used["pods"]}
        try:
            await self._reporter.send(cluster, capacity_of(self._nodes, self._requested))
        except ApiError as error:
            log.warning("cannot report the cluster's capacity", error=str(error))
            retry = 0
        if self.has_reported.is_set():
            await asyncio.sleep(_SETTLE_SECONDS)
        merged = self.reported_pods | pods
        self.reported_pods = {namespace: found for namespace, found in merged.items() if found}
        self.has_reported.set()
        for namespace, workloads in changed.items():
            self.pods_reported.notify(namespace, workloads)
        await asyncio.sleep(len(self._requested) / _NODES_PER_SECOND)
        return retry
