"""A Workload that does not say where it goes, in a tenant whose clusters differ in access."""

import pytest

from federation.runtime.cache import FixedViews
from tests.builders import tenant
from tests.workloads.fleet import cluster_info, decided, running, workload
from workloads.plan.choice import ACCESS_DIFFERS

ON_DEV = {"clusters": {"selector": {"matchLabels": {"env": "dev"}}}}
DEV, PROD = (
    cluster_info("dev", 9, labels={"env": "dev"}),
    cluster_info("prod", 9, labels={"env": "prod"}),
)


def user(role, **narrowing):
    return {"kind": "User", "name": "dana", "role": role, **narrowing}


NARROWED = tenant(members=[user("editor", **ON_DEV)]).spec.members


def objections(new, members, old=None, infos=(DEV, PROD)):
    team = tenant(members=members, namespaces=["team", "other"])
    views = FixedViews([team, *(each.cluster for each in infos)])
    return [str(cause) for cause in new.objections(old, views)]


@pytest.mark.parametrize(
    "placement",
    [{}, {"clusters": {}}, {"weights": {"prod": 1}}, {"preferences": [{"names": ["prod"]}]}],
)
def test_a_new_workload_must_say_where_it_goes(placement):
    [cause] = objections(workload(2, **placement), [user("editor", **ON_DEV)])
    assert cause.startswith("spec.placement.clusters: is required")
    assert "User dana has more access on dev than on prod" in cause


@pytest.mark.parametrize("clusters", [{"names": ["prod"]}, {"selector": {}}])
def test_names_or_a_selector_say_so(clusters):
    stated = workload(2, strategy="Duplicated", clusters=clusters)
    assert not objections(stated, [user("editor", **ON_DEV)])
    assert list(decided(stated, [DEV, PROD], members=NARROWED).wanted) == clusters.get(
        "names", ["dev", "prod"]
    )


@pytest.mark.parametrize(
    ("members", "differs"),
    [
        ([user("viewer"), user("editor", **ON_DEV)], True),
        ([user("owner"), user("editor", **ON_DEV)], False),
        ([user("editor", namespaces=["other"], **ON_DEV)], False),
        ([user("editor", clusters={"names": ["dev", "prod"]})], False),
        ([user("editor", **ON_DEV), user("editor", clusters={"names": ["prod"]})], False),
    ],
)
def test_only_a_real_difference_in_the_target_namespace_counts(members, differs):
    assert bool(objections(workload(2), members)) == differs


def test_a_stored_workload_can_be_edited_but_stated_clusters_cannot_be_taken_out():
    members = [user("editor", **ON_DEV)]
    assert not objections(workload(3), members, old=workload(2))
    assert objections(workload(2), members, old=workload(2, clusters={"names": ["prod"]}))


def test_a_stored_workload_keeps_its_clusters_and_gains_none():
    everywhere = workload(2, strategy="Duplicated")
    on_both = decided(everywhere, [DEV, PROD])
    assert decided(everywhere, [DEV, PROD], on_both, members=NARROWED) == on_both
    on_prod = decided(everywhere, [PROD])
    assert decided(everywhere, [DEV, PROD], on_prod, members=NARROWED) == on_prod


def test_it_scales_where_it_is_and_does_not_overflow():
    first = decided(workload(2), [PROD])
    assert decided(workload(6, generation=2), [DEV, PROD], first, members=NARROWED).wanted == {
        "prod": 6
    }
    too_many = decided(workload(15, generation=2), [DEV, PROD], first, members=NARROWED)
    assert (running(too_many), ACCESS_DIFFERS.message in too_many.problem) == ({"prod": 2}, True)


@pytest.mark.parametrize(
    "prod",
    [[cluster_info("prod", 9, ready=False)], [cluster_info("prod", 9, scheduling="Draining")], []],
)
def test_it_does_not_follow_a_failover_a_drain_or_a_leave(prod):
    web = workload(2)
    first = decided(web, [PROD])
    assert decided(web, [DEV, *prod], first, minutes=9).wanted == {"dev": 2}
    after = decided(web, [DEV, *prod], first, minutes=9, members=NARROWED)
    assert ("dev" in after.allotments, ACCESS_DIFFERS.message in after.note) == (False, True)


def test_one_that_was_never_placed_waits():
    pending = decided(workload(2), [DEV, PROD], members=NARROWED)
    assert (pending.wanted, ACCESS_DIFFERS.message in pending.problem) == ({}, True)
    assert decided(workload(2), [DEV], members=NARROWED).wanted == {"dev": 2}
