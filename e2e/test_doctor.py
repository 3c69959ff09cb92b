"""`tenantry doctor`, on faults that are really there."""

import base64
import socket
from contextlib import ExitStack, contextmanager
from datetime import timedelta

import orjson
import pytest

from e2e import https
from e2e.forgery import aged
from e2e.harness import (
    deploy,
    one_line_error,
    person,
    signed_in,
    stalled_controllers,
    tenantry,
    unique,
    without_rights,
)
from e2e.policies import tried
from e2e.workloads import Applied, app
from federation.kinds.cluster import Cluster
from sync.kube.objects import CONFIG_MAP, NAMESPACE, NETWORK_POLICY, RESOURCE_QUOTA, WEBHOOK
from tenants.kinds.tenant import Tenant
from tenants.kinds.tenant_namespace import TenantNamespace
from testbed.agent import as_the_hubs_account
from testbed.etcd import etcd_cluster
from testbed.hub import Hub
from testbed.waiting import wait_for

ON_EU = {"names": ["eu"]}


def problems(kubeconfig, *subject):
    done = tenantry("doctor", *subject, "-o", "json", "--kubeconfig", kubeconfig)
    found = orjson.loads(done.stdout)["problems"]
    assert done.returncode == bool(found)
    return found


def diagnosed(hub, *subject):
    """The one problem, once there is one."""
    [problem] = wait_for("a diagnosis", lambda: problems(hub.kubeconfig, *subject))
    return f"{problem['link']}, {problem['place']}: {problem['cause']}", problem


def test_a_healthy_tenant_has_no_broken_link_and_a_mistyped_one_is_named(fleet):
    name, hub = fleet.synced(), ("--kubeconfig", fleet.hub.kubeconfig)
    assert fleet.hub.run("doctor", f"tenant/{name}").endswith("Nothing is wrong.\n")
    assert f'did you mean "{name}"' in one_line_error(
        tenantry("doctor", "tenant", f"{name}x", *hub)
    )
    assert "KIND is one of" in one_line_error(tenantry("doctor", "pod", "it", *hub))


def test_a_missing_right_is_one_problem_however_many_tenants_it_stops(fleet, eu):
    with without_rights(eu, NETWORK_POLICY, "patch"):
        names = [fleet.apply() for _ in range(3)]
        for name in names:
            fleet.await_tenant(name, "SyncFailed")
        said, problem = diagnosed(fleet.hub, "cluster", "eu")
    assert said == "credentials, eu: the hub's account may not patch networkpolicies"
    assert (sorted(problem["affects"]), "cluster join eu" in problem["fix"]) == (
        sorted(f"tenant/{name}" for name in names),
        True,
    )


def test_a_lost_cluster_is_the_cause_of_what_its_tenants_suffer(fleet, tmp_path):
    name = fleet.synced(members=[person("ada")])
    with fleet.fault("eu", "refuse"):
        fleet.await_tenant(name, "ClusterNotReady")
        stranded = Applied(fleet, name, app(1), placement={"clusters": ON_EU})
        stranded.until("Pending", "not ready")
        said, problem = diagnosed(fleet.hub, "cluster", "eu")
        own = signed_in(fleet.hub, "ada").write_kubeconfig(tmp_path / "ada", "hub")
        seen_by_ada, *_ = problems(own, "tenant", name)
    assert said.startswith("member, eu: cannot reach")
    assert {"cluster", "tenant", "workload"} == {it.split("/")[0] for it in problem["affects"]}
    assert (seen_by_ada["affects"], "ask an admin" in seen_by_ada["fix"]) == (
        [f"tenant/{name}"],
        True,
    )


def test_an_exhausted_quota(fleet, eu):
    name = fleet.synced(quota={"hard": {"pods": 1}}, clusters=ON_EU)
    deploy(eu, name, 2)
    wait_for("the refusal", lambda: "Denied" in str(fleet.status(name)))
    said, problem = diagnosed(fleet.hub, "tenant", name)
    assert said == f"budget, tenant/{name}: its quota is exhausted"
    assert (
        "it needs 1 of pods, and 0 of the budget's 1 is free" in problem["symptoms"][0]["message"]
    )


def test_a_foreign_quota_that_is_exhausted(fleet, eu):
    name = fleet.synced(clusters=ON_EU)
    quota = RESOURCE_QUOTA.new({"name": "old"}, spec={"hard": {"pods": "1"}})
    eu.api.create(RESOURCE_QUOTA.path("", name), quota)
    deploy(eu, name, 2)
    said, _ = diagnosed(fleet.hub, name)
    assert said == f"budget, eu: the ResourceQuota {name}/old, which is not the hub's, is exhausted"


