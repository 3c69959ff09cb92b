"""What the hub knows of each slot, gathered from the plan, the clusters and their reports."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from federation.kinds.cluster import AGENT_TOO_OLD, Cluster
from federation.model.conditions import READY
from tenants.budget.plan.ledger import SlotObservation
from tenants.kinds.ledger import Place, place
from tenants.kinds.plan import TenantPlanSpec
from tenants.kinds.quota import Quota
from tenants.kinds.quota_request import QuotaRequest, SlotRequest
from tenants.kinds.report import NamespaceUsage, UsageReportStatus


def sights_of(
    plan: TenantPlanSpec,
    clusters: Mapping[str, Cluster],
    reports: Mapping[str, UsageReportStatus],
    reclaimed: frozenset[str] = frozenset(),
    requests: Sequence[QuotaRequest] = (),
) -> dict[Place, SlotObservation]:
    released = (plan.tenant.quota.released if plan.tenant.quota else None) or ()
    requested: dict[Place, list[SlotRequest]] = {}
    for request in requests:
        for namespace, wanted in request.status.namespaces.items():
            requested.setdefault(place(request.cluster, namespace), []).append(wanted)
    sights = {}
    for name, assignment in plan.clusters.items():
        if name not in clusters or not plan.has_quota_on(name):
            continue
        reachable, report = (
            _follows_the_ledger(clusters[name]),
            reports.get(name) or UsageReportStatus(),
        )
        answers = {each.name: each for each in report.namespaces}
        for namespace, slot in assignment.slots.items():
            where = place(name, namespace)
            usage = answers.get(namespace) or NamespaceUsage(name=namespace, phase="Pending")
            is_released = name in released or where in released
            sights[where] = SlotObservation(
                state=slot.state,
                usage=usage,
                reachable=reachable,
                failing=usage.phase == "Absent"
                or (report.state == "Failed" and usage.phase == "Pending"),
                written_off=name in reclaimed
                or (is_released and not (reachable and slot.state == "Active")),
                requests=requested.get(where, ()),
            )
    return sights


def reclaim_times(quota: Quota, clusters: Mapping[str, Cluster]) -> dict[str, datetime]:
    """When each lost cluster's share is to be lent out."""
    if quota.patience is None:
        return {}
    return {
        name: condition.last_transition_time + quota.patience
        for name, cluster in clusters.items()
        if (condition := cluster.status.condition(READY)) and cluster.status.is_lost
    }


def _follows_the_ledger(cluster: Cluster) -> bool:
    """A cluster that has only just joined does, though it is not Ready yet."""
    return not (cluster.status.is_lost or cluster.status.connection_reason == AGENT_TOO_OLD)
