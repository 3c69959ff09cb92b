"""`tenantry usage`: shows what tenants use now, or what they used over a period.

A tenant's budget is one quota over all its clusters, of which each namespace is granted a part.
Resources that the budget does not limit are only metered. Each cluster reports in a UsageReport.

A shortage is objects that a member has refused to a controller for lack of quota. "Observe" is the
mode in which a tenant's limits are not imposed.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

from federation.errors import some
from federation.model.base import Document
from federation.model.quantity import ZERO, total, written
from federation.model.quota_names import canonical
from sync.kube.client import Client
from tenantry.client import printing
from tenantry.client.lookup import get, list_all
from tenants.history.plan import statement
from tenants.kinds.report import NamespaceUsage, UsageReport
from tenants.kinds.tenant import QuotaStatus, Tenant

_HistoryStyle = printing.Style | Literal["csv"]


async def show_history(
    client: Client, tenant: str | None, period: dict[str, str], output: _HistoryStyle
) -> None:
    document = await client.get(statement.PATH, period | ({"tenant": tenant} if tenant else {}))
    if output == "csv":
        print("".join(statement.csv_lines(document)), end="")
    elif output != "table":
        printing.print_data(document, output)
    else:
        titles, rows = statement.as_table(document)
        remark = "" if rows else ": nothing was measured"
        print(f"From {document['from']} to {document['to']}{remark}")
        if rows:
            headings = [re.sub("(?=Hours|Cost)", " ", title).upper() for title in titles]
            printing.print_table(headings, [[cell or "-" for cell in row] for row in rows])


async def show_present(client: Client, tenant: str | None, output: printing.Style) -> None:
    tenants = [await get(client, Tenant, tenant)] if tenant else await list_all(client, Tenant)
    reports: dict[str, list[UsageReport]] = {}
    for report in await list_all(client, UsageReport, namespace=tenant or ""):
        reports.setdefault(report.metadata.namespace, []).append(report)
    summaries = [_summary(found, reports.get(found.name, [])) for found in tenants]
    if output != "table":
        printing.print_data({"tenants": summaries}, output)
    elif not summaries:
        print("There are no tenants.")
    else:
        printing.print_table(*_table(summaries))
        for summary in summaries:
            for shortage in summary["shortages"]:
                where = f"{shortage['owner']} in {shortage['cluster']}/{shortage['namespace']}"
                print(f"{summary['tenant']}: {where}: {shortage['state']}: {shortage['message']}")


def _table(summaries: Sequence[Document]) -> tuple[list[str], list[list[str]]]:
    """A row for each namespace as `used/granted`, then the tenant's total as `used/budget`.

    For a tenant without a budget, a cell has only the metered amount.
    """
    resources = sorted({name for row in summaries for name in row["budget"] or row["metered"]})

    def cells(usage: Document, allowed: dict[str, str]) -> list[str]:
        used, metered = usage["used"], usage["metered"]
        return [
            f"{used.get(name, '0')}/{allowed[name]}" if name in allowed else metered.get(name, "-")
            for name in resources
        ]

    rows = []
    for summary in summaries:
        for usage in summary["namespaces"]:
            state = f"Stale (as of {usage['observedAt']})" if usage["stale"] else usage["phase"]
            place = [summary["tenant"], usage["cluster"], usage["name"]]
            rows.append([*place, *cells(usage, usage["granted"]), state])
        state = "Stale in part" if any(usage["stale"] for usage in summary["namespaces"]) else ""
        totals = cells(summary, summary["budget"])
        if unmeasured := summary["unmeasuredClusters"]:
            totals = [f"≥{cell}" if "/" in cell else cell for cell in totals]
            state = f"Not measured on {some(unmeasured)}, under Observe"
        rows.append([summary["tenant"], "(total)", "-", *totals, state])
    return ["TENANT", "CLUSTER", "NAMESPACE", *map(str.upper, resources), "STATE"], rows


def _summary(tenant: Tenant, reports: Sequence[UsageReport]) -> Document:
    quota = tenant.status.quota or QuotaStatus(hard={}, used={})
    budget = quota.hard
    used = total(report.status.used for report in reports)
    namespaces = [usage for report in reports for usage in report.status.namespaces]
    budgeted = set(map(canonical, budget))

    def outside_the_budget(usages: Iterable[NamespaceUsage]) -> dict[str, str]:
        metered = total(usage.metered for usage in usages)
        return written({name: amount for name, amount in metered.items() if name not in budgeted})

    return {
        "tenant": tenant.name,
        "budget": written(budget),
        "used": written({resource: used.get(resource, ZERO) for resource in budget}),
        "metered": outside_the_budget(namespaces),
        "available": written(quota.available),
        "unmeasuredClusters": quota.unmeasured_clusters,
        "shortages": [shortage.document() for shortage in quota.shortages],
        "namespaces": [
            {
                "cluster": report.name,
                "name": namespace.name,
                "phase": namespace.phase,
                "granted": written(namespace.granted),
                "used": written(namespace.used),
                "metered": outside_the_budget([namespace]),
                "observedAt": report.status.document().get("observedAt"),
                "stale": report.status.stale,
            }
            for report in reports
            for namespace in report.status.namespaces
        ],
    }
