"""How the hub's status controller works out the status of a Tenant and its TenantNamespaces.

The TenantPlan gives each cluster an assignment (the tenant's namespaces there) with a sequence
number, and the cluster's UsageReport names the number that it answers. A tenant is in sync on a
cluster only if that cluster is Ready and has answered the current number with Synced. The Ready
condition repeats the first of the other conditions that fails, so their order decides which problem
a user sees.

A `Finding` is a condition before it is dated: it `holds` if true, and `stalls` if waiting will not
help. A budget is a tenant's quota for the whole fleet, which its ledger divides among slots, each a
namespace on one cluster. No I/O.
"""

from collections.abc import Iterator, Mapping

from federation.errors import TenantryError, shortened, some
from federation.kinds.cluster import CONNECTED, Cluster
from federation.model.clock import now
from federation.model.conditions import READY, ConditionedStatus, Finding
from federation.model.resource import FORCE_ANNOTATION
from federation.rollout import Progress
from tenants.budget.plan.observations import observe_slots
from tenants.budget.plan.status import BudgetSummary
from tenants.kinds.ledger import LedgerSpec, cluster_of
from tenants.kinds.plan import TenantPlanSpec
from tenants.kinds.quota_checks import budget_objections
from tenants.kinds.report import Reports, UsageReportStatus
from tenants.kinds.tenant import MAX_SLOTS, ClusterState, RetainedNamespaces, Tenant, TenantStatus
from tenants.kinds.tenant_namespace import TenantNamespace

BUDGET_VALID = "BudgetValid"
PLACED = "Placed"
ROLLED_OUT = "RolledOut"
SYNCED = "Synced"
PROGRESSING = "Progressing"
PLAN_TOO_LARGE = "PlanTooLarge"

_Fleet = Mapping[str, Cluster]
"""Every cluster that has joined, by name."""

_STALLING_REASONS = ("TooManySlots", "OverLimit", "NotAvailable")
_IN_SYNC = Finding(SYNCED, True, "Synced", "in sync")


def unplanned_status(tenant: Tenant, error: TenantryError) -> TenantStatus:
    """The status of a tenant for which the planner could not make or store a new plan."""
    message, stalls = f"{error}; the last plan stays in force", error.reason == PLAN_TOO_LARGE
    finding = Finding(PLACED, False, error.reason, message, stalls=stalls)
    return tenant.status.with_findings([finding], tenant.metadata.generation)


def tenant_status(
    tenant: Tenant,
    plan: TenantPlanSpec,
    clusters: _Fleet,
    reports: Reports,
    ledger: LedgerSpec | None = None,
) -> TenantStatus:
    verdicts = {}  # Whether the tenant is in sync, by cluster.
    for name in sorted((plan.clusters.keys() | plan.unplaced.keys()) & clusters.keys()):
        if verdict := _sync_finding(plan, clusters[name], reports.get(name)):
            verdicts[name] = verdict
    placement = _placed_finding(tenant, plan, list(verdicts), clusters)
    findings = [placement, *_unusable_budget(plan, clusters), *rollout_findings(plan.rollout)]
    findings.append(_synced_everywhere(tenant, verdicts, note=placement.message))
    quota, alarms = None, []
    if plan.tenant.quota and ledger:
        answers = {name: reports[name] for name in plan.clusters if name in reports}
        slots = observe_slots(plan, clusters, reports)
        budget = BudgetSummary(plan.tenant.quota, ledger.restricted_to(slots), slots, answers)
        stalled = sorted({cluster_of(key) for key, slot in slots.items() if slot.stalled})
        unmeasured = [name for name in sorted(plan.clusters) if not plan.has_quota_on(name)]
        quota = budget.status(tenant.status.quota)
        quota = quota.but(stalled_clusters=stalled, unmeasured_clusters=unmeasured)
        alarms = list(budget.alarms(quota, tenant.status, now()))
        granted = budget.granted(quota)
        # If quota is not granted yet, list that after Synced: a cluster's own problem is the
        # likelier cause. Otherwise list it just before.
        findings.insert(len(findings) - granted.holds, granted)
    deleting = {name for name, slot in plan.slots() if slot.state == "Deleting"}
    return tenant.status.but(
        observed_generation=plan.tenant_generation,
        class_generation=plan.class_generation,
        rollout=plan.rollout,
        conditions=tenant.status.conditions_from(findings, plan.tenant_generation, alarms),
        clusters=[
            _cluster_state(clusters[name], verdict, plan, reports.get(name) or UsageReportStatus())
            for name, verdict in verdicts.items()
        ],
        retained=[
            RetainedNamespaces(cluster=name, namespaces=retained)
            for name, assignment in plan.clusters.items()
            if (retained := assignment.namespaces("Retained"))
        ],
        quota=quota,
        deleting_namespaces=sorted(deleting.intersection(tenant.status.deleting_namespaces)),
    )


