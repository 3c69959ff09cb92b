"""Everything that a decision about one workload depends on, read at one moment. No I/O."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from federation.model.quantity import Amounts, Quantity
from sync.kube.capacity import Milli
from tenants.budget.plan import resources
from tenants.budget.plan.ledger import SlotObservation
from tenants.budget.plan.reservations import overdraft, rooms
from tenants.kinds.ledger import LedgerSpec, Place, place
from tenants.kinds.quota import Quota
from workloads.kinds.access_differences import ExtraAccess
from workloads.kinds.workload_plan import (
    Allotment,
    WorkloadPlanSpec,
    WorkloadReportStatus,
    WorkloadVersion,
)
from workloads.plan.cluster_info import ClusterInfo
from workloads.plan.offers import Slot
from workloads.plan.variant import Terms, Variant, variant_of


@dataclass(frozen=True)
class BudgetSnapshot:
    """A tenant's budget as it stands."""

    quota: Quota
    books: LedgerSpec
    sights: Mapping[Place, SlotObservation]

    @cached_property
    def rooms(self) -> dict[Place, Amounts]:
        return rooms(self.quota, self.books, self.sights)

    def amounts(self, cost: Milli) -> Amounts:
        budget = self.quota.hard
        return {
            name: Quantity(cost[name], it.binary) for name, it in budget.items() if cost.get(name)
        }


@dataclass(frozen=True)
class Snapshot:
    now: datetime
    namespace: str
    sites: Mapping[str, ClusterInfo]
    """The whole fleet."""
    terms: Mapping[str, Terms]
    """For each cluster on which the tenant has the namespace."""
    purse: BudgetSnapshot | None = None
    outcomes: Mapping[str, WorkloadReportStatus] = field(default_factory=dict)
    claims: Mapping[str, Collection[str]] = field(default_factory=dict)
    """Those that exist in the namespace, by cluster."""
    access: Mapping[str, ExtraAccess] = field(default_factory=dict)
    """For the whole fleet. Empty if the same people have access on every cluster."""
    no_evictions: str | None = None
    """Why no replica may be moved off a cluster just now."""
    variants: dict[tuple[str, str], Variant] = field(default_factory=dict)
    """Those that were worked out, by version and cluster."""

    @property
    def own_sites(self) -> Sequence[ClusterInfo]:
        return [self.sites[name] for name in self.terms]

    def variant(
        self, versions: Mapping[str, WorkloadVersion], version: str, cluster: str
    ) -> Variant:
        if (version, cluster) not in self.variants:
            found = variant_of(versions[version], self.sites[cluster].cluster, self.terms[cluster])
            self.variants[version, cluster] = found
        return self.variants[version, cluster]

    def answer(self, cluster: str, allotment: Allotment | None) -> WorkloadReportStatus | None:
        """The cluster's report, if it is about this very allotment and can be believed."""
        outcome, site = self.outcomes.get(cluster), self.sites.get(cluster)
        is_current = outcome and allotment and outcome.sequence == allotment.sequence
        return outcome if is_current and site and site.ready else None

    def held(self, schedule: WorkloadPlanSpec, cluster: str) -> Milli:
        """The quota that the workload uses or has reserved there."""
        allotment = schedule.allotments.get(cluster)
        if allotment is None or allotment.removing or cluster not in self.terms:
            return {}
        variant = self.variant(schedule.versions, allotment.version, cluster)
        return variant.cost(_pods_due(schedule, cluster), max(allotment.peak, allotment.replicas))

    def slot(self, schedule: WorkloadPlanSpec, variant: Variant, cluster: str) -> Slot:
        where = place(cluster, self.namespace)
        if self.purse is None or where not in self.purse.sights:
            return Slot(variant)
        held, usage = self.held(schedule, cluster), self.purse.sights[where].usage
        room = {name: it.milli + held.get(name, 0) for name, it in self.purse.rooms[where].items()}
        taken = [
            usage.used[name].milli / share.milli
            for name, share in usage.granted.items()
            if share.milli and name in usage.used and resources.family_of(name) == resources.PODS
        ]
        return Slot(variant, room, headroom=1 - min(1, max(taken, default=0)))

    def overdraft(self, schedule: WorkloadPlanSpec, costs: Mapping[str, Milli]) -> Amounts:
        if self.purse is None:
            return {}
        more = {}
        for cluster, cost in costs.items():
            if place(cluster, self.namespace) in self.purse.sights:
                held = self.held(schedule, cluster)
                beyond = {name: max(0, it - held.get(name, 0)) for name, it in cost.items()}
                more[cluster] = self.purse.amounts(beyond)
        return (
            overdraft(self.purse.quota, self.purse.books, self.purse.sights, more)
            if any(more.values())
            else {}
        )

    def reservations(self, schedule: WorkloadPlanSpec) -> dict[Place, Amounts]:
        """What the allotments still need of each slot, beyond what it counts as used."""
        found = {}
        for cluster, allotment in schedule.allotments.items():
            is_due = cluster in schedule.wanted or (
                schedule.move and schedule.move.target == cluster
            )
            if self.purse and is_due and cluster in self.terms and not allotment.finished:
                outcome = self.outcomes.get(cluster) or WorkloadReportStatus()
                variant = self.variant(schedule.versions, allotment.version, cluster)
                pods = max(0, _pods_due(schedule, cluster) - outcome.census.pods)
                has_objects = outcome.applied or (not schedule.deploys and outcome.census.pods > 0)
                claims = pods if allotment.replicas else allotment.peak * (not has_objects)
                cost = variant.cost(pods, claims, fixed=not has_objects)
                found[place(cluster, self.namespace)] = self.purse.amounts(cost)
        return found


def _pods_due(schedule: WorkloadPlanSpec, cluster: str) -> int:
    """The source of a move keeps its quota while it is stopped, so that it can be restored."""
    allotment = schedule.allotments[cluster]
    return 0 if allotment.finished else max(allotment.replicas, schedule.wanted.get(cluster, 0))
