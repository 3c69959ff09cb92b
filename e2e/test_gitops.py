"""Tenants kept in Git, and applied by kubectl or Helm with the GitOps role."""

import os

import pytest
import yaml

from e2e.harness import Kubectl, manifest, person, run, signed_in, unique
from federation.kinds.audit import AuditRecord
from federation.kinds.secret import Secret
from sync.kube.errors import StatusError
from sync.kube.objects import NAMESPACE
from tenants.kinds.tenant import Tenant
from testbed.waiting import wait_for


@pytest.fixture
def robot(fleet, tmp_path):
    """Its kubeconfig."""
    api = signed_in(fleet.hub, "robot", "tenantry:gitops")
    return api.write_kubeconfig(tmp_path / "robot.kubeconfig", "hub")


def checked_out(fleet, directory, count, **spec):
    directory.mkdir(parents=True)
    names = [unique() for _ in range(count)]
    fleet.tenants += names
    for name in names:
        document = manifest(name, members=[person("olga")], quota={"hard": {"pods": 3}}, **spec)
        (directory / f"{name}.yaml").write_text(yaml.safe_dump(document))
    return names


def changes(fleet, names):
    """What has been written about these tenants, to the hub and to the members."""
    fleet.settle()
    records = fleet.hub.api.get(f"{AuditRecord.kind.path()}?fieldSelector=spec.actor=robot")
    on_the_hub = [it["spec"] for it in records["items"] if it["spec"]["object"]["name"] in names]
    return on_the_hub, [fleet.writes_to(name) for name in names]


def test_kubectl_applies_and_prunes_and_a_second_run_changes_nothing(fleet, robot, tmp_path):
    kept, dropped = names = checked_out(fleet, tmp_path / "git", 2)
    stranger, options = fleet.synced(), {"env": os.environ | {"KUBECTL_APPLYSET": "true"}}
    apply = ("apply", "--server-side", "--prune", "--applyset=tenants", "-n", "default")

    Kubectl(robot)(*apply, "-f", tmp_path / "git", **options)
    for name in names:
        fleet.await_tenant(name, "Synced")
    before = changes(fleet, names)
    Kubectl(robot)(*apply, "-f", tmp_path / "git", **options)
    assert changes(fleet, names) == before

    (tmp_path / "git" / f"{dropped}.yaml").unlink()
    assert f"{dropped} pruned" in Kubectl(robot)(*apply, "-f", tmp_path / "git", **options)
    fleet.await_gone(dropped)
    assert all(fleet.hub.api.find(Tenant.kind.path(each)) for each in (kept, stranger))


def test_helm_installs_waits_upgrades_rolls_back_and_uninstalls(fleet, robot, tmp_path):
    chart = tmp_path / "chart"
    kept, dropped = names = checked_out(fleet, chart / "templates", 2, adopt=True)
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: teams, version: 1.0.0}")

    def helm(*arguments):
        return run("helm", *arguments, "--kubeconfig", robot, "--wait", "--timeout=90s")

    helm("install", "teams", chart)
    assert [fleet.status(name)["conditions"][0]["status"] for name in names] == ["True", "True"]
    before = changes(fleet, names)
    helm("upgrade", "teams", chart)
    assert changes(fleet, names) == before

    (chart / "templates" / f"{dropped}.yaml").unlink()
    helm("upgrade", "teams", chart)
    fleet.await_gone(dropped)
    helm("rollback", "teams", "1")
    assert fleet.status(dropped)["conditions"][0]["status"] == "True"
    helm("uninstall", "teams")
    assert fleet.hub.api.find(Tenant.kind.path(kept)) is None
    assert fleet.hub.api.get(f"{Secret.kind.path()}?labelSelector=owner=helm")["items"] == []


def test_the_hub_is_no_store_for_other_secrets_and_auditors_see_none(hub):
    path = Secret.kind.path(namespace="default")
    hub.api.create(path, {"metadata": {"name": (name := unique())}})
    with pytest.raises(StatusError, match="put this Secret in a Workload"):
        hub.api.merge(f"{path}/{name}", {"data": {"password": "eA=="}})
    with pytest.raises(StatusError, match="may not list secrets"):
        signed_in(hub, "ida", "tenantry:auditors").get(path)


def test_a_new_object_does_not_look_finished_to_kstatus(hub):
    created = hub.api.create(Tenant.kind.path(), manifest(name := unique()))
    assert (created["metadata"]["generation"], created["status"]["observedGeneration"]) == (1, 0)
    conditions = wait_for(
        "its status", lambda: hub.api.get(Tenant.kind.path(name))["status"].get("conditions")
    )
    assert (conditions[-1]["type"], conditions[-1]["status"]) == ("Reconciling", "True")


@pytest.mark.parametrize("is_first", [True, False])
def test_a_tool_in_the_member_applies_the_same_namespace_without_a_fight(fleet, eu, is_first):
    name = unique()
    metadata = {"name": name, "labels": {"synced-by": "tool"}, "annotations": {"commit": "abc"}}

    def apply():
        theirs = ("apply", "--server-side", "--field-manager=tool", "-f-")
        Kubectl(eu.kubeconfig)(*theirs, stdin=NAMESPACE.new(metadata))
        fleet.settle()
        return eu.api.get(NAMESPACE.path(name))["metadata"]

    if is_first:
        apply()
    fleet.synced(name, adopt=is_first)
    shared = apply()
    assert {"synced-by": "tool", "tenant-id": name}.items() <= shared["labels"].items()
    assert apply() == shared
