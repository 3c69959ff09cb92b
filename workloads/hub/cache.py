"""The scheduler's in-memory picture of the fleet, from which it takes a snapshot for each decision.

The scheduler is the hub controller that places Workloads on clusters. Each member reports what is
free on its nodes. Such a report lags behind the scheduler: replicas that were just placed have no
node yet, so their room still looks free. Like kube-scheduler's assumed pods, this cache subtracts
them, so that two decisions never count on the same room.

The assumed replicas on a cluster are those that a Workload's plan (the stored decision) allots to
it, less the pods that the cluster reports as bound to a node. Nothing here is stored, because a
restart can compute it all from the plans and the reports. Adding assumed replicas updates a
cluster's `ClusterInfo` in place. Any other change drops that `ClusterInfo`, and the next snapshot
builds it again.

The cache also keeps each Workload's variants (its patched and sized manifests for each cluster),
because those are the costly part of a decision.
"""

from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime

from federation.kinds.cluster import Cluster
from federation.model.index import Key
from federation.model.resource import Views
from sync.kube.capacity import Capacity
from tenants.budget.plan.observations import observe_slots
from tenants.kinds.ledger import QuotaLedger
from tenants.kinds.plan import TenantPlan
from tenants.kinds.report import UsageReport
from workloads.kinds.access_differences import ExtraAccess, extra_access
from workloads.kinds.capacity import CapacityReport
from workloads.kinds.workload_plan import WorkloadPlan, WorkloadPlanSpec, WorkloadReport
from workloads.plan.cluster_info import ClusterInfo
from workloads.plan.failover import mass_loss
from workloads.plan.snapshot import BudgetSnapshot, Snapshot
from workloads.plan.variant import TenantRules, Variant

_Assumed = tuple[Variant, int]
"""Replicas that have no node yet: what each needs, and how many there are."""


class LedgerBehind(Exception):
    """The tenant's QuotaLedger has not caught up with a change to the tenant. It soon will."""


