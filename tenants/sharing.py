"""What an agent is shown of tenants and workloads, and what it may report. No I/O."""

from federation.kinds.cluster import ClusterChoice
from federation.kinds.restoration import is_held
from federation.model.resource import Resource
from sync.pull.protocol import if_named_after_cluster, is_named_after_cluster
from sync.runtime.feature import Audience, Sharing
from tenants.kinds.deleted_tenant import DeletedTenant
from tenants.kinds.ledger import QuotaLedger, cluster_of
from tenants.kinds.plan import TenantPlan, TenantPlanSpec
from tenants.kinds.quota_request import QuotaRequest
from tenants.kinds.report import UsageReport
from tenants.kinds.retained_usage import RetainedUsage
from tenants.kinds.spec import TenantSpec
from tenants.kinds.tenant import Tenant
from tenants.kinds.verification import Verification
from workloads.kinds import secrets
from workloads.kinds.capacity import CapacityReport
from workloads.kinds.workload import Workload, WorkloadSpec, WorkloadStatus
from workloads.kinds.workload_plan import WorkloadPlan, WorkloadReport


def _tenant_plan(plan: TenantPlan, audience: Audience) -> TenantPlan | None:
    spec, cluster = plan.spec, audience.cluster
    deleted = spec.deleted.on(cluster) if spec.deleted else None
    if assignment := spec.assignment(cluster):
        members = [
            it for it in spec.tenant.members if not it.clusters or it.clusters.matches(cluster)
        ]
        quota, version = spec.tenant.quota, spec.versions[assignment.version]
        if quota:
            quota = quota.but(clusters=[it for it in quota.clusters if it.name == cluster.name])
        overrides = [it for it in version.overrides if it.clusters.matches(cluster)]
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
    if spec.tenant.selects(cluster) or not _was_there(plan.name, audience):
        return None
    # It has namespaces there from earlier. All that matters is that it is to have no access.
    nowhere = TenantSpec(clusters=ClusterChoice(names=[]))
    return plan.but(
        spec=TenantPlanSpec(
            tenant_uid=spec.tenant_uid,
            tenant_generation=0,
            own_choice="",
            tenant=nowhere,
            deleted=deleted,
        )
    )


def _deleted_tenant(record: DeletedTenant, audience: Audience) -> DeletedTenant | None:
    if not _was_there(record.name, audience):
        return None
    return record.but(spec=record.spec.on(audience.cluster))


def _was_there(tenant: str, audience: Audience) -> bool:
    return audience.has_seen or tenant in audience.cluster.status.unknown_tenants


def _ledger(ledger: QuotaLedger, audience: Audience) -> QuotaLedger | None:
    books, cluster = ledger.spec, audience.cluster
    if books.clusters.get(cluster.name) != cluster.metadata.uid:
        return None
    own = books.restricted_to(
        {where for where in books.entries if cluster_of(where) == cluster.name}
    )
    return ledger.but(spec=own.but(clusters={cluster.name: cluster.metadata.uid}))


def is_report_for_assigned_tenant(name: str, tenant: str, audience: Audience) -> bool:
    plan = audience.views.view(TenantPlan).get(tenant)
    return bool(name == audience.cluster.name and plan and plan.spec.assignment(audience.cluster))


def _verification(request: Verification | None, audience: Audience) -> Verification | None:
    return request if request and request.spec.cluster == audience.cluster.name else None


def _is_its_verification(name: str, tenant: str, audience: Audience) -> bool:
    return bool(_verification(audience.views.view(Verification).get(name, tenant), audience))


def _workload_plan(plan: WorkloadPlan | None, audience: Audience) -> WorkloadPlan | None:
    cluster = audience.cluster
    if plan is None or (allotment := plan.spec.allotment(cluster)) is None:
        return None
    content = plan.spec.versions[allotment.version]
    patches = [each for each in content.patches if each.clusters.matches(cluster)]
    versions = {allotment.version: content.but(patches=patches)}
    own = plan.spec.but(
        allotments={cluster.name: allotment}, versions=versions, order=None, rollout=None
    )
    return plan.but(spec=own.but(wanted={}, home={}, awaited=[], crowded={}, problem="", note=""))


def _workload(workload: Workload, audience: Audience) -> Workload | None:
    """For the values of its Secrets, which only a cluster that is to deploy it may have."""
    plan = audience.views.view(WorkloadPlan).get(workload.name, workload.tenant)
    allotment = plan.spec.allotment(audience.cluster) if plan else None
    # After a restore, the agent's token may be one that had been locked out.
    if plan is None or allotment is None or not plan.spec.deploys or is_held(audience.views):
        return None
    manifests = plan.spec.versions[allotment.version].manifests
    tokens = {value for _, _, value in secrets.values_in(manifests)}
    vault = {token: it for token, it in workload.status.secrets.items() if token in tokens}
    shown = workload.but(
        spec=WorkloadSpec.model_construct(manifests=manifests), status=WorkloadStatus(secrets=vault)
    )
    return shown.with_metadata(annotations={}, managed_fields=[])


def _is_its_outcome(name: str, tenant: str, audience: Audience) -> bool:
    workload, _, cluster = name.partition(".")
    plan = audience.views.view(WorkloadPlan).get(workload, tenant)
    return bool(cluster == audience.cluster.name and plan and plan.spec.allotment(audience.cluster))


OF_TENANTS: dict[type[Resource], Sharing] = {
    Tenant: Sharing(lambda *_: None),
    TenantPlan: Sharing(_tenant_plan),
    DeletedTenant: Sharing(_deleted_tenant),
    QuotaLedger: Sharing(_ledger),
    UsageReport: Sharing(if_named_after_cluster, is_report_for_assigned_tenant),
    QuotaRequest: Sharing(
        lambda it, audience: it if it.cluster == audience.cluster.name else None,
        lambda name, tenant, audience: is_report_for_assigned_tenant(
            name.partition(".")[0], tenant, audience
        ),
    ),
    RetainedUsage: Sharing(if_named_after_cluster, is_named_after_cluster),
    Verification: Sharing(_verification, _is_its_verification),
}
OF_WORKLOADS: dict[type[Resource], Sharing] = {
    Workload: Sharing(_workload),
    WorkloadPlan: Sharing(_workload_plan),
    WorkloadReport: Sharing(
        lambda it, audience: it if it.cluster == audience.cluster.name else None, _is_its_outcome
    ),
    CapacityReport: Sharing(if_named_after_cluster, is_named_after_cluster),
}
