"""What a member worker sees of Workloads, and what an agent may report. No I/O."""

from federation.kinds.restoration import is_held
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


OF_WORKLOADS: dict[type[Resource], Sharing] = {
    Workload: Sharing(_workload, depends_on=(WorkloadPlan,)),
    WorkloadPlan: Sharing(_workload_plan),
    WorkloadReport: Sharing(
        lambda it, audience: it if it.cluster == audience.cluster.name else None, _is_its_outcome
    ),
    CapacityReport: Sharing(if_named_after_cluster, is_named_after_cluster),
}
