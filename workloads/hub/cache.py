"""The fleet as the scheduler sees it, with the capacity that its decisions have reserved."""

from collections.abc import Mapping
from datetime import UTC, datetime

from federation.kinds.cluster import Cluster
from federation.model.resource import Views
from sync.kube.capacity import Capacity
from tenants.budget.plan.observations import sights_of
from tenants.kinds.ledger import QuotaLedger
from tenants.kinds.plan import TenantPlan, TenantPlanSpec
from tenants.kinds.report import UsageReport
from workloads.kinds.access_differences import ExtraAccess, extra_access
from workloads.kinds.capacity import CapacityReport
from workloads.kinds.workload_plan import (
    WorkloadPlan,
    WorkloadPlanSpec,
    WorkloadReport,
    WorkloadReportStatus,
)
from workloads.plan.cluster_info import ClusterInfo
from workloads.plan.failover import mass_loss
from workloads.plan.snapshot import BudgetSnapshot, Snapshot
from workloads.plan.variant import Terms, Variant

Key = tuple[str, str]
"""A tenant and a workload."""


class Unsettled(Exception):
    """The tenant's ledger has yet to follow its plan, which takes a moment."""


class SchedulerCache:
    """Nothing here is stored: a reservation is an allotment less the pods that have a node."""

    def __init__(self, views: Views) -> None:
        self._views = views
        self._sites: dict[str, ClusterInfo] = {}
        self._pending: dict[str, dict[Key, tuple[Variant, int]]] = {}
        self._variants: dict[Key, tuple[object, dict[tuple[str, str], Variant]]] = {}
        self._access: dict[str, dict[str, tuple[object, dict[str, ExtraAccess]]]] = {}
        """By tenant and namespace, with what it was worked out from."""
        self._cluster_changes = 0

    def load(self) -> None:
        for plan in self._views.view(WorkloadPlan).list():
            self.take_in(plan)

    def take_in(self, plan: WorkloadPlan) -> None:
        key = plan.tenant, plan.name
        self.note(key, plan.spec, self.scene(key, plan.spec.namespace, plan.spec, priced=False))

    def cluster_changed(self, name: str, *, in_kind: bool = False) -> None:
        """`in_kind` if more than its free capacity may have changed."""
        self._sites.pop(name, None)
        self._cluster_changes += in_kind

    def note(self, key: Key, schedule: WorkloadPlanSpec | None, scene: Snapshot | None) -> bool:
        """Take in a decision, or a report on one. Returns whether that has freed anything."""
        pending = {}
        for name, allotment in schedule.allotments.items() if schedule else ():
            if schedule and scene and name in scene.terms and not allotment.finished:
                outcome = scene.outcomes.get(name) or WorkloadReportStatus()
                if (
                    count := min(allotment.replicas, schedule.wanted.get(name, 0))
                    - outcome.census.bound
                ) > 0:
                    pending[name] = scene.variant(schedule.versions, allotment.version, name), count
        has_freed = False
        for name in pending.keys() | {it for it, held in self._pending.items() if key in held}:
            held = self._pending.setdefault(name, {})
            before, after = held.pop(key, None), pending.get(name)
            held |= {key: after} if after else {}
            if before is None and after and name in self._sites:
                self._sites[name].reserve(*after)
            elif before != after:
                self._sites.pop(name, None)
                has_freed = True
        if schedule is None:
            self._variants.pop(key, None)
            self._access.pop(key[0], None)
        return has_freed

    def scene(
        self, key: Key, namespace: str, schedule: WorkloadPlanSpec | None, *, priced: bool = True
    ) -> Snapshot:
        tenant, name = key
        clusters = {each.name: each for each in self._views.view(Cluster).list()}
        sites = {it: self._sites.get(it) or self._site(cluster) for it, cluster in clusters.items()}
        plan = self._views.view(TenantPlan).get(tenant)
        reports = self._views.view(WorkloadReport)
        found = (
            reports.get(WorkloadReport.name_for(name, it), tenant)
            for it in (schedule.allotments if schedule else ())
        )
        inputs = (
            plan and plan.metadata.resource_version,
            self._cluster_changes,
            schedule and schedule.generation,
        )
        if self._variants.get(key, [None])[0] != inputs:
            self._variants[key] = inputs, {}
        return Snapshot(
            now=datetime.now(UTC),
            namespace=namespace,
            sites=sites,
            terms=_terms(plan.spec, namespace, clusters) if plan else {},
            purse=self._purse(plan, clusters) if plan and priced else None,
            outcomes={report.cluster: report.status for report in found if report},
            claims={
                report.name: usage.claims
                for report in self._views.view(UsageReport).list(tenant)
                for usage in report.status.namespaces
                if usage.name == namespace
            },
            access=self._extra_access(plan, namespace, clusters) if plan else {},
            no_evictions=mass_loss(sites.values()),
            variants=self._variants[key][1],
        )

    def _extra_access(
        self, plan: TenantPlan, namespace: str, clusters: Mapping[str, Cluster]
    ) -> dict[str, ExtraAccess]:
        inputs = plan.metadata.resource_version, self._cluster_changes
        known = self._access.setdefault(plan.name, {})
        if known.get(namespace, [None])[0] != inputs:
            members = plan.spec.tenant.members
            known[namespace] = inputs, extra_access(members, namespace, clusters.values())
        return known[namespace][1]

    def _site(self, cluster: Cluster) -> ClusterInfo:
        report = self._views.view(CapacityReport).get(cluster.name)
        site = self._sites[cluster.name] = ClusterInfo(
            cluster, report.status if report else Capacity()
        )
        alike: dict[str, tuple[Variant, int]] = {}
        for variant, count in self._pending.get(cluster.name, {}).values():
            alike[variant.key] = variant, count + alike.get(variant.key, (variant, 0))[1]
        for variant, count in alike.values():
            site.reserve(variant, count)
        return site

    def _purse(self, plan: TenantPlan, clusters: Mapping[str, Cluster]) -> BudgetSnapshot | None:
        if plan.spec.tenant.quota is None:
            return None
        ledger = self._views.view(QuotaLedger).get(plan.name)
        books = ledger.spec if ledger and ledger.spec.tenant_uid == plan.spec.tenant_uid else None
        if books is None or books.plan_generation != plan.metadata.generation:
            raise Unsettled
        reports = {it.name: it.status for it in self._views.view(UsageReport).list(plan.name)}
        return BudgetSnapshot(
            plan.spec.tenant.quota, books, sights_of(plan.spec, clusters, reports)
        )


def _terms_on(plan: TenantPlanSpec, cluster: Cluster) -> Terms:
    version = plan.version_on(cluster)
    return Terms(version.on(cluster)[2], plan.limits_on(cluster))


def _terms(
    plan: TenantPlanSpec, namespace: str, clusters: Mapping[str, Cluster]
) -> dict[str, Terms]:
    return {
        name: _terms_on(plan, clusters[name])
        for name in plan.clusters
        if name in clusters and plan.has_namespace(namespace, clusters[name])
    }
