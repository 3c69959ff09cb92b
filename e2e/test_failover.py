"""Workloads when a cluster is lost, drained or full."""

from collections import Counter
from contextlib import ExitStack

import pytest

from e2e.harness import unique
from e2e.workloads import Applied, app
from federation.errors import TenantryError
from sync.kube.objects import DEPLOYMENT
from testbed.simulated_nodes import add_node
from testbed.waiting import wait_for

pytestmark = [pytest.mark.own_members, pytest.mark.both_modes]

FIRST_EU = {"strategy": "Packed", "preferences": [{"names": ["eu"]}, {"names": ["us"]}]}


def test_fifteen_workloads_fail_over_as_ten_and_five_and_then_come_back(fleet):
    pool = unique("pool")
    with ExitStack() as stack:
        for name, cores in (("eu", 30), ("us", 10), ("ap", 5)):
            api = fleet.members[name].api
            stack.callback(api.delete, add_node(api, pool, pool, {"cpu": str(cores)}, tainted=True))
        tenant = fleet.synced(isolation={"nodePool": {"labels": {"pool": pool}}})
        placement = FIRST_EU | {"failover": {"after": "1s"}}
        workloads = [
            Applied(fleet, tenant, app(1, "1", f"w{n}"), placement=placement) for n in range(15)
        ]
        for each in workloads:
            each.until_running_on(eu=1)

        with fleet.fault("eu", "refuse"):
            wait_for("the failover", lambda: not any("eu" in each.placed for each in workloads))
            for each in workloads:
                each.until("Running")
            assert Counter(name for each in workloads for name in each.placed) == {
                "us": 10,
                "ap": 5,
            }
            assert [len(fleet.audited(each.name, "fail-over")) for each in workloads] == [1] * 15

        for number, each in enumerate(workloads):
            wait_for("the way back", lambda it=each, n=number: it.deployed(f"w{n}") == {"eu": 1})


def test_flapping_the_only_cluster_evicts_nothing(fleet, eu):
    tenant = fleet.synced(clusters={"names": ["eu"]})
    web = Applied(fleet, tenant, app(2), placement={"failover": {"after": "0"}})
    web.until("Running")
    before = eu.api.get(DEPLOYMENT.path("web", tenant))["metadata"]

    for _ in range(2):
        with fleet.fault("eu", "refuse"):
            web.until("Misplaced", "no other cluster can take them")
        web.until("Running")

    after = eu.api.get(DEPLOYMENT.path("web", tenant))["metadata"]
    assert (after["uid"], after["generation"]) == (before["uid"], before["generation"])


def test_a_drain_takes_replicas_away_only_once_their_replacements_are_ready(fleet):
    never_ready = {
        "op": "replace",
        "path": "/spec/template/spec/containers/0/image",
        "value": "x:broken",
    }
    patches = [{"clusters": {"names": ["us"]}, "target": "Deployment/web", "json": [never_ready]}]
    web = Applied(fleet, fleet.synced(), app(2), placement=FIRST_EU, patches=patches)
    web.until_running_on(eu=2)
    try:
        fleet.hub.run("cluster", "cordon", "eu")
        web.apply(app(3))
        wait_for("the third", lambda: web.deployed() == {"eu": 2, "us": 1})

        with pytest.raises(TenantryError, match="eu is still draining"):
            fleet.hub.run("cluster", "drain", "eu", "--timeout=1s")
        wait_for("both", lambda: web.deployed() == {"eu": 2, "us": 3})

        web.apply(app(3), patches=[])
        fleet.hub.run("cluster", "drain", "eu")
        assert web.deployed() == {"us": 3}
    finally:
        fleet.hub.run("cluster", "uncordon", "eu")


def test_replicas_that_the_member_cannot_schedule_move(fleet):
    apart = {
        "labelSelector": {"matchLabels": {"app": "web"}},
        "topologyKey": "kubernetes.io/hostname",
    }
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}

    web = Applied(
        fleet,
        fleet.synced(),
        app(3, affinity=affinity),
        placement=FIRST_EU | {"failover": {"after": "3s"}},
    )

    web.until_running_on(eu=2, us=1)
    wait_for("the surplus to go", lambda: web.deployed() == {"eu": 2, "us": 1})
