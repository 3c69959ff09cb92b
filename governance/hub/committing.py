"""How the hub's controllers store changes to IsolationTasks, together with their audit records.

An IsolationTask throttles, cuts off, pauses or kills pods that breach an SLO. A `Step` is one
change to a task's status. It shares an etcd transaction with its audit record, so neither is stored
without the other.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from federation.store import writes
from federation.store.store import MAX_WRITES, Store
from federation.store.writes import Write
from governance.plan.steps import Step, audit_record


def writes_for(step: Step) -> list[Write[Any]]:
    update = writes.update(step.before, step.after)
    if not step.action:
        return [update]
    return [update, writes.create(audit_record(step.after, step.action, step.result))]


async def commit_in_order(store: Store, groups: Iterable[Sequence[Write[Any]]]) -> None:
    """Commit the groups in as few transactions as possible, without splitting a group."""
    batch: list[Write[Any]] = []
    for group in groups:
        if len(batch) + len(group) > MAX_WRITES:
            await store.commit(*batch)
            batch = []
        batch += group
    if batch:
        await store.commit(*batch)
