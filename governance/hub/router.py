"""Turning violations into tasks."""

import time
from contextlib import ExitStack
from itertools import islice
from typing import Any

from federation.kinds.cluster import Cluster
from federation.model.clock import now
from federation.model.conditions import Finding
from federation.model.resource import UNKNOWN_FIELD, Resource, unknown_spec
from federation.runtime.controller import Controller
from federation.runtime.tasks import running
from federation.store import writes
from federation.store.store import MAX_WRITES, Store
from federation.store.writes import Write
from governance.hub import metrics
from governance.hub.committing import commit_in_order, writes_for
from governance.hub.pacing import Pace
from governance.kinds.policy import GovernancePolicy
from governance.kinds.task import IsolationTask
from governance.kinds.violation import Violation
from governance.plan.routing import Choice, Route, choose, routes, with_severity
from governance.plan.steps import Step, audit_record
from tenants.kinds.tenant import Tenant


class Router:
    """A pass takes one tenant's most urgent violations, so its flood holds up no other."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._violations = store.view(Violation)
        self._choices: dict[str, Choice] = {}
        self._arrivals: dict[str, float] = {}
        self._pace = Pace()
        self._routing = Controller("violation-router", self._route, workers=1)
        self._policies = Controller("governance-policies", self._acknowledge, workers=1)

    async def run(self) -> None:
        view = self._store.view
        with ExitStack() as stack:
            stack.enter_context(self._violations.subscribed(self._violation_changed))
            stack.enter_context(view(IsolationTask).subscribed(self._task_changed))
            stack.enter_context(view(GovernancePolicy).subscribed(self._policy_changed))
            for model in (Tenant, Cluster):
                stack.enter_context(view(model).subscribed(self._chosen_changed))
            for policy in view(GovernancePolicy).list():
                self._policies.queue.add(policy.name)
            self._choose_again()
            async with running(policies=self._policies.run()):
                await self._routing.run()

    def _violation_changed(self, old: Violation | None, new: Violation | None) -> None:
        if old and (new is None or old.spec != new.spec):
            self._choices.pop(old.metadata.uid, None)
            self._arrivals.pop(old.metadata.uid, None)
        if new and (old is None or old.spec != new.spec):
            self._arrivals[new.metadata.uid] = time.monotonic()
            self._routing.queue.add(new.tenant, bulk=new.spec.severity != "Critical")

    def _task_changed(self, old: IsolationTask | None, new: IsolationTask | None) -> None:
        if old is None:
            return
        frees_a_place = old.is_waiting and not (new and new.is_waiting)
        if frees_a_place or (new and new.status.superseded):
            self._routing.queue.add(old.tenant, bulk=old.spec.severity != "Critical")

    def _policy_changed(self, old: GovernancePolicy | None, new: GovernancePolicy | None) -> None:
        if new:
            self._policies.queue.add(new.name)
        if not (old and new and old.spec == new.spec):
            self._choose_again()

    def _chosen_changed(self, old: Resource | None, new: Resource | None) -> None:
        if old and new and old.metadata.labels != new.metadata.labels:
            self._choose_again()

    def _choose_again(self) -> None:
        self._choices.clear()
        for tenant in {entry.key[0] for entry in self._violations.entries()}:
            self._routing.queue.add(tenant, bulk=True)

    def _chosen(self, violation: Violation) -> Choice:
        if (uid := violation.metadata.uid) not in self._choices:
            self._choices[uid] = choose(violation, self._store)
        return self._choices[uid]

    async def _route(self, tenant: str) -> None:
        async with self._pace.deciding():
            tasks = self._store.view(IsolationTask).list(tenant)
            found = routes(self._violations.list(tenant), tasks, self._chosen, now())
            changes = [*islice(found, MAX_WRITES)]
        await commit_in_order(self._store, map(_writes, changes))
        for change in changes:
            if isinstance(change, Route):
                self._count(change)
            else:
                metrics.count(change)
        if len(changes) == MAX_WRITES or any(isinstance(each, Step) for each in changes):
            self._routing.queue.add(tenant, bulk=True)

    def _count(self, route: Route) -> None:
        result = "new" if route.new_task else "joined" if route.status.task else "unmatched"
        metrics.MATCHES.labels(route.violation.spec.severity, result).inc()
        if arrived := self._arrivals.pop(route.violation.metadata.uid, None):
            metrics.MATCH_DURATION.observe(time.monotonic() - arrived)

    async def _acknowledge(self, name: str) -> None:
        await self._store.modify(GovernancePolicy, name, lambda it: it and _acknowledged(it))


def _writes(change: Route | Step) -> list[Write[Any]]:
    if isinstance(change, Step):
        return writes_for(change)
    routed = writes.update(change.violation, change.violation.but(status=change.status))
    if task := change.hastened:
        return [routed, writes.update(task, with_severity(task, change.violation.spec.severity))]
    if change.new_task is None:
        return [routed]
    made = writes.create(change.new_task)
    return [routed, made, writes.create(audit_record(made.after, "match"))]


def _acknowledged(policy: GovernancePolicy) -> GovernancePolicy:
    generation, message = policy.metadata.generation, "dry run" if policy.spec.dry_run else "armed"
    finding = Finding("Routing", True, "InForce", message)
    if problem := unknown_spec(policy):
        finding = Finding("Routing", False, UNKNOWN_FIELD, problem, stalls=True)
    conditions = policy.status.concluding([finding], generation)
    return policy.but(
        status=policy.status.but(observed_generation=generation, conditions=conditions)
    )
