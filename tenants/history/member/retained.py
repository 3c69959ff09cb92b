"""Reporting the use in namespaces that tenants have left behind, so that it is still charged."""

import asyncio
from collections.abc import Iterable

from federation.model.base import Document
from federation.runtime.controller import Controller
from sync.kube.informer import Informer
from sync.kube.objects import labels_of, name_of
from sync.runtime.member import Member
from tenants.history.member.metering import Metering
from tenants.kinds.plan import TenantPlan
from tenants.kinds.retained_usage import RetainedNamespaceUsage, RetainedUsage, RetainedUsageStatus
from tenants.labels import TENANT
from tenants.plan.ownership import owner_uid, was_set_up_by_a_hub

_KEY = "retained-usage"
_REPORT_INTERVAL = 1.0
_MAX_NAMESPACES = 4000
"""So that the report fits in etcd."""


class RetainedUsageReporter:
    """A namespace that is still in its tenant's plan is in the UsageReport instead."""

    def __init__(self, member: Member, namespaces: Informer, metering: Metering) -> None:
        self.controller = Controller(_KEY, self._reconcile, workers=1, cluster=member.cluster.name)
        self._member = member
        self._namespaces = namespaces
        self._metering = metering
        self._by_tenant: dict[str, list[RetainedNamespaceUsage]] = {}

    def refresh(self, tenant: str) -> None:
        before = self._by_tenant.pop(tenant, [])
        if found := list(self._usages(tenant, self._namespaces.labelled(tenant))):
            self._by_tenant[tenant] = sorted(found, key=lambda usage: usage.name)
        if self._by_tenant.get(tenant, []) != before:
            self.controller.queue.add(_KEY)

    def resync(self) -> None:
        for tenant in {*self._by_tenant, *self._namespaces.label_values()}:
            self.refresh(tenant)
        self.controller.queue.add(_KEY)

    def _usages(
        self, tenant: str, namespaces: Iterable[Document]
    ) -> Iterable[RetainedNamespaceUsage]:
        plan = self._member.hub.view(TenantPlan).get(tenant)
        assignment = plan.spec.assignment(self._member.cluster) if plan else None
        for namespace in namespaces:
            name, uid = name_of(namespace), owner_uid(namespace)
            is_planned = plan and assignment and name in assignment.slots
            if plan and is_planned and uid not in plan.spec.deleted_namesakes:
                continue
            if was_set_up_by_a_hub(namespace) and (metered := self._metering.of(name)):
                yield RetainedNamespaceUsage(
                    name=name,
                    tenant=labels_of(namespace)[TENANT],
                    tenant_uid=uid or "",
                    metered=metered,
                )

    async def _reconcile(self, _: str) -> None:
        hub, cluster = self._member.hub, self._member.cluster.name
        usages = [usage for _, found in sorted(self._by_tenant.items()) for usage in found]
        status = RetainedUsageStatus(namespaces=usages[:_MAX_NAMESPACES])
        last = hub.view(RetainedUsage).get(cluster)
        if status.namespaces != (last.status.namespaces if last else []):
            await hub.report(RetainedUsage, cluster, status)
            await asyncio.sleep(_REPORT_INTERVAL)
