"""`tenantry verify`."""

import threading
from contextlib import contextmanager
from pathlib import Path

import orjson
import pytest
import yaml

from e2e.harness import can, person, tenantry, unique
from federation.kinds.cluster import Cluster
from sync.kube.objects import (
    ADMISSION_BINDING,
    NAMESPACE,
    NETWORK_POLICY,
    POD,
    RESOURCE_QUOTA,
    SECRET,
    SERVICE_ACCOUNT,
)
from testbed.waiting import wait_for
from tests.reachability import Endpoint, Network

HARDENED = yaml.safe_load(Path("manifests/hardened-tenant.yaml").read_text())["spec"]
ON_EU = {"clusters": {"names": ["eu"]}}


def usable(fleet, **spec):
    name = fleet.synced(**spec)
    for cluster in fleet.status(name)["clusters"]:
        api = fleet.members[cluster["name"]].api
        wait_for("the account", lambda api=api: api.find(SERVICE_ACCOUNT.path("default", name)))
    return name


def verified(*arguments):
    done = tenantry("verify", *arguments, "-o", "json")
    checks = orjson.loads(done.stdout)["checks"]
    failures = {each["check"]: each["detail"] for each in checks if each["result"] == "fail"}
    assert done.returncode == bool(failures)
    assert all(("reason" in each) == (each["result"] != "pass") for each in checks)
    return checks, failures


def test_the_example_tenant_passes_all_19_on_every_cluster(fleet):
    pool = {"nodePool": {"labels": {"pool": unique()}, "dedicated": True}}
    fleet.synced(isolation=pool, members=[person("rival")])
    name = usable(fleet, **HARDENED)

    checks, failures = verified(name, "--kubeconfig", fleet.hub.kubeconfig)

    assert failures == {}
    assert [each["result"] for each in checks if each["benchmark"]] == ["pass"] * 19 * 3
    skipped = {each["check"] for each in checks if each["result"] == "skip"}
    is_old = int(fleet.members["eu"].api.get("/version")["minor"].rstrip("+")) < 34
    unserved = {"volume-attributes-classes"} if is_old else set()
    assert skipped == {"own-node-pool", "runtime-classes"} | unserved


def test_what_a_plain_tenant_does_not_ask_for_is_skipped_even_with_a_full_quota(fleet):
    name = usable(fleet, members=[person("ada")], quota={"hard": {"pods": 0}}, **ON_EU)
    table = fleet.hub.run("verify", name)
    assert "SKIP     needs isolation.podSecurity: restricted" in table
    assert "; 0 failed;" in table


def test_a_guard_removed_while_the_hub_is_stopped_fails_its_own_checks(fleet, eu):
    name = usable(fleet, members=[person("olga", "owner")], quota={"hard": {"pods": 1}}, **ON_EU)
    wait_for("access", lambda: can(eu, "olga", name))
    directly = (name, "--member-kubeconfig", eu.kubeconfig)

    fleet.hub.process.stop()
    try:
        assert verified(*directly)[1] == {}
        eu.api.delete(ADMISSION_BINDING.path("tenantry-services"))
        wait_for("both failures", lambda: len(verified(*directly)[1]) == 2)
        admitted = f"{name}: it was admitted"
        assert verified(*directly)[1] == {"node-ports": admitted, "external-ips": admitted}

        eu.api.merge(NETWORK_POLICY.path("tenantry", name), {"spec": {"ingress": [{}]}})
        eu.api.delete(RESOURCE_QUOTA.path("tenantry", name))
        assert verified(*directly)[1].keys() > {"default-deny", "quota-changes"}
    finally:
        fleet.hub.start()
    wait_for("the repair", lambda: verified(name, "--kubeconfig", fleet.hub.kubeconfig)[1] == {})


