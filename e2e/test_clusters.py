"""Joining, leaving, credentials and cluster status."""

import base64
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime

import orjson
import pytest
import yaml

from e2e.forgery import aged
from e2e.harness import (
    POD,
    Fleet,
    Kubectl,
    can,
    create_pod,
    one_line_error,
    person,
    ready_condition,
    tenantry,
    uids,
)
from e2e.login_proxy import login_proxy
from federation.kinds.cluster import Cluster
from federation.model.names import HUB_NAMESPACE
from federation.runtime.programs import KUBERNETES_VERSION
from sync.kube import objects
from sync.kube.objects import NETWORK_POLICY, SERVICE_ACCOUNT
from sync.lifecycle.enrolment import ACCOUNT
from testbed.hub import Hub
from testbed.ports import free_port
from testbed.proxy import FaultProxy
from testbed.waiting import wait_for

FULL = {"members": [person("ada")], "quota": {"hard": {"pods": 9}}}
SPARE = Cluster.kind.path("spare")
HUB_ACCOUNT = SERVICE_ACCOUNT.path(ACCOUNT, HUB_NAMESPACE)
RECORD = objects.CONFIG_MAP.path(ACCOUNT, HUB_NAMESPACE)


@pytest.fixture
def spare(members):
    """A member that belongs to no hub."""
    member = members["spare"]
    yield member
    for path in (RECORD, objects.CLUSTER_ROLE.path(ACCOUNT), HUB_ACCOUNT):
        member.api.send("DELETE", path)
    owned = (objects.CLUSTER_ROLE_BINDING.path(ACCOUNT), objects.ROLE.path(ACCOUNT, HUB_NAMESPACE))
    for path in (*owned, objects.ROLE_BINDING.path(ACCOUNT, HUB_NAMESPACE)):
        member.api.send("DELETE", path)


@pytest.fixture
def new_hub(spare, tmp_path):
    """Starts hubs that the spare member can join."""
    with ExitStack() as stack:

        def start(name="hub"):
            proxy = stack.enter_context(FaultProxy(spare.port))
            return Fleet(
                stack.enter_context(Hub(tmp_path / name)), {"spare": spare}, {"spare": proxy}
            )

        yield start
    assert not any("Traceback" in log.read_text() for log in tmp_path.glob("*.log"))


def try_join(fleet, name, kubeconfig, *flags):
    hub = ("--kubeconfig", fleet.hub.kubeconfig)
    return tenantry("cluster", "join", name, "--member-kubeconfig", kubeconfig, *hub, *flags)


def apply_cluster(fleet, member, token, name="spare"):
    spec = {
        "endpoint": f"https://127.0.0.1:{fleet.proxies['spare'].port}",
        "caBundle": base64.b64encode(member.api.ca.encode()).decode(),
        "token": token,
    }
    cluster = {"apiVersion": "tenantry.io/v1alpha1", "kind": "Cluster", "metadata": {"name": name}}
    Kubectl(fleet.hub.kubeconfig)("apply", "-f-", stdin=cluster | {"spec": spec})


def account_token(member):
    Kubectl(member.kubeconfig)("apply", "--server-side", "-f", "manifests/chart/member-rbac.yaml")
    return Kubectl(member.kubeconfig)("-n", HUB_NAMESPACE, "create", "token", ACCOUNT)


def test_namespaces_and_pods_survive_leaving_and_joining_again(new_hub, spare):
    fleet = new_hub()
    name = fleet.apply(deletionPolicy="Delete", **FULL)
    fleet.await_tenant(name, "NoClusters")
    fleet.join("spare")
    fleet.await_tenant(name, "Synced")
    pod, before = create_pod(spare, name), uids(spare, name)
    del before["RoleBinding/tenantry-editor"]

    assert fleet.hub.run("cluster", "leave", "spare") == "cluster spare left\n"
    assert uids(spare, name) == before
    assert spare.api.find(RECORD) is None
    wait_for("the account to go", lambda: not spare.api.find(HUB_ACCOUNT))

    fleet.join("spare")
    wait_for("access", lambda: can(spare, "ada", name))
    assert before.items() < uids(spare, name).items()
    assert spare.api.get(POD.path_of(pod))["metadata"]["uid"] == pod["metadata"]["uid"]


@pytest.mark.slow
def test_a_dead_cluster_leaves_only_by_force_and_is_tidied_if_it_rejoins(new_hub, spare):
    fleet = new_hub()
    fleet.join("spare")
    name = fleet.synced(**FULL)

    with fleet.fault("spare", "refuse"):
        fleet.await_cluster("spare", "Unreachable")
        done = tenantry(
            "cluster", "leave", "spare", "--timeout=1s", "--kubeconfig", fleet.hub.kubeconfig
        )
        assert "--force" in one_line_error(done)
        assert "is leaving" in one_line_error(try_join(fleet, "spare", spare.kubeconfig))
        fleet.hub.run("cluster", "leave", "spare", "--force")
    assert fleet.audited("spare", "force-leave")
    assert can(spare, "ada", name)

    fleet.apply(name, clusters={"names": ["elsewhere"]}, **FULL)
    fleet.join("spare")
    wait_for("the leftover access to end", lambda: not can(spare, "ada", name))


