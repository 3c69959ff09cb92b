"""A policy or a task that a later release wrote isolates nothing, and can still be released."""

from federation.runtime.cache import FixedViews
from governance.plan.isolation_limits import escalation_blocker
from governance.plan.lifecycle import TaskContext, advance
from governance.plan.routing import choose_policy
from tests.builders import cluster, tenant
from tests.governance.builders import NOON, active, policy, violation


def from_a_later_release(resource):
    document = resource.document()
    document["spec"]["onlyAtNight"] = True
    return type(resource).from_document(document)


def test_a_violation_goes_neither_to_such_a_policy_nor_to_a_lesser_one():
    first = from_a_later_release(policy("first", match={"slo": "cpu"}, priority=2))
    choice = choose_policy(violation(), FixedViews([tenant(), cluster("eu"), first, policy()]))
    assert (choice.policy, choice.unmatched.reason) == (None, "UnknownField")
    assert "spec.onlyAtNight from a later release" in choice.unmatched.message


def test_such_a_task_takes_no_step_but_its_release():
    task = from_a_later_release(active())
    cause = escalation_blocker(task, FixedViews([cluster("eu"), policy()]))
    context = TaskContext(NOON, in_breach=True, escalation_blocker=cause)

    waiting = advance(task, context).after
    assert (waiting.status.order, waiting.status.reason) == (None, "UnknownField")
    assert "spec.onlyAtNight from a later release" in waiting.status.message

    released = advance(task.but(spec=task.spec.but(released=True)), context).after
    assert released.status.phase == "Released"
