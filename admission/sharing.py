"""What an agent is shown of policies, and what it may report. No I/O."""

from admission.kinds.findings import ComplianceReport, PolicyReport
from admission.kinds.plan import PolicyPlan, PolicyPreview
from federation.model.resource import Resource
from sync.runtime.sharing import Audience, Sharing, if_named_after_cluster
from tenants.sharing import is_report_for_assigned_tenant


def _plan(plan: PolicyPlan | None, audience: Audience) -> PolicyPlan | None:
    cluster = audience.cluster.name
    if plan is None or (order := plan.order_for(cluster)) is None:
        return None
    program = order.program
    here = zip(program.tenant_params, order.assignment.special, strict=True)
    own = [it if tenants else it.but(params={}) for it, tenants in here]
    versions = {order.assignment.version: program.but(tenant_params=own)}
    return plan.but(
        spec=plan.spec.but(versions=versions, clusters={cluster: order.assignment}, rollout=None)
    )


def _is_its_report(name: str, namespace: str, audience: Audience) -> bool:
    plan, _, cluster = name.rpartition(".")
    is_its_own = cluster == audience.cluster.name and not namespace
    return is_its_own and bool(_plan(audience.views.view(PolicyPlan).get(plan), audience))


def _preview(preview: PolicyPreview | None, audience: Audience) -> PolicyPreview | None:
    return preview if preview and preview.spec.cluster == audience.cluster.name else None


def _is_its_preview(name: str, namespace: str, audience: Audience) -> bool:
    return bool(_preview(audience.views.view(PolicyPreview).get(name, namespace), audience))


SHARED: dict[type[Resource], Sharing] = {
    PolicyPlan: Sharing(_plan),
    PolicyReport: Sharing(
        lambda it, audience: it if it.cluster == audience.cluster.name else None, _is_its_report
    ),
    PolicyPreview: Sharing(_preview, _is_its_preview),
    ComplianceReport: Sharing(if_named_after_cluster, is_report_for_assigned_tenant),
}
