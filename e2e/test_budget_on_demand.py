"""What is created directly asks for quota through the webhook."""

import signal

import orjson
import pytest
import urllib3

from e2e.harness import create_pod, deploy, hard, pod_count, unique
from federation.kinds.cluster import Cluster
from federation.model.paths import lookup
from sync.kube.errors import StatusError
from sync.kube.objects import CLAIM, CONFIG_MAP, DEPLOYMENT, POD, SERVICE, STORAGE_CLASS, WEBHOOK
from testbed.samples import deployment, pod_spec
from testbed.waiting import wait_for

pytestmark = pytest.mark.both_modes

JSON = "application/json"
CONFIGURATION = WEBHOOK.path("tenantry-quota")


def on_demand(hub, cluster):
    return lookup(hub.api.get(Cluster.kind.path(cluster)), ("status", "quotaOnDemand")) or {}


def await_state(hub, cluster, state):
    return wait_for(state, lambda: (it := on_demand(hub, cluster)).get("state") == state and it)


def cpu(amount):
    return {"requests": {"cpu": amount}}


def claim(size, **spec):
    spec |= {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    return CLAIM.new({"name": unique("c")}, spec=spec)


def sent(member, type_, namespace, document, query=""):
    """The status and the warnings of a create."""
    answer = member.api.send(
        "POST", type_.path("", namespace) + query, orjson.dumps(document), Content_Type=JSON
    )
    return answer.status, " ".join(answer.headers.getlist("Warning"))


def test_pods_one_after_another_are_all_admitted_until_the_budget_is_used(fleet, eu):
    namespaces = [unique() for _ in range(3)]
    budget = {"requests.cpu": 4, "requests.memory": "8Gi", "pods": 20}
    fleet.synced(namespaces=namespaces, quota={"hard": budget})

    for _ in range(20):
        create_pod(eu, namespaces[0])

    with pytest.raises(StatusError, match="exceeded quota"):
        create_pod(eu, namespaces[0])


def test_the_whole_budget_goes_to_one_pod_and_then_to_another_cluster(fleet, eu, us):
    name = fleet.synced(quota={"hard": {"requests.cpu": 6, "pods": 2}})
    for member in (eu, us, eu):
        pod = create_pod(member, name, resources=cpu("6"))
        member.api.request("DELETE", POD.path_of(pod), {"gracePeriodSeconds": 0})


@pytest.mark.own_members
def test_a_claim_gets_quota_and_so_does_its_expansion(fleet, eu):
    name = fleet.synced(quota={"hard": {"requests.storage": "60Gi"}})
    [default] = [
        it for it in eu.api.get(STORAGE_CLASS.path())["items"] if "annotations" in it["metadata"]
    ]
    eu.api.merge(STORAGE_CLASS.path_of(default), {"allowVolumeExpansion": True})

    path = CLAIM.path_of(eu.api.create(CLAIM.path("", name), claim("25Gi")))
    wait_for("its volume", lambda: eu.api.get(path)["status"]["phase"] == "Bound")
    eu.api.merge(path, {"spec": {"resources": {"requests": {"storage": "60Gi"}}}})

    assert hard(eu, name) == {"requests.storage": "60Gi"}


def test_a_pod_is_resized_beyond_its_slot(fleet, eu):
    name = fleet.synced(quota={"hard": {"requests.cpu": 6}})
    pod = create_pod(eu, name, resources=cpu("1"))
    resized = {"spec": {"containers": [{"name": "main", "resources": cpu("6")}]}}

    eu.api.request(
        "PATCH", f"{POD.path_of(pod)}/resize", resized, "application/strategic-merge-patch+json"
    )

    assert hard(eu, name)["requests.cpu"] == "6"


def test_services_and_counted_objects_get_quota(fleet, us):
    budget = {"services.loadbalancers": 1, "count/deployments.apps": 1, "configmaps": 6}
    name = fleet.synced(quota={"hard": budget})
    service = SERVICE.new({"name": "s"}, spec={"ports": [{"port": 80}]})
    us.api.create(SERVICE.path("", name), service)
    wait_for("the rule", lambda: "deployments" in str(us.api.get(CONFIGURATION)))

    us.api.merge(SERVICE.path("s", name), {"spec": {"type": "LoadBalancer"}})
    us.api.create(DEPLOYMENT.path("", name), deployment("d", 0, {}))
    for _ in range(3):
        us.api.create(CONFIG_MAP.path("", name), CONFIG_MAP.new({"name": unique("m")}))

    assert hard(us, name) == {
        "services.loadbalancers": "1",
        "count/deployments.apps": "1",
        "configmaps": "4",
    }


def test_a_short_budget_is_a_warning_with_figures_and_a_dry_run_moves_nothing(fleet, eu, us):
    name = fleet.synced(quota={"hard": {"requests.cpu": 9}})
    create_pod(us, name, resources=cpu("2"))
    wait_for("the use", lambda: fleet.status(name)["quota"]["used"] == {"requests.cpu": "2"})
    fleet.settle()
    before, pod = hard(eu, name), POD.new({"name": "p"}, spec=pod_spec(cpu("7")))

    status, warning = sent(eu, POD, name, pod, "?dryRun=All")
    assert (status, "a dry run moves no quota" in warning, hard(eu, name)) == (403, True, before)

    status, warning = sent(eu, POD, name, POD.new({"name": "p"}, spec=pod_spec(cpu("8"))))
    assert (status, "needs requests.cpu=8, and 7 of 9 is free" in warning) == (403, True)


def test_the_charge_for_a_create_that_failed_is_given_back(fleet, eu):
    name = fleet.synced(quota={"hard": {"requests.cpu": 9}})
    pod = create_pod(eu, name, resources=cpu("1"))
    twin = POD.new({"name": pod["metadata"]["name"]}, spec=pod_spec(cpu("8")))
    assert sent(eu, POD, name, twin)[0] == 409

    create_pod(eu, name, resources=cpu("8"))


def test_with_the_hub_hung_controllers_and_direct_creates_work_within_the_share(fleet, eu):
    name = fleet.synced(quota={"hard": {"pods": 30}})
    [hook] = [it for it in eu.api.get(CONFIGURATION)["webhooks"] if it["name"].startswith("quota.")]
    fleet.hub.process.send(signal.SIGSTOP)
    try:
        deploy(eu, name, 5)
        wait_for("the pods", lambda: pod_count(eu, name) == 5)
        metrics = eu.api.send("GET", "/metrics").data.decode()
        create_pod(eu, name)
    finally:
        fleet.hub.process.send(signal.SIGCONT)
    fleet.settle()

    skipped = "apiserver_admission_match_condition_exclusions_total"
    assert any(it.startswith(skipped) and hook["name"] in it for it in metrics.splitlines())
    assert pod_count(eu, name) == 6


def test_a_token_speaks_for_its_own_cluster_only(fleet, eu):
    await_state(fleet.hub, "eu", "Active")
    url = eu.api.get(CONFIGURATION)["webhooks"][0]["clientConfig"]["url"]
    path = urllib3.util.parse_url(url).path
    token, review = path.split("/")[3], {"request": {"uid": "1"}}

    statuses = [
        fleet.hub.api.send("POST", each, orjson.dumps(review)).status
        for each in (path, path.replace("/eu/", "/us/"), path.replace(token, "0" * 64))
    ]

    assert statuses == [200, 401, 401]
    assert token not in str(fleet.hub.api.get(Cluster.kind.path("eu"))) + fleet.hub.log.read_text()


def test_off_removes_the_webhook(fleet, eu):
    name = fleet.synced(quota={"hard": {"requests.cpu": 6}})
    with fleet.cluster_with("eu", "quotaOnDemand", "Off"):
        await_state(fleet.hub, "eu", "Off")
        assert eu.api.find(CONFIGURATION) is None
        wait_for(
            "the refusal",
            lambda: sent(eu, POD, name, POD.new({"name": "p"}, spec=pod_spec(cpu("7"))))[1] == "",
        )
        with pytest.raises(StatusError, match="exceeded quota"):
            create_pod(eu, name, resources=cpu("6"))
    await_state(fleet.hub, "eu", "Active")