@pytest.mark.slow
def test_a_cluster_cannot_join_twice(new_hub, spare):
    fleet = new_hub()
    fleet.join("spare")
    assert 'already joined as "spare"' in one_line_error(try_join(fleet, "twin", spare.kubeconfig))

    apply_cluster(fleet, spare, spare.api.token, name="twin")
    fleet.await_cluster("twin", "WrongCluster", "cannot join twice")
    fleet.hub.run("cluster", "leave", "twin")
    assert spare.api.find(RECORD)
    fleet.await_cluster("spare", "Healthy")


def test_another_hub_needs_a_takeover_which_locks_the_first_out(new_hub, spare):
    first, second = new_hub("first"), new_hub("second")
    first.join("spare")
    name = first.synced(**FULL)
    before = uids(spare, name)

    assert "--takeover" in one_line_error(try_join(second, "spare", spare.kubeconfig))
    apply_cluster(second, spare, spare.api.token)
    second.await_cluster("spare", "OwnedByAnotherHub")

    second.join("spare", "--takeover")
    # Whichever it meets first: the other's name, or the end of its own token.
    locked_out = ("OwnedByAnotherHub", "CredentialRejected")
    wait_for("it", lambda: ready_condition(first.hub.api.get(SPARE)).get("reason") in locked_out)
    second.synced(name, **FULL)
    assert uids(spare, name) == before
    first.hub.run("cluster", "leave", "spare", "--force")
    assert uids(spare, name) == before
    assert spare.api.find(HUB_ACCOUNT)


@pytest.mark.slow
def test_a_rotated_token_is_used_without_a_restart(new_hub, spare):
    fleet = new_hub()
    apply_cluster(fleet, spare, account_token(spare))
    name = fleet.synced(**FULL)

    spare.api.delete(HUB_ACCOUNT)
    fleet.await_cluster("spare", "CredentialRejected")
    fleet.proxies["spare"].switch("pass")
    spare.api.delete(NETWORK_POLICY.path("tenantry", name))
    apply_cluster(fleet, spare, account_token(spare))

    fleet.await_cluster("spare", "Healthy")
    wait_for("the repair", lambda: spare.api.find(NETWORK_POLICY.path("tenantry", name)))
    fleet.hub.run("cluster", "leave", "spare")
    wait_for("the account to go", lambda: not spare.api.find(HUB_ACCOUNT))


@pytest.mark.slow
def test_joining_again_keeps_the_endpoint_that_was_given(new_hub, spare):
    fleet = new_hub()
    fleet.join("spare")
    fleet.hub.join("spare", spare.kubeconfig, {"more": "labels"})
    cluster = fleet.hub.api.get(SPARE)
    assert cluster["spec"]["endpoint"].endswith(f":{fleet.proxies['spare'].port}")
    assert cluster["metadata"]["labels"] == {"name": "spare", "more": "labels"}


@pytest.mark.parametrize("scheme", ["http", "socks5"])
@pytest.mark.slow
def test_a_member_behind_a_proxy_with_a_login_can_join(new_hub, spare, tmp_path, scheme):
    config = yaml.safe_load(spare.kubeconfig.read_text())
    with login_proxy(spare.port, b"me", b"hunter2") as (port, tunnels):
        config["clusters"][0]["cluster"]["proxy-url"] = f"{scheme}://me:hunter2@127.0.0.1:{port}"
        (tmp_path / "config").write_text(yaml.safe_dump(config))
        fleet = new_hub()
        fleet.hub.join("spare", tmp_path / "config", {})

        assert len(tunnels) > 10  # One for each of the hub's watches.
        assert b"hunter2" not in fleet.hub.api.send("GET", SPARE).data


def test_the_hub_renews_its_token_and_applying_the_old_file_does_not_undo_that(new_hub, spare):
    fleet = new_hub()
    expiring = aged(spare, account_token(spare), seconds_left=600)

    def days_left():
        expiry = fleet.hub.api.get(SPARE)["status"].get("tokenExpiresAt")
        return expiry and (datetime.fromisoformat(expiry) - datetime.now(UTC)).days

    apply_cluster(fleet, spare, expiring)
    wait_for("the renewal", lambda: days_left() == 29)
    apply_cluster(fleet, spare, expiring)
    fleet.hub.process.stop()
    fleet.hub.start()

    fleet.synced(**FULL)
    assert days_left() == 29
    renewals = [
        each for each in spare.hub_writes() if each["objectRef"].get("subresource") == "token"
    ]
    assert len(renewals) == 1
    assert "eyJ" not in fleet.hub.api.send("GET", SPARE).data.decode() + fleet.hub.log.read_text()


