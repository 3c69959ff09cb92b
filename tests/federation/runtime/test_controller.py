import asyncio

import pytest

from federation.errors import TenantryError, WriteConflict
from federation.runtime.backoff import Backoff
from federation.runtime.controller import Controller
from federation.runtime.tasks import running


@pytest.mark.parametrize(
    "failure", [TenantryError("expected"), KeyError("a bug"), WriteConflict("")]
)
async def test_a_failed_pass_is_made_again(failure):
    passes, finished = [], asyncio.Event()

    async def reconcile(key):
        passes.append(key)
        if len(passes) == 1:
            raise failure
        finished.set()

    controller = Controller("test", reconcile, workers=1)
    controller.queue.add("a")
    async with running(controller=controller.run()), asyncio.timeout(30):
        await finished.wait()
    assert passes == ["a", "a"]


async def test_a_service_that_fails_interrupts_the_block_with_its_own_error():
    async def fail():
        raise TenantryError("broke")

    with pytest.raises(TenantryError, match="broke"):
        async with running(service=fail()):
            await asyncio.Event().wait()


def test_backoff_doubles_up_to_its_limit():
    backoff = Backoff(first=1, longest=10)
    assert 0.8 <= backoff.after(1) <= 1
    assert 3.2 <= backoff.after(3) <= 4
    assert 8 <= backoff.after(10_000) <= 10
