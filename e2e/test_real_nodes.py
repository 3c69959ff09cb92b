"""Workloads in real containers."""

import shutil

import pytest
import urllib3

from e2e.harness import one_line_error, person, pod_count, tenantry
from e2e.real import real_fleet
from e2e.workloads import Applied, app
from federation.kinds.cluster import Cluster
from sync.kube.objects import CLAIM, POD, SERVICE_ACCOUNT, STORAGE_CLASS, VOLUME
from testbed import real_node
from testbed.waiting import wait_for

pytestmark = pytest.mark.slow

FIRST_EU = {"preferences": [{"names": ["eu"]}], "failover": {"after": "1s", "backAfter": "1h"}}


@pytest.fixture(scope="module")
def real(programs, tmp_path_factory):
    with real_fleet(tmp_path_factory.mktemp("real"), ["eu", "us"]) as (fleet, _):
        yield fleet


def server(root, **pod):
    container = {"name": "main", "image": real_node.IMAGE, "command": ["httpd", "-f", "-h", root]}
    container["readinessProbe"] = {"tcpSocket": {"port": 80}, "periodSeconds": 1}
    container["volumeMounts"] = [
        {"name": it["name"], "mountPath": root} for it in pod.get("volumes", ())
    ]
    return app(1, containers=[container], terminationGracePeriodSeconds=1, **pod)


def fetched(member, namespace, path):
    [pod] = [
        it
        for it in member.api.get(POD.path("", namespace))["items"]
        if it["status"]["phase"] == "Running"
    ]
    return urllib3.request("GET", f"http://{pod['status']['podIP']}{path}", timeout=5).data


def test_a_pod_serves_and_so_does_its_replacement_when_its_cluster_is_cut_off(real):
    web = Applied(real, real.synced(), server("/etc"), placement=FIRST_EU)
    web.until_running_on(eu=1)
    first = fetched(real.members["eu"], web.tenant, "/hostname")
    assert first.startswith(b"web-")

    with real.fault("eu", "refuse"):
        web.until_running_on(us=1)
        assert fetched(real.members["us"], web.tenant, "/hostname") not in (first, b"")

    wait_for("the old one to go", lambda: pod_count(real.members["eu"], web.tenant) == 0)


def test_a_move_is_refused_for_one_changed_byte_and_goes_through_for_an_identical_copy(real):
    size, modes = {"storage": "1Gi"}, ["ReadWriteOnce"]
    for member in real.members.values():
        member.api.create(
            STORAGE_CLASS.path(), STORAGE_CLASS.new({"name": "local"}, provisioner="none")
        )
        spec = {
            "capacity": size,
            "accessModes": modes,
            "hostPath": {"path": "/var/lib/data"},
            "storageClassName": "local",
        }
        member.api.create(VOLUME.path(), VOLUME.new({"name": "data"}, spec=spec))
    eu, us = real.members.values()
    source, target = (real_node.data_directory(it.directory) for it in (eu, us))
    (source / "deep dir").mkdir()
    (source / "deep dir" / "book").write_bytes(b"chapter one")
    (source / "latest").symlink_to("deep dir/book")
    claim = CLAIM.new(
        {"name": "data"},
        spec={"accessModes": modes, "resources": {"requests": size}, "storageClassName": "local"},
    )
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    library = Applied(
        real, real.synced(), server("/srv", volumes=volumes), claim, placement=FIRST_EU
    )
    library.until_running_on(eu=1)
    move = ("workload", "move", library.name, "--kubeconfig", real.hub.kubeconfig)

    assert tenantry(*move, "--to=us", "--image", real_node.IMAGE).returncode == 0
    running = f"{POD.path('', library.tenant)}?fieldSelector=status.phase=Running"
    assert eu.api.get(running)["items"] == []
    shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
    (target / "deep dir" / "book").write_bytes(b"chapter onE")
    assert "the copy differs from the source in data" in one_line_error(tenantry(*move, "--copied"))
    assert library.deployed() == {"eu": 0, "us": 0}

    (target / "deep dir" / "book").write_bytes(b"chapter one")
    assert "The data is the same" in tenantry(*move, "--copied").stdout

    library.until_running_on(us=1)
    assert fetched(us, library.tenant, "/latest") == b"chapter one"
    wait_for("the source to go", lambda: library.deployed() == {"us": 1})
    assert eu.api.find(CLAIM.path("data", library.tenant))
    assert (source / "latest").read_bytes() == b"chapter one"


def test_the_network_probe_finds_that_a_plain_bridge_enforces_nothing(real):
    name = real.synced(members=[person("ada")], clusters={"names": ["eu"]})
    wait_for(
        "the account", lambda: real.members["eu"].api.find(SERVICE_ACCOUNT.path("default", name))
    )

    done = tenantry(
        "verify", name, "--network", "--image", real_node.IMAGE, "--kubeconfig", real.hub.kubeconfig
    )

    assert f"a pod in tenantry-system reached one in {name}" in done.stdout
    assert (
        real.hub.api.get(Cluster.kind.path("eu"))["status"]["networkPolicy"]["state"]
        == "NotEnforced"
    )
