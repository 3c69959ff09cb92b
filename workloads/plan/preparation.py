"""The costly part of a decision, in steps between which the caller can pause. No I/O."""

from collections.abc import Iterator

from workloads.kinds.workload import Workload
from workloads.kinds.workload_plan import WorkloadPlanSpec
from workloads.plan.decision import basis, ordered
from workloads.plan.snapshot import Snapshot


def size_variants(
    workload: Workload, previous: WorkloadPlanSpec | None, scene: Snapshot
) -> Iterator[None]:
    """Work out the workload's variant for each cluster, which the scene then keeps.

    Yields after each that was not known. Its cost grows with the size of the manifests.
    """
    _, schedule = ordered(workload, basis(workload, previous))
    for version in schedule.versions:
        for cluster in scene.terms:
            if (version, cluster) not in scene.variants:
                scene.variant(schedule.versions, version, cluster)
                yield
