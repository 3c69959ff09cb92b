from datetime import timedelta

from federation.model.conditions import ConditionedStatus, Finding

GOOD = Finding("A", True, "Fine", "all well")


def test_ready_repeats_the_first_failure():
    findings = [GOOD, Finding("B", False, "Broken", "b broke"), Finding("C", False, "Other")]
    ready = ConditionedStatus().conditions_from(findings, 3)[0]
    assert (ready.type, ready.status, ready.reason) == ("Ready", "False", "Broken")
    assert (ready.message, ready.observed_generation) == ("b broke", 3)


def test_the_transition_time_moves_only_with_the_status():
    first = ConditionedStatus().conditions_from([GOOD], 1)
    long_ago = first[0].last_transition_time - timedelta(days=1)
    status = ConditionedStatus(conditions=[c.but(last_transition_time=long_ago) for c in first])

    reworded = status.conditions_from([Finding("A", True, "StillFine")], 2)
    failed = status.conditions_from([Finding("A", False, "Broken")], 2)

    assert reworded[0].last_transition_time == long_ago
    assert failed[0].last_transition_time > long_ago
