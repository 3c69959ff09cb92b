"""Tenants' budgets and usage as Prometheus metrics, read from the hub's cache at each scrape."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily

from federation.model.quantity import ZERO
from federation.runtime.metrics import ViewCollector
from tenants.budget.plan.status import ALARMS
from tenants.kinds.report import UsageReport
from tenants.kinds.tenant import Tenant


class UsageCollector(ViewCollector):
    def collect(self) -> Iterator[GaugeMetricFamily]:
        ready = _gauge("tenant_ready", "1 if the tenant is Ready.")
        budget = _gauge("quota_budget", "The tenant's budget.", "resource")
        available = _gauge("quota_available", "What is left of the budget.", "resource")
        excess = _gauge("quota_possible_excess", "How far members might exceed it.", "resource")
        alarms = _gauge("quota_alarm", "1 while this condition holds.", "condition")
        for tenant in self.views.view(Tenant).list():
            ready.add_metric([tenant.name], tenant.status.ready)
            if quota := tenant.status.quota:
                for alarm in ALARMS:
                    alarms.add_metric([tenant.name, alarm], tenant.status.holds(alarm))
                figures = quota.hard, quota.available, quota.possible_excess
                for gauge, amounts in zip((budget, available, excess), figures, strict=True):
                    for resource in quota.hard:
                        amount = amounts.get(resource, ZERO)
                        gauge.add_metric([tenant.name, resource], float(amount))

        stale = _gauge("usage_stale", "1 if the figures are only the last known.", "cluster")
        granted = _gauge("quota_granted", "What a cluster enforces.", "cluster", "resource")
        used = _gauge("quota_used", "What a cluster counts as used.", "cluster", "resource")
        for report in self.views.view(UsageReport).list():
            labels = [report.metadata.namespace, report.name]
            stale.add_metric(labels, report.status.stale)
            for gauge, amounts in ((granted, report.status.granted), (used, report.status.used)):
                for resource, amount in amounts.items():
                    gauge.add_metric([*labels, resource], float(amount))
        yield from (ready, budget, available, excess, alarms, stale, granted, used)


def _gauge(name: str, description: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"tenantry_{name}", description, labels=["tenant", *labels])
