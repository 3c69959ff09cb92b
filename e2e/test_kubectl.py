"""Real kubectl against the hub."""

import os
import subprocess

import pytest
import yaml

from e2e.harness import await_reason, manifest, unique
from federation.kinds.event import Event
from tenants.kinds.tenant import Tenant
from testbed.waiting import wait_for

SERVER_SIDE = ("apply", "--server-side", "-f-")


@pytest.fixture
def name(hub):
    """A tenant that has settled, so that the hub writes no more to it."""
    name = unique()
    hub.api.create(Tenant.kind.path(), manifest(name, quota={"hard": {"pods": "4"}}))
    await_reason(hub.api, Tenant.kind.path(name), "NoClusters")
    return name


def spec_of(hub, name):
    return hub.api.get(Tenant.kind.path(name))["spec"]


def test_apply_creates_leaves_alone_changes_and_removes(hub, kubectl):
    name = unique()
    first = manifest(
        name, namespaces=[name, {"name": f"{name}-b"}], isolation={"podSecurity": "restricted"}
    )
    assert "created" in kubectl("apply", "-f-", stdin=first)
    assert "unchanged" in kubectl("apply", "-f-", stdin=first)
    assert "configured" in kubectl("apply", "-f-", stdin=manifest(name, adopt=True))
    assert spec_of(hub, name) == {"namespaces": [name], "adopt": True, "deletionPolicy": "Retain"}


def test_server_side_apply_tracks_who_owns_what(hub, kubectl):
    name = unique()
    kubectl(*SERVER_SIDE, stdin=manifest(name, quota={"hard": {"pods": 4, "cpu": 0.5}}))
    kubectl(
        *SERVER_SIDE, "--field-manager=other", stdin=manifest(name, quota={"hard": {"cpu": "500m"}})
    )

    rival = manifest(name, quota={"hard": {"cpu": "500m", "pods": 5}})
    refusal = kubectl.refused(*SERVER_SIDE, "--field-manager=other", stdin=rival)
    assert 'conflict with "kubectl": .spec.quota.hard.pods' in refusal

    kubectl(*SERVER_SIDE, stdin=manifest(name))
    assert spec_of(hub, name)["quota"] == {"hard": {"cpu": "500m"}}
    kubectl(*SERVER_SIDE, "--force-conflicts", stdin=manifest(name, quota={"hard": {"cpu": 2}}))
    assert spec_of(hub, name)["quota"] == {"hard": {"cpu": "2"}}


def test_server_side_apply_takes_over_from_a_plain_apply(hub, kubectl):
    name = unique()
    kubectl("apply", "-f-", stdin=manifest(name, quota={"hard": {"pods": 4, "cpu": 1}}))
    await_reason(hub.api, Tenant.kind.path(name), "NoClusters")
    kubectl(*SERVER_SIDE, stdin=manifest(name, quota={"hard": {"pods": 5}}))
    assert spec_of(hub, name)["quota"] == {"hard": {"pods": "5"}}


