"""The hub's metric of policy violations, read from the cached reports at each scrape.

Each member cluster audits its existing objects against each policy, and sends the counts in a
PolicyReport. `report.plan` is the name of that policy.
"""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily

from admission.kinds.findings import PolicyReport
from federation.runtime.metrics import ViewCollector


class ViolationCollector(ViewCollector):
    def collect(self) -> Iterator[GaugeMetricFamily]:
        violations = GaugeMetricFamily(
            "tenantry_policy_violations",
            "What the last audit found. The tenant is empty for objects of none.",
            labels=["policy", "cluster", "tenant"],
        )
        for report in self.views.view(PolicyReport).list():
            if (audit := report.status.audit) and report.status.is_audited:
                unowned = audit.total - sum(audit.by_tenant.values())
                for tenant, count in (audit.by_tenant | {"": unowned}).items():
                    violations.add_metric([report.plan, report.cluster, tenant], count)
        yield violations
