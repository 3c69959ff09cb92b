"""The open IsolationTasks that one controller of a member worker acts on, and its reports.

An IsolationTask throttles, cuts off, pauses or kills pods that breach an SLO. It is open until it
has ended. The controller answers the hub in an IsolationReport of the same name.
"""

from collections.abc import Callable, Iterator

from federation.model.base import Document
from governance.kinds.report import IsolationReport, IsolationReportStatus
from governance.kinds.task import IsolationTask
from sync.runtime.member import Member
from sync.runtime.reporter import Reporter


class SelectedTasks:
    """Those of this cluster's tasks for which `selects` is true. A key is `tenant/name`."""

    def __init__(self, member: Member, selects: Callable[[IsolationTask], bool]) -> None:
        self._view = member.hub.view(IsolationTask)
        self._selects = selects
        self._by_namespace = self._view.index("pod-namespace", _pod_namespaces)
        self._reporter = Reporter(member.hub, IsolationReport, IsolationReportStatus())

    def __iter__(self) -> Iterator[IsolationTask]:
        return filter(self._selects, self._view.list())

    def get(self, key: str) -> IsolationTask | None:
        tenant, name = key.split("/")
        task = self._view.get(name, tenant)
        return task if task and self._selects(task) else None

    def all_keys(self) -> list[str]:
        """The most urgent first."""
        return [task.key for task in sorted(self, key=lambda task: task.rank)]

    def key_if_selected(self, task: IsolationTask) -> list[str]:
        return [task.key] if self._selects(task) else []

    def keys_in_namespace_of(self, pod: Document) -> list[str]:
        keys = map("/".join, self._by_namespace.lookup(pod["metadata"]["namespace"]))
        return [key for key in keys if self.get(key)]

    async def report(self, task: IsolationTask, status: IsolationReportStatus) -> None:
        """Send the report, unless the hub has it already or the task is no longer selected."""
        if self.get(task.key):
            try:
                await self._reporter.send(task.name, status, task.tenant)
            finally:
                self._reporter.forget(task.name, task.tenant)  # No report is ever delayed.


def _pod_namespaces(task: IsolationTask) -> set[str]:
    return {task.spec.target.namespace, *(pod.namespace for pod in task.status.pods)}
