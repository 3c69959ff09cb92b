"""Routing a Violation to a GovernancePolicy and an IsolationTask. It runs in the hub. No I/O.

A Violation reports that a tenant's pod breaches an SLO. A policy says what to do about that, and a
task does it: it throttles, cuts off, pauses or kills the pod, until the pod is released. A task
waits until the caps on isolated pods let it begin. A `Step` is one change to a task's status.

Violations of the same target under the same policy share one task. A violation normally gets only
one task, so that a pod which a person has released stays released. It gets another only if its
task is marked as superseded. This module does that when the policies change before the task has
acted, and `lifecycle.py` does it when a task ends because its breach is over.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from federation.cel.engine import Evaluation, Expression
from federation.errors import quoted, shortened
from federation.kinds.cluster import Cluster
from federation.kinds.revision import Revision
from federation.model.base import digest
from federation.model.resource import UNKNOWN_FIELD, ObjectMeta, Views, unknown_spec
from governance.kinds.policy import CEL_VARIABLE, GovernancePolicy, Match
from governance.kinds.task import IsolationTask, TaskSpec, TaskStatus
from governance.kinds.violation import SEVERITIES, Target, Violation, ViolationSpec, ViolationStatus
from governance.plan.steps import Step, Why, step
from tenants.kinds.tenant import Tenant

MAX_WAITING = 20
"""Waiting tasks for each tenant, policy, cluster and severity. More violations wait unrouted."""


@dataclass(frozen=True)
class PolicyChoice:
    policy: GovernancePolicy | None = None
    revision: str = ""
    unmatched: ViolationStatus = field(default_factory=ViolationStatus)
    """If there is no policy, the status that says why."""


@dataclass(frozen=True)
class Route:
    """A violation's new status, and the change to a task that is stored with it."""

    violation: Violation
    status: ViolationStatus
    new_task: IsolationTask | None = None
    promoted_task: IsolationTask | None = None
    """A waiting task that the violation joins, and that must take on its greater severity."""


def choose_policy(violation: Violation, views: Views) -> PolicyChoice:
    """The matching policy of the highest priority. A dry run never displaces a policy that acts."""
    slo, mismatches = violation.spec.slo, []
    # The tenant can read why nothing matched, so the policies for other tenants are not named.
    candidates = (
        policy
        for policy in views.view(GovernancePolicy).list()
        if policy.spec.match.slo == slo
        and _applies_to_tenant(policy.spec.match, violation.tenant, views)
    )
    for policy in sorted(candidates, key=_precedence):
        if (mismatch := _mismatch(policy.spec.match, violation, views)) is None:
            if problem := unknown_spec(policy):
                return _no_choice(UNKNOWN_FIELD, problem)
            return PolicyChoice(policy, Revision.name_for(policy))
        mismatches.append(f"{policy.name}: {mismatch}")
    message = "; ".join(mismatches) or f"no policy is for this tenant and the SLO {quoted(slo)}"
    return _no_choice("PolicyMismatch" if mismatches else "NoPolicy", message)


def _no_choice(reason: str, message: str) -> PolicyChoice:
    status = ViolationStatus(state="Unmatched", reason=reason, message=shortened(message, 500))
    return PolicyChoice(unmatched=status)


def routes(
    violations: Iterable[Violation],
    tasks: Iterable[IsolationTask],
    choice_for: Callable[[Violation], PolicyChoice],
    now: datetime,
) -> Iterator[Route | Step]:
    """The changes to one tenant's violations and tasks, the most urgent first.

    If any task must be superseded, only those steps are returned, and the caller must call again.
    """
    by_name = {task.name: task for task in tasks}
    unresolved = (violation for violation in violations if not violation.spec.resolved)
    choices = [(violation, choice_for(violation)) for violation in unresolved]
    outdated = {
        task.name: task
        for violation, choice in choices
        if (task := by_name.get(violation.status.task)) and _is_outdated(task, choice)
    }
    if outdated:
        yield from (_superseded(task, now) for task in outdated.values())
        return

    can_be_joined = filter(_is_joinable, by_name.values())
    joinable = {_join_key(task.spec.policy, task.spec.target): task for task in can_be_joined}
    waiting_specs = (task.spec for task in by_name.values() if task.is_waiting)
    waiting = Counter(_queue_key(spec.policy, spec) for spec in waiting_specs)
    unrouted = (pair for pair in choices if _needs_a_task(pair[0], by_name))
    for violation, choice in sorted(unrouted, key=lambda pair: _rank(*pair)):
        if (policy := choice.policy) is None:
            if violation.status != choice.unmatched:
                yield Route(violation, choice.unmatched)
            continue
        key, severity = _join_key(policy.name, violation.spec.target), violation.spec.severity
        task, new, promoted = joinable.get(key), None, None
        if task is None:
            if waiting[queue := _queue_key(policy.name, violation.spec)] >= MAX_WAITING:
                continue
            task = new = joinable[key] = _new_task(violation, policy, choice.revision)
            waiting[queue] += 1
        elif task.is_waiting and SEVERITIES.index(severity) < SEVERITIES.index(task.spec.severity):
            promoted, joinable[key] = task, with_severity_of(violation, task)
        status = ViolationStatus(state="Matched", policy=policy.name, task=task.name)
        yield Route(violation, status, new, promoted)


