"""The state machine of an IsolationTask. It runs in the hub, and does no I/O.

A task throttles, cuts off, pauses or kills pods that breach an SLO. `advance` returns a `Step`: the
next change to the task's status, with its name in the audit log ("" if it is not audited). The hub
stores it, and calls again. Only the move from waiting to Active or Simulated is decided elsewhere,
in `isolation_limits.py`, which caps how many pods are isolated at once.

An Active task acts through numbered orders, each of which says how many of the task's actions must
be in force. The member cluster reports on the execution of the latest order, and the next action
is ordered only once that one is confirmed. A release is an order for no actions.

An order that a node refuses, or that keeps failing, is rolled back, and the task ends as Failed.
A Destroy that keeps failing is first forced, which deletes the pod without its node's help.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from federation.model.clock import parse_duration
from governance.kinds.report import Execution
from governance.kinds.task import IsolationOrder, IsolationTask, Phase
from governance.plan.steps import Result, Step, Why, step

_RELEASE_GRACE = timedelta(minutes=1)
"""How long after the task's deadline its release may go unconfirmed."""
_RELEASED_BY_USER = Why("ReleasedByUser", "a person released it")


@dataclass(frozen=True)
class TaskContext:
    """What the next step depends on, beside the task itself."""

    now: datetime
    in_breach: bool
    """Whether any of the task's violations is unresolved."""
    execution: Execution | None = None
    cancellation: Why | None = None
    """Why the task must end, such as that its policy was deleted."""
    escalation_blocker: Why | None = None
    """Why it may take no further action now."""
    destroy_blocker: Why | None = None
    """The isolation limit that a Destroy would exceed."""


def advance(task: IsolationTask, context: TaskContext) -> Step | None:
    order, execution = task.status.order, context.execution
    if not (order and execution and execution.sequence == order.sequence):
        execution = None  # It is about an earlier order.
    if task.status.phase == "Releasing":
        return _finish_release(task, execution, context.now)
    if task.status.phase != "Active":
        return _end_inactive(task, context)
    return (
        (_follow_execution(task, order, execution, context) if order and execution else None)
        or _release_if_due(task, context)
        or _record_resolution(task, context)
        or _escalate(task, context)
    )


def seconds_until_due(task: IsolationTask, now: datetime) -> float | None:
    """How long until the passing of time alone can call for a step."""
    rules, status = task.spec.rules, task.status
    if status.started_at is None:
        return None
    moments = [task.deadline, task.deadline + _RELEASE_GRACE]
    moments += [status.started_at + action.delay for action in rules.actions]
    if status.resolved_at:
        moments.append(status.resolved_at + parse_duration(rules.release.when_resolved_for))
    return min(((due - now).total_seconds() for due in moments if due > now), default=None)


def _end_inactive(task: IsolationTask, context: TaskContext) -> Step | None:
    """End a waiting task or a dry run, once it is cancelled or its breach is over."""
    cancellation = _RELEASED_BY_USER if task.spec.released else context.cancellation
    if context.in_breach and not cancellation:
        return None
    if task.status.phase == "Simulated":
        ended = step(task, "", ended_at=context.now)
    else:
        reason, message, _ = cancellation or Why("BreachResolved", "the breach ended")
        why = Why(reason, f"{message} before anything was done")
        ended = _ended(task, "release", "Released", why, context.now)
    return ended if cancellation else _with_superseded(ended)


def _with_superseded(ended: Step) -> Step:
    """Mark the task superseded, so that a violation that arrives as it ends gets a new task."""
    after = ended.after.but(status=ended.after.status.but(superseded=True))
    return Step(ended.before, after, ended.action, ended.result)


def _follow_execution(
    task: IsolationTask, order: IsolationOrder, execution: Execution, context: TaskContext
) -> Step | None:
    """The step that follows from the member's report on the current order."""
    now = context.now
    if execution.gone and order.force:
        message = "deleted by force; its node has not confirmed that its processes ended"
        return _ended(task, "destroy", "Failed", Why("ForceDeleted", message), now)
    if execution.gone and task.is_destroying:
        return _ended(task, "destroy", "Completed", Why("Destroyed", "destroyed"), now)
    if execution.gone:
        return _ended(task, "complete", "Completed", Why("PodsGone", "no pod is left"), now)
    if order.confirmed:
        return None
    if not execution.problem:
        confirmed = order.but(confirmed=True)
        return step(task, "isolate", _in_force(task), order=confirmed, receipts=execution.receipts)
    if not (execution.refused or execution.overdue):
        return None
    failure = _problem(execution, f"{_ordered_text(task)} failed: ")
    if order.force:
        return _ended(task, "destroy", "Failed", failure, now)
    may_force = context.in_breach and not (execution.refused or context.escalation_blocker)
    if task.is_destroying and may_force:
        forced = _next_order(task, order.steps, now).but(force=True)
        return step(task, "force-destroy", failure, "Ordered", order=forced)
    return _releasing(task, "roll-back", failure, now)


