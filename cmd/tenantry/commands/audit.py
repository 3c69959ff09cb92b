"""`tenantry audit`: the CLI commands that list and verify the hub's log of who changed what."""

from typing import Annotated, Literal

from cyclopts import App, Parameter

from federation.errors import UsageError
from tenantry.commands.access import AS_KUBECTL, HubAccess
from tenantry.commands.flags import Output, Tenant
from tenantry.commands.values import moment

app = App(name="audit")


@app.default
async def show(
    *,
    tenant: Tenant = None,
    actor: str | None = None,
    since: str | None = None,
    until: str | None = None,
    output: Annotated[Literal["table", "json", "jsonl", "yaml"], Parameter(alias="-o")] = "table",
    hub: HubAccess = AS_KUBECTL,
) -> None:
    """List the audit log, oldest first.

    Example: `tenantry audit --tenant payments --since 2h`

    Parameters
    ----------
    actor
        Only by this user.
    since
        Only from this time: a date, an RFC 3339 time, or a duration before now.
    until
        Only before this time.
    output
        The format. jsonl gives one whole record a line, for an archive.
    """
    from tenantry.client import audit

    start, end = moment("--since", since), moment("--until", until)
    if start and end and start > end:
        raise UsageError("--since is later than --until")
    async with hub.client() as client:
        audit.show(await audit.list_records(client, tenant, actor, start, end), output)


@app.command
async def verify(*, output: Output = "table", hub: HubAccess = AS_KUBECTL) -> None:
    """Check that no record was altered, removed or reordered.

    Example: `tenantry audit verify`
    """
    from tenantry.client import audit

    async with hub.client() as client:
        await audit.verify(client, output)
