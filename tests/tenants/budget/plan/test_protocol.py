"""The moves of one namespace. test_guarantee.py runs them under the real ledger."""

import random
from types import SimpleNamespace

import pytest

from federation.model.quantity import exceeding
from tenants.budget.plan.protocol import QuotaTerms
from tenants.kinds.ledger import Fence, LedgerEntry
from tests.tenants.budget.plan.simulation import Namespace, Worker, pods

STEPS_OF_A_MOVE = 24


def moving(old, new, running, *, idle=False):
    world, namespace = SimpleNamespace(now=9.0, network=[]), Namespace(seen=running, goes_idle=idle)
    namespace.create(QuotaTerms(Fence(), pods(old)), False, world.now)
    namespace.publish(world.now)
    draining = pods(old) if new < old else {}
    entry = LedgerEntry(fence=Fence(sequence=1), target=pods(new), draining=draining)
    worker = Worker(world, namespace, entry)
    worker.catch_up()
    return namespace, worker


def run(worker, steps):
    for _ in range(steps):
        worker.advance()
        worker.world.now += 0.02
        worker.namespace.publish_interim(worker.world.now)
        worker.namespace.publish(worker.world.now)
        worker.catch_up()


@pytest.mark.parametrize(("old", "new"), [(6, 10), (10, 6)])
@pytest.mark.parametrize("steps", range(STEPS_OF_A_MOVE))
def test_a_crash_at_any_step_leaves_the_lesser_share_and_the_next_worker_finishes(old, new, steps):
    namespace, worker = moving(old, new, running=5)

    run(worker, steps)
    worker.crash()
    assert namespace.room >= 1

    run(worker, STEPS_OF_A_MOVE)
    assert (namespace.room, namespace.quotas.interim) == (new - 5, None)
    assert worker.receipt.state == "Enforced"
    assert worker.receipt.counted == (pods(5) if new < old else None)


def test_pods_in_flight_stay_charged_through_a_move():
    namespace, worker = moving(8, 12, running=2)
    namespace.wanted = 6
    for _ in range(4):
        namespace.admit(worker.world.now)
    worker.catch_up()

    run(worker, 2 * STEPS_OF_A_MOVE)

    assert (namespace.seen, namespace.room, namespace.quotas.interim) == (2, 6, None)


def test_an_idle_namespace_takes_one_write():
    namespace, worker = moving(10, 6, running=5, idle=True)
    run(worker, STEPS_OF_A_MOVE)
    assert (len(worker.world.network), namespace.room, worker.receipt.counted) == (1, 1, pods(5))


def test_a_pod_that_arrives_during_a_change_in_place_is_charged_again():
    namespace, worker = moving(10, 8, running=5, idle=True)
    worker.advance()
    worker.advance()
    namespace.goes_idle, namespace.wanted = False, 6
    namespace.admit(worker.world.now)

    run(worker, STEPS_OF_A_MOVE)

    assert (namespace.seen, namespace.room, worker.receipt.counted) == (5, 2, pods(6))


@pytest.mark.parametrize("seed", range(40))
def test_a_busy_namespace_never_has_room_beyond_its_hold_with_rivals_crashes_and_late_writes(seed):
    dice = random.Random(seed)
    namespace, worker = moving(8, 8, running=2)
    world, entry = worker.world, worker.known
    rival, namespace.wanted, moves = Worker(world, namespace, entry), 99, 0

    def retarget():
        nonlocal entry
        target = pods(namespace.admitted + dice.randint(0, 6))
        fence = Fence(sequence=entry.fence.sequence + 1)
        entry = LedgerEntry(fence=fence, target=target, draining=exceeding(entry.hold, target))
        worker.known = entry

    def pass_time():
        world.now += dice.choice([0.005, 0.02])
        namespace.pass_time(world.now)

    steps = {
        lambda: worker.advance(fails=dice.random() < 0.02): 40,
        worker.catch_up: 15,
        worker.crash: 0.5,
        rival.advance: 20,
        rival.catch_up: 5,
        lambda: setattr(rival, "known", entry): 1,
        lambda: world.network and dice.choice(world.network[-8:])(): 3,
        lambda: namespace.admit(world.now): 2,
        lambda: namespace.finish_admission(world.now): 2,
        lambda: namespace.evict(world.now): 1,
        lambda: namespace.publish(world.now): 10,
        lambda: namespace.publish_interim(world.now): 10,
        pass_time: 10,
        retarget: 0.5,
    }
    for step in dice.choices(list(steps), steps.values(), k=6000):
        step()
        receipt = worker.receipt
        if receipt and (receipt.fence, receipt.state) == (entry.fence, "Enforced"):
            entry = entry.but(draining=exceeding(receipt.counted or {}, entry.target))
            moves += 1
            retarget()
        assert not exceeding(pods(namespace.admitted + namespace.room), entry.hold)
    assert moves
