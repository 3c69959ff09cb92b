"""`tenantry isolation`: the CLI commands that end or pause the isolation of pods.

When a pod breaches an SLO, a GovernancePolicy can have it isolated: throttled, cut off the network,
paused or killed. Each isolation is an IsolationTask on the hub. A release undoes its actions.
"""

from cyclopts import App

from federation.errors import UsageError
from tenantry.commands.access import AS_KUBECTL, HubAccess
from tenantry.commands.flags import Tenant
from tenantry.commands.values import seconds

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
        The isolations, as `kubectl get isolations -A` lists them.
    policy
        Instead of names, release all open isolations of this GovernancePolicy.
    timeout
        How long to wait. The release goes on after that.
    """
    from tenantry.client import isolations

    if bool(names) == bool(policy):
        raise UsageError("give either the names of tasks, or --policy")
    limit = seconds("--timeout", timeout)
    async with hub.client() as client:
        if policy:
            await isolations.release_under(client, policy, tenant, limit)
        else:
            await isolations.release_named(client, names, tenant, limit)


@app.command
async def pause(*, hub: HubAccess = AS_KUBECTL) -> None:
    """Stop isolations from beginning or escalating, on every cluster. Releases still work.

    Example: `tenantry isolation pause`
    """
    from tenantry.client import isolations

    async with hub.client() as client:
        await isolations.set_paused(client, paused=True)
    print("isolation is paused")


@app.command
async def resume(*, hub: HubAccess = AS_KUBECTL) -> None:
    """End a pause. Pods whose breaches still last are then isolated.

    Example: `tenantry isolation resume`
    """
    from tenantry.client import isolations

    async with hub.client() as client:
        await isolations.set_paused(client, paused=False)
    print("isolation is resumed")
