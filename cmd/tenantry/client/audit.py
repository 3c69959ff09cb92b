"""`tenantry audit`: lists the hub's audit log, and has the hub check it for tampering."""

import json
from datetime import datetime
from typing import Literal

from federation.errors import TenantryError
from federation.kinds.audit import AuditRecord
from federation.model.base import Document
from federation.model.selectors import field_selector
from sync.kube.client import Client
from tenantry.client import printing


async def list_records(
    hub: Client, tenant: str | None, actor: str | None, start: datetime | None, end: datetime | None
) -> list[Document]:
    """The records exactly as the hub serves them, from `start` up to but not including `end`."""

    def is_in_period(record: Document) -> bool:
        time = datetime.fromisoformat(record["metadata"]["creationTimestamp"])
        return (start is None or start <= time) and (end is None or time < end)

    selector = field_selector({"spec.tenant": tenant, "spec.actor": actor})
    records, _ = await hub.list(AuditRecord.kind.path(), {"fieldSelector": selector})
    return [*filter(is_in_period, records)]


def show(records: list[Document], style: printing.Style | Literal["jsonl"]) -> None:
    if style == "jsonl":
        print(*(f"{json.dumps(record)}\n" for record in records), sep="", end="")
    elif style != "table":
        printing.print_data({"records": records}, style)
    else:
        rows = []
        for record in records:
            entry = AuditRecord.from_document(record).spec
            time = record["metadata"]["creationTimestamp"]
            rows.append([time, entry.actor, entry.action, str(entry.object), entry.detail])
        printing.print_table(["TIME", "ACTOR", "ACTION", "OBJECT", "DETAIL"], rows)


async def verify(hub: Client, style: printing.Style) -> None:
    result = await hub.get("/audit/verification")
    if style != "table":
        printing.print_data(result, style)
    elif result["problems"]:
        print(*result["problems"], sep="\n")
    else:
        count, newest = result["records"], result["newest"]
        print(f"{count} records are intact, up to {newest['sequence']} ({newest['mac']})")
        if dropped := result.get("overLimit"):
            print(f"{dropped} more were dropped early, since their tenants reached the limit")
    if result["problems"]:
        raise TenantryError("the audit log was tampered with")
