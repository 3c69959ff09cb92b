"""A small fleet for the pure scheduler."""

from datetime import UTC, datetime, timedelta

from federation.model.validation import validated
from sync.kube.capacity import Capacity, NodeGroup
from tenants.kinds.isolation import Isolation
from testbed import samples
from tests.builders import cluster
from workloads.kinds.access_differences import extra_access
from workloads.kinds.workload import Workload
from workloads.kinds.workload_plan import PodCounts, WorkloadReportStatus
from workloads.plan.cluster_info import ClusterInfo
from workloads.plan.decision import decide
from workloads.plan.failover import mass_loss
from workloads.plan.snapshot import Snapshot
from workloads.plan.variant import TenantRules

START = datetime(2030, 1, 1, tzinfo=UTC)


def cluster_info(name, *cores, labels=None, node_labels=None, node_taints=(), since=START, **more):
    """With one node for each number of free cores."""
    size = {"cpu": 1000 * max([4, *cores]), "memory": 1, "pods": 99_000}
    free = [size | {"cpu": 1000 * each} for each in cores]
    group = NodeGroup(
        labels=node_labels or {}, taints=list(node_taints), allocatable=size, free=free
    )
    made = ClusterInfo(cluster(name, labels, **more), Capacity(groups=[group]))
    made.since = since
    return made


def workload(replicas, cpu="1", *, generation=1, pod=None, controller=None, **placement):
    manifest = samples.deployment("web", replicas, {"requests": {"cpu": cpu}})
    manifest["spec"]["template"]["spec"] |= pod or {}
    document = samples.workload("web", "team", manifest | (controller or {}), placement=placement)
    return validated(Workload, document).with_metadata(uid="uid", generation=generation)


def ready(plan, *names, **census):
    return {
        name: WorkloadReportStatus(
            sequence=each.sequence, state="Ready", census=PodCounts(**census)
        )
        for name, each in plan.allotments.items()
        if name in names
    }


def decided(
    wanted, infos, previous=None, reports=None, minutes=0, isolation=None, claims=None, members=()
):
    terms = TenantRules(Isolation.model_validate(isolation or {}), [])
    snapshot = Snapshot(
        now=START + timedelta(minutes=minutes),
        namespace="team",
        clusters={each.name: each for each in infos},
        tenant_rules={each.name: terms for each in infos},
        reports=reports or {},
        claims=claims or {},
        access=extra_access(members, "team", [each.cluster for each in infos]),
        eviction_pause=mass_loss(infos),
    )
    sequence = (
        1 + max((it.sequence for it in previous.allotments.values()), default=0) if previous else 1
    )
    return decide(wanted, previous, snapshot, sequence)


def running(plan):
    return {name: each.replicas for name, each in plan.allotments.items() if not each.removing}