class SchedulerCache:
    def __init__(self, views: Views) -> None:
        self._views = views
        self._clusters: dict[str, ClusterInfo] = {}
        self._assumed: dict[str, dict[Key, _Assumed]] = {}
        """By cluster and Workload."""
        self._variants: dict[Key, tuple[object, dict[tuple[str, str], Variant]]] = {}
        """By Workload, with the inputs from which they were computed."""
        self._access: dict[str, dict[str, tuple[object, dict[str, ExtraAccess]]]] = {}
        """By tenant and namespace, with the inputs from which it was computed."""
        self._fleet_version = 0

    def load(self, plan: WorkloadPlan) -> None:
        key = plan.tenant, plan.name
        snapshot = self.snapshot(key, plan.spec.namespace, plan.spec, with_budget=False)
        self.assume(key, plan.spec, snapshot)

    def capacity_changed(self, cluster: str) -> None:
        self._clusters.pop(cluster, None)

    def cluster_changed(self, cluster: str) -> None:
        self._clusters.pop(cluster, None)
        self._fleet_version += 1

    def assume(self, key: Key, plan: WorkloadPlanSpec, snapshot: Snapshot) -> bool:
        """Hold room for a plan's replicas that have no node yet. Returns whether any was freed."""
        assumed = {}
        for name, allotment in plan.allotments.items():
            if name in snapshot.tenant_rules and not allotment.finished:
                bound = snapshot.reports[name].census.bound if name in snapshot.reports else 0
                if (count := min(allotment.replicas, plan.wanted.get(name, 0)) - bound) > 0:
                    assumed[name] = snapshot.variant(plan, allotment.version, name), count
        return self._replace_assumed(key, assumed)

    def forget(self, key: Key) -> bool:
        """Drop all that is cached for a Workload. Returns whether any room was freed."""
        self._variants.pop(key, None)
        self._access.pop(key[0], None)
        return self._replace_assumed(key, {})

    def _replace_assumed(self, key: Key, assumed: Mapping[str, _Assumed]) -> bool:
        has_freed = False
        for name in assumed.keys() | {name for name, held in self._assumed.items() if key in held}:
            held = self._assumed.setdefault(name, {})
            before, after = held.pop(key, None), assumed.get(name)
            held |= {key: after} if after else {}
            if before is None and after and name in self._clusters:
                self._clusters[name].reserve(*after)
            elif before != after:
                self._clusters.pop(name, None)
                has_freed = True
        return has_freed

    def snapshot(
        self, key: Key, namespace: str, plan: WorkloadPlanSpec | None, *, with_budget: bool = True
    ) -> Snapshot:
        """What a decision about one Workload depends on. Raises `LedgerBehind`."""
        (tenant, _), view = key, self._views.view
        clusters = {cluster.name: cluster for cluster in view(Cluster).list()}
        infos = {
            name: self._clusters.get(name) or self._build_info(clusters[name]) for name in clusters
        }
        owner = view(TenantPlan).get(tenant)
        reports = WorkloadReport.find(key, plan.allotments if plan else (), self._views)
        tenant_version = owner and owner.metadata.resource_version
        inputs = tenant_version, self._fleet_version, plan and plan.generation
        if self._variants.get(key, [None])[0] != inputs:
            self._variants[key] = inputs, {}
        return Snapshot(
            now=datetime.now(UTC),
            namespace=namespace,
            clusters=infos,
            tenant_rules=_tenant_rules(owner, namespace, clusters) if owner else {},
            budget=self._budget(owner, clusters) if owner and with_budget else None,
            reports={report.cluster: report.status for report in reports},
            claims={
                report.name: usage.claims
                for report in view(UsageReport).list(tenant)
                for usage in report.status.namespaces
                if usage.name == namespace
            },
            access=self._extra_access(owner, namespace, clusters) if owner else {},
            eviction_pause=mass_loss(infos.values()),
            variants=self._variants[key][1],
        )

    def _extra_access(
        self, owner: TenantPlan, namespace: str, clusters: Mapping[str, Cluster]
    ) -> dict[str, ExtraAccess]:
        inputs = owner.metadata.resource_version, self._fleet_version
        known = self._access.setdefault(owner.name, {})
        if known.get(namespace, [None])[0] != inputs:
            members = owner.spec.tenant.members
            known[namespace] = inputs, extra_access(members, namespace, clusters.values())
        return known[namespace][1]

    def _build_info(self, cluster: Cluster) -> ClusterInfo:
        report = self._views.view(CapacityReport).get(cluster.name)
        info = ClusterInfo(cluster, report.status if report else Capacity())
        # Replicas with the same needs are reserved together, which is faster.
        variants, counts = dict[str, Variant](), Counter[str]()
        for variant, count in self._assumed.get(cluster.name, {}).values():
            variants[variant.key] = variant
            counts[variant.key] += count
        for needs, count in counts.items():
            info.reserve(variants[needs], count)
        self._clusters[cluster.name] = info
        return info

    def _budget(self, owner: TenantPlan, clusters: Mapping[str, Cluster]) -> BudgetSnapshot | None:
        if (quota := owner.spec.tenant.quota) is None:
            return None
        ledger = self._views.view(QuotaLedger).get(owner.name)
        expected = owner.spec.tenant_uid, owner.metadata.generation
        if ledger is None or (ledger.spec.tenant_uid, ledger.spec.plan_generation) != expected:
            raise LedgerBehind
        reports = self._views.view(UsageReport).list(owner.name)
        usage = {report.name: report.status for report in reports}
        return BudgetSnapshot(quota, ledger.spec, observe_slots(owner.spec, clusters, usage))


def _tenant_rules(
    owner: TenantPlan, namespace: str, clusters: Mapping[str, Cluster]
) -> dict[str, TenantRules]:
    spec = owner.spec
    return {
        name: TenantRules(spec.version_on(cluster).on(cluster).isolation, spec.limits_on(cluster))
        for name in spec.clusters
        if (cluster := clusters.get(name)) and spec.has_namespace(namespace, cluster)
    }
