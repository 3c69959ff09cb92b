"""`tenantry audit`."""

import json
from datetime import datetime
from typing import Annotated, Literal

from cyclopts import App, Parameter

from federation.errors import TenantryError, UsageError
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
    from federation.kinds.audit import AuditRecord
    from federation.model.selectors import field_selector
    from tenantry.client import printing

    start, end = moment("--since", since), moment("--until", until)
    if start and end and start > end:
        raise UsageError("--since is later than --until")
    selector = field_selector({"spec.tenant": tenant, "spec.actor": actor})
    async with hub.client() as client:
        listed, _ = await client.list(AuditRecord.kind.path(), {"fieldSelector": selector})
    dated = (
        (datetime.fromisoformat(each["metadata"]["creationTimestamp"]), each) for each in listed
    )
    records = [
        each for time, each in dated if (start or time) <= time and not (end and time >= end)
    ]

    if output == "jsonl":
        print(*(f"{json.dumps(record)}\n" for record in records), sep="", end="")
    elif output != "table":
        printing.print_data({"records": records}, output)
    else:
        rows = []
        for record in records:
            entry = AuditRecord.from_document(record).spec
            time = record["metadata"]["creationTimestamp"]
            rows.append([time, entry.actor, entry.action, str(entry.object), entry.detail])
        printing.print_table(["TIME", "ACTOR", "ACTION", "OBJECT", "DETAIL"], rows)


@app.command
async def verify(*, output: Output = "table", hub: HubAccess = AS_KUBECTL) -> None:
    """Check that no record was altered, removed or reordered.

    Example: `tenantry audit verify`
    """
    from tenantry.client import printing

    async with hub.client() as client:
        outcome = await client.get("/audit/verification")
    if output != "table":
        printing.print_data(outcome, output)
    elif outcome["problems"]:
        print(*outcome["problems"], sep="\n")
    else:
        count, newest = outcome["records"], outcome["newest"]
        print(f"{count} records are intact, up to {newest['sequence']} ({newest['mac']})")
        if dropped := outcome.get("overLimit"):
            print(f"{dropped} more were dropped early, since their tenants reached the limit")
    if outcome["problems"]:
        raise TenantryError("the audit log was tampered with")
