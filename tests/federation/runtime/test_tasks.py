import asyncio

from prometheus_client import REGISTRY

from federation.runtime.tasks import Subscribers, restarted_on_failure, running


class Follower:
    """A controller that copies a list at its start, and then follows the additions."""

    def __init__(self, source, changes, fails_on=None):
        self.source, self.changes, self.fails_on = source, changes, fails_on
        self.started = asyncio.Queue()

    async def run(self):
        with self.changes.subscribed(self.added):
            self.copy = list(self.source)
            self.started.put_nowait(None)
            await asyncio.Event().wait()

    def added(self, item):
        if item == self.fails_on:
            raise KeyError(item)
        self.copy.append(item)


def failures():
    labels = {"handler": "Follower.added"}
    return REGISTRY.get_sample_value("tenantry_handler_failures_total", labels) or 0


async def test_a_failing_handler_resyncs_its_controller_and_disturbs_no_other():
    source, changes, before = [], Subscribers(), failures()
    faulty, sound = Follower(source, changes, fails_on="a"), Follower(source, changes)
    async with running(
        faulty=restarted_on_failure("faulty", faulty.run),
        sound=restarted_on_failure("sound", sound.run),
    ):
        await faulty.started.get()
        await sound.started.get()

        source.append("a")
        changes.notify("a")
        await asyncio.wait_for(faulty.started.get(), 30)

    assert faulty.copy == sound.copy == ["a"]
    assert sound.started.empty()
    assert failures() == before + 1


async def test_a_controller_that_crashes_is_started_again():
    outcomes = [KeyError("first"), ExceptionGroup("second", [OSError(), OSError()]), None]

    async def run():
        if failure := outcomes.pop(0):
            raise failure

    await restarted_on_failure("crashing", run)

    assert outcomes == []
