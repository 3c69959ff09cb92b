"""What a member worker knows of its ResourceQuotas, and how far they have followed the ledgers.

A tenant's QuotaLedger on the hub has an entry for each slot, which is one namespace on one cluster.
The entry's target is what that namespace's ResourceQuota should say: its share of the tenant's
budget. The entry's fence is a fencing token that rises with each change, and a receipt tells the
hub how far the entry with that fence is in force. A TenantPlan's assignment lists the tenant's
namespaces on one cluster. Everything here is answered from caches, for the usage report and the
quota webhook. `QuotaEnforcer` adds the writes.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from federation.errors import TenantryError
from federation.model.base import Document
from federation.model.quantity import Amounts, exceeding, highest, lowest
from sync.kube.informer import Informer
from sync.kube.objects import is_terminating, labels_of
from sync.runtime.member import Member
from tenants.budget.member.quota_client import MemberQuotaClient, QuotaClock
from tenants.budget.member.replacements import ReplacementTracker
from tenants.budget.plan.extended import caps_on_unbudgeted
from tenants.budget.plan.protocol import RECOUNT, LiveQuota, Quotas, is_in_force
from tenants.budget.plan.quota_object import read_quota
from tenants.budget.plan.resources import only
from tenants.kinds.ledger import LedgerEntry, QuotaLedger, QuotaReceipt, slot_key
from tenants.kinds.plan import TenantPlan
from tenants.kinds.report import NamespaceUsage
from tenants.labels import OUR_QUOTAS, RESTRICTION_NAME, TENANT


@dataclass
class SlotProgress:
    """What the enforcer remembers of one namespace between its steps."""

    clock: QuotaClock = field(default_factory=QuotaClock)
    receipt: QuotaReceipt | None = None
    """The latest answer to the ledger's entry. It reaches the hub in the usage report."""
    error: TenantryError | None = None
    client: MemberQuotaClient | None = None
    """Set while a step is running."""
    limits_being_written: Amounts = field(default_factory=dict)
    """The target of the running step. The ledger may have raised it since the step began."""
    needs_count_check: bool = False
    """The quota's `status.used` may be wrong, and is to be compared with the real objects."""
    status_was_edited: bool = False
    tampering_reported_at: float = float("-inf")


