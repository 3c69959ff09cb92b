"""Which of the waiting tasks may begin. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from federation.kinds.cluster import Cluster
from federation.kinds.restoration import is_held
from federation.model.resource import Views, unknown_spec
from governance.kinds.policy import SETTINGS, GovernancePolicy, GovernanceSettings, settings_in
from governance.kinds.report import IsolationReport, Preflight, mark
from governance.kinds.task import IsolationTask
from governance.plan.steps import Step

WINDOW = timedelta(minutes=1)
UNSIGHTED = "the cluster has not reported on its pods"

_PATIENCE = timedelta(seconds=30)
"""How long a task keeps its place ahead of others while its member is still looking."""

Pool = tuple[str, str, bool]
"""A tenant, a cluster, and whether this is for dry runs, which also count the simulated."""


class Tally:
    """What the tasks so far have taken."""

    def __init__(self, tasks: Iterable[IsolationTask], now: datetime) -> None:
        self.starts: Counter[bool] = Counter()
        """Within the window, by whether they count for dry runs."""
        self._isolated: defaultdict[Pool, set[str]] = defaultdict(set)
        self._just_destroyed: defaultdict[Pool, set[str]] = defaultdict(set)
        self._gone: defaultdict[Pool, set[str]] = defaultdict(set)
        self._now = now
        for task in tasks:
            self.add(task)

    def add(self, task: IsolationTask) -> None:
        if (started := task.status.started_at) is None:
            return
        marks = {mark(each.uid) for each in task.status.pods}
        for dry_run in {True, task.spec.rules.dry_run}:
            pool = task.tenant, task.spec.target.cluster, dry_run
            self.starts[dry_run] += self._now - started < WINDOW
            if (ended := task.status.ended_at) is None:
                self._isolated[pool] |= marks
            elif task.is_destroying and self._now - ended < WINDOW:
                self._just_destroyed[pool] |= marks
            if ended and (task.is_destroying or task.status.phase == "Completed"):
                self._gone[pool] |= marks  # A sighting may still have them as healthy.

    def objection(self, task: IsolationTask, seen: Preflight, *, destroying: bool) -> str | None:
        """A pod that is unready or isolated already costs no quorum anything."""
        pool, own = _pool(task), {mark(each.uid) for each in seen.pods}
        isolated, most = self._isolated[pool], task.spec.rules.budget.most_of(seen.tenant_pods)
        # A Destroy is over in a moment, so the share would otherwise hold nothing back.
        taken = isolated | self._just_destroyed[pool] if task.spec.rules.destroys else isolated
        if own - isolated and len(own | taken) > most:
            return f"budget.maxIsolated allows {most} of the tenant's pods in this cluster"
        for quorum in seen.quorums:
            spared = set(quorum.healthy) - self._gone[pool] - isolated
            is_touched = own & (set(quorum.healthy) if destroying else spared)
            if is_touched and (left := len(spared - own)) < quorum.needed:
                return f"{quorum.name} needs {quorum.needed} healthy, and would have {left}"
        if destroying and seen.lacks_room:
            return f"no node has room for a replacement of {seen.lacks_room}"
        return None


def hindrance(task: IsolationTask, views: Views) -> str | None:
    """Why no further step can be taken now, whatever the budget."""
    cluster = views.view(Cluster).get(task.spec.target.cluster)
    if settings_in(views).paused:
        return "isolation is paused; `tenantry isolation resume` ends that"
    if is_held(views):
        return "a restore awaits acceptance"
    if not (cluster and cluster.status.ready) or cluster.terminating:
        return "the cluster is not Ready"
    policy = views.view(GovernancePolicy).get(task.spec.policy)
    return unknown_spec(task, policy, views.view(GovernanceSettings).get(SETTINGS))


def sighting_for(task: IsolationTask, views: Views) -> Preflight | None:
    report = views.view(IsolationReport).get(task.name, task.tenant)
    return report.status.sighting if report else None


def admissions(views: Views, now: datetime) -> Iterator[Step]:
    """In order of rank. What a task needs is kept for it while its member is still looking."""
    tasks, rate = views.view(IsolationTask).list(), settings_in(views).max_per_minute
    tally, awaited, reserved = Tally(tasks, now), Counter[Pool](), Counter[bool]()
    waiting = (each for each in tasks if each.is_waiting and not each.spec.released)
    for task in sorted(waiting, key=lambda it: it.rank):
        seen, pool, dry_run = sighting_for(task, views), _pool(task), task.spec.rules.dry_run
        if cause := hindrance(task, views):
            yield _deferred(task, seen, cause)
        elif seen is None and now - (task.metadata.creation_timestamp or now) > _PATIENCE:
            yield _deferred(task, seen, UNSIGHTED)
        elif seen is None:
            awaited[pool] += 1
            reserved[dry_run] += 1
        elif not seen.pods:
            yield Step.of(task, "complete", phase="Completed", message=seen.missing, ended_at=now)
        elif cause := tally.objection(task, seen, destroying=_destroys_at_once(task)):
            yield _deferred(task, seen, cause)
        elif tally.starts[dry_run] >= rate:
            yield _deferred(task, seen, f"the fleet's rate of {rate} a minute is used up")
        elif not awaited[pool] and tally.starts[dry_run] + reserved[dry_run] < rate:
            yield (step := _started(task, seen, now))
            tally.add(step.after)


def _pool(task: IsolationTask) -> Pool:
    return task.tenant, task.spec.target.cluster, task.spec.rules.dry_run


def _destroys_at_once(task: IsolationTask) -> bool:
    return task.spec.rules.destroys and not task.spec.rules.actions[-1].delay


def _deferred(task: IsolationTask, seen: Preflight | None, cause: str) -> Step:
    action = "defer" if task.status.phase == "Pending" else ""
    pods = seen.pods if seen and seen.pods else task.status.pods
    return Step.of(task, action, phase="Deferred", message=cause, pods=pods)


def _started(task: IsolationTask, seen: Preflight, now: datetime) -> Step:
    rules = task.spec.rules
    plan = ", ".join(f"{it} after {it.after}" if it.delay else str(it) for it in rules.actions)
    if not rules.dry_run:
        action, phase, message = "admit", "Active", f"the budget allows {plan}"
    else:
        action, phase, message = "simulate", "Simulated", f"would {plan}"
        if rules.destroys and seen.lacks_room:
            message += f", once a node has room for a replacement of {seen.lacks_room}"
        if seen.obstacle:
            message += f"; but {seen.obstacle}"
    return Step.of(task, action, phase=phase, message=message, pods=seen.pods, started_at=now)
