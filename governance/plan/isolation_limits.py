"""Deciding which waiting IsolationTasks may begin. It runs in the hub, and does no I/O.

A task throttles, cuts off, pauses or kills pods that breach an SLO. The isolation limits keep a
flood of such breaches from taking a service down. They bound how many of a tenant's pods are
isolated in one cluster, how many replicas must stay healthy, and how many isolations begin each
minute in the whole fleet. A policy sets the first two under `budget`, but they have nothing to do
with a tenant's quota.

The limits are checked against a task's preflight, in which the member cluster reports the task's
pods and the groups of replicas (quorums) that they belong to. A preflight can be a moment old, so
the pods that other tasks have isolated or destroyed are counted from the hub's own tasks.

Dry runs are counted apart. A dry run sees what real and simulated tasks have used, and a real task
sees only what real tasks have used.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from federation.kinds.cluster import Cluster
from federation.kinds.restoration import is_restore_pending
from federation.model.resource import UNKNOWN_FIELD, Views, unknown_spec
from governance.kinds.policy import SETTINGS, GovernancePolicy, GovernanceSettings, settings_in
from governance.kinds.report import IsolationReport, Preflight, short_uid
from governance.kinds.task import IsolationTask
from governance.plan.steps import Step, Why, step

NO_PREFLIGHT = Why("PreflightPending", "the cluster has not reported on its pods")

_RATE_WINDOW = timedelta(minutes=1)
_PREFLIGHT_TIMEOUT = timedelta(seconds=30)
"""How long a task without a preflight keeps its place ahead of less urgent ones."""

Scope = tuple[str, str, bool]
"""What pods are counted by: a tenant, a cluster, and whether the count is for dry runs."""


class LimitUsage:
    """How much of the isolation limits some tasks have used."""

    def __init__(self, tasks: Iterable[IsolationTask], now: datetime) -> None:
        self.starts: Counter[bool] = Counter()
        """The tasks that began in the last minute, by whether the count is for dry runs."""
        self._isolated: defaultdict[Scope, set[str]] = defaultdict(set)
        self._just_destroyed: defaultdict[Scope, set[str]] = defaultdict(set)
        self._gone: defaultdict[Scope, set[str]] = defaultdict(set)
        self._now = now
        for task in tasks:
            self.add(task)

    def add(self, task: IsolationTask) -> None:
        if (started := task.status.started_at) is None:
            return
        pods = {short_uid(pod.uid) for pod in task.status.pods}
        for dry_run in {True, task.spec.rules.dry_run}:
            scope = task.tenant, task.spec.target.cluster, dry_run
            self.starts[dry_run] += self._now - started < _RATE_WINDOW
            if (ended := task.status.ended_at) is None:
                self._isolated[scope] |= pods
            elif task.is_destroying and self._now - ended < _RATE_WINDOW:
                self._just_destroyed[scope] |= pods
            if ended and (task.is_destroying or task.status.phase == "Completed"):
                self._gone[scope] |= pods  # A preflight may still list them as healthy.

    def exceeded(self, task: IsolationTask, found: Preflight, *, destroying: bool) -> Why | None:
        """The limit that isolating the task's pods, or destroying them, would exceed."""
        scope, rules = _scope(task), task.spec.rules
        targets, isolated = {short_uid(pod.uid) for pod in found.pods}, self._isolated[scope]
        allowed = rules.budget.max_isolated_of(found.tenant_pods)
        # A Destroy ends at once, so its pod counts for a minute. Otherwise nothing would limit it.
        counted = isolated | self._just_destroyed[scope] if rules.destroys else isolated
        if targets - isolated and len(targets | counted) > allowed:
            message = f"budget.maxIsolated allows {allowed} of the tenant's pods in this cluster"
            return Why("MaxIsolatedReached", message)
        for quorum in found.quorums:
            # Isolating a pod that is unready or already isolated takes nothing from a quorum.
            serving = set(quorum.healthy) - self._gone[scope] - isolated
            is_affected = targets & (set(quorum.healthy) if destroying else serving)
            if is_affected and (left := len(serving - targets)) < quorum.needed:
                message = f"{quorum.name} needs {quorum.needed} healthy, and would have {left}"
                return Why("TooFewHealthy", message)
        if destroying and (pod := found.lacks_room):
            return Why("NoRoomForReplacement", f"no node has room for a replacement of {pod}", pod)
        return None


