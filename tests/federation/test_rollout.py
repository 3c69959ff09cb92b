from datetime import UTC, datetime, timedelta

from federation.rollout import ClusterRolloutState, Progress, Rollout, advance
from tests.builders import cluster

START = datetime(2030, 1, 1, tzinfo=UTC)
CLUSTERS = [cluster(name) for name in "abc"]
WAVES = Rollout.model_validate(
    {"waves": [{"clusters": {"names": ["a"]}, "soak": "5m"}, {"clusters": {"names": ["a", "b"]}}]}
)
AT_REST = Progress(target="old", stable="old")
READY = ClusterRolloutState("new", ready=True)


def step(progress, minutes=0, *, paused=False, fleet=CLUSTERS, **standings):
    everywhere = {
        each.name: ClusterRolloutState("old", ready=True) for each in CLUSTERS
    } | standings
    moment = START + timedelta(minutes=minutes)
    progress, versions = advance(
        "new", progress, WAVES, CLUSTERS, everywhere, fleet=fleet, paused=paused, now=moment
    )
    return progress, "".join(name for name, version in versions.items() if version == "new")


def test_the_first_version_goes_everywhere_at_once():
    assert step(None)[1] == "abc"


def test_each_wave_waits_for_readiness_and_then_for_its_soak():
    progress, reached = step(AT_REST)
    assert (progress.phase, reached) == ("Progressing", "a")
    progress, reached = step(progress, 10, a=READY)
    assert (progress.phase, reached) == ("Soaking", "a")
    assert step(progress, 14, a=READY)[1] == "a"
    progress, reached = step(progress, 15, a=READY)
    assert reached == "ab"
    progress, reached = step(progress, 15, a=READY, b=READY)
    assert (progress.phase, reached) == ("Progressing", "abc")
    assert step(progress, 15, a=READY, b=READY, c=READY)[0] == Progress(target="new", stable="new")


def test_a_failure_during_the_soak_starts_it_anew():
    progress, _ = step(step(AT_REST)[0], a=READY)
    progress, _ = step(progress, 4, a=ClusterRolloutState("new", failure="refused"))
    assert (progress.phase, progress.message) == ("Failed", "wave 1 of 3: stopped by a: refused")
    assert step(progress, 6, a=READY)[0].soak_ends == START + timedelta(minutes=11)


def test_a_canary_that_fails_late_stops_the_later_waves():
    second_wave = Progress(target="new", stable="old", phase="Progressing", wave=1)
    progress, reached = step(second_wave, a=ClusterRolloutState("new", failure="refused"), b=READY)
    assert (progress.phase, reached) == ("Failed", "ab")


def test_a_pause_keeps_each_cluster_where_it_is():
    progress, reached = step(AT_REST, paused=True)
    assert (progress.phase, reached) == ("Paused", "")


def test_a_cluster_that_joins_midway_gets_the_stable_version():
    assert step(AT_REST, c=ClusterRolloutState())[1] == "a"


def test_a_wave_that_matches_no_cluster_at_all_holds_the_change():
    progress, reached = step(AT_REST, fleet=CLUSTERS[1:])
    assert (progress.phase, reached) == ("Failed", "")
    assert progress.message.startswith("wave 1 matches no registered cluster")
