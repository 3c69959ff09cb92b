"""A member's quota machinery, with the races of Kubernetes, and workers that can be paused."""

import types
from dataclasses import dataclass, field, replace
from functools import partial

from federation.model.quantity import ZERO, Quantity, exceeding, total
from tenants.budget.plan.protocol import (
    IDLE_SECONDS,
    SETTLE_SECONDS,
    STALL_SECONDS,
    LiveQuota,
    QuotaAges,
    Quotas,
    enforce,
)
from tenants.kinds.ledger import QuotaReceipt

POD = {"pods": Quantity(1000), "requests.cpu": Quantity(250)}


def pods(count):
    return {name: amount * count for name, amount in POD.items()}


@dataclass
class Namespace:
    """Admission charges each quota in turn. The pod is stored later, and seen later yet."""

    history: list = field(default_factory=lambda: [Quotas()])
    half_admitted: tuple | None = None
    """When a pod was charged to one of two quotas, and the UID of the other."""
    in_flight: list = field(default_factory=list)
    unseen: list = field(default_factory=list)
    seen: int = 0
    wanted: int = 0
    being_replaced: int = 0
    spec_changed: float = 0
    admitted_at: float = 0
    goes_idle: bool = False
    """If so, a quota is changed in place after a pause, and the pause lasts until that is done."""

    @property
    def quotas(self):
        return self.history[-1]

    @property
    def stored(self):
        return self.seen + len(self.unseen)

    @property
    def admitted(self):
        return self.stored + len(self.in_flight)

    @property
    def room(self):
        """How many more pods the published quotas would admit."""
        counts = [
            (limit - quota.used[name]).milli // POD[name].milli
            for quota in self._enforced()
            for name, limit in quota.published.items()
            if name in POD
        ]
        return max(0, min(counts, default=0))

    def admit(self, now):
        main, interim = self.quotas
        is_changing_in_place = self.goes_idle and main and not (main.is_published or interim)
        if (
            self.room
            and self.admitted < self.wanted
            and not (self.half_admitted or is_changing_in_place)
        ):
            first, *other = self._enforced()[:: 1 if len(self.history) % 2 else -1]
            self._store(first, used=total([first.used, POD]))
            self.half_admitted, self.admitted_at = (now, other[0].uid if other else None), now
            if not other:
                self.finish_admission(now)

    def finish_admission(self, _):
        if self.half_admitted:
            (started, uid), self.half_admitted = self.half_admitted, None
            for quota in (it for it in self._enforced() if it.uid == uid):
                if exceeding(used := total([quota.used, POD]), quota.published):
                    return  # The first quota keeps the charge.
                self._store(quota, used=used)
            self.in_flight.append(started)
            self.being_replaced = max(0, self.being_replaced - 1)

    def land(self, now):
        if self.in_flight:
            self.in_flight.pop(0)
            self.unseen.append(now)

    def notice(self, _):
        if self.unseen:
            self.unseen.pop(0)
            self.seen += 1

    def end_a_pod(self, _):
        self.being_replaced = min(self.being_replaced, max(0, self.wanted - self.admitted))
        if self.seen and self.admitted > self.wanted:
            self._remove_a_pod()
        elif not (self.in_flight or self.unseen or self.half_admitted):
            for quota in self._enforced():  # The periodic recount, in a quiet moment.
                if quota.is_published and quota.used != pods(self.seen):
                    self._store(quota, used=pods(self.seen))

    def evict(self, _):
        if self.seen:
            self._remove_a_pod()
            self.being_replaced += 1

    def publish(self, now):
        self._recount(self.quotas.main, now)

    def publish_interim(self, now):
        self._recount(self.quotas.interim, now)

    def pass_time(self, now):
        """The limits of the guarantee: how late a pod may be charged, stored, and seen."""
        if self.half_admitted and now - self.half_admitted[0] >= SETTLE_SECONDS / 2:
            self.finish_admission(now)
        while self.in_flight and now - self.in_flight[0] > IDLE_SECONDS / 4:
            self.land(self.in_flight[0])
        while self.unseen and now - self.unseen[0] > IDLE_SECONDS / 2:
            self.notice(now)

    def create(self, terms, interim, now):
        if self.quotas[interim]:
            return None
        self.spec_changed = now
        return self._store(
            LiveQuota(0, terms, terms.hard, is_interim=interim, uid=str(len(self.history)))
        )

    def update(self, over, terms, now):
        if self.quotas[over.is_interim] != over:
            return None
        self.spec_changed = now
        return self._store(over, terms=terms, hard=terms.hard)

    def update_used(self, over, used):
        is_current = self.quotas[over.is_interim] == over
        return self._store(over, used=over.used | used) if is_current else None

    def delete(self, interim):
        if self.quotas.interim and self.quotas.interim.uid == interim.uid:
            self.history.append(Quotas(self.quotas.main))

    def _enforced(self):
        main = self.quotas.main
        return [it for it in self.quotas if it and it.published] if main and main.published else []

    def _remove_a_pod(self):
        self.seen -= 1
        for quota in self._enforced():
            self._store(
                quota, used={name: max(ZERO, it - POD[name]) for name, it in quota.used.items()}
            )

    def _recount(self, quota, now):
        """It forgets every pod that the controller has not seen."""
        if quota and not quota.is_published:
            if now - self.spec_changed > STALL_SECONDS:
                self.pass_time(float("inf"))  # A controller that starts again lists afresh.
                quota = self.quotas[quota.is_interim]
            self._store(quota, published=quota.hard, used=pods(self.seen))
            self.spec_changed = now

    def _store(self, quota, **changes):
        stored = replace(quota, version=len(self.history), **changes)
        self.history.append(
            self.quotas._replace(**{"interim" if quota.is_interim else "main": stored})
        )
        return stored


