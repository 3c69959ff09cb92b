"""The open tasks that concern one member, and its answers to them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from federation.model.base import Document
from governance.kinds.report import IsolationReport, IsolationReportStatus
from governance.kinds.task import IsolationTask
from sync.runtime.member import Member
from tenants.member.pods import RUNNING_PODS


class TaskIndex:
    """Tells of a task when it changes, and when a pod does in a namespace that it is about."""

    def __init__(self, member: Member, concerns: Callable[[IsolationTask], bool]) -> None:
        self.pods = member.watch(RUNNING_PODS)
        self.tasks: dict[str, IsolationTask] = {}
        self._member = member
        self._concerns = concerns
        self._by_namespace: dict[str, set[str]] = {}

    @contextmanager
    def following(
        self, task_changed: Callable[[IsolationTask], None], pod_changed: Callable[[str], None]
    ) -> Iterator[None]:
        def on_task(old: IsolationTask | None, new: IsolationTask | None) -> None:
            if old and (gone := self._drop(old.key)) and not (new and self._is_ours(new)):
                task_changed(gone)
            if new and self._is_ours(new):
                self._keep(new)
                task_changed(new)

        def on_pod(old: Document | None, new: Document | None) -> None:
            for key in self._by_namespace.get((new or old or {})["metadata"]["namespace"], ()):
                pod_changed(key)

        view = self._member.hub.view(IsolationTask)
        with ExitStack() as stack:
            stack.enter_context(view.subscribed(on_task))
            stack.enter_context(self.pods.changes.subscribed(on_pod))
            for task in view.list():
                on_task(None, task)
            yield

    async def answer(self, task: IsolationTask, findings: IsolationReportStatus) -> None:
        """Unless the hub has that already, or the task has ended meanwhile."""
        hub = self._member.hub
        last = hub.view(IsolationReport).get(task.name, task.tenant)
        stated = {field: getattr(findings, field) for field in findings.model_fields_set}
        if task.key in self.tasks and (last is None or last.status.but(**stated) != last.status):
            await hub.report(IsolationReport, task.name, findings, task.tenant)

    def _is_ours(self, task: IsolationTask) -> bool:
        return task.spec.target.cluster == self._member.cluster.name and self._concerns(task)

    def _keep(self, task: IsolationTask) -> None:
        self.tasks[task.key] = task
        for namespace in _namespaces(task):
            self._by_namespace.setdefault(namespace, set()).add(task.key)

    def _drop(self, key: str) -> IsolationTask | None:
        task = self.tasks.pop(key, None)
        for namespace in _namespaces(task) if task else ():
            self._by_namespace[namespace].discard(key)
            if not self._by_namespace[namespace]:
                del self._by_namespace[namespace]
        return task


def _namespaces(task: IsolationTask) -> set[str]:
    return {task.spec.target.namespace, *(each.namespace for each in task.status.pods)}