def rollout_findings(progress: Progress | None) -> list[Finding]:
    if progress is None or progress.phase == "Complete":
        return []
    reasons = {"Paused": "RolloutPaused", "Failed": "RolloutFailed"}
    reason = reasons.get(progress.phase, "RollingOut")
    return [Finding(ROLLED_OUT, False, reason, progress.message, stalls=progress.phase == "Failed")]


def _unusable_budget(plan: TenantPlanSpec, clusters: _Fleet) -> list[Finding]:
    """The API refuses an unusable budget, but a class or a new cluster can make one unusable."""
    active = [*filter(plan.is_active_on, filter(None, map(clusters.get, plan.clusters)))]
    if plan.rollout is None or not active:
        return []
    namespaces = len(plan.tenant.namespace_names) + len(plan.requested)
    settings = plan.versions[plan.rollout.target]
    causes = budget_objections(plan.tenant.quota, settings, active, namespaces)
    message = some([*map(str, causes)], 3, "; ")
    return [Finding(BUDGET_VALID, False, "InvalidBudget", message, stalls=True)] if message else []


def _cluster_state(
    cluster: Cluster, verdict: Finding, plan: TenantPlanSpec, report: UsageReportStatus
) -> ClusterState:
    assignment, progress, cause, subject = plan.clusters.get(cluster.name), plan.rollout, "", ""
    if verdict.holds and assignment and progress and assignment.version != progress.target:
        verdict = _unsynced("RollingOut", "keeps the earlier settings until its wave comes")
    elif verdict.reason == "ClusterNotReady" and (ready := cluster.status.condition(READY)):
        cause = ready.reason
    elif assignment and report.sequence == assignment.sequence:
        cause, subject = report.reason, report.subject
    usages = report.namespaces
    return ClusterState(
        name=cluster.name,
        ready=verdict.holds,
        reason="" if verdict.holds else verdict.reason,
        message=shortened(verdict.message, 400),
        cause=cause,
        subject=subject,
        warnings=[*report.warnings, *(text for usage in usages for text in usage.warnings)][:10],
        exhausted_quotas=[quota for usage in usages for quota in usage.exhausted_quotas][:10],
        would_refuse=report.would_refuse,
    )


def request_status(
    request: TenantNamespace, plan: TenantPlanSpec, reports: Reports
) -> ConditionedStatus:
    name = request.name
    behind, taken = [], []
    for cluster, assignment in plan.clusters.items():
        report = reports.get(cluster) or UsageReportStatus()
        phase = next((usage.phase for usage in report.namespaces if usage.name == name), None)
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
        finding = _unsynced(PROGRESSING, some(behind, 5, "; ") or "the tenant has no cluster")
    else:
        finding = _IN_SYNC
    return request.status.with_findings([finding], request.metadata.generation)


