"""Changing one namespace's ResourceQuota to a new share, without ever admitting too much.

A share is a namespace's part of a tenant's budget. The hub's ledger of shares gives each namespace
an entry: a target for its quota, and a fence, which is a fencing token that rises with each change.
`enforce` takes one step toward the entry, and the member's worker calls it until it returns a
receipt, which tells the hub the outcome. The receipt also counts the entry's `draining` resources,
those whose limit or use may still be above the target. The fence is written on the quota, and every
write is a compare-and-swap, so a worker with an old entry can undo nothing. All I/O goes through a
`QuotaClient`, so the tests can run this code against a simulated member.

Simply editing `spec.hard` is not safe. Whenever it changes, Kubernetes recounts the use from a
cache that lags, and forgets the charges for whatever is being created at that moment. A burst of
creates could then exceed the limit. So while a busy namespace's quota changes, a second, interim
quota keeps the true count, since admission enforces both:

1. Create the interim quota, with the lesser of the old and the new limits.
2. Copy the main quota's count to it.
3. Change the main quota, which Kubernetes then recounts.
4. Copy the count back, and delete the interim quota.

A crash at any step leaves the lesser of the two shares in force, and the next call goes on from
there. An idle namespace has no charges to forget, so its quota is changed in place.

A quota is called published once Kubernetes' quota controller has copied its `spec.hard` to
`status.hard`. Admission enforces only that copy.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from federation.errors import TenantryError
from federation.model.quantity import ZERO, Amounts, Quantity, exceeding, highest, lowest, total
from tenants.budget.plan.resources import increase, only
from tenants.kinds.ledger import Fence, LedgerEntry, QuotaReceipt

RECOUNT = "tenantry.io/recount"
"""A resource that limits nothing. Changing its amount makes the quota controller count again."""

IDLE_SECONDS = 1.0
"""A namespace is idle when nothing has been admitted in it for this many seconds."""
SETTLE_SECONDS = 0.02
"""How long admission takes to see a quota change, and to charge one request to both quotas."""
STALL_SECONDS = 5.0
"""A quota controller that has not published a change after this long is reported as stalled."""
_MAX_ATTEMPTS = 50


class InterimRefused(TenantryError):
    """The member allows no second ResourceQuota in the namespace."""


@dataclass(frozen=True)
class QuotaTerms:
    """What we write on a quota. A copy is kept in an annotation, so that edits can be noticed."""

    fence: Fence
    hard: Amounts


@dataclass(frozen=True)
class LiveQuota:
    """One version of a ResourceQuota, as it was read from the member."""

    version: int
    terms: QuotaTerms
    hard: Amounts
    """Its `spec.hard`, which differs from `terms` if somebody else has edited it."""
    published: Amounts = field(default_factory=dict)
    """Its `status.hard`, which is what admission enforces."""
    used: Amounts = field(default_factory=dict)
    labelled: bool = True
    """It has the labels that mark it as this tenant's."""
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

    main: LiveQuota | None = None
    interim: LiveQuota | None = None


@dataclass(frozen=True)
class QuotaAges:
    """How many seconds have passed since the last activity in a namespace."""

    of_spec: float
    """Since a quota's spec, or the published copy of it, last changed."""
    of_admission: float
    """Since something was last admitted."""


class QuotaClient(Protocol):
    """Reads and writes one namespace's quotas. A write may fail, or take effect late."""

    def cached(self) -> Quotas:
        """The quotas as the watch last showed them."""

    async def fetch(self) -> Quotas:
        """The quotas as the API server has them now."""

    def ages(self) -> QuotaAges: ...

    async def sleep(self, seconds: float) -> None: ...

    async def create(self, terms: QuotaTerms, *, interim: bool = False) -> LiveQuota | None:
        """Returns None if the quota exists already. May raise `InterimRefused`."""

    async def update(self, live: LiveQuota, terms: QuotaTerms) -> LiveQuota | None:
        """Replace exactly that version. Returns None if it is no longer the current one."""

    async def update_used(self, live: LiveQuota, used: Amounts) -> LiveQuota | None:
        """Replace these amounts in the `status.used` of exactly that version."""

    async def delete(self, live: LiveQuota) -> None: ...

    async def next_version(self, live: LiveQuota, seconds: float) -> LiveQuota | None:
        """Wait for a later version of this quota. Returns None if none comes in time."""

    async def count(self, resources: Collection[str]) -> Amounts:
        """The use of those resources that we can count ourselves, from uncached lists."""


def is_in_force(entry: LedgerEntry, quotas: Quotas) -> bool:
    main = quotas.main
    if main is None or quotas.interim or main.terms.fence != entry.fence:
        return False
    return main.has_limits(entry.target) and main.is_published and main.labelled


async def enforce(client: QuotaClient, entry: LedgerEntry) -> QuotaReceipt | float:
    """Take the next step. Returns a receipt, or the seconds after which to call again."""
    main, interim = quotas = client.cached()
    found = max((quota.terms.fence for quota in quotas if quota), default=None)
    if entry.target is None:
        raise ValueError("an entry without a target is to be surveyed, not enforced")
    if found and found > entry.fence:
        return QuotaReceipt(fence=entry.fence, state="Superseded", found=found)
    terms = QuotaTerms(entry.fence, entry.target)
    if main is None:
        await client.create(terms)
        return STALL_SECONDS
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
    """Report a namespace's use and its quota's fence, for an entry that has no target yet."""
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
        await _change_in_place(client, _with_recount(main), main)


