"""A step, which is one change to an IsolationTask's status, and its audit record. No I/O.

An IsolationTask throttles, cuts off, pauses or kills pods that breach an SLO. The hub's controllers
compute steps, and store each with its audit record.
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from federation.errors import shortened, some
from federation.kinds.audit import AuditRecord
from governance.kinds.task import IsolationTask

Result = Literal["Done", "Ordered", "Failed"]
"""`Ordered` means that the member cluster has been told to act, and has not yet confirmed it."""


class Why(NamedTuple):
    """Why a task is in its state. These become the fields of the same names in its status."""

    reason: str
    message: str
    subject: str = ""


@dataclass(frozen=True)
class Step:
    before: IsolationTask
    after: IsolationTask
    action: str
    """The step's name in the audit log. A step without one is not audited."""
    result: Result

    @property
    def changes_nothing(self) -> bool:
        return self.before == self.after


def step(
    task: IsolationTask, action: str, why: Why | None = None, result: Result = "Done", **status: Any
) -> Step:
    """The step that sets these fields of the task's status."""
    changes = status | (why._asdict() if why else {})
    return Step(task, task.but(status=task.status.but(**changes)), action, result)


def audit_record(task: IsolationTask, action: str, result: Result = "Done") -> AuditRecord:
    can_be_undone = task.status.phase == "Active" and not task.is_destroying
    return AuditRecord.of(
        task,
        action,
        f"{task.spec.target}: {task.status.message}",
        result=result,
        revision=task.spec.revision,
        breached_at=task.spec.breached_at.isoformat(),
        receipt=shortened(some([*map(str, task.status.receipts)], 20, "; "), 4096),
        undo=f"tenantry isolation release {task.name} -n {task.tenant}" if can_be_undone else "",
    )
