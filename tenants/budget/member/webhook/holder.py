"""Holding a direct request until its namespace's share has room for it.

A validating webhook runs before Kubernetes checks the quota. A request that fits is answered from
memory. One that does not is written into a QuotaRequest, which the ledger treats as demand, and is
answered when the larger share is in force, when the budget turns out to be short, or when the time
is up. The answer always allows: the ResourceQuota decides.
"""

import asyncio
import secrets
import time
from collections import Counter, deque
from dataclasses import dataclass, field

import structlog
from prometheus_client import Histogram

from federation.errors import ApiError
from federation.model.clock import now
from federation.model.quantity import ZERO, Amounts, exceeding, listed, lowest, total
from federation.runtime.controller import Controller
from federation.runtime.tasks import running
from sync.runtime.link import HubLink
from tenants.budget.member.webhook.slots import SlotSource, reported_usage
from tenants.budget.plan.protocol import IDLE
from tenants.kinds.ledger import LedgerEntry, Place, QuotaLedger, cluster_of, namespace_of
from tenants.kinds.plan import TenantPlan
from tenants.kinds.quota import Quota
from tenants.kinds.quota_request import QuotaRequest, QuotaRequestStatus, SlotRequest
from tenants.kinds.report import QuotaAsk

MAX_HOLD_SECONDS = 4
_HOLD_WHEN_SHORT_SECONDS = 2
"""Quota that was just freed, or is miscounted, takes up to this long to reach the ledger."""
_CHARGE_SECONDS = 1.0
"""A request that was let through and is not in the use after this long has failed, or is gone."""
_API_SERVER_CACHE_SECONDS = 0.03
"""How long after us a busy API server's own cache may see a new share."""
_POLL_SECONDS = 0.008
_WRITE_INTERVAL_SECONDS = 0.03
_MAX_HELD_IN_A_SLOT = 200
_MAX_ASKS = 16

_DURATION = Histogram(
    "tenantry_quota_webhook_duration_seconds",
    "How long a direct request is held, by result.",
    ["result"],
    buckets=(0.001, 0.005, 0.05, 0.1, 0.25, 0.5, 1, 2, 4),
)

log = structlog.get_logger()


@dataclass(frozen=True)
class _Answer:
    result: str
    warning: str | None = None


@dataclass(eq=False)
class _HeldRequest:
    size: Amounts
    since: float
    answer: asyncio.Future[_Answer]
    fits_since: float | None = None


@dataclass
class _Slot:
    """A namespace in which a request is held, or has just been let through."""

    tenant: str
    used: Amounts
    held: list[_HeldRequest] = field(default_factory=list)
    uncharged: deque[tuple[float, Amounts]] = field(default_factory=deque)
    """What was let through and when, less what has shown up in the use since."""
    admitted_at: float = float("-inf")
    request: SlotRequest | None = None

    def note_use(self, used: Amounts) -> None:
        rise = {
            name: it - self.used.get(name, ZERO) for name, it in exceeding(used, self.used).items()
        }
        self.used = used
        for _, size in self.uncharged if rise else ():
            for name, part in lowest(size, rise).items():
                size[name] -= part
                rise[name] -= part

    def level(self, moment: float) -> Amounts:
        """The use, with what is about to be charged."""
        while self.uncharged and (
            moment - self.uncharged[0][0] > _CHARGE_SECONDS
            or not exceeding(self.uncharged[0][1], {})
        ):
            self.uncharged.popleft()
        return total([self.used, *(size for _, size in self.uncharged)])


@dataclass(frozen=True)
class _Room:
    quota: Quota
    entry: LedgerEntry
    limits: Amounts
    is_changing: bool

    def lacking(self, level: Amounts, size: Amounts) -> Amounts:
        """The parts of a request that do not fit."""
        return {
            name: amount
            for name, amount in size.items()
            if name in self.limits and level.get(name, ZERO) + amount > self.limits[name]
        }