class NoAnswer(Exception):
    pass


@types.coroutine
def pause():
    """Resumed with whether the network is to fail."""
    return (yield)


class Worker:
    """Runs the real protocol on one namespace, one suspension at a time, from a lagging cache."""

    def __init__(self, world, namespace, entry):
        self.world, self.namespace, self.known = world, namespace, entry
        self.position = 0
        self.receipt = None
        self._step = None

    def advance(self, *, fails=False):
        try:
            if self._step is None:
                self._step = enforce(self, self.known)
                self._step.send(None)
            else:
                self._step.send(fails)
        except StopIteration as done:
            self._step = None
            self.receipt = done.value if isinstance(done.value, QuotaReceipt) else self.receipt
        except NoAnswer:
            self._step = None

    def crash(self):
        self._step, self.receipt = None, None
        self.catch_up()

    def catch_up(self):
        self.position = len(self.namespace.history) - 1

    def cached(self):
        return self.namespace.history[self.position]

    def ages(self):
        namespace, now = self.namespace, self.world.now
        idle = now - namespace.admitted_at if namespace.goes_idle else 0
        return QuotaAges(now - namespace.spec_changed, idle)

    async def fetch(self):
        return await self._request(lambda: self.namespace.quotas)

    async def sleep(self, seconds):
        deadline = self.world.now + seconds
        while self.world.now < deadline:
            await pause()

    async def create(self, terms, *, interim=False):
        return await self._write(lambda: self.namespace.create(terms, interim, self.world.now))

    async def update(self, live, terms):
        return await self._write(lambda: self.namespace.update(live, terms, self.world.now))

    async def update_used(self, live, used):
        return await self._write(partial(self.namespace.update_used, live, used))

    async def delete(self, live):
        await self._write(partial(self.namespace.delete, live))

    async def next_version(self, live, seconds):
        deadline = self.world.now + seconds
        while self.world.now < deadline:
            for quotas in self.namespace.history[live.version : self.position + 1]:
                if (later := quotas[live.is_interim]) and later.version > live.version:
                    return later
            await pause()
        return None

    async def count(self, resources):
        counted = await self._request(lambda: pods(self.namespace.stored))
        return {name: counted[name] for name in resources}

    async def _write(self, write):
        # It stays in the network, and may arrive late, or again, whatever becomes of this worker.
        self.world.network.append(write)
        stored = await self._request(write)
        self.position = max(self.position, stored.version if stored else 0)
        return stored

    async def _request(self, serve):
        if await pause():
            raise NoAnswer
        answer = serve()
        if await pause():
            raise NoAnswer
        return answer