@dataclass(eq=False)
class QuotaState:
    _member: Member
    _namespaces: Informer
    _quotas: Informer
    _replacements: ReplacementTracker

    def __post_init__(self) -> None:
        self._plans = self._member.hub.view(TenantPlan)
        self._ledgers = self._member.hub.view(QuotaLedger)
        self._progress: dict[str, SlotProgress] = {}
        self._parsed: dict[tuple[str, str], tuple[Document, LiveQuota]] = {}

    def tenant_of(self, namespace: str) -> str:
        live = self._namespaces.get(namespace)
        return labels_of(live).get(TENANT, "") if live and not is_terminating(live) else ""

    def is_changing(self, namespace: str) -> bool:
        """Whether the namespace's quota differs from the ledger, and is expected to follow soon."""
        tenant, progress = self.tenant_of(namespace), self._progress.get(namespace)
        entry = self._entry(tenant, namespace)
        if entry is None or (progress and progress.receipt and progress.receipt.state == "Stalled"):
            return False
        return not is_in_force(entry, self._cached(tenant, namespace))

    def limits_being_written(self, namespace: str) -> Amounts:
        progress = self._progress.get(namespace)
        return progress.limits_being_written if progress and progress.client else {}

    def is_busy_with(self, namespaces: Iterable[str]) -> bool:
        """Whether a step is running in one of these namespaces."""
        return any(progress and progress.client for progress in map(self._progress.get, namespaces))

    def pending(self, plan: TenantPlan, namespace: str) -> TenantryError | None:
        """What the namespace's quota is waiting for, or None once it is in force."""
        ledger, entry = self._ledgers.get(plan.name), self._entry(plan.name, namespace)
        if not (ledger and entry and ledger.spec.plan_generation >= plan.metadata.generation):
            reason, cause = "AwaitingShare", "its share of the budget"
        elif not is_in_force(entry, self._cached(plan.name, namespace)):
            reason, cause = "AwaitingQuotaController", "the quota controller"
        else:
            return None
        quota = f"ResourceQuota {namespace}/{RESTRICTION_NAME}"
        return TenantryError(f"{quota} awaits {cause}", reason=reason, subject=quota)

    def error(self, namespace: str) -> TenantryError | None:
        """Why the namespace's quota cannot be read or written now."""
        progress = self._progress.get(namespace)
        return self._quotas.error or (progress.error if progress else None)

    def has_interim(self, tenant: str, namespace: str) -> bool:
        """Whether a second, short-lived quota is in force while the main one is being changed."""
        interim = self._cached(tenant, namespace).interim
        return bool(interim and interim.is_published and self._entry(tenant, namespace))

    def granted_and_used(self, namespace: str) -> tuple[Amounts, Amounts]:
        """The limits that admission enforces, and the use that it has counted."""
        main, interim = self._cached(self.tenant_of(namespace), namespace)
        if main is None:
            return {}, {}
        granted = main.published | lowest(main.published, interim.published if interim else {})
        used = highest(main.used, interim.used if interim else {})
        return _without_recount(granted), _without_recount(used)

    def measured(
        self, tenant: str, usage: NamespaceUsage, last: NamespaceUsage | None
    ) -> NamespaceUsage:
        """Complete a namespace's part of the usage report with its quota's figures and receipt."""
        entry, progress = self._entry(tenant, usage.name), self._progress.get(usage.name)
        receipt = (progress.receipt if progress else None) or (last.receipt if last else None)
        if entry and not entry.is_confirmed_by(receipt) and not entry.draining:
            is_enforced = is_in_force(entry, self._cached(tenant, usage.name))
            receipt = QuotaReceipt(fence=entry.fence, state="Enforced") if is_enforced else receipt
        granted, used = self.granted_and_used(usage.name)
        kept = exceeding(only(self._replacements.expected_use(usage.name), granted), used)
        return usage.but(granted=granted, used=used, kept=kept, receipt=receipt if entry else None)

    def _cached(self, tenant: str, namespace: str) -> Quotas:
        return Quotas(*(self._quota(tenant, namespace, name) for name in OUR_QUOTAS))

    def _quota(self, tenant: str, namespace: str, name: str) -> LiveQuota | None:
        if (document := self._quotas.get(name, namespace)) is None:
            return None
        known = self._parsed.get((namespace, name))
        if known is None or known[0] is not document:
            known = self._parsed[namespace, name] = document, read_quota(tenant, document)
        return known[1]

    def _entry(self, tenant: str, namespace: str) -> LedgerEntry | None:
        """The slot's ledger entry, if the ledger and the plan agree that it is to have a quota.

        Its target also caps extended resources that are in use but that the budget does not name.
        """
        plan, ledger = self._plans.get(tenant), self._ledgers.get(tenant)
        cluster = self._member.cluster
        assignment = plan.spec.assignment(cluster) if plan else None
        if not (plan and ledger and assignment and plan.spec.has_quota_on(cluster.name)):
            return None
        if ledger.spec.tenant_uid != plan.spec.tenant_uid or namespace not in assignment.slots:
            return None
        if ledger.spec.clusters.get(cluster.name) != cluster.metadata.uid:
            return None
        entry = ledger.spec.entries.get(slot_key(cluster.name, namespace))
        if entry is None or entry.target is None:
            return entry
        main, pods = self._quota(tenant, namespace, RESTRICTION_NAME), self._replacements
        enforced = main.terms.hard if main else {}
        in_use = pods.expected_use(namespace) if pods.is_current else enforced
        caps = caps_on_unbudgeted(entry.target, in_use, enforced)
        return entry.but(target=entry.target | caps) if caps else entry


def _without_recount(amounts: Amounts) -> Amounts:
    """Drop the dummy resource that is changed only to make Kubernetes count again."""
    return {name: amount for name, amount in amounts.items() if name != RECOUNT}