def _release_if_due(task: IsolationTask, context: TaskContext) -> Step | None:
    release, resolved_at, now = task.spec.rules.release, task.status.resolved_at, context.now
    if why := _RELEASED_BY_USER if task.spec.released else context.cancellation:
        return _releasing(task, "release", why, now)
    if now >= task.deadline:
        return _releasing(task, "release", Why("Expired", f"its time of {release.ttl} is up"), now)
    quiet_period = parse_duration(release.when_resolved_for)
    if resolved_at and not context.in_breach and now - resolved_at >= quiet_period:
        why = Why("BreachResolved", f"the breach has been over for {release.when_resolved_for}")
        return _with_superseded(_releasing(task, "release", why, now))
    return None


def _record_resolution(task: IsolationTask, context: TaskContext) -> Step | None:
    """Set `resolvedAt` when the breach ends, and clear it if the breach comes back."""
    if context.in_breach == (task.status.resolved_at is None):
        return None
    return step(task, "", resolved_at=None if context.in_breach else context.now)


def _escalate(task: IsolationTask, context: TaskContext) -> Step | None:
    """Order the actions that are due. If there is none to order, keep the message current."""
    order, taken = task.status.order, len(task.ordered_actions)
    execution = context.execution or Execution(sequence=0)
    if order and not order.confirmed:
        retrying = _problem(execution, f"{_ordered_text(task)} is being tried: ")
        return _update_reason(task, retrying) if execution.problem else None
    running_for = context.now - (task.status.started_at or context.now)
    due = [action for action in task.spec.rules.actions[taken:] if action.delay <= running_for]
    blocker = context.escalation_blocker
    if due and not blocker and due[-1].type == "Destroy" and context.destroy_blocker:
        # Only the Destroy is blocked. Any earlier actions that are due go ahead.
        blocker, due = (None, due[:-1]) if due[:-1] else (context.destroy_blocker, due)
    if due and context.in_breach and not blocker:
        order = _next_order(task, taken + len(due), context.now)
        why = Why("Ordered", f"ordered {', '.join(map(str, due))}")
        return step(task, "isolate", why, "Ordered", order=order)

    why = _problem(execution) if execution.problem else _in_force(task)
    notes = [_in_force(task).message, execution.problem]
    if execution.leaving and any(action.type == "Pause" for action in task.ordered_actions):
        notes.append(f"being deleted, and so killed, not paused: {execution.leaving}")
    if not context.in_breach:
        notes.append("the breach is over")
    elif due and blocker:
        notes.append(f"{due[0]} waits: {blocker.message}")
        why = why if execution.problem else blocker
    return _update_reason(task, why._replace(message="; ".join(filter(None, notes))))


def _finish_release(task: IsolationTask, execution: Execution | None, now: datetime) -> Step | None:
    status = task.status
    if execution and not execution.problem:
        if status.failure:
            why = Why(status.reason, f"{status.failure}; it is rolled back", status.subject)
            return _ended(task, "roll-back", "Failed", why, now)
        return _ended(task, "release", "Completed" if execution.gone else "Released", None, now)
    has_failed = execution and (execution.refused or execution.overdue)
    if not has_failed and now < task.deadline + _RELEASE_GRACE:
        return None
    silence = Why("ClusterNotResponding", "the cluster does not answer", task.spec.target.cluster)
    why = _problem(execution) if execution else silence
    message = (
        f"{status.message}; the release is not confirmed: {why.message}; "
        f"a node agent that runs lifts it by {task.deadline:%FT%TZ}"
    )
    return _ended(task, "release", "Failed", why._replace(message=message), now)


def _releasing(task: IsolationTask, action: str, why: Why, now: datetime) -> Step:
    if task.status.order is None:  # Nothing was ordered, so there is nothing to undo.
        return _ended(task, action, "Released", why, now)
    order, failure = _next_order(task, 0, now), why.message if action == "roll-back" else ""
    return step(task, action, why, "Ordered", phase="Releasing", order=order, failure=failure)


def _ended(task: IsolationTask, action: str, phase: Phase, why: Why | None, now: datetime) -> Step:
    result: Result = "Failed" if phase == "Failed" else "Done"
    return step(task, action, why, result, phase=phase, ended_at=now)


def _update_reason(task: IsolationTask, why: Why) -> Step | None:
    return None if (change := step(task, "", why)).changes_nothing else change


def _problem(execution: Execution, prefix: str = "") -> Why:
    """A pull agent of an earlier release reports a problem without a reason."""
    return Why(execution.reason or "ExecutionFailed", prefix + execution.problem, execution.subject)


def _next_order(task: IsolationTask, steps: int, now: datetime) -> IsolationOrder:
    last = task.status.order
    return IsolationOrder(sequence=last.sequence + 1 if last else 1, steps=steps, at=now)


def _ordered_text(task: IsolationTask) -> str:
    return ", ".join(map(str, task.ordered_actions))


def _in_force(task: IsolationTask) -> Why:
    return Why("InForce", f"in force: {_ordered_text(task) or 'nothing yet'}")
