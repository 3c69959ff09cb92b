"""The QuotaLedger kind: who holds how much of a tenant's budget."""

from collections.abc import Collection
from typing import Literal, Self

from federation.model.base import Model, OmitEmpty
from federation.model.quantity import Amounts, highest, total
from federation.model.resource import Column, Kind, Resource

Place = str
"""A slot, as `cluster/namespace`."""


def place(cluster: str, namespace: str) -> Place:
    return f"{cluster}/{namespace}"


def cluster_of(where: Place) -> str:
    return where.partition("/")[0]


def namespace_of(where: Place) -> str:
    return where.partition("/")[2]


class Fence(Model):
    """Orders the shares of one slot. A quota carries it, and never goes back to a lower one."""

    epoch: int = 0
    sequence: int = 0

    def __gt__(self, other: Self) -> bool:
        return (self.epoch, self.sequence) > (other.epoch, other.sequence)


class LedgerEntry(Model):
    """One slot's part of the budget."""

    schema_name = "Entry"

    fence: Fence
    target: Amounts | None = None
    """What its quota is to say. Absent until the member has told us what it says now."""
    draining: OmitEmpty[Amounts] = {}
    """The hold, where it is above the target: what may still be enforced or used."""
    promised: OmitEmpty[Amounts] = {}
    """The goal, where it is above the target: what it gets once others have given it up."""
    counted_at: Amounts | None = None
    """What it used when it was last counted, if that left it draining."""
    reserved: OmitEmpty[dict[str, Amounts]] = {}
    """Room for what has yet to be created, by who reserved it."""
    lent: OmitEmpty[bool] = False
    """Its hold was reclaimed or released, and does not count against the budget."""
    available: Amounts | None = None
    """While a direct request waits for this slot: how much more the budget could give it."""

    @property
    def hold(self) -> Amounts:
        """The most that the slot might be enforcing or using."""
        return highest(self.target or {}, self.draining)

    @property
    def goal(self) -> Amounts:
        return highest(self.target or {}, self.promised)

    def is_confirmed_by(self, receipt: "QuotaReceipt | None") -> bool:
        """Whether the receipt says that the member enforces this very version of the entry."""
        return receipt is not None and (receipt.fence, receipt.state) == (self.fence, "Enforced")


class QuotaReceipt(Model):
    """A member worker's answer to an entry."""

    schema_name = "tenants__kinds__ledger__Receipt"

    fence: Fence
    """That of the entry."""
    state: Literal["Surveyed", "Enforced", "Stalled", "Superseded"]
    """Enforced once the member admits no more than the target."""
    found: Fence | None = None
    """The fence that the quota carried, if it was surveyed or is ahead of the ledger."""
    counted: Amounts | None = None
    """What was in use once the quota was in force."""


class LedgerSpec(Model):
    """The ledger's content."""

    schema_name = "Books"

    tenant_uid: str
    plan_generation: int = 0
    """The generation of the TenantPlan that it follows."""
    basis: str = ""
    """A digest of the budget and the slots. When it changes, all shares are worked out afresh."""
    fence: Fence
    """The highest that was given out."""
    awaited: OmitEmpty[list[Place]] = []
    """The slots that have yet to confirm a new epoch. Until they have, no share grows."""
    clusters: dict[str, str] = {}
    """The UID of each cluster."""
    entries: dict[Place, LedgerEntry] = {}

    def doubted(self, epoch: int) -> Self:
        """A new epoch, for books that may be an old copy: every hold is to be surveyed afresh."""
        fence = Fence(epoch=epoch)
        entries = {
            at: LedgerEntry(fence=fence, reserved=it.reserved) for at, it in self.entries.items()
        }
        return self.but(fence=fence, entries=entries, awaited=list(entries))

    def restricted_to(self, places: Collection[Place]) -> Self:
        entries = {where: entry for where, entry in self.entries.items() if where in places}
        return self.but(entries=entries, awaited=[at for at in self.awaited if at in places])

    def moving_slots(self) -> int:
        return sum(bool(entry.draining or entry.promised) for entry in self.entries.values())

    def holds(self, *, lent_too: bool = False) -> dict[str, Amounts]:
        """By cluster."""
        return by_cluster(
            {at: it.hold for at, it in self.entries.items() if lent_too or not it.lent}
        )


def by_cluster(amounts: dict[Place, Amounts]) -> dict[str, Amounts]:
    grouped: dict[str, list[Amounts]] = {}
    for where, each in amounts.items():
        grouped.setdefault(cluster_of(where), []).append(each)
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
        return self.but(spec=self.spec.doubted(self.spec.fence.epoch + 1))
