"""The IsolationReport kind: a member cluster's answer to the IsolationTask of the same name.

An IsolationTask throttles, cuts off, pauses or kills pods that breach an SLO. Two of the member
worker's controllers write the report, and the hub reads it. One reports the preflight, which holds
the facts that the hub needs to check the isolation limits (caps on how many pods are isolated at
once). The other reports the execution of an order, which is the hub's list of actions to put in
force.
"""

from federation.model.base import Model, OmitEmpty
from federation.model.resource import Column, Kind, Resource
from governance.kinds.task import IsolationReceipt, PinnedPod


def short_uid(uid: str) -> str:
    """A prefix that tells a tenant's pods apart, and keeps a list of all of them small."""
    return uid[:13]


class Quorum(Model):
    """A group of pods of which a minimum number must stay healthy."""

    name: str
    needed: int
    healthy: list[str]
    """The first 13 characters of the UID of each pod that is ready."""


class Preflight(Model):
    """What the cluster found out about a task's pods, for checking the isolation limits."""

    schema_name = "Sighting"

    pods: OmitEmpty[list[PinnedPod]] = []
    missing: OmitEmpty[str] = ""
    """Why `pods` is empty, if it is."""
    tenant_pods: int = 0
    """How many pods the tenant has in the cluster."""
    quorums: OmitEmpty[list[Quorum]] = []
    lacks_room: OmitEmpty[str] = ""
    """A pod that is to be destroyed, for whose replacement no node has room."""
    obstacle: OmitEmpty[str] = ""
    """For a dry run, why a node would not carry out the actions."""
    reason: OmitEmpty[str] = ""
    """The cause of `missing` or `obstacle`, in CamelCase."""
    subject: OmitEmpty[str] = ""
    """The node or pod that `reason` blames."""


class Execution(Model):
    """How far an order has been carried out."""

    sequence: int
    problem: OmitEmpty[str] = ""
    """What has failed. It is empty once the order is in force on every pod that is left."""
    reason: OmitEmpty[str] = ""
    """The cause of the first problem, in CamelCase, such as NodeAgentMissing."""
    subject: OmitEmpty[str] = ""
    """What `reason` blames. That is the pod's node, unless the reason names something else."""
    refused: OmitEmpty[bool] = False
    """Trying again would not help."""
    overdue: OmitEmpty[bool] = False
    """The order has been failing for longer than the policy's `retryFor`."""
    gone: OmitEmpty[bool] = False
    """No pod is left."""
    leaving: OmitEmpty[str] = ""
    """The pods that are being deleted. The node kills their paused processes."""
    receipts: OmitEmpty[list[IsolationReceipt]] = []


class IsolationReportStatus(Model):
    schema_name = "Findings"

    sighting: Preflight | None = None  # The preflight. Stored objects and agents use this name.
    execution: Execution | None = None


class IsolationReport(Resource):
    """What a cluster has found and done for an open IsolationTask."""

    kind = Kind(
        "IsolationReport",
        "isolationreports",
        namespaced=True,
        read_only=True,
        columns=(Column("Problem", lambda row: getattr(row.status.execution, "problem", "")),),
    )

    status: IsolationReportStatus

    def restored(self) -> None:
        """A report is left out of a restore, because its open task is left out too."""
