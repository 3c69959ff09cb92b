from hypothesis import given
from hypothesis import strategies as st

from federation.model.resource import ObjectMeta
from federation.runtime.cache import FixedViews
from governance.kinds.policy import GovernanceSettings, SettingsSpec
from governance.kinds.report import Quorum
from governance.kinds.task import IsolationOrder
from governance.kinds.violation import SEVERITIES
from governance.plan.isolation_limits import admissions
from tests.builders import cluster
from tests.governance.builders import DESTROY, active, at, report, task


def verdicts(*objects, ready=True, seconds=1, **settings):
    fleet_settings = GovernanceSettings(
        metadata=ObjectMeta(name="default"), spec=SettingsSpec(**settings)
    )
    views = FixedViews([cluster("eu", ready=ready), fleet_settings, *objects])
    return {step.after.name: step.after.status for step in admissions(views, at(seconds))}


def begun(*objects, **options):
    return [name for name, it in verdicts(*objects, **options).items() if it.started_at]


@given(
    severities=st.lists(st.sampled_from(SEVERITIES), min_size=1, max_size=20),
    share=st.integers(1, 100),
    needed=st.integers(0, 20),
    rate=st.integers(1, 20),
)
def test_as_many_begin_as_every_limit_allows_and_those_the_most_severe(
    severities, share, needed, rate
):
    pods = {f"p{number}": severity for number, severity in enumerate(severities)}
    quorum = Quorum(name="web", needed=needed, healthy=[*pods])
    tasks = [task(*each, budget={"maxIsolated": f"{share}%"}) for each in pods.items()]
    reports = [report(pod, len(pods), quorums=[quorum]) for pod in pods]

    started = begun(*tasks, *reports, max_per_minute=rate)

    most = min(rate, max(1, len(pods) * share // 100), max(0, len(pods) - needed))
    assert [pods[each] for each in started] == sorted(severities, key=SEVERITIES.index)[:most]


def test_equally_severe_tasks_go_by_priority_and_then_by_age():
    tasks = [task("young", breached=-1), task("old", breached=-9), task("urgent", priority=1)]
    assert begun(*tasks, *(report(it.name) for it in tasks)) == ["urgent", "old", "young"]


def test_a_mild_task_does_not_slip_past_a_severe_one_that_its_member_has_yet_to_answer():
    assert begun(task("severe"), task("mild", "Info"), report("mild")) == []


def test_the_rate_comes_back_after_a_minute():
    objects = active("earlier"), task("next"), report("next")
    assert [begun(*objects, seconds=it, max_per_minute=1) for it in (59, 60)] == [[], ["next"]]


def test_a_dry_run_takes_nothing_from_a_real_task():
    simulated = active("trial", dryRun=True)
    assert begun(simulated, task(budget={"maxIsolated": 1}), report("web"), max_per_minute=1) == [
        "web"
    ]


def test_a_destroyed_pod_is_not_healthy_even_if_the_preflight_still_has_it():
    gone = active("gone")
    gone = gone.but(status=gone.status.but(phase="Completed", ended_at=at(0)))
    quorum = Quorum(name="web", needed=1, healthy=["gone", "web"])
    assert begun(gone, task(), report("web", quorums=[quorum])) == []


def test_a_destroyed_pod_keeps_its_part_of_the_share_for_a_minute():
    rules = {"actions": [DESTROY], "budget": {"maxIsolated": 1}}
    gone, order = active("gone", **rules), IsolationOrder(sequence=1, steps=1, at=at(0))
    gone = gone.but(status=gone.status.but(phase="Completed", order=order, ended_at=at(0)))
    objects = gone, task(**rules), report("web")
    assert [begun(*objects, seconds=it) for it in (59, 60)] == [[], ["web"]]


def test_a_task_that_its_member_never_answers_gives_up_its_place():
    objects = (
        task("mute").with_metadata(creation_timestamp=at(0)),
        task("web", "Info"),
        report("web"),
    )
    assert [begun(*objects, seconds=it) for it in (30, 31)] == [[], ["web"]]
    assert begun(task("trial", dryRun=True), task("web", "Info"), report("web"), max_per_minute=1)


def test_only_a_destroy_waits_for_room_and_nothing_begins_on_a_lost_cluster():
    crowded = report("web", lacks_room="team/web")
    assert begun(task(), crowded) == ["web"]
    assert "no node has room" in verdicts(task(actions=[DESTROY]), crowded)["web"].message
    assert verdicts(task(), crowded, ready=False)["web"].message == "the cluster is not Ready"
    assert verdicts(task(actions=[DESTROY]), crowded)["web"].reason == "NoRoomForReplacement"
    assert verdicts(task(), crowded, ready=False)["web"].reason == "ClusterNotReady"
