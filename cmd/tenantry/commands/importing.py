"""`tenantry import`: the CLI command that drafts Tenant manifests for an existing cluster.

It starts from the cluster's namespaces, or from the tenants of Capsule, a multi-tenancy operator.
The drafts have `enforcement: Observe`, under which Tenantry only warns and refuses no workload.
"""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from federation.errors import UsageError
from tenantry.commands.flags import Files, Name


async def import_(
    *,
    cluster: Name,
    member_kubeconfig: Path | None = None,
    member_context: str | None = None,
    group_by: str | None = None,
    capsule: bool = False,
    filename: Files | None = None,
    directory: Annotated[Path | None, Parameter(name="--dir")] = None,
) -> None:
    """Propose Tenants that adopt what a cluster has, under Observe. Changes nothing, needs no hub.

    Example: `tenantry import --cluster eu-1 --member-kubeconfig eu-1.yaml --group-by team`

    Parameters
    ----------
    cluster
        What the hub calls that cluster. The tenants are placed on it alone.
    member_kubeconfig
        The cluster's kubeconfig. It needs only the right to list.
    member_context
        The context to use in it.
    group_by
        A label of namespaces, whose value names their tenant. By default, each is its own.
    capsule
        Convert the cluster's Capsule Tenants instead of grouping its namespaces.
    filename
        In place of a cluster, Capsule Tenants in a file, or - for standard input.
    directory
        Write a file for each tenant here, and not all to standard output.
    """
    from sync.kube.client import Client
    from sync.kube.kubeconfig import read_kubeconfig
    from tenantry.client import imports

    if bool(filename) == bool(member_kubeconfig) or (filename and member_context):
        raise UsageError("give either --member-kubeconfig, or -f FILE")
    if group_by and (capsule or filename):
        raise UsageError("--group-by has no use with Capsule's Tenants")
    if filename:
        drafts = imports.from_files(filename, cluster)
    else:
        async with Client(await read_kubeconfig(member_kubeconfig, member_context)) as client:
            if capsule:
                drafts = await imports.from_capsule(client, cluster)
            else:
                drafts = await imports.from_namespaces(client, group_by, cluster)
    imports.write_proposals(drafts, directory)