def test_tokens_and_storage_that_get_past_their_guards_fail(fleet, eu):
    name = usable(fleet, members=[person("olga", "owner")], **ON_EU)
    wait_for("access", lambda: can(eu, "olga", name))
    through_the_hub = (name, "--kubeconfig", fleet.hub.kubeconfig)
    account = {"kubernetes.io/service-account.name": "default"}
    secret = SECRET.new(
        {"name": "old", "annotations": account}, type="kubernetes.io/service-account-token"
    )
    eu.api.create(SECRET.path(namespace=name), secret)
    [(check, detail)] = verified(*through_the_hub)[1].items()
    assert (check, f"Secret {name}/old" in detail) == ("token-secrets", True)

    fleet.edit(name, enforcement="Observe")
    fleet.await_tenant(name, "Synced")
    warned = {"token-requests", "projected-tokens", "static-volumes", "inline-csi-drivers"}

    def only_warn():
        failures = verified(*through_the_hub)[1]
        return all("with only a warning" in failures.get(each, "") for each in warned)

    wait_for("the guards to only warn", only_warn)


def test_an_unreachable_cluster_fails(fleet):
    name = usable(fleet, members=[person("ada")], **ON_EU)
    with fleet.fault("eu", "refuse"):
        fleet.await_cluster("eu", "Unreachable")
        checks, failures = verified(name, "--kubeconfig", fleet.hub.kubeconfig)
        assert (list(failures), checks[0]["reason"]) == (["connection"], "Disconnected")


@contextmanager
def simulated_node(member, namespaces, *, enforces):
    """Plays the probes out against the policies, as a network plugin would."""
    stop, hosts = threading.Event(), {}

    def status_of(pod):
        namespace, script = pod["metadata"]["namespace"], pod["spec"]["containers"][0]["command"][2]
        if script.startswith("httpd"):
            address = f"10.244.0.{namespaces.index(namespace) + 1}"
            hosts[address] = namespace
            return {"phase": "Running", "podIP": address}
        target = next(hosts[word] for word in script.split() if word in hosts)
        labels = {
            each: member.api.get(NAMESPACE.path(each))["metadata"]["labels"] for each in namespaces
        }
        policies = member.api.get(NETWORK_POLICY.path())["items"] if enforces else []
        code = (
            0
            if Network(labels, policies).allows(Endpoint(namespace), Endpoint(target), 18080)
            else 7
        )
        state = {"terminated": {"exitCode": code}}
        return {
            "phase": "Failed" if code else "Succeeded",
            "containerStatuses": [{"name": "probe", "state": state}],
        }

    def run():
        while not stop.wait(0.1):
            for namespace in namespaces:
                for pod in member.api.get(POD.path(namespace=namespace))["items"]:
                    status = pod["status"]
                    is_played = status.keys() & {"podIP", "containerStatuses"}
                    if status["phase"] == "Running" and not is_played:
                        member.api.merge(f"{POD.path_of(pod)}/status", {"status": status_of(pod)})

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@pytest.mark.slow
def test_only_a_probe_that_shows_it_marks_network_policy_as_enforced(fleet, eu):
    name = usable(fleet, members=[person("ada")], **ON_EU)

    def probed():
        _, failures = verified(name, "--network", "--kubeconfig", fleet.hub.kubeconfig)
        state = fleet.hub.api.get(Cluster.kind.path("eu"))["status"]["networkPolicy"]["state"]
        return state, failures.get("network", "").removeprefix(f"{name}: ")

    fleet.synced(name, members=[person("ada")], isolation={"registries": ["a.example"]}, **ON_EU)
    state, cause = probed()
    assert (state, "name a BusyBox image with --image" in cause) == ("Unverified", True)
    fleet.synced(name, members=[person("ada")], **ON_EU)
    with simulated_node(eu, [name, "tenantry-system"], enforces=False):
        assert probed() == ("NotEnforced", f"a pod in tenantry-system reached one in {name}")
    with simulated_node(eu, [name, "tenantry-system"], enforces=True):
        assert probed() == ("Enforced", "")
    wait_for("the probes to go", lambda: not eu.api.get(POD.path(namespace=name))["items"])
