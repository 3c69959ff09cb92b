"""How a tenant stands with its budget: the quota part of its status, and the alarms. No I/O."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from federation.errors import some
from federation.model.conditions import Finding
from federation.model.quantity import ZERO, Amounts, exceeding, listed, total
from tenants.budget.plan.extended import extended_among
from tenants.budget.plan.ledger import SlotObservation, tied_up
from tenants.kinds.ledger import (
    LedgerEntry,
    LedgerSpec,
    Place,
    by_cluster,
    cluster_of,
    namespace_of,
)
from tenants.kinds.quota import Quota
from tenants.kinds.report import QuotaAsk, UsageReportStatus
from tenants.kinds.tenant import QuotaStatus, Shortage, TenantStatus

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
    TAMPERED: None,  # The worker has recorded each case, with what it found.
    STALLED: "quota-stalled",
    NOT_COUNTED: None,
}
"""Conditions that are present only while they hold, and the action of each one's audit record."""

TAMPERING_SHOWN = timedelta(minutes=10)
_NEAR_PERCENT, _CLEAR_PERCENT = 90, 85
_MAX_SHORTAGES = 10


@dataclass(frozen=True)
class Standing:
    quota: Quota
    books: LedgerSpec
    sights: Mapping[Place, SlotObservation]
    reports: Mapping[str, UsageReportStatus]

    def status(self, before: QuotaStatus | None) -> QuotaStatus:
        quota, books = self.quota, self.books
        used = total(report.used for report in self.reports.values())
        unspent = quota.unspent(by_cluster(tied_up(books, self.sights)))
        shortages = [
            self._shortage(where, ask, unspent)
            for where, sight in self.sights.items()
            if where in books.entries and sight.reachable
            for ask in sight.usage.asks
        ]
        earlier = before.granted_for if before else ""
        return QuotaStatus(
            hard=quota.hard,
            used={
                resource: used.get(resource, ZERO)
                for resource in quota.hard
                if resource not in self._uncounted()
            },
            available={name: max(ZERO, amount) for name, amount in unspent.items()},
            shortages=shortages[:_MAX_SHORTAGES],
            possible_excess=_excess(quota.unspent(books.holds(lent_too=True))),
            granted_for=earlier if self._unsettled() else books.basis,
            stale_clusters=[name for name, report in self.reports.items() if report.stale],
        )

    def granted(self, status: QuotaStatus) -> Finding:
        """Once the shares of a budget are in force, their following demand is no news."""
        if silent := [at for at in self.books.awaited if not self.sights[at].reachable]:
            return Finding(
                GRANTED,
                False,
                "AwaitingClusters",
                f"no share can grow until {some(silent)} has shown what it holds; "
                "to go on without, list it in spec.quota.released",
            )
        unsettled = self._unsettled()
        surveying = any(self.books.entries[where].target is None for where in unsettled)
        if unsettled and (surveying or status.granted_for != self.books.basis):
            return Finding(GRANTED, False, "Progressing", f"quota is moving in {some(unsettled)}")
        return Finding(GRANTED, True, "Granted")

    def alarms(self, status: QuotaStatus, before: TenantStatus, now: datetime) -> Iterator[Finding]:
        used = {name: report.used for name, report in self.reports.items()}
        unspent = self.quota.unspent(used)
        if excess := _excess(unspent):
            cause = "nothing is evicted, and no share grows until enough has ended"
            yield Finding(OVER_BUDGET, True, "Overused", f"over by {listed(excess)}; {cause}")
        elif status.possible_excess and any(each.lent for each in self.books.entries.values()):
            cause = f"shares that were lent out allow up to {listed(status.possible_excess)} more"
            yield Finding(OVER_BUDGET, True, "Lent", cause)

        percent = _CLEAR_PERCENT if before.holds(NEAR_LIMIT) else _NEAR_PERCENT
        budget = exceeding(self.quota.hard, {})
        if near := [
            name for name, it in budget.items() if unspent[name] * 100 <= it * (100 - percent)
        ]:
            yield Finding(NEAR_LIMIT, True, "NearLimit", f"nearly or wholly used: {some(near)}")
        if status.stale_clusters:
            cause = f"the figures of {some(status.stale_clusters)} are only the last known"
            yield Finding(STALE, True, "ClusterNotReady", cause)
        if stalled := [where for where, sight in self.sights.items() if sight.stalled]:
            cause = f"the member's quota controller has not published the quota of {some(stalled)}"
            yield Finding(STALLED, True, "ControllerStalled", cause)
        if uncounted := self._uncounted():
            cause = f"no cluster counts {some(uncounted)}; check the name, or install that resource"
            yield Finding(NOT_COUNTED, True, "UnknownResource", cause)
        if tampered := [
            name
            for name, report in self.reports.items()
            if report.tampered_at and now - report.tampered_at < TAMPERING_SHOWN
        ]:
            cause = f"a quota in {some(tampered)} was changed by somebody else, and is put back"
            yield Finding(TAMPERED, True, "Tampered", cause)

    def _uncounted(self) -> list[str]:
        """A member publishes the limit for a resource that it does not know, but no use."""
        usages = [sight.usage for sight in self.sights.values()]
        return [
            name
            for name in self.quota.hard
            if any(name in it.granted for it in usages)
            and not any(name in it.used for it in usages)
        ]

    def _unsettled(self) -> list[Place]:
        def is_moving(entry: LedgerEntry, sight: SlotObservation) -> bool:
            awaits_count = bool(entry.draining) and entry.counted_at is None
            is_there = (
                sight.reachable and sight.state != "Deleting" and sight.usage.phase != "Absent"
            )
            return is_there and not entry.lent and (awaits_count or not sight.enforces(entry))

        entries = self.books.entries.items()
        return [
            at for at, it in entries if at in self.books.awaited or is_moving(it, self.sights[at])
        ]

    def _shortage(self, where: Place, ask: QuotaAsk, unspent: Amounts) -> Shortage:
        entry, sight = self.books.entries[where], self.sights[where]
        one_more = total([sight.used, ask.each])
        needed = {name: one_more[name] for name in self.quota.hard if name in ask.each}
        shortage = Shortage(
            cluster=cluster_of(where),
            namespace=namespace_of(where),
            owner=ask.owner,
            state="Granted",
            message="there is room now, and the controller will try again",
        )
        beyond_quota = exceeding({name: one_more[name] for name in ask.each}, sight.usage.granted)
        if unbudgeted := extended_among(beyond_quota) - extended_among(self.quota.hard):
            cause = f"requests.{min(unbudgeted)} is not in the budget"
            return shortage.but(state="Denied", reason="NotInBudget", message=cause)
        if lacking := exceeding(needed, entry.goal):
            short = [name for name in lacking if unspent[name] < ask.each[name]]
            cause = self._obstacle(where, [*short, *lacking][0], ask, unspent)
            reason = "BudgetShort" if short else "ShareLimited"
            return shortage.but(state="Denied", reason=reason, message=cause)
        if exceeding(needed, sight.usage.granted):
            in_use = any(each.counted_at is not None for each in self.books.entries.values())
            cause = "it comes as pods end elsewhere" if in_use else "it is being moved here"
            return shortage.but(state="OnItsWay", message=cause)
        return shortage

    def _obstacle(self, where: Place, resource: str, ask: QuotaAsk, unspent: Amounts) -> str:
        terms, budget = self.quota.terms(cluster_of(where)), self.quota.hard[resource]
        if ask.each[resource] > budget + terms.extra.get(resource, ZERO):
            return f"it needs {ask.each[resource]} of {resource}, and the whole budget is {budget}"
        if unspent[resource] < ask.each[resource]:
            left, entries = max(ZERO, unspent[resource]), self.books.entries.items()
            need = ask.each[resource]
            cause = f"the budget is spent: {left} of {resource} is left, and it needs {need}"
            stuck = [at for at, it in entries if not it.lent and self.sights[at].is_stuck(it)]
            return f"{cause}; some is held by {some(stuck)}" if stuck else cause
        if not self.quota.is_dynamic:
            return f"its share of {resource} is spent, and the quota's mode is Static"
        if self.sights[where].state != "Active":
            return "a retained namespace gets no more"
        if not self.quota.weight_of(cluster_of(where)):
            return f"its cluster has weight 0, and gets no more {resource}"
        if (most := terms.max.get(resource)) is not None:
            here = total(
                it.used for at, it in self.sights.items() if cluster_of(at) == cluster_of(where)
            )
            if here.get(resource, ZERO) + ask.each[resource] > most + terms.extra.get(
                resource, ZERO
            ):
                return f"its cluster has a max of {most} for {resource}"
        return f"what is free of {resource} is another slot's min, or has been promised to one"


def _excess(unspent: Amounts) -> Amounts:
    return {name: ZERO - amount for name, amount in unspent.items() if amount < ZERO}
