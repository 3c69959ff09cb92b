"""Where the webhook learns how much room a namespace has."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Protocol

from federation.kinds.cluster import Cluster
from federation.model.base import Document
from federation.model.paths import lookup
from federation.model.quantity import ZERO, Amounts, lowest, parse_amounts
from federation.model.resource import Views
from sync.kube.informer import Informer
from sync.kube.objects import name_of
from tenants.budget.member.enforcer import QuotaEnforcer
from tenants.kinds.ledger import LedgerEntry, Place, cluster_of, namespace_of, place
from tenants.kinds.plan import TenantPlan
from tenants.kinds.report import NamespaceUsage, UsageReport
from tenants.labels import FENCE_NAME

UseListener = Callable[[Place, Amounts], None]


@dataclass(frozen=True)
class SlotRoom:
    granted: Amounts
    used: Amounts
    is_changing: bool


class SlotSource(Protocol):
    def tenant_of(self, where: Place) -> str: ...

    def observe(self, tenant: str, where: Place, entry: LedgerEntry) -> SlotRoom | None:
        """None if its quota cannot be changed now."""

    def following(self, listener: UseListener) -> AbstractContextManager[None]:
        """Tell the listener of each change in a slot's use, for as long as this lasts."""

    def note_admission(self, where: Place) -> None: ...


class WatchedSlots:
    """In the process of the cluster's worker, whose watch on the quotas is current."""

    def __init__(self, cluster: str, enforcer: QuotaEnforcer, quotas: Informer) -> None:
        self._cluster = cluster
        self._enforcer = enforcer
        self._quotas = quotas

    def tenant_of(self, where: Place) -> str:
        return self._enforcer.tenant_of(namespace_of(where))

    def observe(self, tenant: str, where: Place, entry: LedgerEntry) -> SlotRoom | None:
        namespace = namespace_of(where)
        if self._quotas.problem:
            return None
        granted, used = self._enforcer.granted_and_used(namespace)
        granted |= lowest(granted, self._enforcer.limits_being_written(namespace))
        return SlotRoom(granted, used, self._enforcer.is_changing(namespace))

    def following(self, listener: UseListener) -> AbstractContextManager[None]:
        def quota_changed(_: Document | None, new: Document | None) -> None:
            if new and name_of(new) == FENCE_NAME:
                where = place(self._cluster, new["metadata"]["namespace"])
                listener(where, parse_amounts(lookup(new, ("status", "used"))))

        return self._quotas.changes.subscribed(quota_changed)

    def note_admission(self, where: Place) -> None:
        self._enforcer.note_admission(namespace_of(where))


class ReportedSlots:
    """In a hub whose worker for the cluster is an agent, or runs in another replica."""

    def __init__(self, views: Views) -> None:
        self._views = views
        self._tenants: dict[str, set[str]] = {}
        """By namespace. For a moment, two plans can name the same one."""

    def tenant_of(self, where: Place) -> str:
        return min(self._tenants.get(namespace_of(where)) or [""])

    def observe(self, tenant: str, where: Place, entry: LedgerEntry) -> SlotRoom | None:
        cluster = self._views.view(Cluster).get(cluster_of(where))
        usage = reported_usage(self._views, tenant, where)
        if not (cluster and cluster.status.ready and usage):
            return None
        if usage.receipt and usage.receipt.fence == entry.fence:
            return SlotRoom(usage.granted, usage.used, is_changing=False)
        # The share may have been lowered and raised again since the report, so none of it is sure.
        return SlotRoom(dict.fromkeys(usage.granted, ZERO), usage.used, is_changing=True)

    @contextmanager
    def following(self, listener: UseListener) -> Iterator[None]:
        def report_changed(_: UsageReport | None, new: UsageReport | None) -> None:
            if new:
                for usage in new.status.namespaces:
                    listener(place(new.name, usage.name), usage.used)

        plans, reports = self._views.view(TenantPlan), self._views.view(UsageReport)
        with plans.subscribed(self._plan_changed), reports.subscribed(report_changed):
            self._tenants.clear()
            for plan in plans.list():
                self._plan_changed(None, plan)
            yield

    def note_admission(self, where: Place) -> None:
        """The worker sees it on the quota a moment later."""

    def _plan_changed(self, old: TenantPlan | None, new: TenantPlan | None) -> None:
        for namespace in _namespaces(old):
            self._tenants.get(namespace, set()).discard(old.name if old else "")
            if not self._tenants.get(namespace):
                self._tenants.pop(namespace, None)
        for namespace in _namespaces(new):
            self._tenants.setdefault(namespace, set()).add(new.name if new else "")


def reported_usage(views: Views, tenant: str, where: Place) -> NamespaceUsage | None:
    report, namespace = views.view(UsageReport).get(cluster_of(where), tenant), namespace_of(where)
    return (
        next((it for it in report.status.namespaces if it.name == namespace), None)
        if report
        else None
    )


def _namespaces(plan: TenantPlan | None) -> list[str]:
    if plan is None or plan.spec.is_deleted:
        return []
    return [*plan.spec.tenant.namespace_names, *plan.spec.requested]
