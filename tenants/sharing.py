"""What the worker of one cluster sees of the tenants' kinds, and what it may report. No I/O.

The hub applies these filters. A worker runs in the hub or, as a pull agent, inside its cluster,
whose admins can read whatever it is sent. So a TenantPlan (the tenant's namespaces on each cluster)
or a QuotaLedger (the quota of each) is cut down to that cluster's part, and tenants that have never
been there are hidden.
"""

from federation.kinds.cluster import ClusterChoice
from federation.model.resource import Resource
from sync.runtime.sharing import Audience, Sharing, if_named_after_cluster, is_named_after_cluster
from tenants.kinds.deleted_tenant import DeletedTenant, members_on
from tenants.kinds.ledger import QuotaLedger, cluster_of
from tenants.kinds.plan import TenantPlan, TenantPlanSpec
from tenants.kinds.quota_request import QuotaRequest
from tenants.kinds.report import UsageReport
from tenants.kinds.retained_usage import RetainedUsage
from tenants.kinds.spec import TenantSpec
from tenants.kinds.tenant import Tenant
from tenants.kinds.verification import Verification


def _tenant_plan(plan: TenantPlan, audience: Audience) -> TenantPlan | None:
    spec, cluster = plan.spec, audience.cluster
    deleted = spec.deleted.on(cluster) if spec.deleted else None
    if assignment := spec.assignment(cluster):
        members = members_on(cluster, spec.tenant.members)
        quota, version = spec.tenant.quota, spec.versions[assignment.version]
        if quota:
            entries = [entry for entry in quota.clusters if entry.name == cluster.name]
            quota = quota.but(clusters=entries)
        overrides = [entry for entry in version.overrides if entry.clusters.matches(cluster)]
        own = spec.but(
            tenant=spec.tenant.but(members=members, quota=quota),
            clusters={cluster.name: assignment},
            versions={assignment.version: version.but(overrides=overrides)},
            rollout=None,
            unplaced={},
            held_on=[],
            deleted=deleted,
        )
        return plan.but(spec=own)
    if not audience.is_agent:
        return plan
    if spec.tenant.selects(cluster) or not _was_on_cluster(plan.name, audience):
        return None
    # The tenant still has namespaces there. The agent need only know that it has no access.
    nowhere = TenantSpec(clusters=ClusterChoice(names=[]))
    bare = TenantPlanSpec(
        tenant_uid=spec.tenant_uid, tenant_generation=0, own_choice="", tenant=nowhere
    )
    return plan.but(spec=bare.but(deleted=deleted))


def _deleted_tenant(record: DeletedTenant, audience: Audience) -> DeletedTenant | None:
    if audience.is_agent and not _was_on_cluster(record.name, audience):
        return None
    return record.but(spec=record.spec.on(audience.cluster))


def _was_on_cluster(tenant: str, audience: Audience) -> bool:
    """Whether the agent was sent this object before, or has found namespaces of the tenant."""
    return audience.has_seen or tenant in audience.cluster.status.unknown_tenants


def _ledger(ledger: QuotaLedger, audience: Audience) -> QuotaLedger | None:
    spec, name, uid = ledger.spec, audience.cluster.name, audience.cluster.metadata.uid
    if spec.clusters.get(name) != uid:
        return None
    own = spec.restricted_to({slot for slot in spec.entries if cluster_of(slot) == name})
    return ledger.but(spec=own.but(clusters={name: uid}))


def is_report_for_assigned_tenant(name: str, tenant: str, audience: Audience) -> bool:
    plan = audience.views.view(TenantPlan).get(tenant)
    return bool(name == audience.cluster.name and plan and plan.spec.assignment(audience.cluster))


def _quota_request(request: QuotaRequest, audience: Audience) -> QuotaRequest | None:
    return request if request.cluster == audience.cluster.name else None


def _is_own_quota_request(name: str, tenant: str, audience: Audience) -> bool:
    return is_report_for_assigned_tenant(name.partition(".")[0], tenant, audience)


def _verification(request: Verification | None, audience: Audience) -> Verification | None:
    return request if request and request.spec.cluster == audience.cluster.name else None


def _is_own_verification(name: str, tenant: str, audience: Audience) -> bool:
    return bool(_verification(audience.views.view(Verification).get(name, tenant), audience))


OF_TENANTS: dict[type[Resource], Sharing] = {
    Tenant: Sharing(lambda tenant, audience: None if audience.is_agent else tenant),
    TenantPlan: Sharing(_tenant_plan),
    DeletedTenant: Sharing(_deleted_tenant),
    QuotaLedger: Sharing(_ledger),
    UsageReport: Sharing(if_named_after_cluster, is_report_for_assigned_tenant),
    QuotaRequest: Sharing(_quota_request, _is_own_quota_request),
    RetainedUsage: Sharing(if_named_after_cluster, is_named_after_cluster),
    Verification: Sharing(_verification, _is_own_verification),
}
