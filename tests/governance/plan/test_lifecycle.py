import pytest

from governance.kinds.report import Execution
from governance.plan.lifecycle import TaskContext, advance, seconds_until_due
from governance.plan.steps import Why
from tests.governance.builders import DESTROY, PAUSE, active, at, task

LADDER = [PAUSE, DESTROY | {"after": "10m"}]


def settled(current, seconds, answer=None, in_breach=True, **context):
    """After every step that can be taken, with the member giving this answer to the last order."""
    order = current.status.order
    execution = None if answer is None else Execution(sequence=order.sequence, **answer)
    task_context = TaskContext(at(seconds), in_breach, execution, **context)
    while current.is_open and (step := advance(current, task_context)):
        current = step.after
    return current


@pytest.fixture
def paused():
    return settled(settled(active(actions=LADDER), 0), 0, {})


def test_it_escalates_on_time_and_only_while_the_breach_lasts(paused):
    assert seconds_until_due(paused, at(0)) == 600
    assert not settled(paused, 599).is_destroying
    assert not settled(paused, 600, in_breach=False).is_destroying
    assert settled(paused, 600).is_destroying


@pytest.mark.parametrize("obstacle", ["escalation_blocker", "destroy_blocker"])
def test_a_destroy_that_must_wait_says_why(paused, obstacle):
    waiting = settled(paused, 600, **{obstacle: Why("Blocked", "because")})
    assert waiting.status.reason == "Blocked"
    assert waiting.status.message == "in force: Pause; Destroy waits: because"


def test_a_breach_that_flaps_starts_the_wait_for_release_anew(paused):
    flapped = settled(settled(paused, 10, in_breach=False), 200)
    over = settled(flapped, 250, in_breach=False)
    phases = [settled(over, it, in_breach=False).status.phase for it in (549, 550)]
    assert phases == ["Active", "Releasing"]


def test_an_answer_to_an_earlier_order_confirms_nothing(paused):
    releasing = settled(paused, 3600)
    stale = TaskContext(at(3601), True, Execution(sequence=paused.status.order.sequence))
    assert advance(releasing, stale) is None
    assert settled(releasing, 3601, {}).status.phase == "Released"


def test_a_release_that_nobody_confirms_ends_in_an_alert(paused):
    failed = settled(settled(paused, 3600), 3660)
    assert (failed.status.phase, "does not answer" in failed.status.message) == ("Failed", True)
    assert (failed.status.reason, failed.status.subject) == ("ClusterNotResponding", "eu")


@pytest.mark.parametrize(
    ("reported", "reason"), [("NodeAgentMissing", "NodeAgentMissing"), ("", "ExecutionFailed")]
)
def test_a_task_that_is_rolled_back_keeps_the_reason_of_its_failure(reported, reason):
    failure = {"problem": "no agent", "reason": reported, "subject": "node", "overdue": True}
    failed = settled(settled(settled(active(), 0), 30, failure), 31, {}).status
    assert (failed.phase, failed.reason, failed.subject) == ("Failed", reason, "node")


def test_an_agent_that_is_away_for_a_while_undoes_no_isolation(paused):
    assert settled(paused, 60, {"problem": "away", "overdue": True}).status.phase == "Active"


def test_a_destroy_is_forced_if_it_fails_but_never_if_it_is_refused(paused):
    ordered, failure = settled(paused, 600), {"problem": "stuck", "overdue": True}
    forced = settled(ordered, 630, failure)
    assert forced.status.order.force
    assert settled(forced, 660, failure).status.phase == "Failed"
    assert settled(ordered, 630, failure | {"refused": True}).status.phase == "Releasing"


@pytest.mark.parametrize(
    "context",
    [{"escalation_blocker": Why("IsolationPaused", "it is paused")}, {"in_breach": False}],
)
def test_a_destroy_is_not_forced_past_the_pause_switch_or_the_end_of_the_breach(paused, context):
    stuck = settled(settled(paused, 600), 630, {"problem": "stuck", "overdue": True}, **context)
    assert (stuck.status.phase, stuck.status.order.force) == ("Releasing", False)


def test_a_task_does_not_claim_to_pause_a_pod_that_is_being_deleted(paused):
    assert "not paused: team/web" in settled(paused, 1, {"leaving": "team/web"}).status.message


def test_a_task_that_waits_ends_with_its_breach():
    assert settled(task(), 1, in_breach=False).status.phase == "Released"
