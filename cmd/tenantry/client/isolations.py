"""What the `tenantry isolation` commands do, through the hub's ordinary API."""

import asyncio
import sys
import time
from collections.abc import Sequence

from federation.errors import TenantryError, quoted, some
from federation.model.paths import lookup
from federation.model.selectors import field_selector
from governance.kinds.policy import SETTINGS, GovernancePolicy, GovernanceSettings
from governance.kinds.task import IsolationTask
from governance.kinds.violation import Violation
from sync.kube.client import Client
from sync.kube.objects import name_of
from tenantry.client.lookup import find_in_any_tenant

_KIND = IsolationTask.kind


async def chosen(
    client: Client, names: Sequence[str], policy: str | None, tenant: str | None
) -> list[IsolationTask]:
    if policy is None:
        found = [await find_in_any_tenant(client, _KIND, name, tenant) for name in names]
        return [*map(IsolationTask.from_document, found)]
    selector = field_selector({"spec.policy": policy, "metadata.namespace": tenant})
    found, _ = await client.list(_KIND.path(), {"fieldSelector": selector})
    if not found and policy not in map(
        name_of, (await client.list(GovernancePolicy.kind.path()))[0]
    ):
        raise TenantryError(f"there is no GovernancePolicy {quoted(policy)}")
    return [task for task in map(IsolationTask.from_document, found) if task.is_open]


async def warn_of_those_waiting(client: Client, policy: str, tenant: str | None) -> None:
    """They have no task to release, and take the places that a release frees."""
    slo = lookup(await client.find(GovernancePolicy.kind.path(policy)), ("spec", "match", "slo"))
    selector = field_selector({"spec.slo": slo, "metadata.namespace": tenant})
    found, _ = await client.list(Violation.kind.path(), {"fieldSelector": selector})
    violations = map(Violation.from_document, found if slo else ())
    if count := sum(not (it.spec.resolved or it.status.state) for it in violations):
        print(
            f"warning: violations that wait for a task ({count}) will get one now; "
            "to prevent that, run `tenantry isolation pause`, or make the policy a dry run",
            file=sys.stderr,
        )


async def release(client: Client, tasks: Sequence[IsolationTask], seconds: float) -> None:
    if not tasks:
        print("nothing is isolated under that policy")
    for task in tasks:
        if task.is_open:
            await client.merge(_KIND.path(task.name, task.tenant), {"spec": {"released": True}})
    deadline, failed = time.monotonic() + seconds, []
    for task in tasks:
        while task.is_open:
            if time.monotonic() > deadline:
                raise TenantryError(
                    f"{task.name} is still {task.status.phase}; the release goes on"
                )
            await asyncio.sleep(0.1)
            task = IsolationTask.from_document(await client.get(_KIND.path(task.name, task.tenant)))
        print(f"isolationtask/{task.name} is {task.status.phase}: {task.status.message}")
        failed += [task.name] if task.status.phase == "Failed" else []
    if failed:
        raise TenantryError(f"look at the pods of {some(failed)}")


async def set_paused(client: Client, *, paused: bool) -> None:
    path, change = GovernanceSettings.kind.path(SETTINGS), {"spec": {"paused": paused}}
    if await client.find(path):
        await client.merge(path, change)
    else:
        await client.create(
            GovernanceSettings.kind.path(), {"metadata": {"name": SETTINGS}} | change
        )
