"""A tenant's status, from its plan and the clusters' reports."""

from collections.abc import Collection, Mapping

from federation.errors import shortened, some
from federation.kinds.cluster import CONNECTED, Cluster
from federation.model.clock import now
from federation.model.conditions import ConditionedStatus, Finding
from federation.model.resource import FORCE_ANNOTATION
from federation.rollout import Progress
from tenants.budget.plan.observations import sights_of
from tenants.budget.plan.status import Standing
from tenants.kinds.ledger import LedgerSpec, cluster_of
from tenants.kinds.plan import TenantPlanSpec
from tenants.kinds.quota_checks import budget_objections
from tenants.kinds.report import UsageReportStatus
from tenants.kinds.tenant import (
    MAX_SLOTS,
    ClusterState,
    RetainedNamespaces,
    Tenant,
    TenantStatus,
)
from tenants.kinds.tenant_namespace import TenantNamespace

BUDGET_VALID = "BudgetValid"
PLACED = "Placed"
ROLLED_OUT = "RolledOut"
SYNCED = "Synced"
PROGRESSING = "Progressing"

_DEAD_ENDS = ("TooManySlots", "OverLimit", "NotAvailable")
_DONE = Finding(SYNCED, True, "Synced", "in sync")


def summarize(
    tenant: Tenant,
    plan: TenantPlanSpec,
    clusters: Mapping[str, Cluster],
    reports: Mapping[str, UsageReportStatus],
    books: LedgerSpec | None = None,
) -> TenantStatus:
    verdicts = {}
    for name in sorted((plan.clusters.keys() | plan.unplaced.keys()) & clusters.keys()):
        if verdict := _verdict(plan, clusters[name], reports.get(name)):
            verdicts[name] = verdict
    placement = _placement(tenant, plan, verdicts, clusters)
    findings = [placement, _agreement(tenant, verdicts, note=placement.message)]
    findings[1:1] = pending_changes(plan.rollout)
    findings[1:1] = _unusable_budget(plan, clusters)
    quota, alarms = None, []
    if plan.tenant.quota and books:
        answers = {name: reports[name] for name in plan.clusters if name in reports}
        sights = sights_of(plan, clusters, reports)
        standing = Standing(plan.tenant.quota, books.restricted_to(sights), sights, answers)
        unmeasured = [name for name in sorted(plan.clusters) if not plan.has_quota_on(name)]
        quota = standing.status(tenant.status.quota).but(unmeasured_clusters=unmeasured)
        alarms = list(standing.alarms(quota, tenant.status, now()))
        granted = standing.granted(quota)
        # A cluster's own trouble says more than that its quota is late.
        findings.insert(len(findings) - granted.holds, granted)
    deleting = {name for each in plan.clusters.values() for name in each.namespaces("Deleting")}
    return tenant.status.but(
        observed_generation=plan.tenant_generation,
        class_generation=plan.class_generation,
        rollout=plan.rollout,
        conditions=tenant.status.concluding(findings, plan.tenant_generation, alarms),
        clusters=[
            _state(name, verdict, plan, reports.get(name) or UsageReportStatus())
            for name, verdict in verdicts.items()
        ],
        retained=[
            RetainedNamespaces(cluster=name, namespaces=retained)
            for name, assignment in plan.clusters.items()
            if (retained := assignment.namespaces("Retained"))
        ],
        quota=quota,
        deleting_namespaces=[
            name for name in tenant.status.deleting_namespaces if name in deleting
        ],
    )


def pending_changes(progress: Progress | None) -> list[Finding]:
    if progress is None or progress.phase == "Complete":
        return []
    reasons = {"Paused": "RolloutPaused", "Failed": "RolloutFailed"}
    reason = reasons.get(progress.phase, "RollingOut")
    return [Finding(ROLLED_OUT, False, reason, progress.message, stalls=progress.phase == "Failed")]


def _unusable_budget(plan: TenantPlanSpec, clusters: Mapping[str, Cluster]) -> list[Finding]:
    """The API refuses such a budget, but a class, a new cluster or a stored spec can bring one."""
    homes = [clusters[it] for it in plan.clusters if it in clusters and plan.is_home(clusters[it])]
    if plan.rollout is None or not homes:
        return []
    settings, namespaces = plan.versions[plan.rollout.target], len(plan.tenant.namespace_names)
    causes = budget_objections(plan.tenant.quota, settings, homes, namespaces + len(plan.requested))
    message = some([f"{each.field}: {each.message}" for each in causes], 3, "; ")
    return [Finding(BUDGET_VALID, False, "InvalidBudget", message, stalls=True)] if message else []


def _state(
    name: str, verdict: Finding, plan: TenantPlanSpec, report: UsageReportStatus
) -> ClusterState:
    assignment, progress = plan.clusters.get(name), plan.rollout
    if verdict.holds and assignment and progress and assignment.version != progress.target:
        verdict = _unsynced("RollingOut", "keeps the earlier settings until its wave comes")
    warnings = report.warnings + [each for usage in report.namespaces for each in usage.warnings]
    return ClusterState(
        name=name,
        ready=verdict.holds,
        reason="" if verdict.holds else verdict.reason,
        message=shortened(verdict.message, 400),
        warnings=warnings[:10],
        would_refuse=report.would_refuse,
    )


