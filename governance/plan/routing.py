"""Which policy a violation goes to, and which task. No I/O."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from federation.cel.engine import Evaluation, Expression
from federation.errors import quoted, shortened
from federation.kinds.cluster import Cluster
from federation.kinds.revision import Revision
from federation.model.base import digest
from federation.model.resource import ObjectMeta, Views, unknown_spec
from governance.kinds.policy import ROOT, GovernancePolicy, Match
from governance.kinds.task import IsolationTask, TaskSpec, TaskStatus
from governance.kinds.violation import (
    SEVERITIES,
    Routing,
    Severity,
    Target,
    Violation,
    ViolationSpec,
)
from governance.plan.steps import Step
from tenants.kinds.tenant import Tenant

MAX_WAITING = 20
"""Tasks of one tenant, policy, cluster and severity. Further violations wait without one."""


@dataclass(frozen=True)
class Choice:
    policy: GovernancePolicy | None = None
    revision: str = ""
    why_none: str = ""


@dataclass(frozen=True)
class Route:
    violation: Violation
    status: Routing
    new_task: IsolationTask | None = None
    hastened: IsolationTask | None = None
    """A waiting task that it joins, and that takes on its greater severity."""


def choose(violation: Violation, views: Views) -> Choice:
    """A policy that acts goes before a dry run, so that trying one out never disarms another."""
    slo, misfits = violation.spec.slo, []
    # The tenant can read why none fits, so the policies for others are not even named.
    named = (
        it
        for it in views.view(GovernancePolicy).list()
        if it.spec.match.slo == slo and _is_for(it.spec.match, violation.tenant, views)
    )
    for policy in sorted(named, key=lambda it: (it.spec.dry_run, -it.spec.priority, it.name)):
        if (misfit := _misfit(policy.spec.match, violation, views)) is None:
            if problem := unknown_spec(policy):
                return Choice(why_none=shortened(problem, 500))
            return Choice(policy, Revision.name_for(policy))
        misfits.append(f"{policy.name}: {misfit}")
    why = "; ".join(misfits) or f"no policy is for this tenant and the SLO {quoted(slo)}"
    return Choice(why_none=shortened(why, 500))


def routes(
    violations: Iterable[Violation],
    tasks: Iterable[IsolationTask],
    chosen: Callable[[Violation], Choice],
    now: datetime,
) -> Iterator[Route | Step]:
    """What is to change for one tenant, the most urgent first."""
    by_name = {each.name: each for each in tasks}
    lasting = [(each, chosen(each)) for each in violations if not each.spec.resolved]
    outdated = {
        task.name: task
        for violation, choice in lasting
        if (task := by_name.get(violation.status.task)) and _is_outdated(task, choice)
    }
    if outdated:
        yield from (_superseded(each, now) for each in outdated.values())
        return

    joinable = {
        _subject(it.spec.policy, it.spec.target): it
        for it in by_name.values()
        if _can_be_joined(it)
    }
    waiting = Counter(_lane(it.spec.policy, it.spec) for it in by_name.values() if it.is_waiting)
    unrouted = (each for each in lasting if _needs_a_task(each[0], by_name))
    for violation, choice in sorted(unrouted, key=lambda each: _rank(*each)):
        if (policy := choice.policy) is None:
            if violation.status != (status := Routing(state="Unmatched", message=choice.why_none)):
                yield Route(violation, status)
            continue
        breach, subject = violation.spec, _subject(policy.name, violation.spec.target)
        lane, task, new, hastened = _lane(policy.name, breach), joinable.get(subject), None, None
        if task is None:
            if waiting[lane] >= MAX_WAITING:
                continue
            task = new = joinable[subject] = _task(violation, policy, choice.revision)
            waiting[lane] += 1
        elif task.is_waiting and _is_worse(breach.severity, task.spec.severity):
            hastened, joinable[subject] = task, with_severity(task, breach.severity)
        status = Routing(state="Matched", policy=policy.name, task=task.name)
        yield Route(violation, status, new, hastened)


def with_severity(task: IsolationTask, severity: Severity) -> IsolationTask:
    return task.but(spec=task.spec.but(severity=severity))


def _is_worse(one: Severity, other: Severity) -> bool:
    return SEVERITIES.index(one) < SEVERITIES.index(other)


def _lane(policy: str, it: ViolationSpec | TaskSpec) -> tuple[str, str, Severity]:
    return policy, it.target.cluster, it.severity


def _is_for(match: Match, name: str, views: Views) -> bool:
    tenant = views.view(Tenant).get(name)
    return not match.tenants or bool(tenant and match.tenants.matches(name, tenant.metadata.labels))


def _misfit(match: Match, violation: Violation, views: Views) -> str | None:
    spec = violation.spec
    cluster = views.view(Cluster).get(spec.target.cluster)
    if match.severities and spec.severity not in match.severities:
        return f"it is not for the severity {spec.severity}"
    if match.clusters and not (cluster and match.clusters.matches(cluster)):
        return "it is not for this cluster"
    if match.when is None:
        return None
    seen = {"message": "", **spec.document(), "tenant": violation.tenant}
    outcome = Evaluation({ROOT: seen}, declared=(ROOT,)).outcome(Expression(match.when))
    if isinstance(outcome, bool):
        return None if outcome else "its condition is false"
    return f"its condition gives neither true nor false: {outcome}"


def _rank(violation: Violation, choice: Choice) -> tuple[int, int, datetime]:
    priority = choice.policy.spec.priority if choice.policy else 0
    return SEVERITIES.index(violation.spec.severity), -priority, violation.breached_at


def _needs_a_task(violation: Violation, tasks: dict[str, IsolationTask]) -> bool:
    """It gets one only, so that what a person has released stays released."""
    task = tasks.get(violation.status.task)
    return not violation.status.task or bool(task and task.status.superseded)


def _is_outdated(task: IsolationTask, choice: Choice) -> bool:
    return task.is_open and not task.is_acting and task.spec.revision != choice.revision


def _superseded(task: IsolationTask, now: datetime) -> Step:
    ended: dict[str, Any] = {"superseded": True, "ended_at": now}
    if task.is_waiting:
        ended |= {"phase": "Released", "message": "the policies changed before anything was done"}
    return Step.of(task, "supersede", **ended)


def _can_be_joined(task: IsolationTask) -> bool:
    return task.is_open and task.status.phase != "Releasing" and not task.spec.released


def _subject(policy: str, target: Target) -> tuple[str, str, str | None]:
    return policy, str(target), target.uid


def _task(violation: Violation, policy: GovernancePolicy, revision: str) -> IsolationTask:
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
    return IsolationTask(
        metadata=ObjectMeta(name=name, namespace=violation.tenant),
        spec=spec,
        status=TaskStatus(message=f"the violation {violation.name} matches {policy.name}"),
    )
