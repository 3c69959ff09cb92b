"""`tenantry isolation`: releases isolated pods, and pauses or resumes all isolation.

When a Violation (a reported breach of an SLO) matches a GovernancePolicy, the hub creates an
IsolationTask, which throttles or cuts off the pod until the task is released. A release undoes
those actions, and a task is open until it has ended.
"""

import sys
import time
from collections.abc import Sequence
from functools import partial

from federation.errors import TenantryError, quoted, some
from federation.model.paths import lookup
from governance.kinds.policy import SETTINGS, GovernancePolicy, GovernanceSettings
from governance.kinds.task import IsolationTask
from governance.kinds.violation import Violation
from sync.kube.client import Client
from tenantry.client.lookup import find_in_any_tenant, get, list_all, poll


async def release_named(
    client: Client, names: Sequence[str], tenant: str | None, seconds: float
) -> None:
    found = [await find_in_any_tenant(client, IsolationTask.kind, name, tenant) for name in names]
    await _release(client, [*map(IsolationTask.from_document, found)], seconds)


async def release_under(client: Client, policy: str, tenant: str | None, seconds: float) -> None:
    """Release every open task of a GovernancePolicy."""
    fields = {"spec.policy": policy, "metadata.namespace": tenant}
    tasks = await list_all(client, IsolationTask, fields)
    if not tasks and all(policy != p.name for p in await list_all(client, GovernancePolicy)):
        raise TenantryError(f"there is no GovernancePolicy {quoted(policy)}")
    await _warn_of_waiting_violations(client, policy, tenant)
    if not (tasks := [task for task in tasks if task.is_open]):
        print("nothing is isolated under that policy")
    await _release(client, tasks, seconds)


async def set_paused(client: Client, *, paused: bool) -> None:
    kind, change = GovernanceSettings.kind, {"spec": {"paused": paused}}
    if await client.find(kind.path(SETTINGS)):
        await client.merge(kind.path(SETTINGS), change)
    else:
        await client.create(kind.path(), {"metadata": {"name": SETTINGS}} | change)


async def _warn_of_waiting_violations(client: Client, policy: str, tenant: str | None) -> None:
    """The number of open tasks is limited, so a release lets waiting violations get theirs."""
    slo = lookup(await client.find(GovernancePolicy.kind.path(policy)), ("spec", "match", "slo"))
    fields = {"spec.slo": slo, "metadata.namespace": tenant}
    found = await list_all(client, Violation, fields) if slo else []
    if count := sum(not (violation.spec.resolved or violation.status.state) for violation in found):
        print(
            f"warning: violations that wait for a task ({count}) will get one now; "
            "to prevent that, run `tenantry isolation pause`, or make the policy a dry run",
            file=sys.stderr,
        )


async def _release(client: Client, tasks: Sequence[IsolationTask], seconds: float) -> None:
    for task in tasks:
        if task.is_open:
            await client.merge(task.kind.path(task.name, task.tenant), {"spec": {"released": True}})
    deadline, failed = time.monotonic() + seconds, []
    for task in tasks:
        if task.is_open:
            read = partial(get, client, IsolationTask, task.name, task.tenant)
            time_left = deadline - time.monotonic()
            task = await poll(read, lambda latest: not latest.is_open, time_left, interval=0.1)
        if task.is_open:
            raise TenantryError(f"{task.name} is still {task.status.phase}; the release goes on")
        print(f"isolationtask/{task.name} is {task.status.phase}: {task.status.message}")
        failed += [task.name] if task.status.phase == "Failed" else []
    if failed:
        raise TenantryError(f"look at the pods of {some(failed)}")
