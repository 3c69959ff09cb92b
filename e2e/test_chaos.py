"""A short run of `make chaos`."""

from contextlib import ExitStack

import pytest

from bench.chaos import Campaign
from e2e.real import unless
from testbed import slow_disk


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_every_kind_of_fault_under_load_does_no_harm(programs, tmp_path):
    unless(slow_disk.obstacle())
    with ExitStack() as stack:
        campaign = Campaign(stack, tmp_path)
        campaign.run(count=20, seed=3)
    assert campaign.problems == []
    for what in (
        "writes acknowledged",
        "bursts",
        "etcd filled",
        "etcd disk slowed",
        "handler failures logged",
    ):
        assert campaign.tally[what] > 0, what