def _receipt(entry: LedgerEntry, used: Amounts) -> QuotaReceipt:
    counted = {name: used.get(name, ZERO) for name in entry.draining}
    return QuotaReceipt(fence=entry.fence, state="Enforced", counted=counted or None)


async def _change(client: QuotaClient, terms: QuotaTerms, main: LiveQuota) -> LiveQuota | None:
    """Change the limits. Returns the new quota only if it is in force, with a fresh, true count."""
    # A quota that limits ResourceQuotas is recounted when an interim one is deleted, so skip that.
    counts_quotas = any(name.endswith("resourcequotas") for name in terms.hard)
    if client.ages().of_admission >= IDLE_SECONDS or counts_quotas:
        return await _change_in_place(client, terms, main)
    lesser = terms.hard | lowest(terms.hard, main.published)
    try:
        created = await client.create(QuotaTerms(terms.fence, lesser), interim=True)
    except InterimRefused:
        return await _change_in_place(client, terms, main)
    if created and (versions := await _until_published(client, created)):
        await _change_under_interim(client, terms, main, versions[-1])
    return None


async def _change_under_interim(
    client: QuotaClient, terms: QuotaTerms, main: LiveQuota, interim: LiveQuota
) -> None:
    if (copied := await _copy_count(client, source=main, target=interim)) is None:
        return
    main, interim = copied
    changed = await client.update(main, terms)
    if changed and (versions := await _until_published(client, changed)):
        await _remove_interim(client, terms.fence, versions[-1], interim)


async def _remove_interim(
    client: QuotaClient, fence: Fence, main: LiveQuota, interim: LiveQuota
) -> None:
    if main.terms.fence != fence:
        # An older worker may be about to change the main quota. This write makes that one fail.
        await client.update(main, replace(main.terms, fence=fence))
    elif await _copy_count(client, source=interim, target=main):
        await client.delete(interim)


async def _copy_count(
    client: QuotaClient, source: LiveQuota, target: LiveQuota
) -> tuple[LiveQuota, LiveQuota] | None:
    """Raise the target's count to the source's. Returns None if somebody else changed either.

    Admission charges one quota after the other, so their counts are compared during a pause in
    admissions. If no pause comes, pods must be ending all the time, and each end makes Kubernetes
    recount anyway.
    """
    has_waited_for_a_recount = False
    for attempts_left in reversed(range(_MAX_ATTEMPTS)):
        await client.sleep(SETTLE_SECONDS)
        earlier = source, target
        current = {quota.uid: quota for quota in await client.fetch() if quota}
        if not all(_is_same_quota(quota, current.get(quota.uid)) for quota in earlier):
            return None
        source, target = current[source.uid], current[target.uid]
        if attempts_left and (source, target) != earlier:
            continue
        higher = exceeding(only(source.used, target.used), target.used)
        if higher and attempts_left and not has_waited_for_a_recount:
            # After a deletion the two are recounted in turn, and the higher count is the old one.
            has_waited_for_a_recount = True
            await client.sleep(2 * SETTLE_SECONDS)
        elif raised := await client.update_used(target, higher) if higher else target:
            return source, raised
    return None


def _is_same_quota(earlier: LiveQuota, current: LiveQuota | None) -> bool:
    return current is not None and (current.terms, current.hard) == (earlier.terms, earlier.hard)


async def _change_in_place(
    client: QuotaClient, terms: QuotaTerms, main: LiveQuota
) -> LiveQuota | None:
    """Edit the main quota. If the namespace was not idle after all, restore the lost charges."""
    changed = await client.update(main, terms)
    if changed is None or not (versions := await _until_published(client, changed)):
        return None
    current = versions[-1]
    charged = highest(*(version.used for version in versions))
    if dropped := exceeding(charged, current.used).keys() & current.used.keys():
        # Without an admission, a drop is a deletion, a create that failed, or a cache far behind.
        has_admitted = any(charged[name] > main.used.get(name, ZERO) for name in dropped)
        actual = charged if has_admitted else await client.count(dropped)
        counts = {name: actual.get(name, ZERO) for name in dropped}
        if forgotten := increase(current.used, counts):
            await _charge(client, current, forgotten)
            return None
    return current if current.terms == terms else None


async def _charge(client: QuotaClient, main: LiveQuota, amounts: Amounts) -> None:
    """Add these amounts to the quota's count."""
    for _ in range(_MAX_ATTEMPTS):
        if await client.update_used(main, total([main.used, amounts])):
            return
        if (current := (await client.fetch()).main) is None:
            return
        main = current


async def _until_published(client: QuotaClient, live: LiveQuota) -> list[LiveQuota]:
    """Every version up to the one that is published, or none if the controller does not answer."""
    versions = [live]
    while not versions[-1].is_published:
        left = STALL_SECONDS - client.ages().of_spec
        if left <= 0 or (later := await client.next_version(versions[-1], left)) is None:
            return []
        versions.append(later)
    return versions


async def _await_controller(
    client: QuotaClient, entry: LedgerEntry, live: LiveQuota
) -> QuotaReceipt | float:
    if (delay := STALL_SECONDS - client.ages().of_spec) > 0:
        return delay
    if live.published and RECOUNT not in live.hard:
        # The controller may be healthy, since it ignores edits of the status. Make it look again.
        await client.update(live, _with_recount(live))
        return STALL_SECONDS
    return QuotaReceipt(fence=entry.fence, state="Stalled")


def _with_recount(live: LiveQuota) -> QuotaTerms:
    """The same limits, with a change to the spec that makes Kubernetes recount."""
    return replace(live.terms, hard=live.terms.hard | {RECOUNT: Quantity(live.version * 1000)})
