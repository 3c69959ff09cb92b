"""`tenantry cluster`: the CLI commands that add, remove, cordon and drain member clusters.

A cluster that the hub can reach is added with `join`. Any other is added with `invite`, and runs an
agent that connects to the hub. A Workload is a set of manifests that the hub places on clusters,
and a class is a TenantClass, which holds settings that several tenants share.
"""

from pathlib import Path

from cyclopts import App

from federation.errors import UsageError
from tenantry.commands.access import AS_KUBECTL, HubAccess
from tenantry.commands.flags import Name
from tenantry.commands.values import duration, pairs, seconds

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
    from tenantry.client import clusters
    from tenantry.server.features import MEMBER_RULES

    labels, limit = pairs("--label", label or ()), seconds("--timeout", timeout)
    member = await read_kubeconfig(member_kubeconfig, member_context)
    async with hub.client() as client:
        await joining.join(
            client, member, name, MEMBER_RULES, labels=labels, endpoint=endpoint, takeover=takeover
        )
        await clusters.wait_until_joined(client, name, limit, timeout)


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

    labels, lifetime = pairs("--label", label or ()), duration("--ttl", ttl)
    if not lifetime:
        raise UsageError("--ttl: must be more than 0")
    async with hub.client() as client:
        token = await joining.invite(client, name, labels, lifetime)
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
    from tenantry.client import clusters

    limit = seconds("--timeout", timeout)
    async with hub.client() as client:
        await clusters.leave(client, name, limit, timeout, force=force)


@app.command
async def confirm(name: Name, /, *, hub: HubAccess = AS_KUBECTL) -> None:
    """Confirm a change of labels or of a class that would take many tenants off a cluster at once.

    Example: `tenantry cluster confirm eu-1`

    Parameters
    ----------
    name
        What the hub calls the cluster.
    """
    from tenantry.client import clusters

    async with hub.client() as client:
        await clusters.confirm_removals(client, name)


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
    from tenantry.client import clusters

    limit = seconds("--timeout", timeout)
    async with hub.client() as client:
        await clusters.drain(client, name, limit)
    print(f"cluster {name} drained")


async def _set_scheduling(hub: HubAccess, name: str, state: str | None) -> None:
    from tenantry.client import clusters

    async with hub.client() as client:
        await clusters.set_scheduling(client, name, state)
