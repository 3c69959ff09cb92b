"""`tenantry rollout`: the CLI commands that follow, pause and undo a change across clusters.

A change reaches the clusters in waves, one group after another, with a wait (the soak time) between
them. The hub keeps earlier specs as numbered revisions. A tenant's boundary is the part of its spec
that says what its users and pods may do in a member cluster.
"""

from typing import Annotated

from cyclopts import App, Parameter

from tenantry.commands.access import AS_KUBECTL, HubAccess
from tenantry.commands.flags import Output, Tenant
from tenantry.commands.values import seconds

app = App(
    name="rollout", help="Follow, pause and undo changes to a tenant, class, workload or policy."
)

Subject = Annotated[list[str], Parameter(help="NAME of a tenant, KIND/NAME, or KIND NAME.")]


@app.command
async def status(
    subject: Subject,
    /,
    *,
    timeout: str = "30m",
    no_wait: bool = False,
    tenant: Tenant = None,
    hub: HubAccess = AS_KUBECTL,
) -> None:
    """Follow a rollout until it is complete. Exits with 1 if it fails or is paused.

    Example: `tenantry rollout status tenant/payments`

    Parameters
    ----------
    timeout
        How long to follow it.
    no_wait
        Print where it stands, and exit.
    """
    from tenantry.client import rollouts

    limit = seconds("--timeout", timeout)
    async with hub.client() as client:
        found = await rollouts.resolve(client, subject, tenant)
        await rollouts.follow(client, found, None if no_wait else limit)


@app.command
async def history(
    subject: Subject,
    /,
    *,
    tenant: Tenant = None,
    output: Output = "table",
    hub: HubAccess = AS_KUBECTL,
) -> None:
    """List the revisions that are kept. With -o yaml, each has its whole spec.

    Example: `tenantry rollout history tenant/payments`
    """
    from tenantry.client import rollouts

    async with hub.client() as client:
        await rollouts.show_history(client, await rollouts.resolve(client, subject, tenant), output)


@app.command
async def undo(
    subject: Subject,
    /,
    *,
    to_revision: int | None = None,
    tenant: Tenant = None,
    hub: HubAccess = AS_KUBECTL,
) -> None:
    """Bring back an earlier boundary, as a new revision. Quota, members and placement stay.

    Example: `tenantry rollout undo tenant/payments`

    Parameters
    ----------
    to_revision
        By default, the latest whose boundary differs from the current one.
    """
    from tenantry.client import rollouts

    async with hub.client() as client:
        found = await rollouts.resolve(client, subject, tenant)
        print(await rollouts.undo(client, found, to_revision))


@app.command
async def pause(subject: Subject, /, *, tenant: Tenant = None, hub: HubAccess = AS_KUBECTL) -> None:
    """Stop a change from reaching further clusters. Changes of quota and members still do.

    Example: `tenantry rollout pause tenant/payments`
    """
    from tenantry.client import rollouts

    async with hub.client() as client:
        found = await rollouts.resolve(client, subject, tenant)
        print(await rollouts.set_paused(client, found, paused=True))


@app.command
async def resume(
    subject: Subject, /, *, tenant: Tenant = None, hub: HubAccess = AS_KUBECTL
) -> None:
    """Continue a paused rollout. The soak time of the current wave starts again.

    Example: `tenantry rollout resume tenant/payments`
    """
    from tenantry.client import rollouts

    async with hub.client() as client:
        found = await rollouts.resolve(client, subject, tenant)
        print(await rollouts.set_paused(client, found, paused=False))
