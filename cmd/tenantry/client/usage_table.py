"""Usage as `tenantry usage` shows it."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

from federation.errors import some
from federation.model.base import Document
from federation.model.quantity import ZERO, total, written
from federation.model.quota_names import canonical
from sync.kube.client import Client
from tenantry.client import printing
from tenants.history.plan import statement
from tenants.kinds.report import NamespaceUsage, UsageReport
from tenants.kinds.tenant import QuotaStatus, Tenant


async def show_history(
    client: Client,
    tenant: str | None,
    period: dict[str, str],
    output: Literal["table", "json", "yaml", "csv"],
) -> None:
    document = await client.get(statement.PATH, period | ({"tenant": tenant} if tenant else {}))
    if output == "csv":
        print("".join(statement.csv_lines(document)), end="")
    elif output != "table":
        printing.print_data(document, output)
    else:
        titles, rows = statement.as_table(document)
        print(
            f"From {document['from']} to {document['to']}{'' if rows else ': nothing was measured'}"
        )
        if rows:
            headings = [re.sub("(?=Hours|Cost)", " ", title).upper() for title in titles]
            printing.print_table(headings, [[cell or "-" for cell in row] for row in rows])


async def show_present(
    client: Client, tenant: str | None, output: Literal["table", "json", "yaml"]
) -> None:
    if tenant:
        tenants = [await client.get(Tenant.kind.path(tenant))]
    else:
        tenants, _ = await client.list(Tenant.kind.path())
    reports, _ = await client.list(UsageReport.kind.path(namespace=tenant or ""))
    summaries = _summaries(
        [*map(Tenant.from_document, tenants)], [*map(UsageReport.from_document, reports)]
    )
    if output != "table":
        printing.print_data({"tenants": summaries}, output)
    elif not summaries:
        print("There are no tenants.")
    else:
        printing.print_table(*_table(summaries))
        for summary in summaries:
            for it in summary["shortages"]:
                where = f"{it['owner']} in {it['cluster']}/{it['namespace']}"
                print(f"{summary['tenant']}: {where}: {it['state']}: {it['message']}")


def _summaries(tenants: Sequence[Tenant], reports: Sequence[UsageReport]) -> list[Document]:
    by_tenant: dict[str, list[UsageReport]] = {}
    for report in reports:
        by_tenant.setdefault(report.metadata.namespace, []).append(report)
    return [_summary(tenant, by_tenant.get(tenant.name, [])) for tenant in tenants]


def _table(summaries: Sequence[Document]) -> tuple[list[str], list[list[str]]]:
    """A row for each namespace as `used/granted`, then the tenant's total as `used/budget`.

    A tenant without a budget has what is metered, without a second figure.
    """
    resources = sorted(
        {it for summary in summaries for it in summary["budget"] or summary["metered"]}
    )

    def cells(usage: Document, allowed: dict[str, str]) -> list[str]:
        used, metered = usage["used"], usage["metered"]
        return [
            f"{used.get(it, '0')}/{allowed[it]}" if it in allowed else metered.get(it, "-")
            for it in resources
        ]

    rows = []
    for summary in summaries:
        for slot in summary["namespaces"]:
            state = f"Stale (as of {slot['observedAt']})" if slot["stale"] else slot["phase"]
            place = [summary["tenant"], slot["cluster"], slot["name"]]
            rows.append([*place, *cells(slot, slot["granted"]), state])
        state = "Stale in part" if any(slot["stale"] for slot in summary["namespaces"]) else ""
        totals = cells(summary, summary["budget"])
        if unmeasured := summary["unmeasuredClusters"]:
            totals = [f"≥{each}" if "/" in each else each for each in totals]
            state = f"Not measured on {some(unmeasured)}, under Observe"
        rows.append([summary["tenant"], "(total)", "-", *totals, state])
    return ["TENANT", "CLUSTER", "NAMESPACE", *map(str.upper, resources), "STATE"], rows


def _summary(tenant: Tenant, reports: Sequence[UsageReport]) -> Document:
    quota = tenant.status.quota or QuotaStatus(hard={}, used={})
    budget = quota.hard
    used = total(report.status.used for report in reports)
    named = set(map(canonical, budget))

    def outside_the_budget(usages: Iterable[NamespaceUsage]) -> dict[str, str]:
        metered = total(usage.metered for usage in usages)
        return written({name: amount for name, amount in metered.items() if name not in named})

    return {
        "tenant": tenant.name,
        "budget": written(budget),
        "used": written({resource: used.get(resource, ZERO) for resource in budget}),
        "metered": outside_the_budget(it for report in reports for it in report.status.namespaces),
        "available": written(quota.available),
        "unmeasuredClusters": quota.unmeasured_clusters,
        "shortages": [each.document() for each in quota.shortages],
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
