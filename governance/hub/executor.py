"""The hub controller that escalates, releases and ends each IsolationTask.

An IsolationTask throttles, cuts off, pauses or kills pods that breach an SLO. To escalate is to
take its next action, and to release is to undo them all. An order, in the task's status, tells the
member cluster which actions must be in force. The isolation limits cap how many pods are isolated
at once, and a preflight is the member's report of the facts needed to check them.

The controller gathers what a task's state machine depends on, stores the next change of status (a
`Step`) with its audit record, and records an Event. Tasks are sharded among the hub's replicas by
tenant.
"""

from datetime import UTC, datetime
from functools import partial

from federation.kinds.cluster import Cluster
from federation.model.resource import Resource
from federation.recorder import EventRecorder
from federation.runtime.controller import Controller
from federation.runtime.events import not_deleted
from federation.store.store import Store
from governance.hub import metrics
from governance.hub.committing import writes_for
from governance.kinds.policy import GovernancePolicy, GovernanceSettings
from governance.kinds.report import IsolationReport
from governance.kinds.task import IsolationTask
from governance.kinds.violation import Violation
from governance.plan import isolation_limits
from governance.plan.lifecycle import TaskContext, advance, seconds_until_due
from governance.plan.steps import Step, Why
from tenants.kinds.tenant import Tenant

_BLOCKED_RECHECK_SECONDS = 2
"""How often a blocked Destroy is checked again. No event queues it when another task ends."""


class Executor:
    def __init__(self, store: Store, recorder: EventRecorder) -> None:
        self._store = store
        self._recorder = recorder
        self._tasks = store.view(IsolationTask)
        self._unresolved_by_task = store.view(Violation).index(
            "unresolved", lambda violation: () if violation.spec.resolved else _task_key(violation)
        )
        self.controller = (
            Controller("isolations", self._reconcile, store, owns=store.owns)
            .watches(IsolationReport, when=not_deleted)
            .watches(IsolationTask, when=not_deleted)
            .watches(Violation, keys=_task_key)
        )
        # When many tasks are queued at once, those in force go ahead of those that only wait.
        for acting in (True, False):
            keys, bulk = partial(self._open_tasks, acting), not acting
            self.controller.watches(Cluster, keys, when=_availability_changed, bulk=bulk)
            self.controller.watches(Tenant, keys, when=_is_being_deleted, bulk=bulk)
            self.controller.watches(GovernancePolicy, keys, bulk=bulk)
            self.controller.watches(GovernanceSettings, keys, bulk=bulk)

    def _open_tasks(self, acting: bool, changed: Resource) -> list[str]:
        tasks = self._tasks.list(changed.name if isinstance(changed, Tenant) else None)
        return [task.key for task in tasks if task.is_open and task.is_acting == acting]

    async def _reconcile(self, key: str) -> float | None:
        tenant, name = key.split("/")
        task = self._tasks.get(name, tenant)
        report = self._store.view(IsolationReport).get(name, tenant)
        if task is None or not task.is_open:
            await self._store.delete_all([report] if report else [])
            return None
        context = TaskContext(
            now=datetime.now(UTC),
            in_breach=bool(self._unresolved_by_task.lookup(key)),
            execution=report.status.execution if report else None,
            cancellation=self._cancellation(task),
            escalation_blocker=isolation_limits.escalation_blocker(task, self._store),
            destroy_blocker=self._destroy_blocker(task),
        )
        if step := advance(task, context):
            await self._store.commit(*writes_for(step))
            self._record(step, context.now)
            return None
        delay = seconds_until_due(task, context.now)
        if context.destroy_blocker:
            return min(delay or _BLOCKED_RECHECK_SECONDS, _BLOCKED_RECHECK_SECONDS)
        return delay

    def _cancellation(self, task: IsolationTask) -> Why | None:
        for model, name in ((Tenant, task.tenant), (Cluster, task.spec.target.cluster)):
            owner: Resource | None = self._store.view(model).get(name)
            if owner is None or owner.terminating:
                kind = model.kind.name
                return Why(f"{kind}Deleted", f"its {kind.lower()} was deleted")
        if not task.is_acting:
            return None  # If its policy changes, the router replaces the task.
        if (policy := self._store.view(GovernancePolicy).get(task.spec.policy)) is None:
            return Why("PolicyDeleted", "its policy was deleted")
        return Why("PolicyChanged", "its policy became a dry run") if policy.spec.dry_run else None

    def _destroy_blocker(self, task: IsolationTask) -> Why | None:
        if task.status.phase != "Active" or task.is_destroying or not task.spec.rules.destroys:
            return None
        if (preflight := isolation_limits.preflight_of(task, self._store)) is None:
            return isolation_limits.NO_PREFLIGHT
        usage = isolation_limits.LimitUsage(self._tasks.list(task.tenant), datetime.now(UTC))
        return usage.exceeded(task, preflight, destroying=True)

    def _record(self, step: Step, now: datetime) -> None:
        """Update the metrics, and record an Event if the step failed or an order took effect."""
        task, order = step.after, step.before.status.order
        metrics.count_step(step)
        if step.action and step.result != "Ordered" and order and not order.confirmed:
            metrics.EXECUTION_DURATION.labels(step.action).observe((now - order.at).total_seconds())
        if step.result == "Failed":
            self._recorder.record(task, "IsolationFailed", task.status.message, warning=True)
        elif step.action and step.result == "Done" and order:
            reason = "Isolated" if task.is_open else task.status.phase
            self._recorder.record(task, reason, f"{task.spec.target}: {task.status.message}")


def _task_key(violation: Violation) -> list[str]:
    return [f"{violation.tenant}/{violation.status.task}"] if violation.status.task else []


def _availability_changed(old: Cluster | None, new: Cluster | None) -> bool:
    return not (old and new) or old.status.ready != new.status.ready or new.terminating


def _is_being_deleted(_: Tenant | None, new: Tenant | None) -> bool:
    return new is None or new.terminating
