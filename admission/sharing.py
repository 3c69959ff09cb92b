"""What one cluster's worker may read of policies on the hub, and what it may report. No I/O.

A PolicyPlan holds every version of a policy, and each cluster's assignment: its version and its
tenants. A worker sees only its own assignment and that one version, without the parameters of
tenants that the policy does not apply to there.

The hub applies these filters. A `Sharing` has a function that returns the visible part of an
object, and perhaps one that says whether a pull agent may write its status. The `Audience` is the
worker that asks.
"""

from admission.kinds.findings import ComplianceReport, PolicyReport
from admission.kinds.plan import PolicyPlan, PolicyPreview
from federation.model.resource import Resource
from sync.runtime.sharing import Audience, Sharing, if_named_after_cluster
from tenants.sharing import is_report_for_assigned_tenant


def _filter_plan(plan: PolicyPlan | None, audience: Audience) -> PolicyPlan | None:
    cluster = audience.cluster.name
    if plan is None or (assigned := plan.assigned_to(cluster)) is None:
        return None
    program = assigned.program
    # `special` lists, for each entry of tenantParams, the tenants that get it on this cluster.
    overrides = zip(program.tenant_params, assigned.assignment.special, strict=True)
    own = [override if tenants else override.but(params={}) for override, tenants in overrides]
    versions = {assigned.assignment.version: program.but(tenant_params=own)}
    spec = plan.spec.but(versions=versions, clusters={cluster: assigned.assignment}, rollout=None)
    return plan.but(spec=spec)


def _filter_report(report: PolicyReport, audience: Audience) -> PolicyReport | None:
    return report if report.cluster == audience.cluster.name else None


def _may_report(name: str, namespace: str, audience: Audience) -> bool:
    plan, _, cluster = name.rpartition(".")
    is_own = cluster == audience.cluster.name and not namespace
    return is_own and bool(_filter_plan(audience.views.view(PolicyPlan).get(plan), audience))


def _filter_preview(preview: PolicyPreview | None, audience: Audience) -> PolicyPreview | None:
    return preview if preview and preview.spec.cluster == audience.cluster.name else None


def _may_answer_preview(name: str, namespace: str, audience: Audience) -> bool:
    return bool(_filter_preview(audience.views.view(PolicyPreview).get(name, namespace), audience))


SHARED: dict[type[Resource], Sharing] = {
    PolicyPlan: Sharing(_filter_plan),
    PolicyReport: Sharing(_filter_report, _may_report),
    PolicyPreview: Sharing(_filter_preview, _may_answer_preview),
    ComplianceReport: Sharing(if_named_after_cluster, is_report_for_assigned_tenant),
}