def test_a_failed_rollout_and_a_namespace_that_is_taken(fleet, eu):
    waves = {"waves": [{"clusters": {"names": ["typo"]}}]}
    name = fleet.synced(clusters=ON_EU, rollout=waves, selfService={"maxNamespaces": 1})
    eu.api.create(NAMESPACE.path(), NAMESPACE.new({"name": f"{name}-it"}))
    request = {"metadata": {"name": f"{name}-it"}}
    fleet.hub.api.create(TenantNamespace.kind.path("", name), request)
    assert "is not available" in diagnosed(fleet.hub, "tns", f"{name}-it")[0]

    fleet.hub.api.delete(TenantNamespace.kind.path(f"{name}-it", name))
    fleet.edit(name, isolation={"podSecurity": "restricted"})
    fleet.await_tenant(name, "RolloutFailed")
    assert "matches no registered cluster" in diagnosed(fleet.hub, name)[0]


def test_a_user_without_a_role_is_not_told_that_all_is_well(hub, tmp_path):
    [problem] = problems(signed_in(hub, "nobody").write_kubeconfig(tmp_path / "it", "hub"))
    assert (problem["link"], "ask an admin for a role" in problem["fix"]) == ("API", True)


def test_an_api_version_that_is_not_served(fleet):
    web = Applied(
        fleet, fleet.synced(clusters=ON_EU), app(1), placement={"requiredAPIs": ["example.com/v1"]}
    )
    assert (
        "example.com/v1 is not served"
        in diagnosed(fleet.hub, "workload", web.name, "-n", web.tenant)[0]
    )


def test_a_spread_that_cannot_be_met_is_not_blamed_on_the_budget(fleet):
    tenant = fleet.synced(clusters=ON_EU, quota={"hard": {"pods": 60}})
    web = Applied(fleet, tenant, app(2), placement={"spread": {"minClusters": 2}})
    _, problem = diagnosed(fleet.hub, "workload", web.name, "-n", tenant)
    assert (problem["link"], problem["fix"]) == (
        "object",
        "relax spec.placement.spread.minClusters, or add clusters to the Tenant's spec.clusters",
    )
    assert "spread.minClusters needs 2 clusters, and only 1" in problem["cause"]


def test_a_pod_that_breaks_pod_security_gets_a_next_step(fleet):
    web = Applied(fleet, fleet.synced(clusters=ON_EU), app(1, hostPID=True))
    web.until_failed("PodSecurityViolation")
    said, problem = diagnosed(fleet.hub, "workload", web.name, "-n", web.tenant)
    assert said == "admission, eu: a pod breaks the Pod Security level baseline:latest"
    assert "spec.isolation.podSecurity" in problem["fix"]


@contextmanager
def foreign_webhook(member, tenant, address):
    rule = {
        "apiGroups": ["*"],
        "apiVersions": ["*"],
        "operations": ["CREATE"],
        "resources": ["networkpolicies"],
    }
    hook = {
        "name": "foreign.example.com",
        "admissionReviewVersions": ["v1"],
        "clientConfig": address,
        "namespaceSelector": {"matchLabels": {"tenant-id": tenant}},
        "rules": [rule],
        "sideEffects": "None",
        "timeoutSeconds": 1,
    }
    path = WEBHOOK.path_of(
        member.api.create(WEBHOOK.path(), WEBHOOK.new({"name": tenant}, webhooks=[hook]))
    )
    try:
        trial = NETWORK_POLICY.new({"name": "trial"}, spec={"podSelector": {}})
        wait_for("its effect", lambda: "foreign" in tried(member, tenant, trial, NETWORK_POLICY))
        member.api.delete(NETWORK_POLICY.path("tenantry", tenant))
        yield
    finally:
        member.api.delete(path)


def test_a_foreign_webhook_that_times_out(fleet, eu):
    name = fleet.synced(clusters=ON_EU)
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        address = {"url": f"https://127.0.0.1:{deaf.getsockname()[1]}"}
        with foreign_webhook(eu, name, address):
            fleet.await_tenant(name, "SyncFailed")
            said, _ = diagnosed(fleet.hub, "tenant", name)
    assert said == "admission, eu: the webhook foreign.example.com does not answer"


