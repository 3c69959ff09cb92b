"""What each cluster's worker may read and report about Workloads. No I/O.

The hub applies these filters. A worker sees a WorkloadPlan only if the plan has an allotment for
its cluster (the part that says what this cluster is to run). It is shown nothing about other
clusters, because a worker may run in the member, as a pull agent, where that cluster's admins can
read whatever it is sent.
"""

from federation.kinds.restoration import is_restore_pending
from federation.model.resource import Resource
from sync.runtime.sharing import Audience, Sharing, if_named_after_cluster, is_named_after_cluster
from workloads.kinds import secrets
from workloads.kinds.capacity import CapacityReport
from workloads.kinds.workload import Workload, WorkloadSpec, WorkloadStatus
from workloads.kinds.workload_plan import WorkloadPlan, WorkloadReport


def _workload_plan(plan: WorkloadPlan | None, audience: Audience) -> WorkloadPlan | None:
    cluster = audience.cluster
    if plan is None or (allotment := plan.spec.allotment(cluster)) is None:
        return None
    content = plan.spec.versions[allotment.version]
    patches = [patch for patch in content.patches if patch.clusters.matches(cluster)]
    versions = {allotment.version: content.but(patches=patches)}
    own = plan.spec.without_explanations().but(
        allotments={cluster.name: allotment}, versions=versions, order=None, rollout=None
    )
    return plan.but(spec=own.but(wanted={}, home={}, awaited=[], crowded={}))


def _workload(workload: Workload, audience: Audience) -> Workload | None:
    """A Workload is shared for the values of its Secrets, and only with clusters that deploy it."""
    plan = audience.views.view(WorkloadPlan).get(workload.name, workload.tenant)
    allotment = plan.spec.allotment(audience.cluster) if plan else None
    if not (plan and allotment and plan.spec.deploys):
        return None
    if is_restore_pending(audience.views):
        return None  # The backup may have brought back an agent's token that had been revoked.
    manifests = plan.spec.versions[allotment.version].manifests
    tokens = {value for _, _, value in secrets.values_in(manifests)}
    vault = {token: value for token, value in workload.status.secrets.items() if token in tokens}
    spec = WorkloadSpec.model_construct(manifests=manifests)
    shown = workload.but(spec=spec, status=WorkloadStatus(secrets=vault))
    return shown.with_metadata(annotations={}, managed_fields=[])


def _is_own_report(name: str, tenant: str, audience: Audience) -> bool:
    workload, _, cluster = name.partition(".")
    plan = audience.views.view(WorkloadPlan).get(workload, tenant)
    return bool(cluster == audience.cluster.name and plan and plan.spec.allotment(audience.cluster))


OF_WORKLOADS: dict[type[Resource], Sharing] = {
    Workload: Sharing(_workload, depends_on=(WorkloadPlan,)),
    WorkloadPlan: Sharing(_workload_plan),
    WorkloadReport: Sharing(
        lambda report, audience: report if report.cluster == audience.cluster.name else None,
        _is_own_report,
    ),
    CapacityReport: Sharing(if_named_after_cluster, is_named_after_cluster),
}
