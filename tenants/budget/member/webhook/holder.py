"""Delaying a direct API request until its namespace's ResourceQuota has room for it.

A tenant's budget is divided among slots, each a namespace on one cluster, and the hub moves it to
where it is needed. A controller that is refused tries again, but a person or a program that creates
a pod directly would just see an error. So the quota webhook, which runs before Kubernetes checks
the quota, delays such a request while the slot's share (the limits of its ResourceQuota) grows.
This runs in the hub, or in the pull agent inside a member cluster.

A request that fits is answered at once, from memory. One that does not fit is held, and its size is
written into a QuotaRequest, which the hub treats as demand when it updates the tenant's ledger, its
record of the shares. Each slot with held requests is polled every few milliseconds. A request is
released when the larger share is in force, when the budget has turned out to be too small, or after
four seconds.

Kubernetes charges the quota only after the webhook has answered. So the holder adds what it has
just let through to the use that it sees, or a burst of requests would all be offered the same room.

The answer always allows the request, at most with a warning. The ResourceQuota alone decides, so a
mistake here can delay a request or let it be refused, but can never exceed the budget.
"""

import asyncio
import secrets
import time
from collections import Counter

import structlog
from prometheus_client import Histogram

from federation.errors import ApiError
from federation.model.clock import now
from federation.model.quantity import Amounts, exceeding, lowest, total
from federation.runtime.controller import Controller
from sync.runtime.link import HubLink
from tenants.budget.member.webhook.slot_state import (
    CHARGE_SECONDS,
    Answer,
    HeldRequest,
    SlotLimits,
    SlotState,
)
from tenants.budget.member.webhook.slots import SlotSource, reported_usage
from tenants.budget.plan.resources import only
from tenants.kinds.ledger import QuotaLedger, SlotKey, cluster_of, namespace_of
from tenants.kinds.plan import TenantPlan
from tenants.kinds.quota_request import QuotaRequest, QuotaRequestStatus, SlotRequest
from tenants.kinds.report import QuotaAsk

MAX_HOLD_SECONDS = 4
_HOLD_WHEN_SHORT_SECONDS = 2
"""How long a request waits before it is told that the budget is too small. Quota that was just
freed, or is miscounted, takes up to this long to reach the ledger."""
_API_SERVER_CACHE_SECONDS = 0.03
"""How long after us a busy API server's own cache may see a new share."""
_POLL_SECONDS = 0.008
_WRITE_INTERVAL_SECONDS = 0.03
_MAX_HELD_PER_SLOT = 200
_MAX_ASKS = 16
"""How many different sizes of request a slot lists in a QuotaRequest. Each size is an ask."""

_DURATION = Histogram(
    "tenantry_quota_webhook_duration_seconds",
    "How long a direct request is held, by result.",
    ["result"],
    buckets=(0.001, 0.005, 0.05, 0.1, 0.25, 0.5, 1, 2, 4),
)

log = structlog.get_logger()


