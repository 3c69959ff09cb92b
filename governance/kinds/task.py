"""The IsolationTask kind: throttling, cutting off, pausing or killing pods that breach an SLO.

The hub creates a task when a Violation matches a GovernancePolicy. The task waits (Pending,
Deferred) until the isolation limits, which cap how many pods are isolated at once, allow it. It is
then Active, or Simulated for a dry run.

The hub acts by storing a numbered order in the task's status. The member cluster carries the order
out, and answers in an IsolationReport. A release undoes the actions. A task is open until it has
`endedAt`.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Literal, Self

from pydantic import Field

from federation.errors import Cause
from federation.model.base import Model, OmitEmpty
from federation.model.clock import Timestamp, parse_duration
from federation.model.resource import Column, Kind, Resource, Views
from governance.kinds.rules import Action, Rules
from governance.kinds.violation import SEVERITIES, Severity, Target, Violation

Phase = Literal[
    "Pending", "Deferred", "Simulated", "Active", "Releasing", "Released", "Completed", "Failed"
]


class PinnedPod(Model):
    """A pod identified by its UID, so that a later pod of the same name is left alone."""

    namespace: str
    name: str
    uid: str
    node: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class IsolationReceipt(Model):
    """One limit that was tightened, and the previous value, which a release restores."""

    schema_name = "governance__kinds__task__Receipt"

    pod: str
    limit: str
    previous: str
    applied: str
    reason: OmitEmpty[str] = ""
    """Tightened, or Unchanged if the limit was already as tight as the node could make it."""

    def __str__(self) -> str:
        return f"{self.pod} {self.limit}: {self.previous} -> {self.applied}"


class IsolationOrder(Model):
    """Which of the task's actions the member cluster must have in force."""

    schema_name = "governance__kinds__task__Order"

    sequence: int
    """Rises with each order. A node refuses an order that is older than the last it has seen."""
    steps: int
    """How many of the actions, counted from the first. 0 releases the pods."""
    force: OmitEmpty[bool] = False
    """Delete the pod without waiting for its node."""
    at: Timestamp
    confirmed: OmitEmpty[bool] = False


class TaskSpec(Model):
    """The hub sets every field except `released`."""

    policy: str
    revision: str
    """The Revision of the policy from which the rules were copied."""
    rules: Rules
    slo: str
    severity: Severity
    target: Target
    breached_at: Timestamp
    released: OmitEmpty[bool] = False
    """Set this to end the isolation, as `tenantry isolation release` does."""


class TaskStatus(Model):
    phase: Phase = "Pending"
    """Completed means that the pods are gone. Failed means that a person must look at them."""
    reason: OmitEmpty[str] = ""
    """Why the task is in this phase, in CamelCase, such as NodeAgentMissing."""
    subject: OmitEmpty[str] = ""
    """The name of what `reason` blames, such as a node, if there is one."""
    message: OmitEmpty[str] = ""
    pods: OmitEmpty[list[PinnedPod]] = []
    order: IsolationOrder | None = None
    receipts: OmitEmpty[list[IsolationReceipt]] = []
    failure: OmitEmpty[str] = ""
    """Why the isolation is being rolled back."""
    superseded: OmitEmpty[bool] = False
    """The policies changed or the breach seemed over, so unresolved violations get a new task."""
    started_at: Timestamp | None = None
    resolved_at: Timestamp | None = None
    """Since when the breach has been over."""
    ended_at: Timestamp | None = None


class IsolationTask(Resource):
    """One isolation. It is deleted a day after its end. Deleting it earlier releases its pods."""

    kind = Kind(
        "IsolationTask",
        "isolationtasks",
        namespaced=True,
        short_names=("isolation", "isolations"),
        selectable=("spec.policy", "spec.target.cluster", "status.phase"),
        columns=(
            Column("Phase", lambda task: task.status.phase),
            Column("Severity", lambda task: task.spec.severity),
            Column("Target", lambda task: str(task.spec.target)),
            Column("Policy", lambda task: task.spec.policy),
            Column("Status", lambda task: task.status.message),
        ),
    )

    spec: TaskSpec
    status: TaskStatus = Field(default_factory=TaskStatus)

    @property
    def key(self) -> str:
        return f"{self.tenant}/{self.name}"

    @property
    def rank(self) -> tuple[int, int, datetime]:
        """The order in which tasks begin, lowest first: by severity, priority and then age."""
        spec = self.spec
        return SEVERITIES.index(spec.severity), -spec.rules.priority, spec.breached_at

    @property
    def is_open(self) -> bool:
        return self.status.ended_at is None

    @property
    def is_waiting(self) -> bool:
        return self.status.phase in ("Pending", "Deferred")

    @property
    def is_acting(self) -> bool:
        return self.status.phase in ("Active", "Releasing")

    @property
    def deadline(self) -> datetime:
        """When the isolation expires. This has a meaning only once the task has started."""
        started = self.status.started_at or self.spec.breached_at
        return started + parse_duration(self.spec.rules.release.ttl)

    @property
    def ordered_actions(self) -> Sequence[Action]:
        return self.spec.rules.actions[: self.status.order.steps if self.status.order else 0]

    @property
    def is_destroying(self) -> bool:
        return any(action.type == "Destroy" for action in self.ordered_actions)

    def objections(self, old: Self | None, views: Views) -> Iterable[Cause]:
        if old is None:
            yield Cause("spec", "a task is made by the hub alone; create a Violation")
        elif self.spec != old.spec.but(released=True):
            yield Cause("spec", "the only change that it takes is `released: true`")

    def restored(self) -> Self | None:
        """An open task is not restored, since somebody may have released it after the backup."""
        return None if self.is_open else self


def is_mild(breach: Violation | IsolationTask) -> bool:
    """Whether it is less than Critical. Controllers queue such work behind the rest."""
    return breach.spec.severity != "Critical"