@pytest.mark.parametrize("credential", ["certificate", "exec"])
def test_join_takes_other_kinds_of_kubeconfig(new_hub, spare, tmp_path, credential):
    (tmp_path / "ca.crt").write_text(spare.api.ca)
    (tmp_path / "me.pem").write_bytes(spare.authority.issue("me", group="system:masters").pem)
    api_version = "client.authentication.k8s.io/v1"
    answer = {
        "apiVersion": api_version,
        "kind": "ExecCredential",
        "status": {"token": spare.api.token},
    }
    (tmp_path / "plugin").write_text(f"#!/bin/sh\necho '{orjson.dumps(answer).decode()}'\n")
    (tmp_path / "plugin").chmod(0o700)
    users = {
        "certificate": {"client-certificate": "me.pem", "client-key": "me.pem"},
        "exec": {"exec": {"apiVersion": api_version, "command": "./plugin"}},
    }
    cluster = {
        "server": spare.api.server,
        "certificate-authority": "ca.crt",
        "tls-server-name": "localhost",
    }
    config = {
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": name, "user": user} for name, user in users.items()],
        "contexts": [{"name": name, "context": {"cluster": "c", "user": name}} for name in users],
    }
    (tmp_path / "config").write_text(yaml.safe_dump(config))

    done = try_join(new_hub(), "spare", tmp_path / "config", "--member-context", credential)
    assert (done.stderr, done.stdout) == (
        "",
        f"cluster spare joined (Kubernetes v{KUBERNETES_VERSION})\n",
    )


def test_a_join_that_cannot_work_gives_one_line_and_changes_nothing(new_hub, spare, us, tmp_path):
    fleet = new_hub()

    def refusal(name="spare", *flags, **changes):
        kubeconfig = replace(spare.api, **changes).write_kubeconfig(tmp_path / "config", "c")
        return one_line_error(try_join(fleet, name, kubeconfig, *flags))

    assert "connection refused" in refusal(server=f"https://127.0.0.1:{free_port()}")
    assert "certificate is not trusted" in refusal(ca=us.api.ca)
    assert "credential was rejected" in refusal(token="wrong")
    assert "is not a valid name" in refusal("Not_A_Name")
    assert "is not KEY=VALUE" in refusal("spare", "--label", "prod")
    assert fleet.hub.api.get(Cluster.kind.path())["items"] == []
    assert spare.api.find(HUB_ACCOUNT) is None


def test_status_follows_nodes_and_classes(new_hub, spare):
    fleet = new_hub()
    fleet.join("spare")
    for name, pool, ready in (("a", "gpu", "True"), ("b", "gpu", "False"), ("c", None, "True")):
        size = {"cpu": "4", "memory": "8Gi"}
        node = objects.NODE.new(
            {"name": name, "labels": {"pool": pool} if pool else {}},
            spec={
                "taints": [{"key": "pool", "value": pool, "effect": "NoSchedule"}] if pool else []
            },
            status={
                "capacity": size,
                "allocatable": size,
                "conditions": [{"type": "Ready", "status": ready}],
            },
        )
        spare.api.create(objects.NODE.path(), node)
    default = {
        "name": "ssd",
        "annotations": {"storageclass.kubernetes.io/is-default-class": "true"},
    }
    spare.api.create(
        objects.STORAGE_CLASS.path(), objects.STORAGE_CLASS.new(default, provisioner="x")
    )
    spare.api.create(
        objects.RUNTIME_CLASS.path(), objects.RUNTIME_CLASS.new({"name": "kata"}, handler="kata")
    )

    def complete_status():
        status = fleet.hub.api.get(SPARE)["status"]
        return (
            status["nodes"] == 3
            and "runtimeClasses" in status
            and "storageClasses" in status
            and status
        )

    status = wait_for("the status", complete_status)
    assert (status["capacity"]["cpu"], status["allocatable"]) == (
        "12",
        {"cpu": "8", "memory": "16Gi"},
    )
    assert [(p["name"], p["nodes"], p["readyNodes"]) for p in status["nodePools"]] == [
        ("default", 1, 1),
        ("gpu", 2, 1),
    ]
    assert "pool=gpu:NoSchedule" in status["nodePools"][1]["taints"]
    assert (status["defaultStorageClass"], status["runtimeClasses"]) == ("ssd", ["kata"])
    assert "networking.k8s.io/v1" in status["apis"]