def _sync_finding(
    plan: TenantPlanSpec, cluster: Cluster, report: UsageReportStatus | None
) -> Finding | None:
    """Whether the tenant is in sync on one cluster. None if it has finished leaving it."""
    if plan.unplaced.get(cluster.name) == "TooManySlots":
        return _unsynced("TooManySlots", f"left out: a tenant has at most {MAX_SLOTS} slots")
    assignment = plan.assignment(cluster)
    answer = report if report and assignment and report.sequence == assignment.sequence else None
    if assignment and answer and answer.state == "Synced" and not plan.is_active_on(cluster):
        return None
    if answer and answer.state == "Failed" and cluster.status.holds(CONNECTED):
        return _unsynced("SyncFailed", answer.message)
    if not cluster.status.ready:
        return _unsynced("ClusterNotReady", f"cluster not ready: {cluster.status.explanation}")
    if answer is None or answer.state != "Synced":
        return _unsynced(PROGRESSING, answer.message if answer else "waiting for its report")
    return _IN_SYNC


def _unsynced(reason: str, message: str) -> Finding:
    return Finding(SYNCED, False, reason, message, stalls=reason in _STALLING_REASONS)


def _placed_finding(
    tenant: Tenant, plan: TenantPlanSpec, placed: list[str], fleet: _Fleet
) -> Finding:
    if tenant.terminating:
        return Finding(PLACED, True, "Deleting")
    note = "; ".join(_likely_mistakes(tenant, plan, placed, fleet))
    if plan.held_on:
        next_step = f"undo the change, or run `tenantry cluster confirm {plan.held_on[0]}`"
        cause = f"it no longer selects {some(plan.held_on)}, like many others; {next_step}"
        return Finding(PLACED, False, "RemovalHeld", cause, stalls=True)
    if any(plan.tenant.selects(fleet[name]) for name in placed):
        return Finding(PLACED, True, "Placed", note)
    cause = "no cluster matches spec.clusters" if fleet else "no cluster has joined"
    return Finding(PLACED, False, "NoClusters", f"{cause}; {note}" if note else cause)


def _likely_mistakes(
    tenant: Tenant, plan: TenantPlanSpec, placed: list[str], fleet: _Fleet
) -> Iterator[str]:
    """Settings that have no effect. They are allowed, since more clusters may join."""
    spec, progress = plan.tenant, plan.rollout
    overrides = plan.versions[progress.target].overrides if progress else []
    waves = spec.rollout.waves if spec.rollout else []
    choices = [spec.clusters, *(member.clusters for member in spec.members)]
    choices += [*(override.clusters for override in overrides), *(wave.clusters for wave in waves)]
    named = {name for choice in choices if choice for name in choice.names or ()}
    if spec.quota:
        named |= {entry.name for entry in spec.quota.clusters if entry.name}
        named |= set(map(cluster_of, spec.quota.released or ()))
        if placed and not any(map(spec.quota.weight_of, placed)):
            yield "the budget is not spread: every cluster has weight 0"
    if unknown := sorted(named - set(fleet)):
        yield f"not registered: {some(unknown)}"
    entries = tenant.spec.quota.clusters if tenant.spec.quota else []
    labels = [fleet[name].metadata.labels for name in placed]
    for index, entry in enumerate(entries):
        if entry.selector and not any(map(entry.selector.matches, labels)):
            yield f"spec.quota.clusters[{index}].selector matches none of its clusters"


def _synced_everywhere(tenant: Tenant, verdicts: Mapping[str, Finding], note: str) -> Finding:
    behind = {name: verdict for name, verdict in verdicts.items() if not verdict.holds}
    # Clusters with a problem come before those that are only progressing.
    worst_first = sorted(behind, key=lambda name: behind[name].reason == PROGRESSING)
    causes = some([f"{name}: {behind[name].message}" for name in worst_first], separator="; ")
    if tenant.terminating:
        next_step = f"to finish without them, annotate the tenant with {FORCE_ANNOTATION}=true"
        return _unsynced("Deleting", f"waiting for {causes or 'the clusters'} ({next_step})")
    if behind:
        return _unsynced(behind[worst_first[0]].reason, causes)
    count = "1 cluster" if len(verdicts) == 1 else f"{len(verdicts)} clusters"
    return Finding(SYNCED, True, "Synced", "; ".join(filter(None, [f"in sync on {count}", note])))