def with_severity_of(violation: Violation, task: IsolationTask) -> IsolationTask:
    return task.but(spec=task.spec.but(severity=violation.spec.severity))


def _precedence(policy: GovernancePolicy) -> tuple[bool, int, str]:
    return policy.spec.dry_run, -policy.spec.priority, policy.name


def _applies_to_tenant(match: Match, name: str, views: Views) -> bool:
    """Whether the match applies to the tenant of this name."""
    tenant = views.view(Tenant).get(name)
    return not match.tenants or bool(tenant and match.tenants.matches(name, tenant.metadata.labels))


def _mismatch(match: Match, violation: Violation, views: Views) -> str | None:
    spec = violation.spec
    cluster = views.view(Cluster).get(spec.target.cluster)
    if match.severities and spec.severity not in match.severities:
        return f"it is not for the severity {spec.severity}"
    if match.clusters and not (cluster and match.clusters.matches(cluster)):
        return "it is not for this cluster"
    if match.when is None:
        return None
    variables = {CEL_VARIABLE: {"message": "", **spec.document(), "tenant": violation.tenant}}
    outcome = Evaluation(variables, declared=(CEL_VARIABLE,)).outcome(Expression(match.when))
    if isinstance(outcome, bool):
        return None if outcome else "its condition is false"
    return f"its condition gives neither true nor false: {outcome}"


def _rank(violation: Violation, choice: PolicyChoice) -> tuple[int, int, datetime]:
    priority = choice.policy.spec.priority if choice.policy else 0
    return SEVERITIES.index(violation.spec.severity), -priority, violation.breached_at


def _needs_a_task(violation: Violation, tasks: dict[str, IsolationTask]) -> bool:
    task = tasks.get(violation.status.task)
    return not violation.status.task or bool(task and task.status.superseded)


def _is_outdated(task: IsolationTask, choice: PolicyChoice) -> bool:
    return task.is_open and not task.is_acting and task.spec.revision != choice.revision


def _superseded(task: IsolationTask, now: datetime) -> Step:
    if not task.is_waiting:  # A dry run keeps its phase and its message.
        return step(task, "supersede", superseded=True, ended_at=now)
    why = Why("PolicyChanged", "the policies changed before anything was done")
    return step(task, "supersede", why, phase="Released", superseded=True, ended_at=now)


def _is_joinable(task: IsolationTask) -> bool:
    return task.is_open and task.status.phase != "Releasing" and not task.spec.released


def _join_key(policy: str, target: Target) -> tuple[str, str, str | None]:
    return policy, str(target), target.uid


def _queue_key(policy: str, spec: ViolationSpec | TaskSpec) -> tuple[str, str, str]:
    return policy, spec.target.cluster, spec.severity


def _new_task(violation: Violation, policy: GovernancePolicy, revision: str) -> IsolationTask:
    breach, metadata = violation.spec, violation.metadata
    stem = re.sub("[^a-z0-9]+", "-", str(breach.target.pod or breach.target.node)[:50]).strip("-")
    name = f"{stem}-{digest([metadata.uid, metadata.resource_version])[:8]}"
    spec = TaskSpec(
        policy=policy.name,
        revision=revision,
        rules=policy.spec.rules,
        slo=breach.slo,
        severity=breach.severity,
        target=breach.target,
        breached_at=violation.breached_at,
    )
    message = f"the violation {violation.name} matches {policy.name}"
    identity = ObjectMeta(name=name, namespace=violation.tenant)
    status = TaskStatus(reason="Matched", message=message)
    return IsolationTask(metadata=identity, spec=spec, status=status)
