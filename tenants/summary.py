"""A tenant's status, from its plan and the clusters' reports."""

from collections.abc import Collection, Mapping

from federation.errors import shortened, some
from federation.kinds.cluster import CONNECTED, Cluster
from federation.model.conditions import Finding
from federation.model.quantity import ZERO, total
from federation.model.resource import FORCE_ANNOTATION
from tenants.kinds.plan import Assignment, Decisions
from tenants.kinds.report import Observation
from tenants.kinds.spec import TenantSpec
from tenants.kinds.tenant import (
    MAX_SLOTS,
    ClusterState,
    QuotaStatus,
    RetainedNamespaces,
    Tenant,
    TenantStatus,
)

PLACED = "Placed"
SYNCED = "Synced"
PROGRESSING = "Progressing"

_DONE = Finding(SYNCED, True, "Synced", "in sync")


def summarize(
    tenant: Tenant,
    plan: Decisions,
    clusters: Mapping[str, Cluster],
    reports: Mapping[str, Observation],
) -> TenantStatus:
    verdicts = {}
    for name in sorted((plan.clusters.keys() | plan.unplaced.keys()) & clusters.keys()):
        if verdict := _verdict(plan, clusters[name], reports.get(name)):
            verdicts[name] = verdict
    placement = _placement(tenant, verdicts, clusters)
    findings = [placement, _agreement(tenant, verdicts, note=placement.message)]
    deleting = {name for each in plan.clusters.values() for name in each.namespaces("Deleting")}
    return tenant.status.but(
        observed_generation=plan.tenant_generation,
        conditions=tenant.status.concluding(findings, plan.tenant_generation),
        clusters=[
            ClusterState(name=name, ready=verdict.holds, message=shortened(verdict.message, 400))
            for name, verdict in verdicts.items()
        ],
        retained=[
            RetainedNamespaces(cluster=name, namespaces=retained)
            for name, assignment in plan.clusters.items()
            if (retained := assignment.namespaces("Retained"))
        ],
        quota=_quota(tenant, {name: reports[name] for name in plan.clusters if name in reports}),
        deleting_namespaces=[
            name for name in tenant.status.deleting_namespaces if name in deleting
        ],
    )


def _verdict(plan: Decisions, cluster: Cluster, report: Observation | None) -> Finding | None:
    """How the tenant stands on a cluster, or None if it has left that cluster in good order."""
    if plan.unplaced.get(cluster.name) == "TooManySlots":
        return _unsynced("TooManySlots", f"left out: a tenant has at most {MAX_SLOTS} slots")
    assignment = plan.assignment(cluster)
    answer = report if report and assignment and report.sequence == assignment.sequence else None
    if assignment and answer and answer.state == "Synced" and not _is_home(assignment):
        return None
    if answer and answer.state == "Failed" and cluster.status.holds(CONNECTED):
        return _unsynced("SyncFailed", answer.message)
    if not cluster.status.ready:
        return _unsynced("ClusterNotReady", f"cluster not ready: {cluster.status.explanation}")
    if answer is None or answer.state != "Synced":
        return _unsynced(PROGRESSING, answer.message if answer else "waiting for its report")
    return _DONE


def _is_home(assignment: Assignment) -> bool:
    return bool(assignment.namespaces("Active"))


def _unsynced(reason: str, message: str) -> Finding:
    return Finding(SYNCED, False, reason, message)


def _placement(
    tenant: Tenant, verdicts: Mapping[str, Finding], clusters: Mapping[str, Cluster]
) -> Finding:
    if tenant.terminating:
        return Finding(PLACED, True, "Deleting")
    note = _oddities(tenant.spec, verdicts, clusters)
    if any(tenant.spec.selects(clusters[name]) for name in verdicts):
        return Finding(PLACED, True, "Placed", note)
    cause = "no cluster matches spec.clusters" if clusters else "no cluster has joined"
    return Finding(PLACED, False, "NoClusters", f"{cause}; {note}" if note else cause)


def _oddities(spec: TenantSpec, placed: Collection[str], clusters: Collection[str]) -> str:
    """What is allowed, since clusters may yet join, but is more often a mistake."""
    choices = [spec.clusters, *(each.clusters for each in spec.members)]
    choices += [each.clusters for each in spec.overrides]
    named = {name for choice in choices if choice for name in choice.names or ()}
    notes = []
    if spec.quota:
        named |= {each.name for each in spec.quota.clusters}
        if placed and not any(map(spec.quota.weight_of, placed)):
            notes.append("nothing is granted: every cluster has weight 0")
    if unknown := sorted(named - set(clusters)):
        notes.append(f"not registered: {some(unknown)}")
    return "; ".join(notes)


def _agreement(tenant: Tenant, verdicts: Mapping[str, Finding], note: str) -> Finding:
    behind = {name: verdict for name, verdict in verdicts.items() if not verdict.holds}
    # Trouble comes before clusters that are merely on their way.
    worst_first = sorted(behind, key=lambda name: behind[name].reason == PROGRESSING)
    causes = some([f"{name}: {behind[name].message}" for name in worst_first], separator="; ")
    if tenant.terminating:
        way_out = f"to finish without them, annotate the tenant with {FORCE_ANNOTATION}=true"
        return _unsynced("Deleting", f"waiting for {causes or 'the clusters'} ({way_out})")
    if behind:
        return _unsynced(behind[worst_first[0]].reason, causes)
    count = "1 cluster" if len(verdicts) == 1 else f"{len(verdicts)} clusters"
    return Finding(SYNCED, True, "Synced", "; ".join(filter(None, [f"in sync on {count}", note])))


def _quota(tenant: Tenant, reports: Mapping[str, Observation]) -> QuotaStatus | None:
    if tenant.spec.quota is None:
        return None
    hard, used = tenant.spec.quota.hard, total(report.used for report in reports.values())
    return QuotaStatus(
        hard=hard,
        used={resource: used.get(resource, ZERO) for resource in hard},
        stale_clusters=[name for name, report in reports.items() if report.stale],
    )
