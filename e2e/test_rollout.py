"""Revisions, waves, the brake on mass removals, and previews."""

import yaml

from e2e.harness import (
    can,
    hard,
    manifest,
    one_line_error,
    person,
    pod_security,
    tenantry,
    unique,
    without_rights,
)
from federation.kinds.cluster import Cluster
from sync.kube.objects import NAMESPACE
from tenants.kinds.tenant import Tenant
from tenants.kinds.tenant_class import TenantClass
from testbed.waiting import wait_for

STRICT = {"podSecurity": "restricted"}


def canary(soak):
    return {"waves": [{"clusters": {"names": ["eu"]}, "soak": soak}]}


def levels(fleet, name):
    return [pod_security(member, name) for member in fleet.members.values()]


def test_a_change_soaks_on_the_canary_while_quota_and_members_go_everywhere(fleet, us):
    name = fleet.synced(rollout=canary("1h"), quota={"hard": {"pods": 3}})

    fleet.edit(name, isolation=STRICT, members=[person("ada")], quota={"hard": {"pods": 6}})

    fleet.await_tenant(name, "RollingOut", "wave 1 of 2: soaking")
    wait_for("the rest", lambda: can(us, "ada", name) and hard(us, name) == {"pods": "2"})
    assert levels(fleet, name) == ["restricted", "baseline", "baseline"]

    assert "revision 1" in fleet.hub.run("rollout", "undo", name)
    assert "is rolled out" in fleet.hub.run("rollout", "status", name)
    assert levels(fleet, name) == ["baseline"] * 3
    assert (can(us, "ada", name), hard(us, name)) == (True, {"pods": "2"})
    history = fleet.hub.run("rollout", "history", f"tenant/{name}").splitlines()
    assert [line.split()[0] for line in history] == ["REVISION", "1", "2", "3"]


def test_a_failure_stops_the_rollout_until_it_is_mended(fleet, eu):
    name = fleet.synced(rollout=canary("1s"))
    with without_rights(eu, NAMESPACE, "patch"):
        fleet.edit(name, isolation=STRICT)

        fleet.await_tenant(name, "RolloutFailed", "stopped by eu")
        done = tenantry("rollout", "status", name, "--kubeconfig", fleet.hub.kubeconfig)
        assert "the rollout has stopped" in one_line_error(done)
        assert levels(fleet, name) == ["baseline"] * 3

    fleet.await_tenant(name, "Synced")
    assert levels(fleet, name) == ["restricted"] * 3


def test_a_class_rolls_out_in_waves_and_can_be_paused(fleet):
    with fleet.tenant_class(rollout=canary("1h")) as class_:
        names = [fleet.synced(**{"class": class_}) for _ in range(2)]
        path = TenantClass.kind.path(class_)

        fleet.hub.api.merge(path, {"spec": {"isolation": STRICT}})
        for name in names:
            fleet.await_tenant(name, "RollingOut", "soaking")
        fleet.hub.run("rollout", "pause", "tenantclass", class_)
        fleet.hub.api.merge(path, {"spec": {"rollout": canary("0")}})
        for name in names:
            fleet.await_tenant(name, "RolloutPaused")
            assert levels(fleet, name) == ["restricted", "baseline", "baseline"]

        fleet.hub.run("rollout", "resume", "tenantclass", class_)
        fleet.hub.run("rollout", "status", "tenantclass", class_)
        assert [levels(fleet, name) for name in names] == [["restricted"] * 3] * 2


def test_a_mistyped_label_takes_nobody_off_a_cluster_until_it_is_confirmed(fleet, eu):
    label, path = unique("zone"), Cluster.kind.path("eu")
    fleet.hub.api.merge(path, {"metadata": {"labels": {label: "a"}}})
    choice = {"selector": {"matchLabels": {label: "a"}}}
    names = [fleet.synced(clusters=choice, members=[person("ada")]) for _ in range(5)]

    fleet.hub.api.merge(path, {"metadata": {"labels": {label: None}}})

    for name in names:
        fleet.await_tenant(name, "RemovalHeld", "tenantry cluster confirm eu")
        assert can(eu, "ada", name)
    assert fleet.hub.api.get(path)["status"]["heldRemovals"] == sorted(names)

    fleet.hub.run("cluster", "confirm", "eu")

    wait_for("the removal", lambda: not any(can(eu, "ada", name) for name in names))
    wait_for(
        "the confirmation to be spent",
        lambda: "confirm" not in str(fleet.hub.api.get(path)["metadata"].get("annotations")),
    )


def test_render_shows_each_clusters_change_and_makes_none(fleet, tmp_path):
    name = fleet.synced(namespaces=[kept := unique(), lost := unique()], deletionPolicy="Delete")
    before = fleet.hub.api.get(Tenant.kind.path(name))
    file = tmp_path / "tenant.yaml"

    def rendered(**spec):
        file.write_text(yaml.safe_dump(manifest(name, **before["spec"] | spec)))
        return tenantry("render", "-f", file, "--kubeconfig", fleet.hub.kubeconfig)

    assert rendered().stdout == "Nothing would change on any cluster.\n"
    shown = rendered(overrides=[{"clusters": {"names": ["us"]}, "isolation": STRICT}]).stdout
    assert [line for line in shown.splitlines() if "===" in line] == [f"=== {name} on us"]
    assert "+    pod-security.kubernetes.io/enforce: restricted" in shown
    assert f"Namespace {lost} would be DELETED" in rendered(namespaces=[kept]).stdout
    assert "spec.isolation.podSecurity" in one_line_error(rendered(isolation={"podSecurity": "x"}))
    assert fleet.hub.api.get(Tenant.kind.path(name)) == before
