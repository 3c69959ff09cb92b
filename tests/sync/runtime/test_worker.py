import asyncio

from sync.runtime.member import MemberController
from sync.runtime.worker import _runs_of


async def test_two_controllers_of_one_class_both_run():
    ran = []

    class Noting(MemberController):
        async def run(self):
            ran.append(self)

    controllers = [Noting(), Noting()]
    await asyncio.gather(*_runs_of(controllers).values())
    assert ran == controllers
