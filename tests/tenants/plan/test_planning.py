import itertools

import pytest

from tenants.kinds.report import NamespaceUsage, UsageReportStatus
from tenants.plan.withdrawal import new_orders
from tests.builders import cluster, plan_for, tenant

EU, US = cluster("eu", {"env": "prod"}), cluster("us", {"env": "dev"})
SEQUENCE = itertools.count(1)


def planned(wanted, previous=None, reports=None, clusters=(EU, US)):
    return plan_for(wanted, clusters, previous, reports, next(SEQUENCE))


def states(plan):
    return {
        f"{name}/{namespace}": slot.state
        for name, assignment in plan.clusters.items()
        for namespace, slot in assignment.slots.items()
    }


def answer(plan, name, phase):
    assignment = plan.clusters[name]
    namespaces = [NamespaceUsage(name=n, phase=phase, uid=f"uid-{n}") for n in assignment.slots]
    return {name: UsageReportStatus(sequence=assignment.sequence, namespaces=namespaces)}


def test_planning_again_changes_nothing():
    wanted = tenant(quota={"hard": {"pods": 3}})
    plan = planned(wanted)
    assert planned(wanted, plan) == plan


def test_a_cluster_that_was_never_reached_gets_no_budget():
    typo = cluster("typo", status={"id": None})
    plan = planned(tenant(quota={"hard": {"pods": 4}}), clusters=[EU, typo])
    assert list(plan.clusters) == ["eu"]
    assert plan.unplaced == {"typo": "NeverReached"}


def test_past_the_slot_limit_it_is_the_newcomer_that_is_left_out():
    wanted = tenant(namespaces=[f"n{number}" for number in range(1500)])
    plan = planned(wanted, planned(wanted, clusters=[US]))
    assert (list(plan.clusters), plan.unplaced) == (["us"], {"eu": "TooManySlots"})


@pytest.mark.parametrize(("policy", "state"), [("Retain", "Retained"), ("Delete", "Deleting")])
def test_a_removed_namespace_follows_the_policy(policy, state):
    before = tenant(namespaces=["a", "b"], deletionPolicy=policy)
    after = tenant(old=before, namespaces=["a"], deletionPolicy=policy)
    assert states(planned(after, planned(before)))["eu/b"] == state


def test_a_namespace_removed_under_retain_is_kept_even_if_the_planner_only_sees_delete():
    first = tenant(namespaces=["a", "b"], deletionPolicy="Delete")
    unseen = tenant(old=first, namespaces=["a"], deletionPolicy="Retain")
    last = tenant(old=unseen, namespaces=["a"], deletionPolicy="Delete")
    assert states(planned(last, planned(first)))["eu/b"] == "Retained"


def test_a_deselected_cluster_retains_even_when_the_tenant_is_deleted():
    before = tenant(deletionPolicy="Delete")
    after = tenant(old=before, deleted=True, deletionPolicy="Delete", clusters={"names": ["eu"]})
    assert states(planned(after, planned(before))) == {"eu/team": "Deleting", "us/team": "Retained"}


@pytest.fixture
def deleting():
    """A tenant that is deleted under Delete, its plan before that, and its plan after."""
    alive = tenant(deletionPolicy="Delete")
    deleted, first = tenant(old=alive, deleted=True, deletionPolicy="Delete"), planned(alive)
    return deleted, first, planned(deleted, first)


def test_an_order_names_the_uid_from_a_current_report_only(deleting):
    deleted, first, plan = deleting
    assert list(new_orders(plan, planned(deleted, plan, answer(first, "eu", "Active")))) == []

    ordered = planned(deleted, plan, answer(plan, "eu", "Pending"))

    assert list(new_orders(plan, ordered)) == ["eu/team (UID uid-team)"]
    assert list(new_orders(ordered, planned(deleted, ordered))) == []


@pytest.mark.parametrize(
    "successor",
    [
        None,
        tenant(deleted=True, deletionPolicy="Retain"),
        tenant(namespaces=["other"], deletionPolicy="Delete").with_metadata(uid="another"),
    ],
    ids=["the tenant vanishes", "the policy is taken back", "another tenant takes the name"],
)
def test_an_order_that_was_not_carried_out_is_cancelled_when(deleting, successor):
    deleted, _, plan = deleting
    ordered = planned(deleted, plan, answer(plan, "eu", "Pending"))
    slot = planned(successor, ordered).clusters["eu"].slots["team"]
    assert (slot.state, slot.uid) == ("Retained", None)


def test_a_deletion_ends_only_when_every_cluster_has_answered(deleting):
    deleted, _, plan = deleting
    half = planned(deleted, plan, answer(plan, "eu", "Absent"))
    assert list(half.clusters) == ["us"]
    assert planned(deleted, half, answer(half, "us", "Absent")) is None


def test_a_cluster_that_rejoins_under_the_same_name_inherits_no_order(deleting):
    deleted, _, plan = deleting
    assert planned(deleted, plan, clusters=[EU.with_metadata(uid="again")]) is None


def test_a_first_list_of_namespaces_does_not_delete_the_default_one():
    first = tenant(deletionPolicy="Delete")
    listed = tenant(old=first, namespaces=["batch"], deletionPolicy="Delete")
    assert states(planned(listed, planned(first)))["eu/team"] == "Retained"
