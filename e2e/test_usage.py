"""Usage coming back from the members."""

import orjson

from e2e.harness import POD, Kubectl, create_pod, metric, one_line_error, tenantry
from tenants.kinds.report import UsageReport
from testbed.waiting import wait_for

QUOTA = {"hard": {"requests.cpu": 6, "pods": 9}, "mode": "Static"}


def await_used(fleet, name, cpu, pods):
    wanted = {"requests.cpu": cpu, "pods": pods}
    wait_for("the usage", lambda: fleet.status(name)["quota"]["used"] == wanted)


def test_usage_is_summed_over_clusters_as_pods_come_and_go(fleet, eu, us):
    name = fleet.synced(quota=QUOTA)
    pod = create_pod(eu, name, resources={"requests": {"cpu": "1500m"}})
    create_pod(us, name)
    await_used(fleet, name, "1600m", "2")

    rows = [line.split() for line in fleet.hub.run("usage", name).splitlines()]
    assert [name, "eu", name, "1/3", "1500m/2", "Active"] in rows
    assert [name, "(total)", "-", "2/9", "1600m/6"] in rows
    assert "1500m/2" in Kubectl(fleet.hub.kubeconfig)("-n", name, "get", "usagereport", "eu")
    assert metric(fleet, "tenantry_quota_used", tenant=name, resource="requests.cpu") == 1.6
    assert metric(fleet, "tenantry_sync_lag_seconds_count", cluster="eu") > 0

    eu.api.delete(POD.path_of(pod))
    await_used(fleet, name, "100m", "1")


def test_an_unreachable_clusters_report_is_kept_and_marked_stale(fleet, eu):
    name = fleet.synced(quota=QUOTA)
    create_pod(eu, name)
    await_used(fleet, name, "100m", "1")

    with fleet.fault("eu", "refuse"):
        wait_for("the mark", lambda: fleet.status(name)["quota"].get("staleClusters") == ["eu"])
        create_pod(eu, name)
        [summary] = orjson.loads(fleet.hub.run("usage", name, "-o", "json"))["tenants"]
        stale = {each["cluster"]: each["stale"] for each in summary["namespaces"]}
        assert (stale, summary["used"]["pods"]) == ({"ap": False, "eu": True, "us": False}, "1")
        assert "Stale" in fleet.hub.run("usage")

    await_used(fleet, name, "200m", "2")
    report = UsageReport.kind.path("eu", name)
    wait_for("the mark to go", lambda: not fleet.hub.api.get(report)["status"]["stale"])


def test_reports_go_with_their_tenant(fleet):
    name = fleet.synced(quota=QUOTA)
    fleet.delete(name)
    wait_for(
        "no reports", lambda: not fleet.hub.api.get(UsageReport.kind.path(namespace=name))["items"]
    )


def test_an_unknown_tenant_or_a_wrong_server_gives_one_line(hub, eu):
    assert "not found" in one_line_error(
        tenantry("usage", "nobody", "--kubeconfig", hub.kubeconfig)
    )
    assert "is not a Tenantry hub" in one_line_error(
        tenantry("usage", "--kubeconfig", eu.kubeconfig)
    )
