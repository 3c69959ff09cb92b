"""The WorkloadPlan and WorkloadReport kinds, through which the hub and the members cooperate.

The scheduler keeps one WorkloadPlan for each Workload. It holds the placement (how many replicas
each cluster should end up with) and one allotment for each cluster (what that cluster is to run
right now). Each cluster's deployer carries out its allotment, and answers with a WorkloadReport.

A plan's `order` is the last spec of the Workload that could be placed. `schema_name` keeps the name
under which a model is published in the API's schema.
"""

from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import model_validator

from federation.kinds.cluster import Cluster
from federation.model.base import Document, Model, OmitEmpty
from federation.model.clock import Timestamp
from federation.model.index import Key
from federation.model.paths import assigned
from federation.model.resource import Column, Kind, Resource, Views
from federation.rollout import Progress, Rollout
from workloads.kinds.manifests import Patch, is_controller, replicas_field
from workloads.kinds.obstacle import Obstacle
from workloads.kinds.placement import Placement
from workloads.kinds.workload import WorkloadSpec
from workloads.kinds.workload_move import MoveStatus

JOB_FAILED = "JobFailed"


class WorkloadVersion(Model):
    """One version of the manifests. It has no replica count, so scaling waits for no rollout."""

    schema_name = "Content"

    manifests: list[Document]
    patches: OmitEmpty[list[Patch]] = []

    @classmethod
    def of(cls, spec: WorkloadSpec) -> Self:
        manifests = [
            assigned(found, replicas_field(found), None) if is_controller(found) else found
            for found in spec.manifests
        ]
        return cls(manifests=manifests, patches=spec.patches)


class PlacementRequest(Model):
    """What one generation of a Workload's spec asks of the scheduler."""

    schema_name = "tenants__kinds__workload_plan__Order"

    generation: int
    version: str
    replicas: int
    placement: Placement
    rollout: Rollout | None = None


class Checksum(Model):
    """Asks a cluster to run a checksum Job on each of these claims, for a WorkloadMove."""

    token: str
    """Goes into the Jobs' names, to tell them from those of an earlier comparison."""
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
    """Everything but the PersistentVolumeClaims is to be deleted."""
    peak: OmitEmpty[int] = 0
    """For a Workload with volumes, the most replicas that it has had here. Their claims remain."""
    checksum: Checksum | None = None
    finished: OmitEmpty[bool] = False
    """Its Job has run to the end, and is neither moved nor made again."""


class Crowding(Model):
    """A temporary cap on the replicas of a cluster in which some stayed unschedulable."""

    most: int
    until: Timestamp


class Move(Model):
    """The WorkloadMove that the scheduler is carrying out."""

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
    """Why the newest spec cannot be placed."""
    problem_obstacle: Obstacle | None = None
    """The same, for programs."""
    note: OmitEmpty[str] = ""
    """Why replicas stay on a cluster that they should leave."""
    note_obstacle: Obstacle | None = None
    """The same, for programs."""
    versions: dict[str, WorkloadVersion] = {}
    rollout: Progress | None = None
    wanted: dict[str, int] = {}
    """The placement: replicas by cluster."""
    awaited: OmitEmpty[list[str]] = []
    """Clusters that have taken over replicas. Until they are ready, no other gives any up."""
    home: OmitEmpty[dict[str, int]] = {}
    """The placement before a failover."""
    failovers: OmitEmpty[list[Timestamp]] = []
    """When it recently failed over. Each failover doubles the wait before it fails back."""
    crowded: OmitEmpty[dict[str, Crowding]] = {}
    move: Move | None = None
    allotments: dict[str, Allotment] = {}

    def allotment(self, cluster: Cluster) -> Allotment | None:
        found = self.allotments.get(cluster.name)
        return found if found and found.cluster_uid == cluster.metadata.uid else None

    def without_explanations(self) -> Self:
        return self.but(problem="", problem_obstacle=None, note="", note_obstacle=None)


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
    """What the cluster's deployer saw."""

    schema_name = "tenants__kinds__workload_plan__Outcome"

    sequence: int = 0
    """The allotment that this answers."""
    state: Literal["Progressing", "Ready", "Finished", "Failed", "Removed"] = "Progressing"
    reason: str = ""
    """Why it is in that state, as one CamelCase word."""
    subject: OmitEmpty[str] = ""
    """What the reason blames, such as a webhook, a quota or an object."""
    message: str = ""
    applied: bool = False
    """Every object exists as it should."""
    ready_replicas: int = 0
    census: PodCounts = PodCounts()
    digests: OmitEmpty[dict[str, str]] = {}
    """The checksum of each claim, once its checksum Job has succeeded."""

    @model_validator(mode="before")
    @classmethod
    def _migrate_job_failure_from_format_1(cls, stored: Any) -> Any:
        """Format 1 of the store had no reasons, and marked a failed Job only by its message.

        That report is all that keeps the Job from running again once it has been cleaned up. A
        backup can bring one back at any time, so it is migrated whenever it is read.
        """
        if isinstance(stored, dict) and stored.get("state") == "Failed":
            is_job = str(stored.get("message")).startswith("the Job has failed")
            if is_job and not stored.get("reason"):
                return stored | {"reason": JOB_FAILED}
        return stored

    @property
    def is_up(self) -> bool:
        """Whether all replicas are ready, or the Job has finished."""
        return self.state in ("Ready", "Finished")

    def job_failed(self, allotment: Allotment) -> bool:
        is_current = self.sequence == allotment.sequence
        return is_current and self.state == "Failed" and self.reason == JOB_FAILED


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
    def cluster(self) -> str:
        return self.name.partition(".")[2]

    def workload_keys(self) -> list[str]:
        """The key of its Workload in a controller's queue: `tenant/name`."""
        return [f"{self.tenant}/{self.name.partition('.')[0]}"]

    @classmethod
    def find(cls, workload: Key, clusters: Iterable[str], views: Views) -> list[Self]:
        """The reports that these clusters have sent on one Workload."""
        (tenant, name), reports = workload, views.view(cls)
        found = (reports.get(cls.name_for(name, cluster), tenant) for cluster in clusters)
        return [report for report in found if report]
