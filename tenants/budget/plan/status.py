"""The budget's part of a Tenant's status: its figures, its conditions and its alarms. No I/O.

The hub works them out from the clusters' usage reports and the tenant's ledger, which has each
slot's share of the budget. A slot is one namespace on one cluster. A share is "lent" if it was
reclaimed from a lost cluster or is named in `spec.quota.released`, so that it no longer counts
against the budget although it may still be in use. The ledger's `basis` is a digest of the budget
and the slots, and `granted_for` is the last basis whose shares were all in force. An ask is an
object that a quota has refused.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from federation.errors import some
from federation.model.conditions import Finding
from federation.model.quantity import ZERO, Amounts, exceeding, listed, total
from tenants.budget.plan.ledger import Observations, tied_up
from tenants.budget.plan.shortages import ShortageExplainer
from tenants.kinds.ledger import LedgerSpec, SlotKey, by_cluster
from tenants.kinds.quota import Quota
from tenants.kinds.report import UsageReportStatus
from tenants.kinds.tenant import QuotaStatus, TenantStatus

GRANTED = "QuotaGranted"
NEAR_LIMIT = "QuotaNearLimit"
OVER_BUDGET = "QuotaOverBudget"
STALE = "UsageStale"
TAMPERED = "QuotaTampered"
STALLED = "QuotaStalled"
NOT_COUNTED = "QuotaNotCounted"
ALARMS = {
    NEAR_LIMIT: "quota-near-limit",
    OVER_BUDGET: "quota-over-budget",
    STALE: "usage-stale",
    TAMPERED: None,  # The member's worker has already recorded each case, with what it found.
    STALLED: "quota-stalled",
    NOT_COUNTED: None,
}
"""Conditions that are present only while they hold, and the action of each one's audit record."""

TAMPERING_SHOWN = timedelta(minutes=10)
_NEAR_PERCENT, _CLEAR_PERCENT = 90, 85
_MAX_SHORTAGES = 10


@dataclass(frozen=True)
class BudgetSummary:
    quota: Quota
    ledger: LedgerSpec
    observations: Observations
    reports: Mapping[str, UsageReportStatus]

    def status(self, before: QuotaStatus | None) -> QuotaStatus:
        quota, ledger = self.quota, self.ledger
        used = total(report.used for report in self.reports.values())
        unspent = quota.unspent(by_cluster(tied_up(ledger, self.observations)))
        explainer = ShortageExplainer(quota, ledger, self.observations, unspent)
        shortages = [
            explainer.shortage(slot, ask)
            for slot, observed in self.observations.items()
            if slot in ledger.entries and observed.reachable
            for ask in observed.usage.asks
        ]
        uncounted = self._uncounted_resources()
        earlier = before.granted_for if before else ""
        return QuotaStatus(
            hard=quota.hard,
            used={name: used.get(name, ZERO) for name in quota.hard if name not in uncounted},
            available={name: max(ZERO, amount) for name, amount in unspent.items()},
            shortages=shortages[:_MAX_SHORTAGES],
            possible_excess=_excess(quota.unspent(ledger.holds(include_lent=True))),
            granted_for=earlier if self._unconfirmed_slots() else ledger.basis,
            stale_clusters=[name for name, report in self.reports.items() if report.stale],
        )

    def granted(self, status: QuotaStatus) -> Finding:
        """The QuotaGranted condition. It stays true while shares only move to follow demand."""
        awaited = self.ledger.awaited
        if unreachable := [slot for slot in awaited if not self.observations[slot].reachable]:
            cause = f"no share can grow until {some(unreachable)} has shown what it holds"
            fix = "to go on without, list it in spec.quota.released"
            return Finding(GRANTED, False, "AwaitingClusters", f"{cause}; {fix}")
        unsettled = self._unconfirmed_slots()
        surveying = any(self.ledger.entries[slot].target is None for slot in unsettled)
        if unsettled and (surveying or status.granted_for != self.ledger.basis):
            return Finding(GRANTED, False, "Progressing", f"quota is moving in {some(unsettled)}")
        return Finding(GRANTED, True, "Granted")

    def alarms(self, status: QuotaStatus, before: TenantStatus, now: datetime) -> Iterator[Finding]:
        used = {name: report.used for name, report in self.reports.items()}
        unspent = self.quota.unspent(used)
        if excess := _excess(unspent):
            cause = "nothing is evicted, and no share grows until enough has ended"
            yield Finding(OVER_BUDGET, True, "Overused", f"over by {listed(excess)}; {cause}")
        elif status.possible_excess and any(entry.lent for entry in self.ledger.entries.values()):
            cause = f"shares that were lent out allow up to {listed(status.possible_excess)} more"
            yield Finding(OVER_BUDGET, True, "Lent", cause)

        # The alarm clears at a lower level than it is raised at, so that it does not flap.
        percent = _CLEAR_PERCENT if before.holds(NEAR_LIMIT) else _NEAR_PERCENT
        budget, margin = exceeding(self.quota.hard, {}), 100 - percent
        if near := [name for name in budget if unspent[name] * 100 <= budget[name] * margin]:
            yield Finding(NEAR_LIMIT, True, "NearLimit", f"nearly or wholly used: {some(near)}")
        if status.stale_clusters:
            cause = f"the figures of {some(status.stale_clusters)} are only the last known"
            yield Finding(STALE, True, "ClusterNotReady", cause)
        if stalled := [slot for slot, observed in self.observations.items() if observed.stalled]:
            cause = f"the member's quota controller has not published the quota of {some(stalled)}"
            yield Finding(STALLED, True, "ControllerStalled", cause)
        if uncounted := self._uncounted_resources():
            cause = f"no cluster counts {some(uncounted)}; check the name, or install that resource"
            yield Finding(NOT_COUNTED, True, "UnknownResource", cause)
        if tampered := [
            name
            for name, report in self.reports.items()
            if report.tampered_at and now - report.tampered_at < TAMPERING_SHOWN
        ]:
            cause = f"a quota in {some(tampered)} was changed by somebody else, and is put back"
            yield Finding(TAMPERED, True, "Tampered", cause)

    def _uncounted_resources(self) -> list[str]:
        """The resources that no member knows. A member publishes their limit, but no use."""
        usages = [observed.usage for observed in self.observations.values()]
        limited = {name for usage in usages for name in usage.granted}
        counted = {name for usage in usages for name in usage.used}
        return [name for name in self.quota.hard if name in limited - counted]

    def _unconfirmed_slots(self) -> list[SlotKey]:
        """The slots whose member has yet to confirm the ledger's latest change."""
        awaited = self.ledger.awaited
        return [slot for slot in self.ledger.entries if slot in awaited or self._is_moving(slot)]

    def _is_moving(self, slot: SlotKey) -> bool:
        entry, observed = self.ledger.entries[slot], self.observations[slot]
        is_gone = observed.state == "Deleting" or observed.usage.phase == "Absent"
        if entry.lent or is_gone or not observed.reachable:
            return False
        return bool(entry.draining and entry.counted_at is None) or not observed.enforces(entry)


def _excess(unspent: Amounts) -> Amounts:
    return {name: ZERO - amount for name, amount in unspent.items() if amount < ZERO}
