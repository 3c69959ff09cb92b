"""A policy's status, from its plan and the clusters' reports. No I/O."""

from collections import Counter
from collections.abc import Mapping

from admission.kinds.findings import LISTED, ClusterOutcome, PolicyReportStatus, PolicyStatus
from admission.kinds.plan import AssignedPolicy, PolicyPlan
from federation.errors import some
from federation.kinds.cluster import Cluster
from federation.model.conditions import Finding
from federation.model.resource import View
from tenants.plan.status import PROGRESSING, pending_changes

ENFORCED = "Enforced"
MATCHES_NOTHING = "MatchesNothing"


def summarize(
    before: PolicyStatus,
    generation: int,
    plan: PolicyPlan,
    outcomes: Mapping[str, PolicyReportStatus],
    fleet: View[Cluster],
) -> PolicyStatus:
    orders = {name: order for name in sorted(plan.spec.clusters) if (order := plan.order_for(name))}
    answers = {name: outcomes.get(name) or PolicyReportStatus() for name in orders}
    verdicts = {name: _verdict(orders[name], it, fleet.get(name)) for name, it in answers.items()}
    audits = [each.audit for each in answers.values() if each.audit and each.is_audited]
    idle = _idleness(answers)
    findings = [*pending_changes(plan.spec.rollout), _overall(verdicts, idle)]
    alarms = [Finding(MATCHES_NOTHING, True, MATCHES_NOTHING, idle)] if idle else []
    return PolicyStatus(
        observed_generation=generation,
        conditions=before.concluding(findings, generation, alarms),
        rollout=plan.spec.rollout,
        clusters=[_state(name, verdicts[name], each) for name, each in answers.items()],
        total_violations=sum(each.total for each in audits) if audits else None,
        violations_by_tenant=dict(
            sorted(sum((Counter(it.by_tenant) for it in audits), Counter()).items())
        ),
        violations=[breach for each in audits for breach in each.first][:LISTED],
    )


def _verdict(
    order: AssignedPolicy, outcome: PolicyReportStatus, cluster: Cluster | None
) -> Finding:
    if cluster and not cluster.status.ready:
        return Finding(
            ENFORCED, False, "ClusterNotReady", f"cluster not ready: {cluster.status.explanation}"
        )
    if outcome.given != order.assignment.digest:
        return Finding(ENFORCED, False, PROGRESSING, "waiting for its report")
    if outcome.failure:
        return Finding(ENFORCED, False, "Failed", outcome.failure)
    if outcome.enforcer == "AuditOnly" and order.program.action in ("Deny", "Warn"):
        cause = "it is only audited, since Rego needs `tenantry agent --webhook-url` there"
        return Finding(ENFORCED, False, "AuditOnly", cause)
    return Finding(ENFORCED, True, "InForce")


def _overall(verdicts: Mapping[str, Finding], idle: str) -> Finding:
    behind = sorted(
        ((name, it) for name, it in verdicts.items() if not it.holds),
        key=lambda it: it[1].reason == PROGRESSING,
    )
    if behind:
        causes = some([f"{name}: {each.message}" for name, each in behind], 3, "; ")
        return Finding(ENFORCED, False, behind[0][1].reason, causes)
    count = "1 cluster" if len(verdicts) == 1 else f"{len(verdicts)} clusters"
    note = f", but can match nothing: {idle}" if idle else ""
    return Finding(ENFORCED, True, "InForce", f"in force on {count}{note}")


def _idleness(answers: Mapping[str, PolicyReportStatus]) -> str:
    causes = [each.audit.idle if each.audit else "" for each in answers.values()]
    return "; ".join(dict.fromkeys(causes or ["it selects no cluster"])) if all(causes) else ""


def _state(name: str, verdict: Finding, outcome: PolicyReportStatus) -> ClusterOutcome:
    audit = outcome.audit
    return ClusterOutcome(
        name=name,
        ready=verdict.holds,
        message=verdict.message,
        enforcer=outcome.enforcer,
        warnings=[
            *outcome.warnings,
            *filter(None, [audit.note, audit.idle, *audit.gaps] if audit else []),
        ],
        violations=audit.total if audit and outcome.is_audited else None,
        audited_at=outcome.audited_at,
    )
