"""What runs keeps its share, and every refusal of a controller is seen."""

import pytest

from e2e.harness import create_pod, deploy, hard, pod_count, unique
from federation.kinds.cluster import Cluster
from federation.model.paths import lookup
from federation.model.quantity import parse_amounts
from sync.kube.objects import (
    CLAIM,
    CONFIG_MAP,
    DAEMON_SET,
    DEPLOYMENT,
    EVENT,
    JOB,
    POD,
    STATEFUL_SET,
    name_of,
)
from testbed.samples import deployment, pod_spec
from testbed.waiting import wait_for

pytestmark = [pytest.mark.both_modes, pytest.mark.own_members]

TWO = {"names": ["eu", "us"]}


def pods(member, namespace):
    return member.api.get(POD.path("", namespace))["items"]


def uids(member, namespace):
    return {it["metadata"]["uid"] for it in pods(member, namespace)}


def await_pods(member, namespace, count):
    wait_for(f"{count} pods", lambda: pod_count(member, namespace) == count, seconds=90)


def controller(type_, replicas):
    document = deployment("prod", replicas, {}) | {
        "kind": type_.kind,
        "apiVersion": type_.api_version,
    }
    if type_ is DAEMON_SET:
        del document["spec"]["replicas"]
    return document


def crowded_by_a_load_test(fleet, eu, us, name, free):
    """Dev takes what is free, and wants much more."""
    deploy(eu, name, 20)
    await_pods(eu, name, free)
    wait_for("dev's shortage", lambda: "Denied" in str(fleet.status(name)["quota"]))


@pytest.mark.parametrize("type_", [DEPLOYMENT, STATEFUL_SET, DAEMON_SET], ids=lambda it: it.kind)
def test_prod_gets_its_pods_back_after_a_drain_and_an_update_while_dev_waits(fleet, eu, us, type_):
    name = fleet.synced(quota={"hard": {"pods": 10}}, clusters=TWO)
    path = type_.path_of(us.api.create(type_.path("", name), controller(type_, 6)))
    count = (
        6
        if type_ is not DAEMON_SET
        else wait_for("its nodes", lambda: us.api.get(path)["status"]["desiredNumberScheduled"])
    )
    await_pods(us, name, count)
    crowded_by_a_load_test(fleet, eu, us, name, free=10 - count)

    def are_all_replaced(before):
        return len(uids(us, name) - before) == pod_count(us, name) == count

    before = uids(us, name)
    us.api.request("DELETE", POD.path("", name))
    wait_for("new pods", lambda: are_all_replaced(before), seconds=90)
    before = uids(us, name)
    us.api.merge(path, {"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}})
    wait_for("the update", lambda: are_all_replaced(before), seconds=90)
    assert pod_count(eu, name) == 10 - count

    us.api.delete(path)
    await_hard(eu, name, 10)


def await_hard(member, namespace, count, seconds=15):
    """Sooner than the grace for an unknown controller would end."""
    wait_for(f"{count} pods", lambda: hard(member, namespace) == {"pods": str(count)}, seconds)


def test_a_scale_down_and_a_finished_job_free_their_quota_without_a_grace(fleet, eu, us):
    name = fleet.synced(quota={"hard": {"pods": 6}}, clusters=TWO)
    path = deploy(us, name, 4)
    await_pods(us, name, 4)
    crowded_by_a_load_test(fleet, eu, us, name, free=2)
    us.api.merge(path, {"spec": {"replicas": 1}})
    await_hard(eu, name, 5)

    other = fleet.synced(quota={"hard": {"pods": 2}}, clusters=TWO)
    template = {"spec": pod_spec({}) | {"restartPolicy": "Never"}}
    job = JOB.new({"name": "j"}, spec={"parallelism": 2, "completions": 4, "template": template})
    path = JOB.path_of(us.api.create(JOB.path("", other), job))
    wait_for("its pods", lambda: pod_count(us, other) >= 2)
    deploy(eu, other, 2)
    wait_for("its end", lambda: lookup(us.api.get(path), ("status", "succeeded")) == 4)
    await_hard(eu, other, 2)


@pytest.mark.slow
def test_the_pod_of_an_unknown_controller_keeps_its_room_for_a_grace(fleet, eu, us):
    name = fleet.synced(quota={"hard": {"pods": 2}}, clusters=TWO)
    owner = us.api.create(CONFIG_MAP.path("", name), CONFIG_MAP.new({"name": "operator"}))
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "operator", "controller": True}
    metadata = {"ownerReferences": [reference | {"uid": owner["metadata"]["uid"]}]}
    us.api.merge(POD.path_of(pod := create_pod(us, name)), {"metadata": metadata})
    crowded_by_a_load_test(fleet, eu, us, name, free=1)

    us.api.delete(POD.path_of(pod))
    wait_for("the report", lambda: fleet.status(name)["quota"]["used"] == {"pods": "1"})
    fleet.settle()

    assert hard(us, name) == {"pods": "1"}
    await_hard(eu, name, 2, seconds=40)


def test_a_selector_gives_each_cluster_with_the_label_its_minimum(fleet, eu, us):
    entry = {"selector": {"matchLabels": {"env": "prod"}}, "min": {"pods": 4}}
    name = fleet.synced(quota={"hard": {"pods": 10}, "clusters": [entry]})
    deploy(eu, name, 20)
    await_hard(eu, name, 10)
    try:
        fleet.hub.api.merge(Cluster.kind.path("us"), {"metadata": {"labels": {"env": "prod"}}})
        await_hard(eu, name, 6)
    finally:
        fleet.hub.api.merge(Cluster.kind.path("us"), {"metadata": {"labels": {"env": None}}})


def test_an_ephemeral_volume_and_a_stateful_sets_claim_get_quota(fleet, eu):
    name = fleet.synced(quota={"hard": {"requests.storage": "60Gi"}})
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "30Gi"}}}
    volume = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": spec}}}
    create_pod(eu, name)
    eu.api.create(
        POD.path("", name), POD.new({"name": "p"}, spec=pod_spec({}) | {"volumes": [volume]})
    )
    wait_for("its claim", lambda: eu.api.find(CLAIM.path("p-scratch", name)))

    stateful = controller(STATEFUL_SET, 1)
    stateful["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": spec}]
    eu.api.create(STATEFUL_SET.path("", name), stateful)

    wait_for("its claim", lambda: eu.api.find(CLAIM.path("data-prod-0", name)))
    wait_for("no shortage", lambda: "shortages" not in fleet.status(name)["quota"])


