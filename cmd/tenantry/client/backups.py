"""`tenantry backup`, `restore diff` and `restore accept`, through the hub's API.

A hub that was restored from a backup has a Restoration object, and writes nothing to its members
while that exists. The clusters' workers only compare each member with the restored state. `diff`
shows those comparisons, and `accept` deletes the Restoration, which lets the hub write again.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from admission.kinds.plan import PolicyPlan
from federation import backup
from federation.errors import TenantryError, some
from federation.kinds.cluster import CREDENTIAL_REJECTED, NO_AGENT, Cluster
from federation.kinds.restoration import COMPARISONS_PATH, NONE_PENDING, Restoration
from federation.model.paths import lookup
from federation.runtime.files import write_private
from sync.kube.client import Client
from sync.kube.errors import StatusError
from tenantry.client import printing
from tenantry.client.lookup import list_all, poll
from tenants.kinds.plan import TenantPlan
from workloads.kinds.workload_plan import WorkloadPlan

_ROLLED_OUT = {"tenant": TenantPlan.kind, "policy": PolicyPlan.kind, "workload": WorkloadPlan.kind}
"""The plans (the hub's per-cluster decisions) that can have a rollout, by their word in the CLI."""


async def save_backup(client: Client, file: Path) -> None:
    with printing.waiting("Downloading the store"):
        content = await client.download(backup.PATH)
    taken = backup.read(content)
    write_private(file, content)
    # A pipe may be our own standard output, which must carry nothing but the backup.
    report = sys.stdout if file.is_file() else sys.stderr  # noqa: ASYNC240 - nothing else runs
    print(f"saved {len(taken.entries)} keys at revision {taken.revision} to {file}", file=report)


async def show_differences(client: Client, style: printing.Style, seconds: float) -> None:
    pending = await _pending_restoration(client)
    clusters = await _compare_clusters(client, seconds)
    rollouts = await _unfinished_rollouts(client)
    backup_time = pending.spec.document()["backupTakenAt"]
    if style == "table":
        print(f"The backup is from {backup_time}. Accepting it would do this:")
        for cluster in clusters:
            _print_comparison(cluster)
        if rollouts:
            print("Unfinished rollouts can make further changes:", *rollouts, sep="\n  ")
    else:
        data = {"backupTakenAt": backup_time, "clusters": {}, "notCompared": {}}
        for cluster in clusters:
            data["clusters"][cluster.name] = cluster.status.document().get("restoreDifferences")
            if not cluster.status.restore_differences:
                data["notCompared"][cluster.name] = _why_not_compared(cluster)
        printing.print_data(data | {"unfinishedRollouts": rollouts}, style)
    await _record_as_shown(client, pending, clusters)


async def accept(client: Client, seconds: float, *, force: bool) -> None:
    pending = await _pending_restoration(client)
    if not force:
        _require_current_comparisons(pending, await _compare_clusters(client, seconds))
    await client.delete(Restoration.kind.path(pending.name), pending.metadata.uid)


def _require_current_comparisons(pending: Restoration, clusters: Sequence[Cluster]) -> None:
    """Refuse unless every cluster was compared, with the same result that `diff` last showed."""
    joined = (cluster for cluster in clusters if cluster.status.id)
    if missing := [cluster for cluster in joined if not cluster.status.restore_differences]:
        raise TenantryError(
            f"{some([cluster.name for cluster in missing])} has not been compared "
            f"({missing[0].name}: {_why_not_compared(missing[0])}); "
            "to accept without a comparison, add --force"
        )
    changed = [
        cluster.name
        for cluster in clusters
        if (found := cluster.status.restore_differences)
        and found.count
        and pending.spec.shown.get(cluster.name, found.digest) != found.digest
    ]
    if changed:
        raise TenantryError(
            f"the differences in {some(changed)} have changed since they were shown; "
            "run `tenantry restore diff` again"
        )


async def _compare_clusters(client: Client, seconds: float) -> list[Cluster]:
    """Ask for new comparisons, and return every Cluster. Older comparisons are left out."""
    request = (await client.create(COMPARISONS_PATH, {}))["request"]

    async def read() -> list[Cluster]:
        return [_without_stale(cluster, request) for cluster in await list_all(client, Cluster)]

    def is_settled(cluster: Cluster) -> bool:
        return bool(cluster.status.restore_differences) or not cluster.status.ready

    with printing.waiting("Comparing the clusters with the backup"):
        return await poll(read, lambda clusters: all(map(is_settled, clusters)), seconds)


def _without_stale(cluster: Cluster, request: int) -> Cluster:
    found = cluster.status.restore_differences
    if found and found.request >= request and cluster.status.ready:
        return cluster
    return cluster.but(status=cluster.status.but(restore_differences=None))


async def _unfinished_rollouts(client: Client) -> list[str]:
    """A comparison covers what a cluster is assigned now, and not what a rollout brings later."""
    found = []
    for word, kind in _ROLLED_OUT.items():
        async for page in client.pages(kind.path()):
            for plan in page["items"]:
                if lookup(plan, ("spec", "rollout", "phase")) not in (None, "Complete"):
                    name, tenant = plan["metadata"]["name"], plan["metadata"].get("namespace")
                    found.append(f"{word}/{name} of {tenant}" if tenant else f"{word}/{name}")
    return found


async def _record_as_shown(
    client: Client, pending: Restoration, clusters: Sequence[Cluster]
) -> None:
    """Note what `diff` has shown, so that `accept` can refuse if the differences change."""
    differences = {cluster.name: cluster.status.restore_differences for cluster in clusters}
    shown = {name: found.digest for name, found in differences.items() if found}
    try:
        await client.merge(Restoration.kind.path(pending.name), {"spec": {"shown": shown}})
    except StatusError as error:
        if error.code != 403:  # An auditor cannot accept, so what they saw does not count.
            raise


def _print_comparison(cluster: Cluster) -> None:
    found = cluster.status.restore_differences
    if found is None:
        print(f"{cluster.name}: not compared yet: {_why_not_compared(cluster)}")
        return
    if cluster.is_pulled:
        print(
            f"{cluster.name}: its agent's token may be from the backup; "
            f"if that was locked out since, run `tenantry cluster invite {cluster.name}`"
        )
    print(f"{cluster.name}: {found.count or 'no'} differences", *found.first, sep="\n  ")
    if found.count > len(found.first):
        print(f"  and {found.count - len(found.first)} more")


def _why_not_compared(cluster: Cluster) -> str:
    """Why a cluster has no comparison, and the command that fixes that, if there is one."""
    status = cluster.status
    if status.ready:
        return "it has not answered in time; try again with a longer --timeout"
    if status.connection_reason == NO_AGENT:
        invite = f"`tenantry cluster invite {cluster.name}`"
        return f"{status.explanation}; if the hub refuses the agent's token, run {invite}"
    if status.connection_reason == CREDENTIAL_REJECTED and not cluster.is_pulled:
        join = f"`tenantry cluster join {cluster.name} --member-kubeconfig FILE`"
        return f"{status.explanation}; for a new token, run {join}"
    return status.explanation


async def _pending_restoration(client: Client) -> Restoration:
    if not (restorations := await list_all(client, Restoration)):
        raise TenantryError(NONE_PENDING)
    return restorations[0]
