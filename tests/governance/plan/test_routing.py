from functools import partial

from federation.runtime.cache import FixedViews
from governance.plan.lifecycle import TaskContext, advance
from governance.plan.routing import MAX_WAITING, choose_policy, routes
from tests.builders import cluster, tenant
from tests.governance.builders import NOON, policy, violation

CPU = {"slo": "cpu"}


def routed(violations, policies, tasks=()):
    views = FixedViews([tenant(), cluster("eu"), *policies])
    return [*routes(violations, tasks, partial(choose_policy, views=views), NOON)]


def test_the_highest_priority_wins_but_a_dry_run_never_disarms():
    policies = [
        policy("low", match=CPU, priority=1),
        policy("high", match=CPU, priority=2),
        policy("trial", match=CPU, priority=3, dryRun=True),
        policy("elsewhere", match=CPU | {"clusters": {"names": ["us"]}}, priority=4),
    ]
    assert [each.status.policy for each in routed([violation()], policies)] == ["high"]


def test_an_unmatched_violation_says_what_each_policy_lacks_and_names_none_of_other_tenants():
    policies = [
        policy("a", match=CPU | {"when": "violation.value > 1"}),
        policy("b", match=CPU | {"severities": ["Info"]}),
        policy("c", match=CPU | {"tenants": {"names": ["other"]}}),
    ]
    [route] = routed([violation(value=0.5)], policies)
    assert route.status.reason == "PolicyMismatch"
    assert (
        route.status.message == "a: its condition is false; b: it is not for the severity Critical"
    )


def test_a_flood_of_mild_violations_neither_grows_without_bound_nor_delays_a_severe_one():
    flood = [violation(f"pod-{number}", "Info") for number in range(100)]
    found = routed([*flood, violation("last")], [policy()])
    assert [each.violation.spec.severity for each in found] == ["Critical"] + ["Info"] * MAX_WAITING


def test_a_violation_whose_task_was_released_gets_no_other():
    [route] = routed([violation()], [policy()])
    released = route.new_task.but(status=route.new_task.status.but(phase="Released", ended_at=NOON))
    assert routed([route.violation.but(status=route.status)], [policy()], [released]) == []
    assert routed([violation()], [policy()], [released])[0].new_task


def test_a_changed_policy_replaces_a_task_that_waits_but_not_one_that_acts():
    [route] = routed([violation()], [policy()])
    stored, changed = (
        [route.violation.but(status=route.status)],
        [policy().with_metadata(generation=2)],
    )
    acting = route.new_task.but(status=route.new_task.status.but(phase="Active"))
    assert routed(stored, changed, [acting]) == []

    [step] = routed(stored, changed, [route.new_task])
    [again] = routed(stored, changed, [step.after])
    assert again.new_task.spec.revision.endswith(".2")


def test_a_flood_on_one_cluster_holds_up_no_other():
    lost = {"cluster": "us", "namespace": "team"}
    flood = [violation(target=lost | {"pod": f"pod-{number}"}) for number in range(100)]
    assert routed([*flood, violation()], [policy()])[-1].new_task.spec.target.cluster == "eu"


def test_a_waiting_task_is_promoted_by_a_worse_violation_that_joins_it():
    [mild] = routed([violation(severity="Info")], [policy()])
    found = routed([violation(severity="Warning"), violation()], [policy()], [mild.new_task])
    assert [(it.violation.spec.severity, it.promoted_task) for it in found] == [
        ("Critical", mild.new_task),
        ("Warning", None),
    ]


def test_a_violation_that_joins_a_task_as_its_breach_ends_gets_another():
    [first] = routed([violation()], [policy()])
    [late] = routed([violation()], [policy()], [first.new_task])
    ended = advance(first.new_task, TaskContext(NOON, in_breach=False)).after
    assert routed([late.violation.but(status=late.status)], [policy()], [ended])[0].new_task
