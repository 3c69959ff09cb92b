"""Gathering what the hub knows of each of a tenant's slots (a namespace on a cluster). No I/O.

The TenantPlan lists the slots in an assignment for each cluster, each cluster reports their use,
and the quota webhook's requests say what is waiting for quota. The result is the input for the
ledger, which divides the tenant's budget into a share for each slot. The hub also uses it for the
Tenant's status and to schedule Workloads.

A slot is written off, so that others may use its share, if its cluster is lost under
`onClusterLoss: Reclaim`, or if `spec.quota.released` names it and it is unreachable or not active.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime

from federation.kinds.cluster import AGENT_TOO_OLD, Cluster
from federation.model.conditions import READY
from tenants.budget.plan.ledger import SlotObservation
from tenants.kinds.ledger import SlotKey, slot_key
from tenants.kinds.plan import TenantPlanSpec
from tenants.kinds.quota import Quota
from tenants.kinds.quota_request import QuotaRequest, SlotRequest
from tenants.kinds.report import NamespaceUsage, UsageReportStatus


def observe_slots(
    plan: TenantPlanSpec,
    clusters: Mapping[str, Cluster],
    reports: Mapping[str, UsageReportStatus],
    reclaimed: frozenset[str] = frozenset(),
    requests: Sequence[QuotaRequest] = (),
) -> dict[SlotKey, SlotObservation]:
    """`reclaimed` names the lost clusters whose shares are lent to the others."""
    released = (plan.tenant.quota.released if plan.tenant.quota else None) or ()
    requested: dict[SlotKey, list[SlotRequest]] = {}
    for request in requests:
        for namespace, wanted in request.status.namespaces.items():
            requested.setdefault(slot_key(request.cluster, namespace), []).append(wanted)
    observations = {}
    for name, assignment in plan.clusters.items():
        if name not in clusters or not plan.has_quota_on(name):
            continue
        reachable = _can_apply_quota_changes(clusters[name])
        report = reports.get(name) or UsageReportStatus()
        usages = {usage.name: usage for usage in report.namespaces}
        for namespace, planned in assignment.slots.items():
            slot = slot_key(name, namespace)
            usage = usages.get(namespace) or NamespaceUsage(name=namespace, phase="Pending")
            is_released = name in released or slot in released
            has_failed = report.state == "Failed" and usage.phase == "Pending"
            is_in_use = reachable and planned.state == "Active"
            observations[slot] = SlotObservation(
                state=planned.state,
                usage=usage,
                reachable=reachable,
                failing=usage.phase == "Absent" or has_failed,
                written_off=name in reclaimed or (is_released and not is_in_use),
                requests=requested.get(slot, ()),
            )
    return observations


def reclaim_times(quota: Quota, clusters: Mapping[str, Cluster]) -> dict[str, datetime]:
    """When each lost cluster's share is to be lent to the others, under `Reclaim`."""
    if quota.reclaim_delay is None:
        return {}
    return {
        name: condition.last_transition_time + quota.reclaim_delay
        for name, cluster in clusters.items()
        if (condition := cluster.status.condition(READY)) and cluster.status.is_lost
    }


def _can_apply_quota_changes(cluster: Cluster) -> bool:
    """This is also true of a cluster that has only just joined, and is not Ready yet."""
    return not (cluster.status.is_lost or cluster.status.connection_reason == AGENT_TOO_OLD)
