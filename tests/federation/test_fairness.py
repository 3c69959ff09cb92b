import asyncio
import time

import pytest

from federation.fairness import LoopShare, charged_to, fair_among_tenants, pause_if_due


def compute(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


async def test_computing_is_charged_and_waiting_is_not():
    async def work():
        compute(0.01)

    waiter, worker = LoopShare(0.0001, free_below=0.005), LoopShare(0.0001, free_below=0.005)
    await charged_to(waiter, asyncio.sleep(0.02))
    await charged_to(worker, work())
    assert (waiter.rest_due, worker.rest_due > 0) == (0, True)


async def test_a_long_loop_lets_others_run():
    order = []

    async def long_loop():
        for _ in range(3):
            compute(0.003)
            await pause_if_due()
        order.append("loop")

    asyncio.get_running_loop().call_soon(order.append, "other")
    await charged_to(None, long_loop())
    assert order == ["other", "loop"]


async def test_a_timeout_and_a_result_pass_through():
    async def work():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await asyncio.Future()
        return "result"

    assert await charged_to(LoopShare(1), work()) == "result"


async def test_a_costly_pass_puts_off_only_its_own_tenant():
    passes = []

    async def reconcile(key):
        passes.append(key)
        compute(0.3 if key == "greedy/a" else 0)

    attempt = fair_among_tenants(reconcile)
    delays = [await attempt(key) for key in ("greedy/a", "greedy/b", "modest/a")]
    assert passes == ["greedy/a", "modest/a"]
    assert [bool(delay) for delay in delays] == [False, True, False]
