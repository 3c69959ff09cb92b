"""`tenantry isolation`."""

from cyclopts import App

from federation.errors import UsageError
from tenantry.commands.access import AS_KUBECTL, HubAccess
from tenantry.commands.flags import Tenant
from tenantry.commands.values import duration

app = App(name="isolation", help="Release isolated pods, or stop isolating.")


@app.command
async def release(
    *names: str,
    tenant: Tenant = None,
    policy: str | None = None,
    timeout: str = "2m",
    hub: HubAccess = AS_KUBECTL,
) -> None:
    """End isolations, and wait until their pods are as before.

    Example: `tenantry isolation release indexer-0-5f2c1a9e`

    Parameters
    ----------
    names
        As `kubectl get isolations -A` lists them.
    policy
        Instead, all that are open under this policy.
    timeout
        How long to wait. The release goes on after that.
    """
    from tenantry.client import isolations

    if bool(names) == bool(policy):
        raise UsageError("give either the names of tasks, or --policy")
    seconds = duration("--timeout", timeout).total_seconds()
    async with hub.client() as client:
        tasks = await isolations.chosen(client, names, policy, tenant)
        if policy:
            await isolations.warn_of_those_waiting(client, policy, tenant)
        await isolations.release(client, tasks, seconds)


@app.command
async def pause(*, hub: HubAccess = AS_KUBECTL) -> None:
    """Let no isolation begin or escalate, anywhere. Releases go on.

    Example: `tenantry isolation pause`
    """
    from tenantry.client import isolations

    async with hub.client() as client:
        await isolations.set_paused(client, paused=True)
    print("isolation is paused")


@app.command
async def resume(*, hub: HubAccess = AS_KUBECTL) -> None:
    """Go on after a pause, with the breaches that still last.

    Example: `tenantry isolation resume`
    """
    from tenantry.client import isolations

    async with hub.client() as client:
        await isolations.set_paused(client, paused=False)
    print("isolation is resumed")
