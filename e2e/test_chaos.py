"""A short run of `make chaos`."""

from contextlib import ExitStack

from bench.chaos import Campaign


def test_a_dozen_faults_under_load_do_no_harm(programs, tmp_path):
    with ExitStack() as stack:
        campaign = Campaign(stack, tmp_path)
        campaign.run(faults=12, seed=3)
    assert campaign.problems == []
    assert campaign.tally["writes acknowledged"] > 0 < campaign.tally["bursts"]
