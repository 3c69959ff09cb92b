"""What `tenantry restore diff` and `tenantry restore accept` do."""

import asyncio
import time
from collections.abc import Sequence

from admission.kinds.plan import PolicyPlan
from federation.errors import TenantryError, some
from federation.kinds.cluster import CREDENTIAL_REJECTED, NO_AGENT, Cluster
from federation.kinds.restoration import COMPARISONS_PATH, NONE_PENDING, Restoration
from federation.model.paths import lookup
from sync.kube.client import Client
from sync.kube.errors import StatusError
from tenantry.client import printing
from tenants.kinds.plan import TenantPlan
from workloads.kinds.workload_plan import WorkloadPlan

_POLL_INTERVAL = 0.25
_ROLLED_OUT = {"tenant": TenantPlan.kind, "policy": PolicyPlan.kind, "workload": WorkloadPlan.kind}


async def show_differences(client: Client, style: printing.Style, seconds: float) -> None:
    pending = await _pending(client)
    clusters = await _compared_now(client, seconds)
    rollouts = await _unfinished_rollouts(client)
    backup_time = pending.spec.document()["backupTakenAt"]
    if style == "table":
        print(f"The backup is from {backup_time}. Accepting it would do this:")
        for cluster in clusters:
            _print_comparison(cluster)
        if rollouts:
            print("Unfinished rollouts can make further changes:", *rollouts, sep="\n  ")
    else:
        compared = {it.name: it.status.document().get("restoreDifferences") for it in clusters}
        causes = {it.name: _why_not(it) for it in clusters if not it.status.restore_differences}
        printing.print_data(
            {
                "backupTakenAt": backup_time,
                "clusters": compared,
                "notCompared": causes,
                "unfinishedRollouts": rollouts,
            },
            style,
        )
    await _record_as_shown(client, pending, clusters)


async def accept(client: Client, seconds: float, *, force: bool) -> None:
    pending = await _pending(client)
    if not force:
        _require_current_comparisons(pending, await _compared_now(client, seconds))
    await client.delete(Restoration.kind.path(pending.name), pending.metadata.uid)


def _require_current_comparisons(pending: Restoration, clusters: Sequence[Cluster]) -> None:
    missing = [it for it in clusters if it.status.id and not it.status.restore_differences]
    if missing:
        raise TenantryError(
            f"{some([it.name for it in missing])} has not been compared "
            f"({missing[0].name}: {_why_not(missing[0])}); "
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


async def _compared_now(client: Client, seconds: float) -> list[Cluster]:
    """Every Cluster, with its differences only if it has been compared since this call began."""
    request = (await client.create(COMPARISONS_PATH, {}))["request"]
    deadline = time.monotonic() + seconds
    with printing.waiting("Comparing the clusters with the backup"):
        while True:
            documents, _ = await client.list(Cluster.kind.path())
            clusters = [_without_older(request, Cluster.from_document(it)) for it in documents]
            is_awaited = any(
                it.status.ready and not it.status.restore_differences for it in clusters
            )
            if not is_awaited or time.monotonic() > deadline:
                return clusters
            await asyncio.sleep(_POLL_INTERVAL)


def _without_older(request: int, cluster: Cluster) -> Cluster:
    found = cluster.status.restore_differences
    if found and found.request >= request and cluster.status.ready:
        return cluster
    return cluster.but(status=cluster.status.but(restore_differences=None))


async def _unfinished_rollouts(client: Client) -> list[str]:
    """A cluster is compared with the version that it is assigned now, not with a later wave's."""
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
    shown = {it.name: found.digest for it in clusters if (found := it.status.restore_differences)}
    try:
        await client.merge(Restoration.kind.path(pending.name), {"spec": {"shown": shown}})
    except StatusError as error:
        if error.code != 403:  # An auditor cannot accept, so what they saw does not count.
            raise


def _print_comparison(cluster: Cluster) -> None:
    found = cluster.status.restore_differences
    if found is None:
        print(f"{cluster.name}: not compared yet: {_why_not(cluster)}")
        return
    if cluster.is_pulled:
        print(
            f"{cluster.name}: its agent's token may be from the backup; "
            f"if that was locked out since, run `tenantry cluster invite {cluster.name}`"
        )
    print(f"{cluster.name}: {found.count or 'no'} differences", *found.first, sep="\n  ")
    if found.count > len(found.first):
        print(f"  and {found.count - len(found.first)} more")


def _why_not(cluster: Cluster) -> str:
    """Why it has no comparison, and the command that mends that, if there is one."""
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


async def _pending(client: Client) -> Restoration:
    documents, _ = await client.list(Restoration.kind.path())
    if not documents:
        raise TenantryError(NONE_PENDING)
    return Restoration.from_document(documents[0])
