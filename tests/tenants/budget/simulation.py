"""A member's quota machinery, with the races of Kubernetes, and workers that can be paused."""

import types
from dataclasses import dataclass, field, replace

from federation.model.quantity import ZERO, Quantity, exceeding, total
from tenants.budget.protocol import CATCHING_UP, LANDING, Ages, Live, enforce
from tenants.kinds.ledger import Receipt

POD = {"pods": Quantity(1000), "requests.cpu": Quantity(250)}


def pods(count):
    return {name: amount * count for name, amount in POD.items()}


@dataclass
class Namespace:
    """Admission charges at once. The pod is stored later, and the controller sees it later yet."""

    versions: list = field(default_factory=list)
    in_flight: list = field(default_factory=list)
    unseen: list = field(default_factory=list)
    seen: int = 0
    wanted: int = 0
    spec_changed: float = 0
    was_stalled: bool = False

    @property
    def quota(self):
        return self.versions[-1] if self.versions else None

    @property
    def stored(self):
        return self.seen + len(self.unseen)

    @property
    def admitted(self):
        return self.stored + len(self.in_flight)

    def admit(self, now):
        quota = self.quota
        if quota and quota.published and self.admitted < self.wanted:
            used = total([quota.used, POD])
            if not exceeding(used, quota.published):
                self._store(used=used)
                self.in_flight.append(now)

    def land(self, now):
        if self.in_flight:
            self.in_flight.pop(0)
            self.unseen.append(now)

    def notice(self, _):
        if self.unseen:
            self.unseen.pop(0)
            self.seen += 1

    def end_a_pod(self, _):
        if self.seen and self.admitted > self.wanted:
            self.seen -= 1
            self._store(
                used={name: max(ZERO, it - POD[name]) for name, it in self.quota.used.items()}
            )

    def publish(self, now):
        """The recount, which forgets every pod that the controller has not seen."""
        if self.quota and not self.quota.is_published:
            if self.was_stalled:
                self.pass_time(float("inf"))
            self._store(published=self.quota.hard, used=pods(self.seen))
            self.spec_changed, self.was_stalled = now, False

    def pass_time(self, now):
        """The limits of the guarantee: how late a pod may be stored, and seen."""
        while self.in_flight and now - self.in_flight[0] > LANDING / 2:
            self.land(self.in_flight[0])
        while self.unseen and now - self.unseen[0] > CATCHING_UP / 2:
            self.notice(now)
        if self.quota and not self.quota.is_published and now - self.spec_changed > CATCHING_UP:
            self.was_stalled = True

    def write(self, over, terms, now):
        if (over and over.version) != (self.quota and self.quota.version):
            return None
        if self.quota:
            self._store(terms=terms, hard=terms.hard)
        else:
            self.versions.append(Live(1, terms, terms.hard))
        self.spec_changed = now
        return self.quota

    def _store(self, **changes):
        self.versions.append(replace(self.quota, version=self.quota.version + 1, **changes))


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
        self.cached = 0
        self.receipt = None
        self._step = None

    def advance(self, *, fails=False):
        try:
            if self._step is None:
                self._step = enforce(self)
                self._step.send(None)
            else:
                self._step.send(fails)
        except StopIteration as done:
            self._step = None
            self.receipt = done.value if isinstance(done.value, Receipt) else self.receipt
        except NoAnswer:
            self._step = None

    def crash(self):
        self._step, self.receipt = None, None
        self.catch_up()

    def catch_up(self):
        self.cached = len(self.namespace.versions)

    def entry(self):
        return self.known

    def read(self):
        return self.namespace.versions[self.cached - 1] if self.cached else None

    def clock(self):
        return self.world.now

    def ages(self):
        return Ages(self.world.now - self.namespace.spec_changed, of_use=0, of_wish=60)

    async def write(self, over, terms):
        # It stays in the network, and may arrive late, or again, whatever becomes of this worker.
        self.world.network.append((self.namespace, over, terms))
        if await pause():
            raise NoAnswer
        stored = self.namespace.write(over, terms, self.world.now)
        if await pause():
            raise NoAnswer
        self.cached = max(self.cached, stored.version if stored else 0)
        return stored

    async def after(self, live, seconds):
        deadline = self.world.now + seconds
        while self.cached <= live.version:
            if self.world.now >= deadline:
                return None
            await pause()
        return self.namespace.versions[live.version]

    async def count(self):
        await pause()
        counted = pods(self.namespace.stored)
        if await pause():
            raise NoAnswer
        return counted
