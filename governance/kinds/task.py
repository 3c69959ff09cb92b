"""The IsolationTask kind: what is done about one breach, from the match to the release."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Literal, Self

from pydantic import Field

from federation.errors import Cause
from federation.model.base import Model, OmitEmpty
from federation.model.clock import Timestamp, parse_duration
from federation.model.resource import Column, Kind, Resource, Views
from governance.kinds.rules import Action, Rules
from governance.kinds.violation import SEVERITIES, Severity, Target

Phase = Literal[
    "Pending", "Deferred", "Simulated", "Active", "Releasing", "Released", "Completed", "Failed"
]


class PinnedPod(Model):
    """This very pod, and no later one of its name."""

    namespace: str
    name: str
    uid: str
    node: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class IsolationReceipt(Model):
    """One limit that was tightened, and what a release makes of it again."""

    schema_name = "governance__kinds__task__Receipt"

    pod: str
    limit: str
    previous: str
    applied: str

    def __str__(self) -> str:
        return f"{self.pod} {self.limit}: {self.previous} -> {self.applied}"


class IsolationOrder(Model):
    """What the member is to have in force."""

    schema_name = "governance__kinds__task__Order"

    sequence: int
    """Rises with each order. A node refuses one that it knows to be overtaken."""
    steps: int
    """How many of the actions. 0 releases."""
    force: OmitEmpty[bool] = False
    """Delete the pod without waiting for its node."""
    at: Timestamp
    confirmed: OmitEmpty[bool] = False


class TaskSpec(Model):
    """Set by the hub, but for `released`."""

    policy: str
    revision: str
    """The policy's Revision, from which the rules are."""
    rules: Rules
    slo: str
    severity: Severity
    target: Target
    breached_at: Timestamp
    released: OmitEmpty[bool] = False
    """Set this to end it. `tenantry isolation release` does."""


class TaskStatus(Model):
    phase: Phase = "Pending"
    """Completed if the pods are gone. Failed needs a person."""
    message: OmitEmpty[str] = ""
    pods: OmitEmpty[list[PinnedPod]] = []
    order: IsolationOrder | None = None
    receipts: OmitEmpty[list[IsolationReceipt]] = []
    failure: OmitEmpty[str] = ""
    """Why it is being rolled back."""
    superseded: OmitEmpty[bool] = False
    """The policies changed, or the breach seemed over, so a violation that lasts gets another."""
    started_at: Timestamp | None = None
    resolved_at: Timestamp | None = None
    """Since when the breach has been over."""
    ended_at: Timestamp | None = None


class IsolationTask(Resource):
    """An isolation. It is dropped a day after its end. Deleting it earlier lifts it."""

    kind = Kind(
        "IsolationTask",
        "isolationtasks",
        namespaced=True,
        short_names=("isolation", "isolations"),
        selectable=("spec.policy", "spec.target.cluster", "status.phase"),
        columns=(
            Column("Phase", lambda it: it.status.phase),
            Column("Severity", lambda it: it.spec.severity),
            Column("Target", lambda it: str(it.spec.target)),
            Column("Policy", lambda it: it.spec.policy),
            Column("Status", lambda it: it.status.message),
        ),
    )

    spec: TaskSpec
    status: TaskStatus = Field(default_factory=TaskStatus)

    @property
    def key(self) -> str:
        return f"{self.tenant}/{self.name}"

    @property
    def rank(self) -> tuple[int, int, datetime]:
        """The lowest goes first."""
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
        """Only a task that has started has one that counts."""
        started = self.status.started_at or self.spec.breached_at
        return started + parse_duration(self.spec.rules.release.ttl)

    @property
    def ordered(self) -> Sequence[Action]:
        return self.spec.rules.actions[: self.status.order.steps if self.status.order else 0]

    @property
    def is_destroying(self) -> bool:
        return any(each.type == "Destroy" for each in self.ordered)

    def objections(self, old: Self | None, views: Views) -> Iterable[Cause]:
        if old is None:
            yield Cause("spec", "a task is made by the hub alone; create a Violation")
        elif self.spec != old.spec.but(released=True):
            yield Cause("spec", "the only change that it takes is `released: true`")

    def restored(self) -> Self | None:
        """Somebody may have released it since. Nodes lift what no task asks for."""
        return None if self.is_open else self