class Refuser(https.Handler):
    def do_POST(self):
        review = orjson.loads(self.body())
        self.answer(review | {"response": {"uid": review["request"]["uid"], "allowed": False}})


def test_a_foreign_webhook_that_refuses(fleet, eu, tmp_path):
    name = fleet.synced(clusters=ON_EU)
    with https.served(Refuser, tmp_path) as (url, ca):
        address = {"url": url, "caBundle": base64.b64encode(ca.read_bytes()).decode()}
        with foreign_webhook(eu, name, address):
            fleet.await_tenant(name, "SyncFailed")
            said, _ = diagnosed(fleet.hub, "tenant", name)
    assert said == "admission, eu: the webhook foreign.example.com refuses a write"


def test_a_stalled_quota_controller(fleet, eu):
    with stalled_controllers(eu):
        name = fleet.apply(quota={"hard": {"pods": 3}}, clusters=ON_EU)
        wait_for("the alarm", lambda: "QuotaStalled" in str(fleet.status(name)))
        said, _ = diagnosed(fleet.hub, "tenant", name)
    assert said.startswith("quota controller, eu:")


@pytest.mark.slow
def test_a_finalizer_that_is_stuck_in_a_member_or_on_the_hub(fleet, eu):
    name, held = (
        fleet.synced(deletionPolicy="Delete", clusters=ON_EU),
        {"finalizers": ["example.com/hold"]},
    )
    note = eu.api.create(CONFIG_MAP.path("", name), CONFIG_MAP.new({"name": "it"} | held))
    both = {"finalizers": [Tenant.kind.finalizer, "example.com/hub"]}
    fleet.hub.api.merge(Tenant.kind.path(name), {"metadata": both})
    fleet.delete(name)
    fleet.await_tenant(name, "Deleting", "example.com/hold")
    assert (
        diagnosed(fleet.hub, "tenant", name)[0]
        == "member, eu: a deletion is held by the finalizer example.com/hold"
    )

    eu.api.merge(CONFIG_MAP.path_of(note), {"metadata": {"finalizers": None}})
    wait_for(
        "ours to go",
        lambda: (
            Tenant.kind.finalizer
            not in fleet.hub.api.get(Tenant.kind.path(name))["metadata"]["finalizers"]
        ),
    )
    assert "example.com/hub" in diagnosed(fleet.hub, "tenant", name)[0]
    fleet.hub.api.merge(Tenant.kind.path(name), {"metadata": {"finalizers": None}})


@pytest.mark.own_members
def test_an_expired_credential_of_the_hub_or_of_the_user(hub, fleet, eu, tmp_path):
    name, token = unique("stale"), aged(eu, as_the_hubs_account(eu).token, seconds_left=-600)
    spec = {"endpoint": eu.api.server, "caBundle": eu.api.ca, "token": token}
    hub.api.create(Cluster.kind.path(), {"metadata": {"name": name}, "spec": spec})
    try:
        assert diagnosed(hub, "cluster", name)[0].startswith(
            f"credentials, {name}: the hub's token expired at"
        )
    finally:
        hub.api.delete(Cluster.kind.path(name))

    lapsed = signed_in(hub, "ada", life=timedelta()).write_kubeconfig(tmp_path / "ada", "hub")
    [problem] = problems(lapsed)
    assert (problem["link"], "tenantry kubeconfig" in problem["fix"]) == ("API", True)


def test_etcd_without_a_quorum(programs, tmp_path):
    with ExitStack() as stack:
        first, second = (stack.enter_context(each) for each in etcd_cluster(tmp_path, 2))
        hub = stack.enter_context(
            Hub(tmp_path / "hub", f"--etcd={first.url},{second.url}", "--roles=api")
        )
        assert diagnosed(hub)[0] == "shard owner, : no live replica has the role controllers"

        second.process.kill()

        wait_for("it", lambda: diagnosed(hub)[0] == "etcd, : etcd has no quorum")
        assert second.url in diagnosed(hub)[1]["fix"]
        hub.process.kill()
        assert diagnosed(hub)[0].startswith("API, : cannot reach")


def test_objects_with_the_same_trouble_are_one_problem(fleet):
    names = [fleet.apply(clusters={"names": ["nowhere"]}) for _ in range(3)]

    def found():
        return [sorted(it["affects"]) for it in problems(fleet.hub.kubeconfig)]

    wait_for("one problem", lambda: sorted(f"tenant/{each}" for each in names) in found())