def escalation_blocker(task: IsolationTask, views: Views) -> Why | None:
    """Why the task may neither begin nor take a further action now, whatever the limits allow."""
    cluster = views.view(Cluster).get(task.spec.target.cluster)
    if settings_in(views).paused:
        return Why("IsolationPaused", "isolation is paused; `tenantry isolation resume` ends that")
    if is_restore_pending(views):
        return Why("RestorePending", "a restore awaits acceptance")
    if not (cluster and cluster.status.ready) or cluster.terminating:
        return Why("ClusterNotReady", "the cluster is not Ready", task.spec.target.cluster)
    policy = views.view(GovernancePolicy).get(task.spec.policy)
    problem = unknown_spec(task, policy, views.view(GovernanceSettings).get(SETTINGS))
    return Why(UNKNOWN_FIELD, problem) if problem else None


def preflight_of(task: IsolationTask, views: Views) -> Preflight | None:
    report = views.view(IsolationReport).get(task.name, task.tenant)
    return report.status.sighting if report else None


def admissions(views: Views, now: datetime) -> Iterator[Step]:
    """Begin, defer or complete each waiting task, the most urgent first.

    A task whose preflight has not arrived yet holds back the less urgent tasks of its scope, and
    reserves one start of the fleet's rate.
    """
    tasks, rate = views.view(IsolationTask).list(), settings_in(views).max_per_minute
    usage, held_back, reserved = LimitUsage(tasks, now), set[Scope](), Counter[bool]()
    rate_limited = Why("RateLimited", f"the fleet's rate of {rate} a minute is used up")
    waiting = (task for task in tasks if task.is_waiting and not task.spec.released)
    for task in sorted(waiting, key=lambda task: task.rank):
        found, dry_run = preflight_of(task, views), task.spec.rules.dry_run
        if why := escalation_blocker(task, views):
            yield _deferred(task, found, why)
        elif found is None and now - (task.metadata.creation_timestamp or now) > _PREFLIGHT_TIMEOUT:
            yield _deferred(task, found, NO_PREFLIGHT)
        elif found is None:
            held_back.add(_scope(task))
            reserved[dry_run] += 1
        elif not found.pods:
            why = Why(found.reason or "PodNotFound", found.missing)
            yield step(task, "complete", why, phase="Completed", ended_at=now)
        elif why := usage.exceeded(task, found, destroying=_destroys_at_once(task)):
            yield _deferred(task, found, why)
        elif usage.starts[dry_run] >= rate:
            yield _deferred(task, found, rate_limited)
        elif _scope(task) not in held_back and usage.starts[dry_run] + reserved[dry_run] < rate:
            yield (started := _started(task, found, now))
            usage.add(started.after)


def _scope(task: IsolationTask) -> Scope:
    return task.tenant, task.spec.target.cluster, task.spec.rules.dry_run


def _destroys_at_once(task: IsolationTask) -> bool:
    return task.spec.rules.destroys and not task.spec.rules.actions[-1].delay


def _deferred(task: IsolationTask, found: Preflight | None, why: Why) -> Step:
    action = "defer" if task.status.phase == "Pending" else ""  # Only the first is audited.
    pods = found.pods if found and found.pods else task.status.pods
    return step(task, action, why, phase="Deferred", pods=pods)


def _started(task: IsolationTask, found: Preflight, now: datetime) -> Step:
    rules = task.spec.rules
    actions = ", ".join(
        f"{action} after {action.after}" if action.delay else str(action)
        for action in rules.actions
    )
    if not rules.dry_run:
        why = Why("Admitted", f"the isolation limits allow {actions}")
        return step(task, "admit", why, phase="Active", pods=found.pods, started_at=now)
    message = f"would {actions}"
    if rules.destroys and found.lacks_room:
        message += f", once a node has room for a replacement of {found.lacks_room}"
    if found.obstacle:
        message += f"; but {found.obstacle}"
    why = Why(found.reason or "DryRun", message, found.subject)
    return step(task, "simulate", why, phase="Simulated", pods=found.pods, started_at=now)
