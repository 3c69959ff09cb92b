"""The hub's decisions about a Workload, and each cluster's answer."""

from typing import Literal, Self

from federation.kinds.cluster import Cluster
from federation.model.base import Document, Model, OmitEmpty
from federation.model.clock import Timestamp
from federation.model.paths import assigned
from federation.model.resource import Column, Kind, Resource
from federation.rollout import Progress, Rollout
from workloads.kinds.manifests import Patch, controller_in, replicas_field
from workloads.kinds.placement import Placement
from workloads.kinds.workload import WorkloadSpec
from workloads.kinds.workload_move import MoveStatus


class WorkloadVersion(Model):
    """What is rolled out. The number of replicas is not, so that scaling waits for no wave."""

    schema_name = "Content"

    manifests: list[Document]
    patches: OmitEmpty[list[Patch]] = []

    @classmethod
    def of(cls, spec: WorkloadSpec) -> Self:
        controller = controller_in(spec.manifests)
        manifests = [
            assigned(each, replicas_field(each), None) if each is controller else each
            for each in spec.manifests
        ]
        return cls(manifests=manifests, patches=spec.patches)


class PlacementRequest(Model):
    """A spec that could be placed."""

    schema_name = "tenants__kinds__workload_plan__Order"

    generation: int
    version: str
    replicas: int
    placement: Placement
    rollout: Rollout | None = None


class Checksum(Model):
    token: str
    """Tells this round's Jobs from earlier ones."""
    image: str
    claims: list[str]


class Allotment(Model):
    """What one cluster is to run."""

    cluster_uid: str
    sequence: int = 0
    """Rises with each change. A report names the one that it answers."""
    version: str
    replicas: int
    removing: OmitEmpty[bool] = False
    """Everything but the claims is to be deleted."""
    peak: OmitEmpty[int] = 0
    """With volumes: the most replicas that it has had, for each of which there are claims."""
    checksum: Checksum | None = None
    finished: OmitEmpty[bool] = False
    """Its Job has run to the end, and is neither moved nor made again."""


class Crowding(Model):
    """A cluster in which replicas stayed unschedulable takes no more than this for a while."""

    most: int
    until: Timestamp


class Move(Model):
    uid: str
    source: str
    target: str
    status: MoveStatus


class WorkloadPlanSpec(Model):
    """What the hub has decided."""

    schema_name = "Schedule"

    workload_uid: str
    generation: int
    """The generation of the Workload that was last considered."""
    namespace: str
    deploys: bool
    order: PlacementRequest | None = None
    """The last spec that could be placed. It stays in force while a newer one cannot."""
    problem: OmitEmpty[str] = ""
    """Why the newer one cannot."""
    note: OmitEmpty[str] = ""
    """Why replicas stay where they should not."""
    versions: dict[str, WorkloadVersion] = {}
    rollout: Progress | None = None
    wanted: dict[str, int] = {}
    """The placement: replicas by cluster."""
    awaited: OmitEmpty[list[str]] = []
    """Clusters that have taken over replicas. Until they are ready, no other gives any up."""
    home: OmitEmpty[dict[str, int]] = {}
    """The placement before a failover."""
    failovers: OmitEmpty[list[Timestamp]] = []
    """The recent ones. Each doubles the wait before the way back."""
    crowded: OmitEmpty[dict[str, Crowding]] = {}
    move: Move | None = None
    allotments: dict[str, Allotment] = {}

    def allotment(self, cluster: Cluster) -> Allotment | None:
        found = self.allotments.get(cluster.name)
        return found if found and found.cluster_uid == cluster.metadata.uid else None


class WorkloadPlan(Resource):
    """Where a Workload's replicas go, with which manifests."""

    kind = Kind(
        "WorkloadPlan",
        "workloadplans",
        namespaced=True,
        read_only=True,
        columns=(Column("Clusters", lambda plan: len(plan.spec.wanted)),),
    )

    spec: WorkloadPlanSpec


class PodCounts(Model):
    """A workload's pods in one cluster, as of the last CapacityReport."""

    schema_name = "Census"

    pods: OmitEmpty[int] = 0
    bound: OmitEmpty[int] = 0
    """Those that have a node, and so are counted in that report."""
    unschedulable_since: Timestamp | None = None


class WorkloadReportStatus(Model):
    """What the cluster's worker saw."""

    schema_name = "tenants__kinds__workload_plan__Outcome"

    sequence: int = 0
    """The allotment that this answers."""
    state: Literal["Progressing", "Ready", "Finished", "Failed", "Removed"] = "Progressing"
    message: str = ""
    applied: bool = False
    """Every object exists as it should."""
    ready_replicas: int = 0
    census: PodCounts = PodCounts()
    digests: OmitEmpty[dict[str, str]] = {}
    """Of each claim, once its checksum Job has succeeded."""


class WorkloadReport(Resource):
    """How a Workload is doing on one cluster. It is named <workload>.<cluster>."""

    kind = Kind(
        "WorkloadReport",
        "workloadreports",
        namespaced=True,
        read_only=True,
        columns=(
            Column("State", lambda report: report.status.state),
            Column("Ready", lambda report: report.status.ready_replicas),
            Column("Message", lambda report: report.status.message),
        ),
    )

    status: WorkloadReportStatus

    @staticmethod
    def name_for(workload: str, cluster: str) -> str:
        return f"{workload}.{cluster}"

    @property
    def workload(self) -> str:
        return self.name.partition(".")[0]

    @property
    def cluster(self) -> str:
        return self.name.partition(".")[2]
