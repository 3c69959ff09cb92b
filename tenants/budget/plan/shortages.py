"""Explaining, for a Tenant's status, why a controller's objects do not fit a quota. No I/O.

This runs in the hub. An ask is an object that a ResourceQuota has refused to a controller in one
slot, which is a namespace on a cluster. The tenant's ledger has the goal of each slot: the part of
the budget that the hub means to give it. An ask beyond the goal is denied. One within the goal is
on its way, until the slot's quota has room for it.

A stuck slot is one whose quota cannot be changed now, and a `lent` one no longer counts against the
budget.
"""

from dataclasses import dataclass

from federation.errors import some
from federation.model.quantity import ZERO, Amounts, Quantity, exceeding, total
from tenants.budget.plan.extended import extended_among
from tenants.budget.plan.ledger import Observations
from tenants.kinds.ledger import LedgerSpec, SlotKey, cluster_of, namespace_of
from tenants.kinds.quota import Quota
from tenants.kinds.report import QuotaAsk
from tenants.kinds.tenant import Shortage


@dataclass(frozen=True)
class ShortageExplainer:
    quota: Quota
    ledger: LedgerSpec
    observations: Observations
    unspent: Amounts
    """What is neither used nor reserved of the budget. It is negative if that is exceeded."""

    def shortage(self, slot: SlotKey, ask: QuotaAsk) -> Shortage:
        entry, observed = self.ledger.entries[slot], self.observations[slot]
        one_more, granted = total([observed.used, ask.each]), observed.usage.granted
        needed = {name: one_more[name] for name in self.quota.hard if name in ask.each}
        shortage = Shortage(
            cluster=cluster_of(slot),
            namespace=namespace_of(slot),
            owner=ask.owner,
            state="Granted",
            reason="RoomAvailable",
            message="there is room now, and the controller will try again",
        )
        beyond_quota = exceeding({name: one_more[name] for name in ask.each}, granted)
        if unbudgeted := extended_among(beyond_quota) - extended_among(self.quota.hard):
            cause = f"requests.{min(unbudgeted)} is not in the budget"
            return shortage.but(state="Denied", reason="NotInBudget", message=cause)
        if lacking := exceeding(needed, entry.goal):
            short = [name for name in lacking if self.unspent[name] < ask.each[name]]
            resource = [*short, *lacking][0]
            cause = self._obstacle(slot, resource, ask.each[resource])
            reason = "BudgetShort" if short else "ShareLimited"
            return shortage.but(state="Denied", reason=reason, message=cause)
        if exceeding(needed, granted):
            # `counted_at` is set where pods still use quota that their slot is to give up.
            in_use = any(other.counted_at is not None for other in self.ledger.entries.values())
            cause = "it comes as pods end elsewhere" if in_use else "it is being moved here"
            reason = "AwaitingPods" if in_use else "Moving"
            return shortage.but(state="OnItsWay", reason=reason, message=cause)
        return shortage

    def _obstacle(self, slot: SlotKey, resource: str, needed: Quantity) -> str:
        """Why the slot cannot get so much more of a resource.

        `terms` is the cluster's entry in `spec.quota.clusters`. Its `max` caps the cluster's part
        of the budget, and its `extra` is quota that only this cluster has, on top of both. A
        retained namespace is one that the tenant has left, but whose workloads still use quota.
        """
        cluster, budget = cluster_of(slot), self.quota.hard[resource]
        terms = self.quota.terms(cluster)
        extra = terms.extra.get(resource, ZERO)
        if needed > budget + extra:
            return f"it needs {needed} of {resource}, and the whole budget is {budget + extra}"
        if self.unspent[resource] < needed:
            left = max(ZERO, self.unspent[resource])
            cause = f"it needs {needed} of {resource}, and {left} of the budget's {budget} is free"
            stuck = [
                other
                for other, entry in self.ledger.entries.items()
                if not entry.lent and self.observations[other].is_stuck(entry)
            ]
            return f"{cause}; some is held by {some(stuck)}" if stuck else cause
        if not self.quota.is_dynamic:
            return f"its share of {resource} is spent, and the quota's mode is Static"
        if self.observations[slot].state != "Active":
            return "a retained namespace gets no more"
        if not self.quota.weight_of(cluster):
            return f"its cluster has weight 0, and gets no more {resource}"
        if (most := terms.max.get(resource)) is not None:
            neighbours = (other for other in self.observations if cluster_of(other) == cluster)
            used = total(self.observations[other].used for other in neighbours)
            if used.get(resource, ZERO) + needed > most + extra:
                return f"its cluster has a max of {most} for {resource}"
        return f"what is free of {resource} is another slot's min, or has been promised to one"
