"""Usage as `tenantry usage` shows it."""

from collections.abc import Sequence

from federation.model.base import Document
from federation.model.quantity import ZERO, total, written
from tenants.kinds.report import UsageReport
from tenants.kinds.tenant import Tenant


def summaries(tenants: Sequence[Tenant], reports: Sequence[UsageReport]) -> list[Document]:
    by_tenant: dict[str, list[UsageReport]] = {}
    for report in reports:
        by_tenant.setdefault(report.metadata.namespace, []).append(report)
    return [_summary(tenant, by_tenant.get(tenant.name, [])) for tenant in tenants]


def table(summaries: Sequence[Document]) -> tuple[list[str], list[list[str]]]:
    """A row for each namespace as `used/granted`, then the tenant's total as `used/budget`."""
    resources = sorted({resource for summary in summaries for resource in summary["budget"]})

    def cells(used: dict[str, str], allowed: dict[str, str]) -> list[str]:
        return [f"{used.get(r, '0')}/{allowed[r]}" if r in allowed else "-" for r in resources]

    rows = []
    for summary in summaries:
        for slot in summary["namespaces"]:
            state = f"Stale (as of {slot['observedAt']})" if slot["stale"] else slot["phase"]
            place = [summary["tenant"], slot["cluster"], slot["name"]]
            rows.append([*place, *cells(slot["used"], slot["granted"]), state])
        state = "Stale in part" if any(slot["stale"] for slot in summary["namespaces"]) else ""
        totals = cells(summary["used"], summary["budget"])
        rows.append([summary["tenant"], "(total)", "-", *totals, state])
    return ["TENANT", "CLUSTER", "NAMESPACE", *map(str.upper, resources), "STATE"], rows


def _summary(tenant: Tenant, reports: Sequence[UsageReport]) -> Document:
    budget = tenant.status.quota.hard if tenant.status.quota else {}
    used = total(report.status.used for report in reports)
    return {
        "tenant": tenant.name,
        "budget": written(budget),
        "used": written({resource: used.get(resource, ZERO) for resource in budget}),
        "namespaces": [
            {
                "cluster": report.name,
                "name": namespace.name,
                "phase": namespace.phase,
                "granted": written(namespace.granted),
                "used": written(namespace.used),
                "observedAt": report.status.document().get("observedAt"),
                "stale": report.status.stale,
            }
            for report in reports
            for namespace in report.status.namespaces
        ],
    }
