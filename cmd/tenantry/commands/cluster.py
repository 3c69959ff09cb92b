"""`tenantry cluster`."""

from pathlib import Path

from cyclopts import App

from federation.errors import TenantryError, UsageError
from tenantry.client.printing import waiting
from tenantry.commands.access import AS_KUBECTL, HubAccess
from tenantry.commands.flags import Name
from tenantry.commands.values import duration, pairs

app = App(name="cluster", help="Add and remove member clusters.")


@app.command
async def join(
    name: Name,
    /,
    *,
    member_kubeconfig: Path,
    member_context: str | None = None,
    label: list[str] | None = None,
    endpoint: str | None = None,
    takeover: bool = False,
    timeout: str = "30s",
    hub: HubAccess = AS_KUBECTL,
) -> None:
    """Create the hub's service account in a cluster, and register the cluster.

    The account can grant roles, so it is as strong as a cluster admin. Run the command again to
    refresh its rights and its token.

    Example: `tenantry cluster join eu-1 --member-kubeconfig eu-1.yaml --label env=prod`

    Parameters
    ----------
    name
        What the hub calls the cluster.
    member_kubeconfig
        An admin's kubeconfig for the cluster. It is used here, once, and never sent to the hub.
    member_context
        The context to use in it.
    label
        KEY=VALUE, for tenants to select the cluster by. May be repeated.
    endpoint
        The URL at which the hub reaches the cluster, if not the one in the kubeconfig.
    takeover
        Take the cluster from the hub that has it now, which loses its access.
    timeout
        How long to wait for the cluster to be Ready.
    """
    from sync.kube.kubeconfig import read_kubeconfig
    from sync.lifecycle import joining
    from tenantry.server.features import MEMBER_RULES

    labels, seconds = pairs("--label", label or ()), duration("--timeout", timeout).total_seconds()
    member = await read_kubeconfig(member_kubeconfig, member_context)
    async with hub.client() as client:
        await joining.join(
            client, member, name, MEMBER_RULES, labels=labels, endpoint=endpoint, takeover=takeover
        )
        with waiting(f"Waiting for {name} to be Ready"):
            cluster = await joining.awaited(client, name, joining.is_settled, seconds)
    if cluster is None or not joining.is_settled(cluster):
        cause = cluster.status.explanation if cluster else "it was deleted meanwhile"
        raise TenantryError(f"{name} is registered, but not Ready after {timeout}: {cause}")
    print(f"cluster {name} joined (Kubernetes {cluster.status.version})")


@app.command
async def invite(
    name: Name, /, *, label: list[str] | None = None, ttl: str = "1h", hub: HubAccess = AS_KUBECTL
) -> None:
    """Register a cluster that the hub cannot reach, and print a kubeconfig for its agent.

    Its token works once. When an agent has used it, no earlier agent of that cluster is let in.

    Example: `tenantry cluster invite edge-1 --label env=prod > invitation.yaml`

    Parameters
    ----------
    name
        What the hub calls the cluster.
    label
        KEY=VALUE, for tenants to select the cluster by. May be repeated.
    ttl
        How long the invitation is valid.
    """
    from sync.kube.kubeconfig import kubeconfig_text
    from sync.lifecycle import joining

    labels, life = pairs("--label", label or ()), duration("--ttl", ttl)
    if not life:
        raise UsageError("--ttl: must be more than 0")
    async with hub.client() as client:
        token = await joining.invite(client, name, labels, life)
    print(kubeconfig_text("tenantry", client.connection, token), end="")


@app.command
async def leave(
    name: Name, /, *, force: bool = False, timeout: str = "60s", hub: HubAccess = AS_KUBECTL
) -> None:
    """Withdraw tenant access and the hub's account from a cluster, and unregister it.

    Namespaces, workloads, quotas and network policies stay.

    Example: `tenantry cluster leave eu-1`

    Parameters
    ----------
    name
        What the hub calls the cluster.
    force
        Unregister it even if it does not answer. Whatever access it grants then stays.
    timeout
        How long to wait. The leave goes on after that.
    """
    from sync.lifecycle import joining

    seconds = duration("--timeout", timeout).total_seconds()
    async with hub.client() as client:
        await joining.leave(client, name, force=force)
        with waiting(f"Withdrawing access from {name}"):
            cluster = await joining.awaited(client, name, lambda cluster: cluster is None, seconds)
    if cluster:
        status = cluster.status
        cause = "see the status of its tenants" if status.ready else status.explanation
        raise TenantryError(
            f"{name} is still leaving after {timeout}: {cause}; "
            "the hub keeps trying, and --force unregisters it without cleaning up"
        )
    print(f"cluster {name} left")


@app.command
async def confirm(name: Name, /, *, hub: HubAccess = AS_KUBECTL) -> None:
    """Let the tenants go that a change of labels or of a class would take off a cluster at once.

    Example: `tenantry cluster confirm eu-1`

    Parameters
    ----------
    name
        What the hub calls the cluster.
    """
    from federation.errors import some
    from federation.kinds.cluster import CONFIRM_ANNOTATION, Cluster

    async with hub.client() as client:
        held = (await client.get(Cluster.kind.path(name)))["status"].get("heldRemovals")
        if not held:
            raise TenantryError(f"no removal from {name} is waiting for confirmation")
        await client.merge(
            Cluster.kind.path(name), {"metadata": {"annotations": {CONFIRM_ANNOTATION: "true"}}}
        )
    print(f"{len(held)} tenants are leaving {name}: {some(held, 20)}")


@app.command
async def cordon(name: Name, /, *, hub: HubAccess = AS_KUBECTL) -> None:
    """Place no more replicas of Workloads on a cluster. Those that it has stay.

    Example: `tenantry cluster cordon eu-1`
    """
    await _set_scheduling(hub, name, "Cordoned")
    print(f"cluster {name} cordoned")


@app.command
async def uncordon(name: Name, /, *, hub: HubAccess = AS_KUBECTL) -> None:
    """Let a cluster take replicas again, after a cordon or a drain. Nothing moves back.

    Example: `tenantry cluster uncordon eu-1`
    """
    await _set_scheduling(hub, name, None)
    print(f"cluster {name} uncordoned")


@app.command
async def drain(name: Name, /, *, timeout: str = "10m", hub: HubAccess = AS_KUBECTL) -> None:
    """Move the replicas of Workloads off a cluster, each once its replacement is ready.

    Example: `tenantry cluster drain eu-1`

    Parameters
    ----------
    timeout
        How long to wait. The drain goes on after that.
    """
    from tenantry.client import workloads

    seconds = duration("--timeout", timeout).total_seconds()
    await _set_scheduling(hub, name, "Draining")
    async with hub.client() as client:
        with waiting(f"Moving replicas off {name}"):
            await workloads.await_drained(client, name, seconds)
    print(f"cluster {name} drained")


async def _set_scheduling(hub: HubAccess, name: str, state: str | None) -> None:
    from federation.kinds.cluster import Cluster

    async with hub.client() as client:
        await client.merge(Cluster.kind.path(name), {"spec": {"scheduling": state}})
