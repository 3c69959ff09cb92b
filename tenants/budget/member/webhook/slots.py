"""Where the quota webhook learns the limits and the use of a slot, a namespace on one cluster.

The webhook delays a create until the hub has raised the slot's ResourceQuota, so it must see when
that has happened. The hub records what each quota is to say in an entry of the tenant's ledger, and
the cluster's worker writes the quota.

A webhook server in the same process as that worker reads the worker's watch on the ResourceQuotas.
Any other server has only the usage reports on the hub, which lag behind.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from federation.kinds.cluster import Cluster
from federation.model.base import Document
from federation.model.index import Index
from federation.model.quantity import ZERO, Amounts, lowest
from federation.model.resource import Views
from sync.kube.informer import Informer
from sync.kube.objects import name_of
from tenants.budget.member.enforcer import QuotaEnforcer
from tenants.budget.plan.quota_object import used_in
from tenants.kinds.ledger import LedgerEntry, SlotKey, cluster_of, namespace_of, slot_key
from tenants.kinds.plan import TenantPlan
from tenants.kinds.report import NamespaceUsage, UsageReport
from tenants.labels import RESTRICTION_NAME

UseListener = Callable[[SlotKey, Amounts], None]


@dataclass(frozen=True)
class ObservedQuota:
    granted: Amounts
    used: Amounts
    is_changing: bool
    """The quota has yet to follow the slot's entry in the tenant's ledger."""


class SlotSource(Protocol):
    def tenant_of(self, slot: SlotKey) -> str: ...

    def observe(self, tenant: str, slot: SlotKey, entry: LedgerEntry) -> ObservedQuota | None:
        """The slot's quota, or None if it cannot be changed now, so that waiting is no use."""

    def following(self, listener: UseListener) -> AbstractContextManager[None]:
        """Tell the listener of each change in a slot's use, until the context exits."""

    def note_admission(self, slot: SlotKey) -> None: ...


class WatchedSlots:
    """The source for a server in the same process as the cluster's worker."""

    def __init__(self, cluster: str, enforcer: QuotaEnforcer, quotas: Informer) -> None:
        self._cluster = cluster
        self._enforcer = enforcer
        self._quotas = quotas

    def tenant_of(self, slot: SlotKey) -> str:
        return self._enforcer.tenant_of(namespace_of(slot))

    def observe(self, tenant: str, slot: SlotKey, entry: LedgerEntry) -> ObservedQuota | None:
        namespace = namespace_of(slot)
        if self._quotas.error:
            return None
        granted, used = self._enforcer.granted_and_used(namespace)
        granted |= lowest(granted, self._enforcer.limits_being_written(namespace))
        return ObservedQuota(granted, used, self._enforcer.is_changing(namespace))

    def following(self, listener: UseListener) -> AbstractContextManager[None]:
        def quota_changed(_: Document | None, new: Document | None) -> None:
            if new and name_of(new) == RESTRICTION_NAME:
                slot = slot_key(self._cluster, new["metadata"]["namespace"])
                listener(slot, used_in(new))

        return self._quotas.subscribed(quota_changed)

    def note_admission(self, slot: SlotKey) -> None:
        self._enforcer.note_admission(namespace_of(slot))


class ReportedSlots:
    """The source for a hub when the cluster's worker is an agent, or runs in another replica."""

    def __init__(self, views: Views) -> None:
        self._views = views

    def tenant_of(self, slot: SlotKey) -> str:
        # For a moment, two plans can name the same namespace.
        return min(
            (name for _, name in self._plans_by_namespace().lookup(namespace_of(slot))), default=""
        )

    def observe(self, tenant: str, slot: SlotKey, entry: LedgerEntry) -> ObservedQuota | None:
        cluster = self._views.view(Cluster).get(cluster_of(slot))
        usage = reported_usage(self._views, tenant, slot)
        if not (cluster and cluster.status.ready and usage):
            return None
        # The fence is the entry's version. The receipt says which version the worker last answered.
        if usage.receipt and usage.receipt.fence == entry.fence:
            return ObservedQuota(usage.granted, usage.used, is_changing=False)
        # The quota may have been lowered and raised again since the report, so none of it is sure.
        return ObservedQuota(dict.fromkeys(usage.granted, ZERO), usage.used, is_changing=True)

    def following(self, listener: UseListener) -> AbstractContextManager[None]:
        def report_changed(_: UsageReport | None, new: UsageReport | None) -> None:
            if new:
                for usage in new.status.namespaces:
                    listener(slot_key(new.name, usage.name), usage.used)

        self._plans_by_namespace()  # Build the index now, so that no request waits for it.
        return self._views.view(UsageReport).subscribed(report_changed)

    def note_admission(self, slot: SlotKey) -> None:
        """Nothing is needed here. The worker sees the admission on the quota a moment later."""

    def _plans_by_namespace(self) -> Index:
        return self._views.view(TenantPlan).index("webhook-namespaces", _namespaces)


def reported_usage(views: Views, tenant: str, slot: SlotKey) -> NamespaceUsage | None:
    report, namespace = views.view(UsageReport).get(cluster_of(slot), tenant), namespace_of(slot)
    usages = report.status.namespaces if report else ()
    return next((usage for usage in usages if usage.name == namespace), None)


def _namespaces(plan: TenantPlan) -> list[str]:
    return [] if plan.spec.is_deleted else [*plan.spec.tenant.namespace_names, *plan.spec.requested]
