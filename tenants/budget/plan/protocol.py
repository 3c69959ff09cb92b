"""Bringing one namespace's ResourceQuota to its ledger entry, without admitting too much.

Whenever `spec.hard` changes, Kubernetes recounts from a cache that lags, and forgets the charges
for whatever is being created at that moment. So while a busy namespace's quota changes, a second,
interim quota keeps the true count:

1. Create the interim quota, with the lesser of the old and the new limits.
2. Copy the count to it.
3. Change the main quota, which Kubernetes recounts.
4. Copy the count back, and delete the interim quota.

A crash at any step leaves the lesser of the two shares, and the next pass goes on from there.
An idle namespace has no charges to forget, so its quota is changed in place.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from federation.errors import TenantryError
from federation.model.quantity import ZERO, Amounts, Quantity, exceeding, highest, total
from tenants.kinds.ledger import Fence, LedgerEntry, QuotaReceipt

RECOUNT = "tenantry.io/recount"
"""A resource that limits nothing. Changing its amount makes the quota controller count again."""

IDLE = 1.0
"""A namespace is idle when nothing has been admitted in it for this many seconds."""
SETTLE = 0.02
"""How long admission takes to see a quota change, and to charge one request to both quotas."""
STALL = 5.0
"""A quota controller that has not published a change after this long is reported as stalled."""
_MAX_ATTEMPTS = 50


class InterimRefused(TenantryError):
    """The member allows no second ResourceQuota in the namespace."""


@dataclass(frozen=True)
class Terms:
    """All that we write on a quota."""

    fence: Fence
    hard: Amounts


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
    is_interim: bool = False
    uid: str = ""

    @property
    def is_published(self) -> bool:
        return self.hard == self.published

    @property
    def is_tampered(self) -> bool:
        return not self.terms.hard.items() <= self.hard.items()

    def has_limits(self, limits: Amounts | None) -> bool:
        return self.terms.hard == limits and not self.is_tampered


class Quotas(NamedTuple):
    """Our quotas in one namespace."""

    main: Live | None = None
    interim: Live | None = None


@dataclass(frozen=True)
class Ages:
    """In seconds."""

    of_spec: float
    """Since a quota's spec, or the published copy of it, last changed."""
    of_admission: float
    """Since something was last admitted."""


class QuotaClient(Protocol):
    """One namespace's quotas. A write may fail, or arrive late."""

    def cached(self) -> Quotas:
        """As a watch last showed them."""

    async def fetch(self) -> Quotas:
        """As they are now."""

    def ages(self) -> Ages: ...

    async def sleep(self, seconds: float) -> None: ...

    async def create(self, terms: Terms, *, interim: bool = False) -> Live | None:
        """None if it exists already. May raise `InterimRefused`."""

    async def update(self, live: Live, terms: Terms) -> Live | None:
        """Replace exactly that version. None if it is no longer the current one."""

    async def update_used(self, live: Live, used: Amounts) -> Live | None:
        """Replace these amounts in the `status.used` of exactly that version."""

    async def delete(self, live: Live) -> None: ...

    async def next_version(self, live: Live, seconds: float) -> Live | None:
        """None if there is none in time."""

    async def count(self, resources: Collection[str]) -> Amounts:
        """The use of those resources that we can count ourselves, from uncached lists."""


def is_in_force(entry: LedgerEntry, quotas: Quotas) -> bool:
    main = quotas.main
    if main is None or quotas.interim or main.terms.fence != entry.fence:
        return False
    return main.has_limits(entry.target) and main.is_published and main.labelled


async def enforce(client: QuotaClient, entry: LedgerEntry) -> QuotaReceipt | float:
    """Take the next step. Returns what there is to report, or the seconds until it is due again."""
    main, interim = quotas = client.cached()
    found = max((quota.terms.fence for quota in quotas if quota), default=None)
    if entry.target is None:
        raise ValueError("an entry without a target is to be surveyed, not enforced")
    if found and found > entry.fence:
        return QuotaReceipt(fence=entry.fence, state="Superseded", found=found)
    terms = Terms(entry.fence, entry.target)
    if main is None:
        await client.create(terms)
        return STALL
    if not main.is_published:
        return await _await_controller(client, entry, main)
    if interim and (interim.terms.fence != entry.fence or main.has_limits(entry.target)):
        await _remove_interim(client, entry.fence, main, interim)
    elif interim and not interim.is_published:
        return await _await_controller(client, entry, interim)
    elif interim:
        await _change_under_interim(client, terms, main, interim)
    elif not main.has_limits(entry.target):
        if changed := await _change(client, terms, main):
            return _receipt(entry, changed.used)
    elif is_in_force(entry, quotas):
        return _receipt(entry, highest(main.used, await client.count(entry.draining)))
    else:
        await client.update(main, terms)
    return 0


async def survey(
    client: QuotaClient, entry: LedgerEntry, resources: Collection[str]
) -> QuotaReceipt:
    """What a namespace holds, for a ledger that does not know yet."""
    found = max((quota.terms.fence for quota in client.cached() if quota), default=None)
    counted = await client.count(resources)
    return QuotaReceipt(fence=entry.fence, state="Surveyed", found=found, counted=counted)


async def correct_count(client: QuotaClient) -> None:
    """Have an idle namespace recounted if its quota's count is wrong.

    Kubernetes keeps the charge for a create that failed until its next recount, minutes later.
    """
    if (main := client.cached().main) is None:
        return
    listed = await client.count(main.terms.hard)
    if any(main.used.get(name, amount) != amount for name, amount in listed.items()):
        await _change_in_place(client, _recounting(main), main)


