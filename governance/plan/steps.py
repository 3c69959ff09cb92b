"""A step in a task's life, and the audit record that is stored with it. No I/O."""

from dataclasses import dataclass
from typing import Any, Literal

from federation.errors import shortened, some
from federation.kinds.audit import AuditRecord
from governance.kinds.task import IsolationTask

Result = Literal["Done", "Ordered", "Failed"]


@dataclass(frozen=True)
class Step:
    before: IsolationTask
    after: IsolationTask
    action: str
    """What the audit log calls it. Empty for one that only brings the status up to date."""
    result: Result

    @classmethod
    def of(cls, task: IsolationTask, action: str, result: Result = "Done", **status: Any) -> "Step":
        return cls(task, task.but(status=task.status.but(**status)), action, result)

    @property
    def is_idle(self) -> bool:
        return self.before == self.after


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
