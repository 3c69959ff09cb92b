"""The hub controller that matches Violations to policies, and creates their IsolationTasks.

A Violation reports that a tenant's pod breaches an SLO. A GovernancePolicy says what to do about
that, and an IsolationTask does it: it throttles, cuts off, pauses or kills the pod. A `Route` is
the outcome for one violation, and a `Step` is a change to an existing task's status.

The controller's keys are tenants. A reconcile stores one batch of a tenant's most urgent changes
and then goes to the back of the queue, so a flood of violations from one tenant does not hold up
the others.
"""

import time
from itertools import islice
from typing import Any

from federation.kinds.cluster import Cluster
from federation.model.clock import now
from federation.recorder import EventRecorder
from federation.runtime.controller import Controller
from federation.runtime.events import changed, updated
from federation.store import writes
from federation.store.store import MAX_WRITES, Store
from federation.store.writes import Write
from governance.hub import metrics
from governance.hub.committing import commit_in_order, writes_for
from governance.hub.pacing import CpuPacer
from governance.hub.policy_status import policy_status_controller
from governance.kinds.policy import GovernancePolicy
from governance.kinds.task import IsolationTask, is_mild
from governance.kinds.violation import Violation
from governance.plan.routing import PolicyChoice, Route, choose_policy, routes, with_severity_of
from governance.plan.steps import Step, audit_record
from tenants.kinds.tenant import Tenant


class Router:
    def __init__(self, store: Store, recorder: EventRecorder) -> None:
        self._store = store
        self._violations = store.view(Violation)
        self._choices: dict[str, PolicyChoice] = {}
        """The policy for each violation, by its UID. It is cached because it may evaluate CEL."""
        self._arrivals: dict[str, float] = {}
        """When each violation was first seen or last changed, for the metric of routing time."""
        self._pacer = CpuPacer()
        self.controller = (
            Controller(
                "violation-router", self._reconcile, store, workers=1, all_keys=self._begin_resync
            )
            .handles(Violation, self._track_violation)
            .watches(
                IsolationTask, lambda task: [task.tenant], when=_calls_for_rerouting, bulk=is_mild
            )
            .resyncs_on(GovernancePolicy, when=changed(lambda policy: policy.spec))
            .resyncs_on(Tenant, Cluster, when=updated(lambda selected: selected.metadata.labels))
            .also_runs(policies=policy_status_controller(store, recorder).run)
        )

    def _begin_resync(self) -> set[str]:
        """Begin a resync: drop the cached choices, and return the tenants that have violations."""
        self._choices.clear()
        return {tenant for tenant, _ in self._violations.list_keys()}

    def _track_violation(self, old: Violation | None, new: Violation | None) -> None:
        if old and (new is None or old.spec != new.spec):
            self._choices.pop(old.metadata.uid, None)
            self._arrivals.pop(old.metadata.uid, None)
        if new and (old is None or old.spec != new.spec):
            self._arrivals[new.metadata.uid] = time.monotonic()
            self.controller.queue.add(new.tenant, bulk=is_mild(new))

    def _choice_for(self, violation: Violation) -> PolicyChoice:
        if (uid := violation.metadata.uid) not in self._choices:
            self._choices[uid] = choose_policy(violation, self._store)
        return self._choices[uid]

    async def _reconcile(self, tenant: str) -> None:
        async with self._pacer.paced():
            tasks = self._store.view(IsolationTask).list(tenant)
            decided = routes(self._violations.list(tenant), tasks, self._choice_for, now())
            changes = [*islice(decided, MAX_WRITES)]
        await commit_in_order(self._store, map(_writes, changes))
        for change in changes:
            if isinstance(change, Route):
                self._count_route(change)
            else:
                metrics.count_step(change)
        if len(changes) == MAX_WRITES or any(isinstance(change, Step) for change in changes):
            self.controller.queue.add(tenant, bulk=True)

    def _count_route(self, route: Route) -> None:
        result = "new" if route.new_task else "joined" if route.status.task else "unmatched"
        metrics.MATCHES.labels(route.violation.spec.severity, result).inc()
        if arrived := self._arrivals.pop(route.violation.metadata.uid, None):
            metrics.MATCH_DURATION.observe(time.monotonic() - arrived)


def _calls_for_rerouting(old: IsolationTask | None, new: IsolationTask | None) -> bool:
    """Whether a task has stopped waiting, which makes room for another, or must be replaced."""
    stopped_waiting = old and old.is_waiting and not (new and new.is_waiting)
    return bool(stopped_waiting or (old and new and new.status.superseded))


def _writes(change: Route | Step) -> list[Write[Any]]:
    if isinstance(change, Step):
        return writes_for(change)
    routed = writes.update(change.violation, change.violation.but(status=change.status))
    if task := change.promoted_task:
        return [routed, writes.update(task, with_severity_of(change.violation, task))]
    if change.new_task is None:
        return [routed]
    created = writes.create(change.new_task)
    return [routed, created, writes.create(audit_record(created.after, "match"))]
