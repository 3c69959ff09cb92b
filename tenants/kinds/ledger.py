"""The QuotaLedger kind, in which the hub records how a tenant's budget is shared out.

A slot is one namespace on one cluster, and enforces its share with a ResourceQuota. For each slot
the ledger has a target, which is what that quota is to say, and a hold, which is the most that the
slot might still be enforcing or using. A target rises only while all holds fit in the budget. A
hold falls only when the member has confirmed the lower target with a receipt, which its worker
sends in a UsageReport.

A fence is the version of an entry: an epoch and a sequence number. It is written on the quota and
named in the receipt, so that a late write or answer is recognised. A new epoch begins when the
ledger may be an old copy, as after a restore from a backup.
"""

from collections.abc import Collection
from typing import Literal, Self

from federation.model.base import Model, OmitEmpty
from federation.model.quantity import Amounts, highest, total
from federation.model.resource import Column, Kind, Resource

SlotKey = str
"""A slot, as `cluster/namespace`."""


def slot_key(cluster: str, namespace: str) -> SlotKey:
    return f"{cluster}/{namespace}"


def cluster_of(slot: SlotKey) -> str:
    return slot.partition("/")[0]


def namespace_of(slot: SlotKey) -> str:
    return slot.partition("/")[2]


class Fence(Model):
    """A fencing token. A quota carries that of its share, and never goes back to a lower one."""

    epoch: int = 0
    sequence: int = 0

    def __gt__(self, other: Self) -> bool:
        return (self.epoch, self.sequence) > (other.epoch, other.sequence)


class LedgerEntry(Model):
    """The part of the budget that belongs to one slot, which is a namespace on a cluster."""

    schema_name = "Entry"

    fence: Fence
    target: Amounts | None = None
    """What its ResourceQuota is to say. Absent until the member has reported what it says now."""
    draining: OmitEmpty[Amounts] = {}
    """What may still be enforced or used, for each resource where that is above the target."""
    promised: OmitEmpty[Amounts] = {}
    """The higher target that it will get once other slots have given that much up."""
    counted_at: Amounts | None = None
    """The reported use when the member last counted it, if the count was above the target."""
    reserved: OmitEmpty[dict[str, Amounts]] = {}
    """Room for what has yet to be created, by who reserved it."""
    lent: OmitEmpty[bool] = False
    """Its share was reclaimed or released, and does not count against the budget."""
    available: Amounts | None = None
    """How much more the budget could give it. Set while the quota webhook holds a request."""

    @property
    def hold(self) -> Amounts:
        """The most that the slot might be enforcing or using."""
        return highest(self.target or {}, self.draining)

    @property
    def goal(self) -> Amounts:
        """The share that the slot ought to have, which may be above its present target."""
        return highest(self.target or {}, self.promised)

    def is_confirmed_by(self, receipt: "QuotaReceipt | None") -> bool:
        """Whether the receipt says that the member enforces this very version of the entry."""
        return receipt is not None and (receipt.fence, receipt.state) == (self.fence, "Enforced")


class QuotaReceipt(Model):
    """A member's answer to an entry of the QuotaLedger."""

    schema_name = "tenants__kinds__ledger__Receipt"

    fence: Fence
    """The fence of the entry that is answered."""
    state: Literal["Surveyed", "Enforced", "Stalled", "Superseded"]
    """Surveyed: the entry had no target, and this reports the use. Enforced: the member admits no
    more than the target. Stalled: its quota controller does not publish the change. Superseded:
    the quota has a later fence than the entry."""
    found: Fence | None = None
    """The fence that the quota carried, if it was surveyed or is ahead of the ledger."""
    counted: Amounts | None = None
    """What was in use once the quota was in force."""


class LedgerSpec(Model):
    """The shares of one tenant's budget."""

    schema_name = "Books"

    tenant_uid: str
    plan_generation: int = 0
    """The generation of the TenantPlan that it follows."""
    basis: str = ""
    """A digest of the budget and the slots. When it changes, all shares are worked out afresh."""
    fence: Fence
    """The highest fence that any entry was given."""
    awaited: OmitEmpty[list[SlotKey]] = []
    """The slots that have yet to confirm a new epoch. Until they have, no share grows."""
    clusters: dict[str, str] = {}
    """The UID of each cluster."""
    entries: dict[SlotKey, LedgerEntry] = {}

    def in_new_epoch(self, epoch: int) -> Self:
        """Begin a new epoch, as the ledger may be an old copy. Every slot must report afresh."""
        fence = Fence(epoch=epoch)
        entries = {
            slot: LedgerEntry(fence=fence, reserved=entry.reserved)
            for slot, entry in self.entries.items()
        }
        return self.but(fence=fence, entries=entries, awaited=list(entries))

    def restricted_to(self, slots: Collection[SlotKey]) -> Self:
        entries = {slot: entry for slot, entry in self.entries.items() if slot in slots}
        return self.but(entries=entries, awaited=[slot for slot in self.awaited if slot in slots])

    def moving_slots(self) -> int:
        return sum(bool(entry.draining or entry.promised) for entry in self.entries.values())

    def holds(self, *, include_lent: bool = False) -> dict[str, Amounts]:
        """The sum of the holds on each cluster."""
        entries = self.entries.items()
        counted = {slot: entry.hold for slot, entry in entries if include_lent or not entry.lent}
        return by_cluster(counted)


def by_cluster(amounts: dict[SlotKey, Amounts]) -> dict[str, Amounts]:
    grouped: dict[str, list[Amounts]] = {}
    for slot, part in amounts.items():
        grouped.setdefault(cluster_of(slot), []).append(part)
    return {cluster: total(parts) for cluster, parts in grouped.items()}


class QuotaLedger(Resource):
    """The shares of one tenant's budget. It changes only by compare-and-swap."""

    kind = Kind(
        "QuotaLedger",
        "quotaledgers",
        read_only=True,
        columns=(
            Column("Epoch", lambda ledger: ledger.spec.fence.epoch),
            Column("Sequence", lambda ledger: ledger.spec.fence.sequence),
            Column("Slots", lambda ledger: len(ledger.spec.entries)),
            Column("Moving", lambda ledger: ledger.spec.moving_slots()),
        ),
    )

    spec: LedgerSpec

    def restored(self) -> Self:
        return self.but(spec=self.spec.in_new_epoch(self.spec.fence.epoch + 1))