def test_a_file_saved_on_windows_with_several_documents_is_applied(hub, kubectl, tmp_path):
    names = [unique(), unique()]
    text = yaml.safe_dump_all([manifest(name, quota={"hard": {"cpu": 0.5}}) for name in names])
    (tmp_path / "all.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    kubectl("apply", "-f", tmp_path / "all.yaml")
    assert [spec_of(hub, name)["quota"]["hard"] for name in names] == [{"cpu": "500m"}] * 2


@pytest.mark.parametrize("command", [("apply", "-f-"), SERVER_SIDE, ("create", "-f-")])
def test_what_get_printed_brings_a_deleted_tenant_back(hub, kubectl, name, command):
    before, printed = spec_of(hub, name), kubectl("get", "tenant", name, "-oyaml")
    kubectl("delete", "tenant", name)
    kubectl(*command, stdin=printed)
    assert spec_of(hub, name) == before


def test_a_printed_list_can_be_applied_over_its_objects(hub, kubectl, name):
    before = hub.api.get(Tenant.kind.path(name))["metadata"]["generation"]
    printed = kubectl("get", "tenants", f"--field-selector=metadata.name={name}", "-oyaml")
    assert kubectl.attempt("apply", "-f-", stdin=printed).returncode == 0
    assert hub.api.get(Tenant.kind.path(name))["metadata"]["generation"] == before


def test_a_mistake_is_printed_with_its_field_and_nothing_is_stored(hub, kubectl):
    name = unique()
    refusal = kubectl.refused(
        "apply", "-f-", stdin=manifest(name, quota={"hard": {"memory": "4GB"}})
    )
    assert 'spec.quota.hard.memory: "4GB" is not a quantity' in refusal
    lax = kubectl.refused("apply", "--validate=false", "-f-", stdin=manifest(name, qouta={}))
    assert "spec.qouta: unknown field" in lax
    assert f'"{name}" not found' in kubectl.refused("get", "tenant", name)


def test_get_shows_useful_columns(kubectl, name):
    titles, row = kubectl("get", "tenant", name, "-owide").splitlines()
    assert titles.split()[:7] == ["NAME", "READY", "CLUSTERS", "CPU", "MEMORY", "PODS", "STATUS"]
    assert row.split()[:6] == [name, "False", "0/0", "-", "-", "0/4"]
    assert name in kubectl("get", "namespaces")


def test_get_watch_prints_each_change(kubectl, name):
    command = [*kubectl.command, "get", "tenant", name, "-w", "--show-labels", "--no-headers"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        try:
            assert "<none>" in watch.stdout.readline()
            kubectl("label", "tenant", name, "seen=yes")
            assert "seen=yes" in watch.stdout.readline()
        finally:
            watch.kill()


def test_describe_lists_events(hub, kubectl, name):
    wait_for("the event", lambda: hub.api.get(Event.kind.path(namespace=name))["items"])
    events = kubectl("describe", "tenant", name).partition("Events:")[2]
    assert "NoClusters" in events


def test_diff_and_dry_runs_change_nothing(hub, kubectl, name):
    before, more = hub.api.get(Tenant.kind.path(name)), manifest(name, quota={"hard": {"pods": 9}})

    diff = kubectl.attempt("diff", "-f-", stdin=more)
    assert diff.returncode == 1
    assert '+      pods: "9"' in diff.stdout
    kubectl(*SERVER_SIDE, "--force-conflicts", "--dry-run=server", stdin=more)
    kubectl("delete", "tenant", name, "--dry-run=server")
    kubectl("create", "-f-", "--dry-run=server", stdin=manifest(f"{name}-new"))

    assert hub.api.get(Tenant.kind.path(name)) == before
    assert hub.api.find(Tenant.kind.path(f"{name}-new")) is None


def test_edit(hub, kubectl, name):
    editor = {"KUBE_EDITOR": "sed -i s/Retain/Delete/"}
    kubectl("edit", "tenant", name, env=os.environ | editor)
    assert spec_of(hub, name)["deletionPolicy"] == "Delete"


def test_patch(hub, kubectl, name):
    kubectl("patch", "tenant", name, "--type=merge", "-p", '{"spec": {"quota": null}}')
    added = f'[{{"op": "add", "path": "/spec/namespaces/-", "value": "{name}-b"}}]'
    kubectl("patch", "tenant", name, "--type=json", "-p", added)

    spec = spec_of(hub, name)
    assert (spec.get("quota"), spec["namespaces"]) == (None, [name, f"{name}-b"])
    assert "--type merge" in kubectl.refused("patch", "tenant", name, "-p", '{"spec": {}}')


@pytest.mark.parametrize("watch_list", ["false", "true"])
def test_wait(kubectl, name, watch_list):
    env = os.environ | {"KUBE_FEATURE_WatchListClient": watch_list}
    assert "condition met" in kubectl(
        "wait", "--for=condition=Ready=false", "tenant", name, env=env
    )


def test_delete_waits_for_finalizers(hub, kubectl, name):
    path = Tenant.kind.path(name)
    hub.api.merge(path, {"metadata": {"finalizers": ["example.com/hold"]}})
    kubectl("delete", "tenant", name, "--wait=false")
    wait_for(
        "the hub's part",
        lambda: hub.api.get(path)["metadata"]["finalizers"] == ["example.com/hold"],
    )

    hub.api.merge(path, {"metadata": {"finalizers": None}})
    kubectl("wait", "--for=delete", "tenant", name)
    assert hub.api.find(path) is None


def test_explain_reaches_nested_fields(kubectl):
    assert "The budget, by the resource names" in kubectl("explain", "tenant.spec.quota")
    assert "No other tenant can have it" in kubectl("explain", "tenant.spec.namespaces.name")
    assert "Write-only" in kubectl("explain", "cluster.spec.token")
    assert "endPort" in kubectl("explain", "tenant", "--recursive")


def test_api_resources_and_version(kubectl):
    listed = kubectl("api-resources", "--verbs=create", "-oname").split()
    assert {"clusters.tenantry.io", "tenants.tenantry.io"} <= set(listed)
    assert "usagereports.tenantry.io" not in listed
    assert "usagereports" in kubectl("api-resources", "--namespaced")
    assert "tenantry" in kubectl("version")
