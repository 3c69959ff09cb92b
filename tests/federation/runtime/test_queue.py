import asyncio

from federation.runtime.queue import WorkQueue


async def drained(queue):
    return [await queue.take() for _ in range(len(queue))]


async def test_a_key_waits_once():
    queue = WorkQueue()
    for key in "abab":
        queue.add(key)
    assert await drained(queue) == ["a", "b"]


async def test_fresh_changes_overtake_a_bulk_resync():
    queue = WorkQueue()
    for key in "abc":
        queue.add(key, bulk=True)
    queue.add("new")
    queue.add("c")
    assert await drained(queue) == ["new", "c", "a", "b"]


async def test_a_key_added_during_its_pass_comes_round_only_afterwards():
    queue = WorkQueue()
    queue.add("a")
    await queue.take()
    queue.add("a")
    assert len(queue) == 0
    queue.done("a")
    assert await drained(queue) == ["a"]


async def test_the_earliest_of_several_delays_stands():
    queue = WorkQueue()
    for delay in (3600, 0.01, 3600):
        queue.add_after("a", delay)
    assert await asyncio.wait_for(queue.take(), 30) == "a"


async def test_the_latest_newcomer_is_first_after_work_under_way():
    queue = WorkQueue()
    for key in ("flood-1", "flood-2", "latecomer"):
        queue.add_newcomer(key)
    queue.add("under way")
    assert [await queue.take() for _ in range(3)] == ["under way", "latecomer", "flood-2"]
