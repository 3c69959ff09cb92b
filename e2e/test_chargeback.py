"""Use over time, and its cost."""

import csv
import io
import time

import orjson
import pytest

from e2e.harness import create_pod, deploy, one_line_error, person, signed_in, tenantry
from sync.kube.errors import StatusError
from sync.kube.objects import POD, SERVICE
from tenants.kinds.retained_usage import RetainedUsage
from tenants.kinds.tenant import Tenant
from testbed.waiting import wait_for

QUOTA = {"hard": {"requests.cpu": 7200}}
A_CORE_HOUR_A_SECOND = {"requests": {"cpu": "3600"}}


def busy(fleet, **spec):
    name = fleet.synced(quota=QUOTA, clusters={"names": ["eu"]}, **spec)
    create_pod(fleet.members["eu"], name, resources=A_CORE_HOUR_A_SECOND)
    wait_for("some use", lambda: row(fleet, name)["hours"]["requests.cpu"] > 0)
    return name


def row(fleet, name):
    [only] = fleet.hub.api.get(f"/usage?from=1d&tenant={name}")["rows"]
    return only


def test_use_is_priced_and_survives_a_restart_whose_length_is_a_gap(fleet):
    with fleet.cluster_with("eu", "prices", {"cpu": 0.5}):
        name = busy(fleet)
        started = time.monotonic()
        before = row(fleet, name)
        fleet.hub.process.stop()
        fleet.hub.start()
        after, elapsed = row(fleet, name), time.monotonic() - started

    gained, gap = (
        after["hours"]["requests.cpu"] - before["hours"]["requests.cpu"],
        after["gapHours"] * 3600,
    )
    assert (before["gapHours"], gained > 0, gap > 0) == (0, True, True)
    assert gained + gap < elapsed + 0.01
    assert after["cost"] == pytest.approx(after["hours"]["requests.cpu"] / 2, abs=1e-5)


def test_an_unreachable_cluster_is_a_gap_and_is_not_charged(fleet):
    name = busy(fleet)
    with fleet.fault("eu", "refuse"):
        first = wait_for("the gap", lambda: (it := row(fleet, name))["gapHours"] and it)
        later = wait_for(
            "more", lambda: (it := row(fleet, name))["gapHours"] > first["gapHours"] and it
        )
    assert later["hours"] == first["hours"]
    assert later["estimatedHours"]["requests.cpu"] == pytest.approx(
        later["gapHours"] * 3600, abs=0.01
    )


@pytest.mark.both_modes
@pytest.mark.parametrize(
    "spec", [{}, {"quota": {"hard": {"pods": 9}}}, {"quota": QUOTA, "enforcement": "Observe"}]
)
def test_use_is_charged_whatever_the_budget_names(fleet, eu, spec):
    prices = {"cpu": 1, "services.loadbalancers": 3600, "count/deployments.apps": 3600}
    name = fleet.synced(clusters={"names": ["eu"]}, **spec)
    with fleet.cluster_with("eu", "prices", prices):
        create_pod(eu, name, resources=A_CORE_HOUR_A_SECOND)
        balancer = SERVICE.new(
            {"name": "s"}, spec={"type": "LoadBalancer", "ports": [{"port": 80}]}
        )
        eu.api.create(SERVICE.path("", name), balancer)
        deploy(eu, name, 0)

        def is_all_charged():
            rows = fleet.hub.api.get(f"/usage?from=1d&tenant={name}")["rows"]
            used = {it for each in rows for it, hours in each["hours"].items() if hours}
            return used >= {"pods", "requests.cpu", *prices} - {"cpu"} and rows[0]["cost"] > 1

        wait_for("the charges", is_all_charged)


@pytest.mark.both_modes
def test_what_a_deleted_tenant_leaves_running_is_charged_to_its_cost_centre(fleet, eu):
    name = fleet.synced(clusters={"names": ["eu"]})
    fleet.hub.api.merge(Tenant.kind.path(name), {"metadata": {"labels": {"cost-center": "4711"}}})
    pod = create_pod(eu, name, resources={"limits": {"example.com/gpu": "3600"}})
    fleet.delete(name)
    fleet.await_gone(name)

    def gpu_hours():
        rows = fleet.hub.api.get(f"/usage?from=1d&tenant={name}&by=label:cost-center")["rows"]
        charged = (it["hours"] for it in rows if it["label:cost-center"] == "4711")
        return sum(hours.get("requests.example.com/gpu", 0) for hours in charged)

    before = gpu_hours()
    wait_for("two more seconds' worth", lambda: gpu_hours() > before + 2)
    eu.api.delete(POD.path_of(pod))
    wait_for(
        "the end of it",
        lambda: (
            name + '"'
            not in orjson.dumps(fleet.hub.api.get(RetainedUsage.kind.path("eu"))).decode()
        ),
    )


def test_the_command_groups_by_label_and_outlives_the_tenant(fleet):
    name = busy(fleet)
    fleet.hub.api.merge(Tenant.kind.path(name), {"metadata": {"labels": {"cost-center": "0042"}}})
    fleet.delete(name)
    fleet.await_gone(name)

    text = fleet.hub.run(
        "usage", name, "--from", "1d", "--by", "label:cost-center,cluster", "-o", "csv"
    )

    cells = [(it["label:cost-center"], it["cluster"]) for it in csv.DictReader(io.StringIO(text))]
    assert cells == [("", "eu"), ("0042", "eu")]
    assert "REQUESTS.CPU (CORE-HOURS)" in fleet.hub.run("usage", name, "--by", "namespace")
    assert orjson.loads(fleet.hub.run("usage", "--to", "2001-01-01", "-o", "json"))["rows"] == []


def test_a_tenant_user_sees_their_own_history_only(fleet):
    mine, theirs = busy(fleet, members=[person("vera", "viewer")]), busy(fleet)
    vera = signed_in(fleet.hub, "vera")
    assert [each["tenant"] for each in vera.get("/usage")["rows"]] == [mine]
    for api, path in (
        (vera, f"/usage?tenant={theirs}"),
        (signed_in(fleet.hub, "nobody"), "/usage"),
    ):
        with pytest.raises(StatusError, match="may not"):
            api.get(path)


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        ("--from 2026-02-01 --to 2026-01-01", 'from: "2026-02-01" is later than to'),
        ("--from yesterday", 'from: "yesterday" is not a time'),
        ("--by team", 'by: "team" is not tenant'),
    ],
)
def test_a_bad_period_or_grouping_is_refused_by_name(hub, flags, told):
    assert told in one_line_error(tenantry("usage", *flags.split(), "--kubeconfig", hub.kubeconfig))