class RequestHolder:
    def __init__(self, hub: HubLink, source: SlotSource, cluster: str = "") -> None:
        self._hub = hub
        self._source = source
        self._server_id = secrets.token_hex(4)
        self._states: dict[SlotKey, SlotState] = {}
        self._busy: set[SlotKey] = set()
        """The slots that hold a request, or are in a QuotaRequest."""
        self._has_work = asyncio.Event()
        self.controller = (
            Controller("quota-requests", self._write_request, cluster=cluster)
            .within(lambda: source.following(self._use_changed))
            .also_runs(polling=self._poll_busy_slots, expiry=self._forget_idle_slots)
        )
        """It writes the QuotaRequests. Its keys are `tenant/cluster`."""

    async def admit(self, slot: SlotKey, size: Amounts, *, dry_run: bool) -> str | None:
        """Wait until the request may go on to the quota. Returns a warning for its sender."""
        started = time.monotonic()
        answer = await self._answer(slot, size, started, dry_run=dry_run)
        _DURATION.labels(answer.result).observe(time.monotonic() - started)
        return answer.warning

    async def _answer(
        self, slot: SlotKey, size: Amounts, moment: float, *, dry_run: bool
    ) -> Answer:
        state = self._states.get(slot) or SlotState(self._source.tenant_of(slot), {})
        if (limits := self._limits(slot, state)) is None:
            return Answer("unlimited")
        size = exceeding(only(size, limits.hard), {})
        lacking = limits.lacking(state.expected_use(moment), size)
        unbudgeted = sorted(lacking.keys() - limits.quota.hard.keys())
        if unbudgeted and not limits.is_changing:
            return Answer("short", f"{unbudgeted[0]} is not in the tenant's budget")
        if dry_run or not size:
            note = "a dry run moves no quota; a real request would ask the budget for more"
            return Answer("unlimited", note if lacking else None)
        self._states[slot] = state
        if not lacking and not state.must_stay_idle(limits, moment):
            self._let_through(slot, state, size, moment)
            return Answer("fits")
        if len(state.held) >= _MAX_HELD_PER_SLOT:
            return Answer("timeout", "too many requests are waiting for quota here; try again")

        held = HeldRequest(size, moment, asyncio.get_running_loop().create_future())
        state.held.append(held)
        self._busy.add(slot)
        self._has_work.set()
        self._advance(slot)
        try:
            await asyncio.wait([held.answer], timeout=MAX_HOLD_SECONDS)
        finally:
            if held in state.held:
                state.held.remove(held)
        if not held.answer.done():
            return Answer("timeout", "quota did not reach this namespace in time; try again")
        return held.answer.result()

    def _limits(self, slot: SlotKey, state: SlotState) -> SlotLimits | None:
        plan = self._hub.view(TenantPlan).get(state.tenant)
        ledger = self._hub.view(QuotaLedger).get(state.tenant)
        quota = plan.spec.tenant.quota if plan else None
        entry = ledger.spec.entries.get(slot) if ledger else None
        seen = self._source.observe(state.tenant, slot, entry) if entry else None
        if not (quota and entry and seen):
            return None
        state.note_use(seen.used)
        # A share that is being lowered must not be counted on.
        hard = seen.granted | lowest(seen.granted, entry.target or {})
        return SlotLimits(quota, entry, hard, seen.is_changing)

    def _let_through(self, slot: SlotKey, state: SlotState, size: Amounts, moment: float) -> None:
        state.uncharged.append((moment, dict(size)))
        state.admitted_at = moment
        self._source.note_admission(slot)

    async def _poll_busy_slots(self) -> None:
        while True:
            await self._has_work.wait()
            for slot in list(self._busy):
                self._advance(slot)
            if not self._busy:
                self._has_work.clear()
            await asyncio.sleep(_POLL_SECONDS)

    def _advance(self, slot: SlotKey) -> None:
        """Answer what can be answered, and keep the slot's part of the QuotaRequest current."""
        state, moment = self._states[slot], time.monotonic()
        limits, waiting = self._limits(slot, state), []
        used = state.expected_use(moment)
        for held in list(state.held):
            if limits and not limits.lacking(used, held.size):
                used = total([used, held.size])
                answer = self._release_if_ready(slot, state, limits, held, moment)
            elif limits:
                is_late = moment - held.since >= _HOLD_WHEN_SHORT_SECONDS
                held.fits_since, answer = None, limits.shortage(held.size) if is_late else None
                waiting += [] if answer else [held.size]
            else:
                answer = Answer("unlimited")
            if answer:
                state.held.remove(held)
                held.answer.set_result(answer)

        request = self._request_for(slot, state, used, waiting, moment)
        if request != state.request:
            state.request = request
            self.controller.queue.add(f"{state.tenant}/{cluster_of(slot)}")
        if not (state.held or state.request):
            self._busy.remove(slot)

    def _release_if_ready(
        self, slot: SlotKey, state: SlotState, limits: SlotLimits, held: HeldRequest, moment: float
    ) -> Answer | None:
        """Let a request that fits through, once the API server can see the share too."""
        held.fits_since = held.fits_since or moment
        has_time = moment - held.since < _HOLD_WHEN_SHORT_SECONDS
        is_visible = moment - held.fits_since >= _API_SERVER_CACHE_SECONDS
        if not is_visible or (has_time and state.must_stay_idle(limits, moment)):
            return None
        self._let_through(slot, state, held.size, moment)
        return Answer("moved")

    def _request_for(
        self, slot: SlotKey, state: SlotState, used: Amounts, waiting: list[Amounts], moment: float
    ) -> SlotRequest | None:
        if state.held:
            counts = Counter(tuple(sorted(size.items())) for size in waiting)
            smallest = sorted(counts.items())[:_MAX_ASKS]
            asks = [QuotaAsk(owner="", each=dict(size), count=count) for size, count in smallest]
            return SlotRequest(used=used, asks=asks)
        # Until a report shows what was let through, the ledger would take its room as unused.
        usage = reported_usage(self._hub, state.tenant, slot)
        age = moment - state.admitted_at
        is_unreported = age < CHARGE_SECONDS / 4 or (usage and exceeding(used, usage.used))
        is_needed = state.request and is_unreported and age < 2 * CHARGE_SECONDS
        return SlotRequest(used=used) if is_needed else None

    async def _write_request(self, key: str) -> None:
        tenant, _, cluster = key.partition("/")
        here = (slot for slot in self._busy if cluster_of(slot) == cluster)
        busy = {namespace_of(slot): self._states[slot] for slot in here}
        states = {name: state for name, state in busy.items() if state.tenant == tenant}
        namespaces = {name: state.request for name, state in states.items() if state.request}
        status = QuotaRequestStatus(namespaces=namespaces, updated_at=now())
        try:
            # Always write: the cached copy lags too much to show whether anything has changed.
            await self._hub.report(QuotaRequest, f"{cluster}.{self._server_id}", status, tenant)
        except ApiError as error:
            log.warning("cannot ask the hub for quota", error=str(error))
            for state in states.values():
                while state.held:
                    warning = "the hub cannot be asked for more quota now"
                    state.held.pop().answer.set_result(Answer("timeout", warning))
        await asyncio.sleep(_WRITE_INTERVAL_SECONDS)

    def _use_changed(self, slot: SlotKey, used: Amounts) -> None:
        if state := self._states.get(slot):
            state.note_use(used)

    async def _forget_idle_slots(self) -> None:
        while True:
            await asyncio.sleep(5 * CHARGE_SECONDS)
            recent = time.monotonic() - 2 * CHARGE_SECONDS
            self._states = {
                slot: state
                for slot, state in self._states.items()
                if slot in self._busy or state.admitted_at > recent
            }
