"""`tenantry workload move` and `tenantry explain workload`: the CLI commands for Workloads.

A Workload is a set of manifests that the hub's scheduler places on member clusters. The claims of a
move are its PersistentVolumeClaims.
"""

from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from federation.errors import UsageError
from tenantry.commands.access import AS_KUBECTL, HubAccess
from tenantry.commands.flags import Output, Tenant
from tenantry.commands.values import seconds

app = App(name="workload", help="Move a workload that has volumes.")
explain = App(name="explain", help="Show why the scheduler decides as it does.")


@explain.command(name="workload")
async def explain_workload(
    name: str | None = None,
    /,
    *,
    tenant: Tenant = None,
    filename: Annotated[Path | None, Parameter(alias="-f", allow_leading_hyphen=True)] = None,
    output: Output = "table",
    hub: HubAccess = AS_KUBECTL,
) -> None:
    """For each cluster, show the filter that refuses a workload, or its score. Changes nothing.

    Example: `tenantry explain workload indexer -n search`, or `tenantry explain workload -f FILE`

    Parameters
    ----------
    name
        A Workload on the hub.
    filename
        Instead, Workloads in a file, or - for standard input.
    """
    from tenantry.client import workloads

    if (name is None) == (filename is None):
        raise UsageError("give either the name of a workload, or -f FILE")
    async with hub.client() as client:
        await workloads.explain(client, name, tenant, filename, output)


@app.command
async def move(
    name: str,
    /,
    *,
    tenant: Tenant = None,
    to: str | None = None,
    from_: Annotated[str | None, Parameter(name="--from")] = None,
    image: str | None = None,
    copied: bool = False,
    abort: bool = False,
    timeout: str = "30m",
    hub: HubAccess = AS_KUBECTL,
) -> None:
    """Move a workload with its data: stop it, let you copy, compare both sides, and cut over.

    Example: `tenantry workload move db --to us-1`; copy the data; then the same with `--copied`.

    Parameters
    ----------
    name
        The Workload.
    to
        Stop the writers, and make the claims on this cluster.
    from_
        The cluster to leave, if it is on several.
    image
        A BusyBox image for the checksum Jobs. docker.io/library/busybox:1.37 by default.
    copied
        The data is copied: compare it, and cut over if it is the same.
    abort
        Start it again where it was.
    timeout
        How long to wait. The move goes on after that.
    """
    from tenantry.client import workloads

    if bool(to) + copied + abort != 1 or (from_ and not to) or (image and abort):
        raise UsageError("give one of --to (with --from if need be), --copied and --abort")
    limit = seconds("--timeout", timeout)
    async with hub.client() as client:
        workload = await workloads.find(client, name, tenant)
        if to:
            await workloads.begin_move(client, workload, from_, to, image, limit)
        elif copied:
            await workloads.finish_move(client, workload, image, limit)
        else:
            await workloads.abort_move(client, workload)