def request_status(
    request: TenantNamespace, plan: TenantPlanSpec, reports: Mapping[str, UsageReportStatus]
) -> ConditionedStatus:
    name = request.name
    behind, taken = [], []
    for cluster, assignment in plan.clusters.items():
        report = reports.get(cluster) or UsageReportStatus()
        phase = next((each.phase for each in report.namespaces if each.name == name), None)
        if name in assignment.namespaces("Active") and phase != "Active":
            taken += [cluster] if phase == "Absent" else []
            behind.append(f"{cluster}: {report.message or 'waiting for its report'}")
    if request.terminating:
        finding = _unsynced("Deleting", "being withdrawn")
    elif name not in plan.requested:
        finding = _unsynced("OverLimit", "the tenant has as many namespaces as it may add")
    elif taken:
        finding = _unsynced("NotAvailable", f"the name is not available on {some(taken)}")
    elif behind or not plan.clusters:
        finding = _unsynced(
            PROGRESSING, some(behind, separator="; ") or "the tenant has no cluster"
        )
    else:
        finding = _DONE
    generation = request.metadata.generation
    conditions = request.status.concluding([finding], generation)
    return ConditionedStatus(observed_generation=generation, conditions=conditions)


def _verdict(
    plan: TenantPlanSpec, cluster: Cluster, report: UsageReportStatus | None
) -> Finding | None:
    """How the tenant stands on a cluster, or None if it has left that cluster in good order."""
    if plan.unplaced.get(cluster.name) == "TooManySlots":
        return _unsynced("TooManySlots", f"left out: a tenant has at most {MAX_SLOTS} slots")
    assignment = plan.assignment(cluster)
    answer = report if report and assignment and report.sequence == assignment.sequence else None
    if assignment and answer and answer.state == "Synced" and not plan.is_home(cluster):
        return None
    if answer and answer.state == "Failed" and cluster.status.holds(CONNECTED):
        return _unsynced("SyncFailed", answer.message)
    if not cluster.status.ready:
        return _unsynced("ClusterNotReady", f"cluster not ready: {cluster.status.explanation}")
    if answer is None or answer.state != "Synced":
        return _unsynced(PROGRESSING, answer.message if answer else "waiting for its report")
    return _DONE


def _unsynced(reason: str, message: str) -> Finding:
    return Finding(SYNCED, False, reason, message, stalls=reason in _DEAD_ENDS)


def _placement(
    tenant: Tenant,
    plan: TenantPlanSpec,
    verdicts: Mapping[str, Finding],
    clusters: Mapping[str, Cluster],
) -> Finding:
    if tenant.terminating:
        return Finding(PLACED, True, "Deleting")
    notes = [_oddities(plan, verdicts, clusters), *_idle_selectors(tenant, verdicts, clusters)]
    note = "; ".join(filter(None, notes))
    if plan.held_on:
        way_out = f"undo the change, or run `tenantry cluster confirm {plan.held_on[0]}`"
        cause = f"it no longer selects {some(plan.held_on)}, like many others; {way_out}"
        return Finding(PLACED, False, "RemovalHeld", cause, stalls=True)
    if any(plan.tenant.selects(clusters[name]) for name in verdicts):
        return Finding(PLACED, True, "Placed", note)
    cause = "no cluster matches spec.clusters" if clusters else "no cluster has joined"
    return Finding(PLACED, False, "NoClusters", f"{cause}; {note}" if note else cause)


def _oddities(plan: TenantPlanSpec, placed: Collection[str], clusters: Collection[str]) -> str:
    """What is allowed, since clusters may yet join, but is more often a mistake."""
    spec, progress = plan.tenant, plan.rollout
    choices = [spec.clusters, *(each.clusters for each in spec.members)]
    choices += (
        [each.clusters for each in plan.versions[progress.target].overrides] if progress else []
    )
    choices += [each.clusters for each in spec.rollout.waves] if spec.rollout else []
    named = {name for choice in choices if choice for name in choice.names or ()}
    notes = []
    if spec.quota:
        named |= {each.name for each in spec.quota.clusters if each.name}
        named |= set(map(cluster_of, spec.quota.released or ()))
        if placed and not any(map(spec.quota.weight_of, placed)):
            notes.append("the budget is not spread: every cluster has weight 0")
    if unknown := sorted(named - set(clusters)):
        notes.append(f"not registered: {some(unknown)}")
    return "; ".join(notes)


def _idle_selectors(
    tenant: Tenant, placed: Collection[str], clusters: Mapping[str, Cluster]
) -> list[str]:
    entries = tenant.spec.quota.clusters if tenant.spec.quota else []
    labels = [clusters[name].metadata.labels for name in placed]
    return [
        f"spec.quota.clusters[{index}].selector matches none of its clusters"
        for index, entry in enumerate(entries)
        if entry.selector and not any(map(entry.selector.matches, labels))
    ]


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
