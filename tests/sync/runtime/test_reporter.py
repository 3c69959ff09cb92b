import pytest

from federation.kinds.cluster import Cluster, ClusterStatus
from federation.runtime.cache import FixedViews
from sync.runtime import reporter as module
from sync.runtime.reporter import Reporter
from tests.builders import cluster
from tests.events import announce


class Hub(FixedViews):
    def __init__(self):
        super().__init__([cluster("eu")])
        self.sent = []

    async def report(self, model, name, status, namespace=""):
        self.sent.append(status.nodes)
        old = self.view(model).get(name)
        announce(self, old.but(status=old.status.but(nodes=status.nodes)))


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        seconds = 100.0

        def monotonic(self):
            return self.seconds

    monkeypatch.setattr(module, "time", clock := Clock())
    return clock


async def test_only_news_is_sent_and_fields_that_were_not_set_do_not_count():
    hub = Hub()
    reporter = Reporter(hub, Cluster, ClusterStatus())
    for nodes in (3, 3, 4):
        assert await reporter.send("eu", ClusterStatus(nodes=nodes)) is None
    assert hub.sent == [3, 4]


async def test_a_debounce_counts_from_the_first_change_and_sends_the_last(clock):
    hub = Hub()
    reporter = Reporter(hub, Cluster, ClusterStatus())
    waits = []
    for nodes in (1, 2, 3):
        waits.append(await reporter.send("eu", ClusterStatus(nodes=nodes), debounce=2))
        clock.seconds += 1
    assert (waits, hub.sent) == ([2, 1, None], [3])


async def test_an_interval_counts_from_the_last_report(clock):
    hub = Hub()
    reporter = Reporter(hub, Cluster, ClusterStatus())
    waits = []
    for nodes in (1, 2, 3):
        waits.append(await reporter.send("eu", ClusterStatus(nodes=nodes), min_interval=2))
        clock.seconds += 1
    assert (waits, hub.sent) == ([None, 1, None], [1, 3])
