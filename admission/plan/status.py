"""Works out a policy's status from its plan and from the reports of the clusters. No I/O.

The hub's policy controller calls it. The PolicyPlan gives each cluster an assignment: the version
of the policy to enforce, and for which tenants. A cluster is ready only if its report is about that
very assignment, whose digest the report holds in `given`. A `Finding` is a condition without its
timestamp.
"""

from collections import Counter
from collections.abc import Mapping

from admission.kinds.findings import (
    MAX_LISTED,
    REGO_WEBHOOK_MISSING,
    ClusterOutcome,
    PolicyReportStatus,
    PolicyStatus,
)
from admission.kinds.plan import AssignedPolicy, PolicyPlan
from federation.errors import some
from federation.kinds.cluster import Cluster
from federation.model.conditions import Finding
from federation.model.resource import View
from tenants.plan.status import PROGRESSING, rollout_findings

ENFORCED = "Enforced"
MATCHES_NOTHING = "MatchesNothing"

_CLUSTER_NOT_READY = "ClusterNotReady"
_CONDITION_REASONS = {
    _CLUSTER_NOT_READY: _CLUSTER_NOT_READY,
    PROGRESSING: PROGRESSING,
    REGO_WEBHOOK_MISSING: "AuditOnly",
}
"""The reason of the Enforced condition, by the reason of a cluster. Any other becomes Failed."""


def summarize(
    before: PolicyStatus,
    generation: int,
    plan: PolicyPlan,
    all_reports: Mapping[str, PolicyReportStatus],
    fleet: View[Cluster],
) -> PolicyStatus:
    reports, clusters = [], []
    for name in sorted(plan.spec.clusters):
        if assigned := plan.assigned_to(name):
            reports.append(all_reports.get(name) or PolicyReportStatus())
            clusters.append(_cluster_outcome(name, assigned, reports[-1], fleet.get(name)))
    audits = [report.audit for report in reports if report.audit and report.is_audited]
    by_tenant = sum((Counter(audit.by_tenant) for audit in audits), Counter[str]())
    idle = _why_idle(reports)
    findings = [*rollout_findings(plan.spec.rollout), _enforced_condition(clusters, idle)]
    alarms = [Finding(MATCHES_NOTHING, True, MATCHES_NOTHING, idle)] if idle else []
    return PolicyStatus(
        observed_generation=generation,
        conditions=before.conditions_from(findings, generation, alarms),
        rollout=plan.spec.rollout,
        clusters=clusters,
        total_violations=sum(audit.total for audit in audits) if audits else None,
        violations_by_tenant=dict(sorted(by_tenant.items())),
        violations=[violation for audit in audits for violation in audit.first][:MAX_LISTED],
    )


def _cluster_outcome(
    name: str, assigned: AssignedPolicy, report: PolicyReportStatus, cluster: Cluster | None
) -> ClusterOutcome:
    reason = subject = message = ""
    if cluster and not cluster.status.ready:
        reason, message = _CLUSTER_NOT_READY, f"cluster not ready: {cluster.status.explanation}"
    elif report.given != assigned.assignment.digest:
        reason, message = PROGRESSING, "waiting for its report"
    elif report.failure:
        reason, subject, message = report.reason or "Failed", report.subject, report.failure
    elif assigned.program.lacks_webhook(report.enforcer):
        reason = REGO_WEBHOOK_MISSING
        message = "it is only audited, since Rego needs `tenantry agent --webhook-url` there"
    audit = report.audit
    audit_notes = [audit.note, audit.idle, *audit.gaps] if audit else []
    return ClusterOutcome(
        name=name,
        ready=not reason,
        reason=reason,
        subject=subject,
        message=message,
        enforcer=report.enforcer,
        warnings=[*report.warnings, *filter(None, audit_notes)],
        violations=audit.total if audit and report.is_audited else None,
        audited_at=report.audited_at,
    )


def _enforced_condition(clusters: list[ClusterOutcome], idle: str) -> Finding:
    """A cluster with a problem is named before those that have only not reported yet."""
    if unready := [cluster for cluster in clusters if not cluster.ready]:
        unready.sort(key=lambda cluster: cluster.reason == PROGRESSING)
        causes = some([f"{cluster.name}: {cluster.message}" for cluster in unready], 3, "; ")
        return Finding(ENFORCED, False, _CONDITION_REASONS.get(unready[0].reason, "Failed"), causes)
    count = "1 cluster" if len(clusters) == 1 else f"{len(clusters)} clusters"
    note = f", but can match nothing: {idle}" if idle else ""
    return Finding(ENFORCED, True, "InForce", f"in force on {count}{note}")


def _why_idle(reports: list[PolicyReportStatus]) -> str:
    """Why the policy can match nothing on any cluster. Empty if it can match something."""
    causes = [report.audit.idle if report.audit else "" for report in reports]
    return "; ".join(dict.fromkeys(causes or ["it selects no cluster"])) if all(causes) else ""
