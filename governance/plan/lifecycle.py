"""The next step of a task that has been matched: escalate, release, recover or end. No I/O."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from federation.model.clock import parse_duration
from governance.kinds.report import Execution
from governance.kinds.task import IsolationOrder, IsolationTask, Phase
from governance.plan.steps import Result, Step

_GRACE = timedelta(minutes=1)
"""How long after its deadline a release may go unconfirmed."""


@dataclass(frozen=True)
class Circumstances:
    now: datetime
    in_breach: bool
    execution: Execution | None = None
    recall: str | None = None
    """Why it must end, beside what the task itself says."""
    hindrance: str | None = None
    """Why it may not escalate."""
    objection: str | None = None
    """Why it may not destroy."""


def advance(task: IsolationTask, world: Circumstances) -> Step | None:
    order, answer = task.status.order, world.execution
    if not (order and answer and answer.sequence == order.sequence):
        answer = None
    if task.status.phase == "Releasing":
        return _finish_release(task, answer, world.now)
    if task.status.phase != "Active":
        return _end_unused(task, world)
    step = _heed(task, order, answer, world) if order and answer else None
    return step or _release(task, world) or _note_breach(task, world) or _escalate(task, world)


def next_look(task: IsolationTask, now: datetime) -> float | None:
    """The seconds until time alone can call for a step."""
    rules, status = task.spec.rules, task.status
    if status.started_at is None:
        return None
    moments = [task.deadline, task.deadline + _GRACE]
    moments += [status.started_at + each.delay for each in rules.actions]
    if status.resolved_at:
        moments.append(status.resolved_at + parse_duration(rules.release.when_resolved_for))
    return min(((each - now).total_seconds() for each in moments if each > now), default=None)


def _end_unused(task: IsolationTask, world: Circumstances) -> Step | None:
    """For one that waits, or is a dry run."""
    cause = "a person released it" if task.spec.released else world.recall
    if world.in_breach and not cause:
        return None
    if task.status.phase == "Simulated":
        step = Step.of(task, "", ended_at=world.now)
    else:
        message = f"{cause or 'the breach ended'} before anything was done"
        step = _ended(task, "release", "Released", message, world.now)
    return step if cause else _open_to_appeal(step)


def _open_to_appeal(step: Step) -> Step:
    """A new violation can join a task at the very moment that its breach is found to be over."""
    status = step.after.status.but(superseded=True)
    return replace(step, after=step.after.but(status=status))


def _heed(
    task: IsolationTask, order: IsolationOrder, answer: Execution, world: Circumstances
) -> Step | None:
    now = world.now
    if answer.gone and order.force:
        message = "deleted by force; its node has not confirmed that its processes ended"
        return _ended(task, "destroy", "Failed", message, now)
    if answer.gone and task.is_destroying:
        return _ended(task, "destroy", "Completed", "destroyed", now)
    if answer.gone:
        return _ended(task, "complete", "Completed", "no pod is left", now)
    if order.confirmed:
        return None
    if not answer.problem:
        confirmed = order.but(confirmed=True)
        return Step.of(
            task, "isolate", order=confirmed, receipts=answer.receipts, message=_in_force(task)
        )
    if not (answer.refused or answer.overdue):
        return None
    failure = f"{_listed(task)} failed: {answer.problem}"
    if order.force:
        return _ended(task, "destroy", "Failed", failure, now)
    if task.is_destroying and world.in_breach and not (answer.refused or world.hindrance):
        forced = _order(task, order.steps, now).but(force=True)
        return Step.of(task, "force-destroy", "Ordered", order=forced, message=failure)
    return _releasing(task, "roll-back", failure, now)


def _release(task: IsolationTask, world: Circumstances) -> Step | None:
    release, resolved = task.spec.rules.release, task.status.resolved_at
    if cause := "a person released it" if task.spec.released else world.recall:
        return _let_go(task, cause, world.now)
    if world.now >= task.deadline:
        return _let_go(task, f"its time of {release.ttl} is up", world.now)
    calm = parse_duration(release.when_resolved_for)
    if resolved and not world.in_breach and world.now - resolved >= calm:
        cause = f"the breach has been over for {release.when_resolved_for}"
        return _open_to_appeal(_let_go(task, cause, world.now))
    return None


def _let_go(task: IsolationTask, cause: str, now: datetime) -> Step:
    if task.status.order is None:
        return _ended(task, "release", "Released", cause, now)
    return _releasing(task, "release", cause, now)


def _note_breach(task: IsolationTask, world: Circumstances) -> Step | None:
    if world.in_breach == (task.status.resolved_at is None):
        return None
    return Step.of(task, "", resolved_at=None if world.in_breach else world.now)


def _escalate(task: IsolationTask, world: Circumstances) -> Step | None:
    order, taken = task.status.order, len(task.ordered)
    trouble = world.execution.problem if world.execution else ""
    if order and not order.confirmed:
        return _saying(task, f"{_listed(task)} is being tried: {trouble}") if trouble else None
    running_for = world.now - (task.status.started_at or world.now)
    due = [it for it in task.spec.rules.actions[taken:] if it.delay <= running_for]
    obstacle = world.hindrance
    if due and not obstacle and due[-1].type == "Destroy" and world.objection:
        obstacle, due = (None, due[:-1]) if due[:-1] else (world.objection, due)
    if due and world.in_breach and not obstacle:
        order = _order(task, taken + len(due), world.now)
        message = f"ordered {', '.join(map(str, due))}"
        return Step.of(task, "isolate", "Ordered", order=order, message=message)
    notes = [_in_force(task), trouble]
    leaving = world.execution.leaving if world.execution else ""
    if leaving and any(each.type == "Pause" for each in task.ordered):
        notes.append(f"being deleted, and so killed, not paused: {leaving}")
    if not world.in_breach:
        notes.append("the breach is over")
    elif due:
        notes.append(f"{due[0]} waits: {obstacle}")
    return _saying(task, "; ".join(filter(None, notes)))


def _finish_release(task: IsolationTask, answer: Execution | None, now: datetime) -> Step | None:
    status = task.status
    if answer and not answer.problem:
        if status.failure:
            return _ended(task, "roll-back", "Failed", f"{status.failure}; it is rolled back", now)
        return _ended(
            task, "release", "Completed" if answer.gone else "Released", status.message, now
        )
    if (answer and (answer.refused or answer.overdue)) or now >= task.deadline + _GRACE:
        problem = answer.problem if answer else "the cluster does not answer"
        message = (
            f"{status.message}; the release is not confirmed: {problem}; "
            f"a node agent that runs lifts it by {task.deadline:%FT%TZ}"
        )
        return _ended(task, "release", "Failed", message, now)
    return None


def _releasing(task: IsolationTask, action: str, cause: str, now: datetime) -> Step:
    order, failure = _order(task, 0, now), cause if action == "roll-back" else ""
    return Step.of(
        task, action, "Ordered", phase="Releasing", order=order, message=cause, failure=failure
    )


def _ended(task: IsolationTask, action: str, phase: Phase, message: str, now: datetime) -> Step:
    result: Result = "Failed" if phase == "Failed" else "Done"
    return Step.of(task, action, result, phase=phase, message=message, ended_at=now)


def _saying(task: IsolationTask, message: str) -> Step | None:
    return None if message == task.status.message else Step.of(task, "", message=message)


def _order(task: IsolationTask, steps: int, now: datetime) -> IsolationOrder:
    last = task.status.order
    return IsolationOrder(sequence=last.sequence + 1 if last else 1, steps=steps, at=now)


def _listed(task: IsolationTask) -> str:
    return ", ".join(map(str, task.ordered))


def _in_force(task: IsolationTask) -> str:
    return f"in force: {_listed(task) or 'nothing yet'}"
