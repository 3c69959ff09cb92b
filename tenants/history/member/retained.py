"""The member controller that reports what still runs in namespaces that tenants have left behind.

Such a namespace carries a tenant's label, but no TenantPlan lists it any longer, as when the tenant
was deleted. Its use goes into the cluster's RetainedUsage on the hub, so that it is still charged.
The use of a namespace that is still planned is in its tenant's UsageReport instead.
"""

from collections.abc import Iterable

from sync.kube.informer import Informer
from sync.kube.objects import name_of
from sync.runtime.member import Member
from sync.runtime.reporter import Reporter
from tenants.history.member.metering import NamespaceMeter
from tenants.kinds.plan import TenantPlan
from tenants.kinds.retained_usage import RetainedNamespaceUsage, RetainedUsage, RetainedUsageStatus
from tenants.plan.ownership import owner_uid, was_set_up_by_a_hub

_KEY = "retained-usage"
_REPORT_INTERVAL = 1.0
_MAX_NAMESPACES = 4000
"""A report with more namespaces might not fit in etcd."""


class RetainedUsageReporter:
    def __init__(self, member: Member, namespaces: Informer, metering: NamespaceMeter) -> None:
        self._member = member
        self._namespaces = namespaces
        self._metering = metering
        self._by_tenant: dict[str, list[RetainedNamespaceUsage]] = {}
        self._reporter = Reporter(member.hub, RetainedUsage, RetainedUsageStatus())
        self.controller = member.controller(_KEY, self._reconcile, workers=1)
        self.controller.watches(RetainedUsage, keys=lambda _: [_KEY])

    def refresh(self, tenant: str) -> None:
        before = self._by_tenant.pop(tenant, [])
        if found := list(self._usages(tenant)):
            self._by_tenant[tenant] = sorted(found, key=lambda usage: usage.name)
        if self._by_tenant.get(tenant, []) != before:
            self.controller.queue.add(_KEY)

    def resync(self) -> None:
        for tenant in {*self._by_tenant, *self._namespaces.label_values()}:
            self.refresh(tenant)
        self.controller.queue.add(_KEY)

    def _usages(self, tenant: str) -> Iterable[RetainedNamespaceUsage]:
        plan = self._member.hub.view(TenantPlan).get(tenant)
        assignment = plan.spec.assignment(self._member.cluster) if plan else None
        for namespace in self._namespaces.labelled(tenant):
            name, uid = name_of(namespace), owner_uid(namespace)
            is_planned = plan and assignment and name in assignment.slots
            # A deleted tenant's namespace stays retained, even if a new one of its name lists it.
            if plan and is_planned and uid not in plan.spec.deleted_namesakes:
                continue
            if was_set_up_by_a_hub(namespace) and (metered := self._metering.of(name)):
                yield RetainedNamespaceUsage(
                    name=name, tenant=tenant, tenant_uid=uid or "", metered=metered
                )

    async def _reconcile(self, _: str) -> float | None:
        cluster = self._member.cluster.name
        usages = [usage for _, found in sorted(self._by_tenant.items()) for usage in found]
        status = RetainedUsageStatus(namespaces=usages[:_MAX_NAMESPACES])
        if status.namespaces == self._reporter.last(cluster).namespaces:
            return None  # Most clusters have nothing retained, and get no report at all.
        return await self._reporter.send(cluster, status, min_interval=_REPORT_INTERVAL)
