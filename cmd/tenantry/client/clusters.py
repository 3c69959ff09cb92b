"""`tenantry cluster`: changes a member cluster's registration on the hub, and waits for it."""

from functools import partial

from federation.errors import TenantryError, some
from federation.kinds.cluster import CONFIRM_ANNOTATION, Cluster
from sync.kube.client import Client
from sync.lifecycle import joining
from tenantry.client.lookup import list_all, poll
from tenantry.client.printing import waiting
from workloads.kinds.workload import Workload


async def wait_until_joined(client: Client, name: str, seconds: float, timeout: str) -> None:
    """`timeout` is `seconds` as the user wrote it, for the error message."""
    with waiting(f"Waiting for {name} to be Ready"):
        cluster = await joining.wait_for_cluster(client, name, joining.is_settled, seconds)
    if cluster is None or not joining.is_settled(cluster):
        cause = cluster.status.explanation if cluster else "it was deleted meanwhile"
        raise TenantryError(f"{name} is registered, but not Ready after {timeout}: {cause}")
    print(f"cluster {name} joined (Kubernetes {cluster.status.version})")


async def leave(client: Client, name: str, seconds: float, timeout: str, *, force: bool) -> None:
    await joining.leave(client, name, force=force)
    with waiting(f"Withdrawing access from {name}"):
        cluster = await joining.wait_for_cluster(client, name, lambda found: found is None, seconds)
    if cluster:
        status = cluster.status
        cause = "see the status of its tenants" if status.ready else status.explanation
        raise TenantryError(
            f"{name} is still leaving after {timeout}: {cause}; "
            "the hub keeps trying, and --force unregisters it without cleaning up"
        )
    print(f"cluster {name} left")


async def confirm_removals(client: Client, name: str) -> None:
    """Confirm a change that takes many tenants off a cluster. The hub holds it back until then."""
    path = Cluster.kind.path(name)
    if not (held := (await client.get(path))["status"].get("heldRemovals")):
        raise TenantryError(f"no removal from {name} is waiting for confirmation")
    await client.merge(path, {"metadata": {"annotations": {CONFIRM_ANNOTATION: "true"}}})
    print(f"{len(held)} tenants are leaving {name}: {some(held, 20)}")


async def set_scheduling(client: Client, name: str, state: str | None) -> None:
    await client.merge(Cluster.kind.path(name), {"spec": {"scheduling": state}})


async def drain(client: Client, name: str, seconds: float) -> None:
    """Have the hub move the replicas of its Workloads to other clusters, and wait for that."""
    await set_scheduling(client, name, "Draining")
    with waiting(f"Moving replicas off {name}"):
        left = await poll(partial(_workloads_on, client, name), lambda left: not left, seconds, 0.5)
    if left:
        raise TenantryError(f"{name} is still draining: {some(left, 5, '; ')}")


async def _workloads_on(client: Client, cluster: str) -> list[str]:
    """A line for each unfinished Workload that still has replicas on the cluster."""
    lines = []
    for workload in await list_all(client, Workload):
        status = workload.status
        is_there = any(entry.cluster == cluster for entry in (*status.placements, *status.leaving))
        if is_there and status.conditions[0].reason != "Finished":
            lines.append(f"{workload.tenant}/{workload.name}: {status.explanation}")
    return lines
