"""What the quota webhook remembers of one slot, a namespace on one cluster, and what fits there.

The webhook, which runs in the hub or in a member's pull agent, holds (delays) a request that does
not fit the slot's ResourceQuota, while the hub moves more of the tenant's budget there. Kubernetes
charges a request, by adding it to the quota's `status.used`, only after the webhook has let it
through. Times are those of `time.monotonic`.
"""

import asyncio
from collections import deque
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from federation.model.quantity import ZERO, Amounts, exceeding, listed, lowest, total
from tenants.budget.plan.protocol import IDLE_SECONDS
from tenants.budget.plan.resources import increase, only
from tenants.kinds.ledger import LedgerEntry
from tenants.kinds.quota import Quota
from tenants.kinds.quota_request import SlotRequest

CHARGE_SECONDS = 1.0
"""A request that was let through and is not in the use after this long has failed, or is gone."""


class Answer(NamedTuple):
    result: Literal["unlimited", "fits", "moved", "short", "timeout"]
    """The label of the webhook's metric. The request is allowed whatever this says.

    `unlimited`: no quota applies, or it is a dry run. `fits`: it fitted at once. `moved`: it was
    held, and then fitted. `short`: the budget cannot cover it. `timeout`: the webhook gave up.
    """
    warning: str | None = None


@dataclass(eq=False)
class HeldRequest:
    size: Amounts
    since: float
    answer: asyncio.Future[Answer]
    fits_since: float | None = None


class SlotLimits(NamedTuple):
    quota: Quota
    """The tenant's whole budget."""
    entry: LedgerEntry
    """The hub's record of this slot's part of the budget."""
    hard: Amounts
    """The limits that the slot can count on now."""
    is_changing: bool
    """The ResourceQuota does not match `entry` yet."""

    def lacking(self, used: Amounts, size: Amounts) -> Amounts:
        """The parts of a request that do not fit."""
        return {
            name: amount
            for name, amount in only(size, self.hard).items()
            if used.get(name, ZERO) + amount > self.hard[name]
        }

    def shortage(self, size: Amounts) -> Answer | None:
        """The answer to a request, if the hub says that the budget cannot cover it."""
        available, budget = self.entry.available or {}, self.quota.hard
        if not (lacking := dict(sorted(exceeding(only(size, available), available).items()))):
            return None
        free = ", ".join(f"{available[name]} of {budget.get(name, ZERO)}" for name in lacking)
        bounds = ", within the clusters' min and max" if self.quota.clusters else ""
        figures = f"this needs {listed(lacking)}, and {free} is free for this namespace{bounds}"
        return Answer("short", f"not enough of the tenant's budget: {figures}")


@dataclass
class SlotState:
    """A slot in which a request is held, or has just been let through."""

    tenant: str
    used: Amounts
    held: list[HeldRequest] = field(default_factory=list)
    uncharged: deque[tuple[float, Amounts]] = field(default_factory=deque)
    """When each request was let through, and how much of it the quota's use does not show yet."""
    admitted_at: float = float("-inf")
    request: SlotRequest | None = None
    """The slot's part of this server's QuotaRequest."""

    def note_use(self, used: Amounts) -> None:
        """Take a rise in the quota's use as the charge for the oldest uncharged requests."""
        rise, self.used = increase(self.used, used), used
        for _, size in self.uncharged if rise else ():
            for name, part in lowest(size, rise).items():
                size[name] -= part
                rise[name] -= part

    def expected_use(self, now: float) -> Amounts:
        """The quota's use, plus what is about to be charged."""
        while self.uncharged and (
            now - self.uncharged[0][0] > CHARGE_SECONDS or not exceeding(self.uncharged[0][1], {})
        ):
            self.uncharged.popleft()
        return total([self.used, *(size for _, size in self.uncharged)])

    def must_stay_idle(self, limits: SlotLimits, now: float) -> bool:
        """Whether even a request that fits must wait for a change of the quota to finish.

        A namespace is idle when nothing has been admitted in it for `IDLE_SECONDS`. The controller
        that writes the ResourceQuotas edits an idle namespace's quota in place. Kubernetes then
        recounts the use, and could lose the charge for a request that is admitted at that moment.
        As a margin, the webhook takes the namespace for idle after only half of that time.
        """
        return limits.is_changing and now - self.admitted_at > IDLE_SECONDS / 2
