"""The IsolationReport kind: a member's answer to the task of the same name."""

from federation.model.base import Model, OmitEmpty
from federation.model.resource import Column, Kind, Resource
from governance.kinds.task import IsolationReceipt, PinnedPod


def mark(uid: str) -> str:
    """Enough of a UID to count a tenant's pods by, and short enough to list them all."""
    return uid[:13]


class Quorum(Model):
    """Pods of which so many must stay healthy."""

    name: str
    needed: int
    healthy: list[str]
    """The mark of each that is ready."""


class Preflight(Model):
    """What the budget is checked against."""

    schema_name = "Sighting"

    pods: OmitEmpty[list[PinnedPod]] = []
    missing: OmitEmpty[str] = ""
    """Why there are none."""
    tenant_pods: int = 0
    """How many the tenant has in the cluster."""
    quorums: OmitEmpty[list[Quorum]] = []
    lacks_room: OmitEmpty[str] = ""
    """A pod that is to be destroyed, for whose replacement no node has room."""
    obstacle: OmitEmpty[str] = ""
    """For a dry run, why a node would not carry it out."""


class Execution(Model):
    """How far an order has been carried out."""

    sequence: int
    problem: OmitEmpty[str] = ""
    """Empty once it is in force on every pod that is left."""
    refused: OmitEmpty[bool] = False
    """Trying again would not help."""
    overdue: OmitEmpty[bool] = False
    """It has been failing for longer than the policy allows."""
    gone: OmitEmpty[bool] = False
    """No pod is left."""
    leaving: OmitEmpty[str] = ""
    """The pods that are being deleted. A node kills what it had paused of them."""
    receipts: OmitEmpty[list[IsolationReceipt]] = []


class IsolationReportStatus(Model):
    schema_name = "Findings"

    sighting: Preflight | None = None
    execution: Execution | None = None


class IsolationReport(Resource):
    """What a cluster has found and done for an open IsolationTask."""

    kind = Kind(
        "IsolationReport",
        "isolationreports",
        namespaced=True,
        read_only=True,
        columns=(
            Column(
                "Problem", lambda it: it.status.execution.problem if it.status.execution else ""
            ),
        ),
    )

    status: IsolationReportStatus

    def restored(self) -> None:
        """Its task is not restored either."""
