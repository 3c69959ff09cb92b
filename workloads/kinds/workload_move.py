"""The WorkloadMove kind: taking a workload that has volumes to another cluster.

A user creates one on the hub, and the scheduler carries it out. It stops the pods on the source
cluster (Stopping), and waits for the user to copy the data and raise `spec.copies` (AwaitingCopy).
It then compares checksums of both sides (Verifying), and starts the pods on the target (Completed).
"""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field

from federation.errors import Cause, quoted, some
from federation.model.base import Model, OmitEmpty
from federation.model.limits import METADATA_LIMITS, SizeLimit
from federation.model.names import DnsLabel, PrintableName
from federation.model.resource import Column, Kind, Resource, Views
from workloads.kinds.manifests import has_volumes
from workloads.kinds.workload import Workload

Phase = Literal["Pending", "Stopping", "AwaitingCopy", "Verifying", "Completed"]


class MoveSpec(Model):
    """The cluster that the Workload leaves, and the one that it goes to."""

    from_: Annotated[DnsLabel, Field(alias="from")]
    to: DnsLabel
    image: PrintableName = "docker.io/library/busybox:1.37"
    """For the checksum Jobs: one that the tenant may run, with BusyBox in it."""
    copies: Annotated[int, Field(ge=0, le=1_000_000)] = 0
    """Raise it when the data has been copied, to have both sides compared."""


class MoveStatus(Model):
    """How far the move has come."""

    phase: Phase = "Pending"
    message: OmitEmpty[str] = ""
    claims: OmitEmpty[list[str]] = []
    """The PersistentVolumeClaims whose data is to be copied."""
    compared: OmitEmpty[int] = 0
    """The last value of spec.copies that was acted on."""


class WorkloadMove(Resource):
    """Moves the Workload of the same name, which has volumes, to another cluster.

    Deleting the move before it is Completed aborts it, and starts the source again.
    """

    kind = Kind(
        "WorkloadMove",
        "workloadmoves",
        namespaced=True,
        columns=(
            Column("From", lambda move: move.spec.from_),
            Column("To", lambda move: move.spec.to),
            Column("Phase", lambda move: move.status.phase),
            Column("Message", lambda move: move.status.message),
        ),
    )
    size_limits: ClassVar[tuple[SizeLimit, ...]] = METADATA_LIMITS

    spec: MoveSpec
    status: MoveStatus = Field(default_factory=MoveStatus)

    def objections(self, old: Self | None, views: Views) -> Iterator[Cause]:
        spec, workload = self.spec, views.view(Workload).get(self.name, self.tenant)
        if old:
            if (old.spec.from_, old.spec.to) != (spec.from_, spec.to):
                cause = "from and to cannot be changed; abort the move, and start another"
                yield Cause("spec", cause)
            if spec.copies != old.spec.copies and self.status.phase != "AwaitingCopy":
                yield Cause("spec.copies", f"the move is {self.status.phase}, not AwaitingCopy")
        elif workload is None:
            yield Cause("metadata.name", f"there is no Workload {quoted(self.name)}")
        elif workload.spec.mode != "Deploy" or not has_volumes(workload.spec.manifests):
            cause = "only a deployed Workload with volumes is moved this way; change its placement"
            yield Cause("metadata.name", cause)
        elif spec.copies:
            yield Cause("spec.copies", "must be 0 until the writers have stopped")
        else:
            clusters = workload.status.clusters
            if spec.from_ not in clusters:
                yield Cause("spec.from", f"the workload is on {some(clusters) or 'no cluster'}")
            if spec.to in clusters:
                yield Cause("spec.to", "already has a part of the workload, with data of its own")
