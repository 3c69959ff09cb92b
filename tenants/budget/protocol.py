"""Bringing one member quota to its ledger entry, without letting it admit too much.

Whenever `spec.hard` changes, Kubernetes recounts from a cache that lags, and forgets the charges of
whatever is being created at that moment. So a quota is changed only while it is closed: set to 0,
with everything that it admitted landed, and the controller seen to count all of that.
"""

from dataclasses import dataclass, field, replace
from typing import Protocol

from federation.model.quantity import ZERO, Amounts, Quantity, exceeding, highest
from tenants.kinds.ledger import Entry, Fence, Receipt

RECOUNT = "tenantry.io/recount"
"""A resource that limits nothing. Changing its amount makes the quota controller count again."""

QUIET = 0.5
"""Closing refuses even what would fit, so it waits for this long a pause in admissions."""
PATIENCE = 2.0
"""But not for longer than this."""
LANDING = 0.5
"""What was charged and has not appeared after this long has failed, or was deleted again."""
CATCHING_UP = 3.0
STALL = 5.0
_RECOUNT_INTERVAL = 0.05


@dataclass(frozen=True)
class Terms:
    """All that we write on a quota."""

    fence: Fence
    hard: Amounts
    closed: bool = False
    counted: Amounts | None = None
    """The use that was measured just before it was opened."""


@dataclass(frozen=True)
class Live:
    """One version of a quota."""

    version: int
    terms: Terms
    hard: Amounts
    """Its spec, which somebody may have changed from our terms."""
    published: Amounts = field(default_factory=dict)
    """What admission enforces."""
    used: Amounts = field(default_factory=dict)
    labelled: bool = True

    @property
    def is_published(self) -> bool:
        return self.hard == self.published

    @property
    def is_tampered(self) -> bool:
        return not self.terms.hard.items() <= self.hard.items()

    @property
    def is_closed(self) -> bool:
        return self.terms.closed and not self.is_tampered


@dataclass(frozen=True)
class Ages:
    """In seconds."""

    of_spec: float
    """Since the spec, or the published copy of it, last changed."""
    of_use: float
    of_wish: float
    """Since it was first found to need a change."""


class Door(Protocol):
    """One namespace's quota. Reads may be out of date, and a write may fail or be answered late."""

    def entry(self) -> Entry: ...

    def read(self) -> Live | None: ...

    def ages(self) -> Ages: ...

    def clock(self) -> float: ...

    async def write(self, over: Live | None, terms: Terms) -> Live | None:
        """Create it, or replace exactly that version. None if that is no longer the current one."""

    async def after(self, live: Live, seconds: float) -> Live | None:
        """The next version, or None if none comes in time."""

    async def count(self) -> Amounts:
        """The use of the resources that we can count ourselves, from uncached lists."""


def enforced(entry: Entry, live: Live | None) -> Receipt | None:
    """The receipt, if the quota is all that the entry asks for."""
    if live is None or live.terms.fence != entry.fence or not _suffices(entry, live):
        return None
    receipt = Receipt(fence=entry.fence, state="Enforced", counted=live.terms.counted)
    return receipt if live.is_published and live.labelled else None


async def enforce(door: Door) -> Receipt | float:
    """Take the next step. Returns what there is to report, or the seconds until it is due again."""
    entry, live = door.entry(), door.read()
    if entry.target is None:
        found = live.terms.fence if live else None
        return Receipt(fence=entry.fence, state="Surveyed", found=found, counted=await door.count())
    if live is None:
        await door.write(None, Terms(entry.fence, entry.target))
        return STALL
    if live.terms.fence > entry.fence:
        return Receipt(fence=entry.fence, state="Superseded", found=live.terms.fence)
    if live.is_closed:
        return await _reopen(door, live, charged=None)
    if not live.is_published:
        return await _await_controller(door, entry, live)
    if receipt := enforced(entry, live):
        return receipt
    if _suffices(entry, live):
        await door.write(live, replace(live.terms, fence=entry.fence))
        return _RECOUNT_INTERVAL
    if delay := _courtesy(entry.target, live, door.ages()):
        return delay
    nothing = dict.fromkeys((live.terms.hard.keys() - {RECOUNT}) | entry.target.keys(), ZERO)
    closed = await door.write(live, Terms(entry.fence, nothing, closed=True))
    return await _reopen(door, closed, charged=live.used) if closed else 0


def _suffices(entry: Entry, live: Live) -> bool:
    terms = live.terms
    # A count proves something only if the quota has stayed as it was under this very fence.
    is_counted = terms.counted is not None and terms.fence == entry.fence
    is_open = not (terms.closed or live.is_tampered)
    return is_open and terms.hard == entry.target and (is_counted or not entry.draining)


def _courtesy(target: Amounts, live: Live, ages: Ages) -> float:
    """How long to hold off, for the sake of those whom the quota would still admit."""
    is_full = any(
        ZERO < live.used.get(name, ZERO) >= live.hard.get(name, ZERO)
        for name in exceeding(target, live.hard)
    )
    if is_full or live.is_tampered:
        return 0
    return max(0, min(QUIET - ages.of_use, PATIENCE - ages.of_wish))


async def _await_controller(door: Door, entry: Entry, live: Live) -> Receipt | float:
    if (delay := STALL - door.ages().of_spec) > 0:
        return delay
    if live.published and RECOUNT not in live.hard:
        # It may be well, and not have heard of this: it does not watch for edits of the status.
        await door.write(live, _recounting(live))
        return STALL
    return Receipt(fence=entry.fence, state="Stalled")


async def _reopen(door: Door, live: Live, charged: Amounts | None) -> Receipt | float:
    """`charged` is the most that it was seen to have admitted, if we watched it being closed."""
    closed_at = None
    while True:
        while live.is_closed and not live.is_published:
            charged = None if charged is None else highest(charged, live.used)
            if (later := await door.after(live, STALL)) is None:
                return await _give_up(door, live)
            live = later
        if not live.is_closed:
            return 0
        closed_at = closed_at or door.clock()
        waited = door.clock() - closed_at
        listed = await door.count()
        counted = highest(listed, live.used)
        has_landed = waited > LANDING or (charged is not None and not exceeding(charged, counted))
        entry = door.entry()
        if entry.target is None or live.terms.fence > entry.fence:
            return 0
        if has_landed and (waited > CATCHING_UP or not exceeding(listed, live.used)):
            kept = {name: counted.get(name, ZERO) for name in entry.target}
            if await door.write(live, Terms(entry.fence, entry.target, counted=kept)):
                return STALL
        elif later := await door.after(live, _RECOUNT_INTERVAL) or await door.write(
            live, _recounting(live)
        ):
            live = later
            continue
        if (later := await door.after(live, STALL)) is None:
            return 0
        live = later


async def _give_up(door: Door, live: Live) -> Receipt | float:
    """Do not leave it closed: the controller might come back while the hub is away."""
    entry = door.entry()
    if entry.target is None or live.terms.fence > entry.fence:
        return 0
    before = {name: live.published[name] for name in live.terms.hard.keys() & live.published.keys()}
    hard = before if exceeding(before, {}).keys() - {RECOUNT} else entry.target
    await door.write(live, _recounting(replace(live, terms=Terms(entry.fence, hard))))
    return Receipt(fence=entry.fence, state="Stalled")


def _recounting(live: Live) -> Terms:
    return replace(live.terms, hard=live.terms.hard | {RECOUNT: Quantity(live.version * 1000)})
