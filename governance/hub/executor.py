"""Taking each task through its life."""

from contextlib import ExitStack
from datetime import UTC, datetime

from federation.kinds.cluster import Cluster
from federation.model.resource import Resource
from federation.recorder import EventRecorder
from federation.runtime.controller import Controller
from federation.store import writes
from federation.store.store import Store
from governance.hub import metrics
from governance.hub.committing import writes_for
from governance.kinds.policy import GovernancePolicy, GovernanceSettings
from governance.kinds.report import IsolationReport
from governance.kinds.task import IsolationTask
from governance.kinds.violation import Violation
from governance.plan.budget import UNSIGHTED, Tally, hindrance, sighting_for
from governance.plan.lifecycle import Circumstances, advance, next_look
from governance.plan.steps import Step
from tenants.kinds.tenant import Tenant

_OBJECTION_INTERVAL = 2


class Executor:
    def __init__(self, store: Store, recorder: EventRecorder) -> None:
        self._store = store
        self._recorder = recorder
        self._tasks = store.view(IsolationTask)
        self._breaches: dict[str, set[str]] = {}
        """For each task, its violations that are not resolved."""
        self._controller = Controller("isolations", self._reconcile, owns=store.owns)

    async def run(self) -> None:
        view = self._store.view
        with ExitStack() as stack:
            for model in (IsolationTask, IsolationReport):
                stack.enter_context(view(model).subscribed(self._task_changed))
            stack.enter_context(view(Violation).subscribed(self._violation_changed))
            stack.enter_context(view(Cluster).subscribed(self._cluster_changed))
            stack.enter_context(view(Tenant).subscribed(self._tenant_changed))
            for setting in (GovernancePolicy, GovernanceSettings):
                stack.enter_context(view(setting).subscribed(lambda *_: self._resync()))
            for violation in view(Violation).list():
                self._violation_changed(None, violation)
            self._resync()
            await self._controller.run()

    def _resync(self, tenant: str | None = None) -> None:
        for task in self._tasks.list(tenant):
            if task.is_open:
                self._controller.queue.add(task.key, bulk=not task.is_acting)

    def _task_changed(self, _: Resource | None, new: Resource | None) -> None:
        if new:
            self._controller.queue.add(f"{new.tenant}/{new.name}")

    def _violation_changed(self, old: Violation | None, new: Violation | None) -> None:
        for violation in (old, new):
            if violation and violation.status.task:
                key = f"{violation.tenant}/{violation.status.task}"
                lasting = self._breaches.pop(key, set()) - {violation.name}
                if violation is new and not violation.spec.resolved:
                    lasting.add(violation.name)
                self._breaches |= {key: lasting} if lasting else {}
                self._controller.queue.add(key)

    def _cluster_changed(self, old: Cluster | None, new: Cluster | None) -> None:
        if not (old and new and old.status.ready == new.status.ready) or new.terminating:
            self._resync()

    def _tenant_changed(self, old: Tenant | None, new: Tenant | None) -> None:
        if old and (new is None or new.terminating):
            self._resync(old.name)

    async def _reconcile(self, key: str) -> float | None:
        tenant, name = key.split("/")
        task, report = (
            self._tasks.get(name, tenant),
            self._store.view(IsolationReport).get(name, tenant),
        )
        if task is None or not task.is_open:
            if report:
                await self._store.commit(writes.delete(report))
            return None
        world = Circumstances(
            now=datetime.now(UTC),
            in_breach=key in self._breaches,
            execution=report.status.execution if report else None,
            recall=self._recall(task),
            hindrance=hindrance(task, self._store),
            objection=self._objection(task),
        )
        if step := advance(task, world):
            await self._store.commit(*writes_for(step))
            self._tell(step, world.now)
            return None
        delay = next_look(task, world.now)
        return min(delay or _OBJECTION_INTERVAL, _OBJECTION_INTERVAL) if world.objection else delay

    def _recall(self, task: IsolationTask) -> str | None:
        policy = self._store.view(GovernancePolicy).get(task.spec.policy)
        owners = {
            "tenant": self._store.view(Tenant).get(task.tenant),
            "cluster": self._store.view(Cluster).get(task.spec.target.cluster),
        }
        for what, owner in owners.items():
            if owner is None or owner.terminating:
                return f"its {what} was deleted"
        if not task.is_acting:
            return None  # When its policy changes, the router finds it another.
        if policy is None:
            return "its policy was deleted"
        return "its policy became a dry run" if policy.spec.dry_run else None

    def _objection(self, task: IsolationTask) -> str | None:
        if task.status.phase != "Active" or task.is_destroying or not task.spec.rules.destroys:
            return None
        if (seen := sighting_for(task, self._store)) is None:
            return UNSIGHTED
        tally = Tally(self._tasks.list(task.tenant), datetime.now(UTC))
        return tally.objection(task, seen, destroying=True)

    def _tell(self, step: Step, now: datetime) -> None:
        task, order = step.after, step.before.status.order
        metrics.count(step)
        if step.action and step.result != "Ordered" and order and not order.confirmed:
            metrics.EXECUTION_DURATION.labels(step.action).observe((now - order.at).total_seconds())
        if step.result == "Failed":
            self._recorder.record(task, "IsolationFailed", task.status.message, warning=True)
        elif step.action and step.result == "Done" and order:
            reason = "Isolated" if task.is_open else task.status.phase
            self._recorder.record(task, reason, f"{task.spec.target}: {task.status.message}")