def test_a_small_pod_does_not_wait_behind_a_large_one_of_the_same_operator(fleet, eu):
    name = fleet.synced(quota={"hard": {"requests.cpu": 6}})
    operator = {"apiVersion": "example.com/v1", "kind": "Pipeline", "name": "p", "namespace": name}
    for size in (50, 5):
        figures = f"requested: requests.cpu={size}, used: requests.cpu=0, limited: requests.cpu=2"
        event = EVENT.new(
            {"name": unique("e")},
            type="Warning",
            reason="StepFailed",
            involvedObject=operator,
            message=f'pods "step" is forbidden: exceeded quota: tenantry, {figures}',
        )
        eu.api.create(EVENT.path("", name), event)

    wait_for("room", lambda: parse_amounts(hard(eu, name))["requests.cpu"].milli >= 5000)


def test_a_template_that_is_made_smaller_asks_for_less(fleet, eu):
    name = fleet.synced(quota={"hard": {"requests.cpu": 6}})
    stateful = controller(STATEFUL_SET, 1)
    stateful["spec"]["template"]["spec"] = pod_spec({"requests": {"cpu": "50"}})
    path = STATEFUL_SET.path_of(eu.api.create(STATEFUL_SET.path("", name), stateful))
    wait_for("the shortage", lambda: "Denied" in str(fleet.status(name)["quota"]))

    eu.api.merge(path, {"spec": {"template": {"spec": pod_spec({"requests": {"cpu": "5"}})}}})

    wait_for("the pod", lambda: [*map(name_of, pods(eu, name))] == ["prod-0"])


def test_an_evicted_pod_gets_its_ephemeral_volume_back_while_dev_waits(fleet, eu, us):
    name = fleet.synced(quota={"hard": {"requests.storage": "10Gi"}}, clusters=TWO)
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Gi"}}}
    document = deployment("app", 1, {})
    volume = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": spec}}}
    document["spec"]["template"]["spec"]["volumes"] = [volume]

    def claims(member):
        return {name_of(it) for it in member.api.get(CLAIM.path("", name))["items"]}

    us.api.create(DEPLOYMENT.path("", name), document)
    before = wait_for("prod's claim", lambda: claims(us))
    eu.api.create(DEPLOYMENT.path("", name), document)
    wait_for(
        "dev's shortage",
        lambda: (
            ("eu", "Denied")
            in [
                (it["cluster"], it["state"])
                for it in fleet.status(name)["quota"].get("shortages", ())
            ]
        ),
    )

    us.api.request("DELETE", POD.path("", name))

    wait_for("a new claim", lambda: claims(us) - before)
    assert claims(eu) == set()
