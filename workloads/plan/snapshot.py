"""All that the hub's scheduler reads to decide about one Workload, taken at one moment. No I/O.

A tenant may have a budget, which is a quota for the whole fleet. Its ledger divides the budget
among slots, a slot being one namespace on one cluster. The scheduler reserves quota in the ledger
for replicas that do not exist yet. An allotment is what a Workload's plan tells one cluster to run,
and a variant is what the Workload needs on one cluster, after that cluster's patches.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from federation.model.quantity import Amounts, Quantity
from sync.kube.capacity import Milli
from tenants.budget.plan import resources
from tenants.budget.plan.ledger import SlotObservation
from tenants.budget.plan.reservations import overdraft, rooms
from tenants.kinds.ledger import LedgerSpec, SlotKey, slot_key
from tenants.kinds.quota import Quota
from workloads.kinds.access_differences import ExtraAccess
from workloads.kinds.workload_plan import Allotment, WorkloadPlanSpec, WorkloadReportStatus
from workloads.plan.cluster_info import ClusterInfo
from workloads.plan.offers import Slot
from workloads.plan.variant import TenantRules, Variant, variant_of


@dataclass(frozen=True)
class BudgetSnapshot:
    """A tenant's budget, its ledger, and what each slot was last seen to use."""

    quota: Quota
    ledger: LedgerSpec
    slots: Mapping[SlotKey, SlotObservation]

    @cached_property
    def available(self) -> dict[SlotKey, Amounts]:
        """How much more each slot could be given, if no other slot asked for more."""
        return rooms(self.quota, self.ledger, self.slots)

    def amounts(self, cost: Milli) -> Amounts:
        """The part of a cost that the budget limits."""
        hard = self.quota.hard
        return {name: Quantity(cost[name], hard[name].binary) for name in hard if cost.get(name)}


@dataclass(frozen=True)
class Snapshot:
    now: datetime
    namespace: str
    clusters: Mapping[str, ClusterInfo]
    """The whole fleet."""
    tenant_rules: Mapping[str, TenantRules]
    """By cluster, for each cluster on which the tenant has the namespace."""
    budget: BudgetSnapshot | None = None
    reports: Mapping[str, WorkloadReportStatus] = field(default_factory=dict)
    """Each cluster's last report on the Workload."""
    claims: Mapping[str, Collection[str]] = field(default_factory=dict)
    """The PersistentVolumeClaims that exist in the namespace, by cluster."""
    access: Mapping[str, ExtraAccess] = field(default_factory=dict)
    """Who has more access on each cluster than elsewhere. Empty if it is the same everywhere."""
    eviction_pause: str | None = None
    """Why no replica may be moved off a cluster just now."""
    variants: dict[tuple[str, str], Variant] = field(default_factory=dict)
    """A cache for `variant`, by version and cluster."""

    def variant(self, plan: WorkloadPlanSpec, version: str, cluster: str) -> Variant:
        if (version, cluster) not in self.variants:
            self.variants[version, cluster] = variant_of(
                plan.versions[version], self.clusters[cluster].cluster, self.tenant_rules[cluster]
            )
        return self.variants[version, cluster]

    def report_on(self, cluster: str, allotment: Allotment | None) -> WorkloadReportStatus | None:
        """The cluster's report, if it is about exactly this allotment and the cluster is ready."""
        report, info = self.reports.get(cluster), self.clusters.get(cluster)
        is_current = report and allotment and report.sequence == allotment.sequence
        return report if is_current and info and info.ready else None

    def held(self, plan: WorkloadPlanSpec, cluster: str) -> Milli:
        """The quota that the Workload uses or has reserved on a cluster."""
        allotment = plan.allotments.get(cluster)
        if allotment is None or allotment.removing or cluster not in self.tenant_rules:
            return {}
        variant = self.variant(plan, allotment.version, cluster)
        return variant.cost(_pods_due(plan, cluster), max(allotment.peak, allotment.replicas))

    def slot(self, plan: WorkloadPlanSpec, version: str, cluster: str) -> Slot:
        """What the Workload needs on a cluster, and how much quota it could have there."""
        variant, where = self.variant(plan, version, cluster), slot_key(cluster, self.namespace)
        if self.budget is None or where not in self.budget.slots:
            return Slot(variant)
        held, usage = self.held(plan, cluster), self.budget.slots[where].usage
        available = self.budget.available[where]
        room = {name: amount.milli + held.get(name, 0) for name, amount in available.items()}
        used_fractions = [
            usage.used[name].milli / share.milli
            for name, share in usage.granted.items()
            if share.milli and name in usage.used and resources.family_of(name) == resources.PODS
        ]
        return Slot(variant, room, headroom=1 - min(1, max(used_fractions, default=0)))

    def overdraft(self, plan: WorkloadPlanSpec, costs: Mapping[str, Milli]) -> Amounts:
        """What the budget would lack if the Workload cost this much on each cluster."""
        budget, more = self.budget, {}
        for cluster, cost in costs.items():
            if budget and slot_key(cluster, self.namespace) in budget.slots:
                held = self.held(plan, cluster)
                beyond = {name: max(0, need - held.get(name, 0)) for name, need in cost.items()}
                more[cluster] = budget.amounts(beyond)
        if budget is None or not any(more.values()):
            return {}
        return overdraft(budget.quota, budget.ledger, budget.slots, more)

    def reservations(self, plan: WorkloadPlanSpec) -> dict[SlotKey, Amounts]:
        """The quota to reserve in each slot: that of the allotted objects that do not exist yet."""
        found = {}
        for cluster, allotment in plan.allotments.items():
            is_due = cluster in plan.wanted or (plan.move and plan.move.target == cluster)
            if self.budget and is_due and cluster in self.tenant_rules and not allotment.finished:
                report = self.reports.get(cluster) or WorkloadReportStatus()
                variant = self.variant(plan, allotment.version, cluster)
                pods = max(0, _pods_due(plan, cluster) - report.census.pods)
                has_objects = report.applied or (not plan.deploys and report.census.pods > 0)
                claims = pods if allotment.replicas else allotment.peak * (not has_objects)
                cost = variant.cost(pods, claims, fixed=not has_objects)
                found[slot_key(cluster, self.namespace)] = self.budget.amounts(cost)
        return found


def _pods_due(plan: WorkloadPlanSpec, cluster: str) -> int:
    """The source of a WorkloadMove keeps its quota while it is stopped, in case of an abort."""
    allotment = plan.allotments[cluster]
    return 0 if allotment.finished else max(allotment.replicas, plan.wanted.get(cluster, 0))