class RequestHolder:
    def __init__(self, hub: HubLink, source: SlotSource, cluster: str = "") -> None:
        self._hub = hub
        self._source = source
        self._server_id = secrets.token_hex(4)
        self._slots: dict[Place, _Slot] = {}
        self._busy: set[Place] = set()
        """The slots that hold a request, or are in a QuotaRequest."""
        self._has_work = asyncio.Event()
        self._writer = Controller("quota-requests", self._write_request, cluster=cluster)

    async def run(self) -> None:
        with self._source.following(self._use_changed):
            async with running(writer=self._writer.run(), expiry=self._forget_idle_slots()):
                while True:
                    await self._has_work.wait()
                    for where in list(self._busy):
                        self._advance(where)
                    if not self._busy:
                        self._has_work.clear()
                    await asyncio.sleep(_POLL_SECONDS)

    async def admit(self, where: Place, size: Amounts, *, dry_run: bool) -> str | None:
        """Return once the request may go on to the quota, with a warning for its sender."""
        started = time.monotonic()
        answer = await self._answer(where, size, started, dry_run=dry_run)
        _DURATION.labels(answer.result).observe(time.monotonic() - started)
        return answer.warning

    async def _answer(
        self, where: Place, size: Amounts, moment: float, *, dry_run: bool
    ) -> _Answer:
        slot = self._slots.get(where) or _Slot(self._source.tenant_of(where), {})
        if (room := self._room(where, slot)) is None:
            return _Answer("unlimited")
        size = {name: it for name, it in size.items() if name in room.limits and it > ZERO}
        lacking = room.lacking(slot.level(moment), size)
        unbudgeted = sorted(lacking.keys() - room.quota.hard.keys())
        if unbudgeted and not room.is_changing:
            return _Answer("short", f"{unbudgeted[0]} is not in the tenant's budget")
        if dry_run or not size:
            note = "a dry run moves no quota; a real request would ask the budget for more"
            return _Answer("unlimited", note if lacking else None)
        self._slots[where] = slot
        if not lacking and not self._must_wait_for_a_change(slot, room, moment):
            self._let_through(where, slot, size, moment)
            return _Answer("fits")
        if len(slot.held) >= _MAX_HELD_IN_A_SLOT:
            return _Answer("timeout", "too many requests are waiting for quota here; try again")

        held = _HeldRequest(size, moment, asyncio.get_running_loop().create_future())
        slot.held.append(held)
        self._busy.add(where)
        self._has_work.set()
        self._advance(where)
        try:
            await asyncio.wait([held.answer], timeout=MAX_HOLD_SECONDS)
        finally:
            if held in slot.held:
                slot.held.remove(held)
        if not held.answer.done():
            return _Answer("timeout", "quota did not reach this namespace in time; try again")
        return held.answer.result()

    def _room(self, where: Place, slot: _Slot) -> _Room | None:
        plan = self._hub.view(TenantPlan).get(slot.tenant)
        ledger = self._hub.view(QuotaLedger).get(slot.tenant)
        quota = plan.spec.tenant.quota if plan else None
        entry = ledger.spec.entries.get(where) if ledger else None
        seen = self._source.observe(slot.tenant, where, entry) if entry else None
        if not (quota and entry and seen):
            return None
        slot.note_use(seen.used)
        # A share that is being lowered must not be counted on.
        limits = seen.granted | lowest(seen.granted, entry.target or {})
        return _Room(quota, entry, limits, seen.is_changing)

    def _must_wait_for_a_change(self, slot: _Slot, room: _Room, moment: float) -> bool:
        """An idle namespace's quota is changed in place, so it should stay idle for that moment."""
        return room.is_changing and moment - slot.admitted_at > IDLE / 2

    def _let_through(self, where: Place, slot: _Slot, size: Amounts, moment: float) -> None:
        slot.uncharged.append((moment, dict(size)))
        slot.admitted_at = moment
        self._source.note_admission(where)

    def _advance(self, where: Place) -> None:
        """Answer what can be answered, and keep the slot's part of the QuotaRequest current."""
        slot, moment = self._slots[where], time.monotonic()
        room, waiting = self._room(where, slot), []
        level = slot.level(moment)
        for held in list(slot.held):
            if room and not room.lacking(level, held.size):
                level = total([level, held.size])
                answer = self._if_settled(where, slot, room, held, moment)
            elif room:
                held.fits_since, answer = None, _if_short(room, held.size, moment - held.since)
                waiting += [] if answer else [held.size]
            else:
                answer = _Answer("unlimited")
            if answer:
                slot.held.remove(held)
                held.answer.set_result(answer)

        request = self._request_for(where, slot, level, waiting, moment)
        if request != slot.request:
            slot.request = request
            self._writer.queue.add(f"{slot.tenant}/{cluster_of(where)}")
        if not (slot.held or slot.request):
            self._busy.remove(where)

    def _if_settled(
        self, where: Place, slot: _Slot, room: _Room, held: _HeldRequest, moment: float
    ) -> _Answer | None:
        """Let a request that fits through, once the API server can see the share too."""
        held.fits_since = held.fits_since or moment
        is_patient = moment - held.since < _HOLD_WHEN_SHORT_SECONDS
        if moment - held.fits_since < _API_SERVER_CACHE_SECONDS or (
            is_patient and self._must_wait_for_a_change(slot, room, moment)
        ):
            return None
        self._let_through(where, slot, held.size, moment)
        return _Answer("moved")

    def _request_for(
        self, where: Place, slot: _Slot, level: Amounts, waiting: list[Amounts], moment: float
    ) -> SlotRequest | None:
        if slot.held:
            counts = Counter(tuple(sorted(size.items())) for size in waiting)
            asks = [QuotaAsk(owner="", each=dict(it), count=counts[it]) for it in sorted(counts)]
            return SlotRequest(used=level, asks=asks[:_MAX_ASKS])
        # Until a report shows what was let through, the ledger would take its room for free.
        usage = reported_usage(self._hub, slot.tenant, where)
        age = moment - slot.admitted_at
        is_unreported = age < _CHARGE_SECONDS / 4 or (usage and exceeding(level, usage.used))
        is_needed = slot.request and is_unreported and age < 2 * _CHARGE_SECONDS
        return SlotRequest(used=level) if is_needed else None

    async def _write_request(self, key: str) -> None:
        tenant, _, cluster = key.partition("/")
        busy = {at: self._slots[at] for at in self._busy if cluster_of(at) == cluster}
        slots = {at: slot for at, slot in busy.items() if slot.tenant == tenant}
        namespaces = {namespace_of(at): it.request for at, it in slots.items() if it.request}
        status = QuotaRequestStatus(namespaces=namespaces, updated_at=now())
        try:
            await self._hub.report(QuotaRequest, f"{cluster}.{self._server_id}", status, tenant)
        except ApiError as error:
            log.warning("cannot ask the hub for quota", error=str(error))
            for slot in slots.values():
                while slot.held:
                    warning = "the hub cannot be asked for more quota now"
                    slot.held.pop().answer.set_result(_Answer("timeout", warning))
        await asyncio.sleep(_WRITE_INTERVAL_SECONDS)

    def _use_changed(self, where: Place, used: Amounts) -> None:
        if slot := self._slots.get(where):
            slot.note_use(used)

    async def _forget_idle_slots(self) -> None:
        while True:
            await asyncio.sleep(5 * _CHARGE_SECONDS)
            recent = time.monotonic() - 2 * _CHARGE_SECONDS
            self._slots = {
                where: slot
                for where, slot in self._slots.items()
                if where in self._busy or slot.admitted_at > recent
            }


def _if_short(room: _Room, size: Amounts, waited: float) -> _Answer | None:
    """The answer to a request that the budget cannot pay for."""
    available, budget = room.entry.available, room.quota.hard
    if available is None or waited < _HOLD_WHEN_SHORT_SECONDS:
        return None
    if not (
        lacking := exceeding({it: size[it] for it in size.keys() & available.keys()}, available)
    ):
        return None
    free = ", ".join(f"{available[name]} of {budget.get(name, ZERO)}" for name in sorted(lacking))
    needs = listed(dict(sorted(lacking.items())))
    bounds = ", within the clusters' min and max" if room.quota.clusters else ""
    figures = f"this needs {needs}, and {free} is free for this namespace{bounds}"
    return _Answer("short", f"not enough of the tenant's budget: {figures}")