def _receipt(entry: LedgerEntry, used: Amounts) -> QuotaReceipt:
    counted = {name: used.get(name, ZERO) for name in entry.draining}
    return QuotaReceipt(fence=entry.fence, state="Enforced", counted=counted or None)


async def _change(client: QuotaClient, terms: Terms, main: Live) -> Live | None:
    """Returns the new quota if it is in force, and Kubernetes has just counted all that is used."""
    # A quota that counts quotas is recounted when the interim one is deleted, so that is no help.
    counts_quotas = any(name.endswith("resourcequotas") for name in terms.hard)
    if client.ages().of_admission >= IDLE or counts_quotas:
        return await _change_in_place(client, terms, main)
    lesser = {name: min(it, main.published.get(name, it)) for name, it in terms.hard.items()}
    try:
        created = await client.create(Terms(terms.fence, lesser), interim=True)
    except InterimRefused:
        return await _change_in_place(client, terms, main)
    if created and (versions := await _until_published(client, created)):
        await _change_under_interim(client, terms, main, versions[-1])
    return None


async def _change_under_interim(
    client: QuotaClient, terms: Terms, main: Live, interim: Live
) -> None:
    if (copied := await _copy_count(client, source=main, target=interim)) is None:
        return
    main, interim = copied
    changed = await client.update(main, terms)
    if changed and (versions := await _until_published(client, changed)):
        await _remove_interim(client, terms.fence, versions[-1], interim)


async def _remove_interim(client: QuotaClient, fence: Fence, main: Live, interim: Live) -> None:
    if main.terms.fence != fence:
        # Whoever made the interim quota may be about to change the main one. This stops them.
        await client.update(main, replace(main.terms, fence=fence))
    elif await _copy_count(client, source=interim, target=main):
        await client.delete(interim)


async def _copy_count(client: QuotaClient, source: Live, target: Live) -> tuple[Live, Live] | None:
    """Raise the target's count to the source's. None if somebody else has changed either quota.

    Admission charges one quota after the other, so their counts are compared during a pause in
    admissions. Where there is never one, pods end all the time, and each end makes Kubernetes
    recount anyway.
    """
    has_waited_for_a_recount = False
    for attempts_left in reversed(range(_MAX_ATTEMPTS)):
        await client.sleep(SETTLE)
        earlier = source, target
        current = {quota.uid: quota for quota in await client.fetch() if quota}
        if not all(_is_same_quota(quota, current.get(quota.uid)) for quota in earlier):
            return None
        source, target = current[source.uid], current[target.uid]
        if attempts_left and (source, target) != earlier:
            continue
        higher = {name: it for name, it in source.used.items() if it > target.used.get(name, it)}
        if higher and attempts_left and not has_waited_for_a_recount:
            # After a deletion the two are recounted in turn, and the higher count is the old one.
            has_waited_for_a_recount = True
            await client.sleep(2 * SETTLE)
        elif raised := await client.update_used(target, higher) if higher else target:
            return source, raised
    return None


def _is_same_quota(earlier: Live, current: Live | None) -> bool:
    return current is not None and (current.terms, current.hard) == (earlier.terms, earlier.hard)


async def _change_in_place(client: QuotaClient, terms: Terms, main: Live) -> Live | None:
    """If the namespace turns out not to be idle, what Kubernetes forgot is charged again."""
    changed = await client.update(main, terms)
    if changed is None or not (versions := await _until_published(client, changed)):
        return None
    current = versions[-1]
    charged = highest(*(version.used for version in versions))
    if dropped := exceeding(charged, current.used).keys() & current.used.keys():
        # Without an admission, a drop is a deletion, a create that failed, or a cache far behind.
        has_admitted = any(charged[name] > main.used.get(name, ZERO) for name in dropped)
        true = charged if has_admitted else await client.count(dropped)
        higher = exceeding({name: true.get(name, ZERO) for name in dropped}, current.used)
        if higher:
            await _charge(
                client, current, {name: it - current.used[name] for name, it in higher.items()}
            )
            return None
    return current if current.terms == terms else None


async def _charge(client: QuotaClient, main: Live, amounts: Amounts) -> None:
    for _ in range(_MAX_ATTEMPTS):
        if await client.update_used(main, total([main.used, amounts])):
            return
        if (current := (await client.fetch()).main) is None:
            return
        main = current


async def _until_published(client: QuotaClient, live: Live) -> list[Live]:
    """Every version up to the one that is published, or none if the controller does not answer."""
    versions = [live]
    while not versions[-1].is_published:
        left = STALL - client.ages().of_spec
        if left <= 0 or (later := await client.next_version(versions[-1], left)) is None:
            return []
        versions.append(later)
    return versions


async def _await_controller(
    client: QuotaClient, entry: LedgerEntry, live: Live
) -> QuotaReceipt | float:
    if (delay := STALL - client.ages().of_spec) > 0:
        return delay
    if live.published and RECOUNT not in live.hard:
        # It may be well, and not have heard of this: it does not watch for edits of the status.
        await client.update(live, _recounting(live))
        return STALL
    return QuotaReceipt(fence=entry.fence, state="Stalled")


def _recounting(live: Live) -> Terms:
    return replace(live.terms, hard=live.terms.hard | {RECOUNT: Quantity(live.version * 1000)})
