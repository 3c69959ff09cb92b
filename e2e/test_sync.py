"""What a tenant becomes in the members, and how it is kept so."""

import pytest

from e2e.harness import (
    Kubectl,
    admitted,
    can,
    create_pod,
    hard,
    metric,
    person,
    pod_count,
    stalled_controllers,
    uids,
    unique,
)
from federation.kinds.cluster import Cluster
from federation.model.paths import lookup
from federation.model.quantity import parse_amounts, total
from sync.kube.errors import StatusError
from sync.kube.objects import (
    ENDPOINT_SLICE,
    LIMIT_RANGE,
    NAMESPACE,
    NETWORK_POLICY,
    RESOURCE_QUOTA,
    ROLE_BINDING,
)
from testbed.waiting import wait_for
from tests.reachability import Endpoint, Network

pytestmark = pytest.mark.both_modes

PODS = {"hard": {"pods": 9}}


def test_a_tenant_applied_with_kubectl_is_enforced_on_every_cluster(fleet):
    kubectl = Kubectl(fleet.hub.kubeconfig)
    kubectl("apply", "-f", "manifests/examples/search.yaml")
    fleet.tenants.append("search")
    kubectl("wait", "--for=condition=Ready", "tenant/search", "--timeout=90s")

    assert [each["name"] for each in fleet.status("search")["clusters"]] == ["ap", "eu", "us"]
    for member in fleet.members.values():
        assert len(uids(member, "search")) == 5
        wait_for("access", lambda m=member: can(m, "ada", "search", groups=["search-team"]))
        assert not can(member, "ada", "search")
        wait_for("room", lambda m=member: admitted(create_pod, m, "search"))
        with pytest.raises(StatusError, match="violates PodSecurity"):
            create_pod(member, "search", securityContext={"privileged": True})
        assert pod_count(member, "search") == 1


def test_shares_follow_weights_and_sum_to_the_budget(fleet, eu):
    budget = {"requests.cpu": "10", "requests.memory": "10Gi", "limits.cpu": "20", "pods": "101"}
    namespaces = [unique(), unique()]
    quota = {"hard": budget, "clusters": [{"name": "eu", "weight": 5}]}
    fleet.synced(namespaces=namespaces, quota=quota)

    shares = [hard(member, each) for member in fleet.members.values() for each in namespaces]
    assert total(map(parse_amounts, shares)) == parse_amounts(budget)
    assert hard(eu, namespaces[0])["pods"] == "36"
    assert create_pod(eu, namespaces[0])["spec"]["containers"][0]["resources"]["limits"]


def test_changes_arrive_and_what_is_no_longer_wanted_goes(fleet, eu, us):
    name = unique()
    labelled = [{"name": name, "labels": {"old": "x"}, "annotations": {"note": "x"}}]
    fleet.synced(name, namespaces=labelled, members=[person("ada")], quota=PODS)
    overrides = [{"clusters": {"names": ["us"]}, "isolation": {"podSecurity": "restricted"}}]

    fleet.synced(name, limits=[], overrides=overrides)

    assert set(uids(eu, name)) == {"Namespace", "NetworkPolicy/tenantry"}
    metadata = [member.api.get(NAMESPACE.path(name))["metadata"] for member in (eu, us)]
    levels = [each["labels"]["pod-security.kubernetes.io/enforce"] for each in metadata]
    assert levels == ["baseline", "restricted"]
    assert "old" not in metadata[0]["labels"]
    assert "note" not in metadata[0]["annotations"]


def test_a_relabelled_cluster_gains_and_loses_tenants(fleet, eu, us):
    stage = unique("stage")
    choice = {"names": ["eu"], "selector": {"matchLabels": {stage: "yes"}}}
    name = fleet.synced(clusters=choice, members=[person("ada")], quota={"hard": {"pods": 8}})
    assert us.api.find(NAMESPACE.path(name)) is None

    fleet.hub.api.merge(Cluster.kind.path("us"), {"metadata": {"labels": {stage: "yes"}}})
    fleet.await_tenant(name, "Synced", "2 clusters")
    assert hard(eu, name) == hard(us, name) == {"pods": "4"}

    fleet.hub.api.merge(Cluster.kind.path("us"), {"metadata": {"labels": {stage: None}}})
    fleet.await_tenant(name, "Synced", "1 cluster")
    wait_for("the share of the empty namespace", lambda: hard(eu, name) == {"pods": "8"})
    assert fleet.status(name)["retained"] == [{"cluster": "us", "namespaces": [name]}]


def test_a_group_and_a_user_share_a_role_and_writes_stop(fleet, eu):
    members = [person("ada"), {"kind": "Group", "name": "devs", "role": "editor"}]
    name = fleet.synced(members=members, quota=PODS)
    wait_for("access", lambda: can(eu, "ada", name) and can(eu, "bob", name, groups=["devs"]))

    fleet.synced(name, members=members[::-1], quota=PODS)
    fleet.settle()
    assert len(fleet.writes_to(name)) == 5 * 3


def test_a_converged_tenant_causes_no_write_even_after_a_restart(fleet):
    name = fleet.synced(
        members=[
            person("ada"),
            {"kind": "ServiceAccount", "name": "ci", "namespace": "ci", "role": "owner"},
        ],
        quota={
            "hard": {"requests.cpu": 3000, "requests.memory": "1.5Gi", "requests.storage": "1e10"}
        },
        limits=[
            {"type": "Container", "min": {"cpu": 0.001}, "max": {"memory": "1024Mi"}},
            {"type": "PersistentVolumeClaim", "max": {"storage": "1000G"}},
        ],
        network={
            "ingress": [{"namespace": "edge", "podSelector": {}}],
            "egress": [{"cidr": "2001:DB8::/32", "ports": [{"port": 1, "endPort": 9}]}],
        },
    )
    written = len(fleet.writes_to(name))

    fleet.hub.process.stop()
    fleet.hub.start()
    for cluster in fleet.members:
        passes = {"controller": "sync", "cluster": cluster, "result": "success"}
        wait_for("a pass", lambda at=passes: metric(fleet, "tenantry_reconciles_total", **at))
    fleet.settle()

    assert len(fleet.writes_to(name)) == written
    assert "altered an object" not in fleet.hub.log.read_text()


def test_access_waits_for_the_quota_to_be_published_but_its_removal_does_not(fleet, eu):
    on_eu = {"clusters": {"names": ["eu"]}}
    old = fleet.synced(members=[person("stays"), person("goes")], quota=PODS, **on_eu)

    with stalled_controllers(eu):
        new = fleet.apply(members=[person("ada")], quota=PODS, **on_eu)
        fleet.apply(
            old, members=[person("stays"), person("comes")], quota={"hard": {"pods": 1}}, **on_eu
        )
        for name in (new, old):
            fleet.await_tenant(name, "Progressing", "awaits the quota controller")
            assert fleet.cause(name, "eu")[0] == "AwaitingQuotaController"
        assert set(uids(eu, new)) == {
            "Namespace",
            "LimitRange/tenantry",
            "NetworkPolicy/tenantry",
            "ResourceQuota/tenantry",
        }
        subjects = eu.api.get(ROLE_BINDING.path("tenantry-editor", old))["subjects"]
        assert [each["name"] for each in subjects] == ["stays"]

    wait_for("access", lambda: can(eu, "ada", new) and can(eu, "comes", old))


SCOPED = {"matchExpressions": [{"scopeName": "BestEffort", "operator": "Exists"}]}


@pytest.mark.parametrize(
    ("type_", "object_name", "patch"),
    [
        (RESOURCE_QUOTA, "tenantry", {"spec": {"hard": {"pods": "999"}}}),
        (RESOURCE_QUOTA, "tenantry", {"spec": {"scopeSelector": SCOPED}}),
        (LIMIT_RANGE, "tenantry", {"spec": {"limits": []}}),
        (NETWORK_POLICY, "tenantry", {"spec": {"ingress": [{}]}}),
        (NETWORK_POLICY, "tenantry", {"spec": {"podSelector": {"matchLabels": {"a": "b"}}}}),
        (NETWORK_POLICY, "tenantry", {"metadata": {"labels": None}}),
        (ROLE_BINDING, "tenantry-editor", {"subjects": [{"kind": "User", "name": "eve"}]}),
        (ROLE_BINDING, "tenantry-editor", None),
        (NAMESPACE, None, {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": None}}}),
        (NAMESPACE, None, {"metadata": {"labels": {"tenant-id": "somebody-else"}}}),
    ],
    ids=lambda value: getattr(value, "kind", None),
)
def test_drift_is_repaired_and_counted(fleet, eu, type_, object_name, patch):
    name = fleet.synced(members=[person("ada")], quota=PODS, clusters={"names": ["eu"]})
    path = type_.path(object_name, name) if object_name else type_.path(name)

    def content():
        found = eu.api.find(path)
        return [lookup(found, each) for each in (("metadata", "labels"), ("spec",), ("subjects",))]

    def repairs():
        return metric(fleet, "tenantry_drift_repairs_total", cluster="eu", kind=type_.kind)

    wanted, counted = content(), repairs()
    eu.api.merge(path, patch) if patch else eu.api.delete(path)

    wait_for("the repair", lambda: content() == wanted and repairs() > counted)


def test_what_other_controllers_add_is_not_drift(fleet, eu):
    name = fleet.synced(quota=PODS)
    written = len(fleet.writes_to(name))
    theirs = {"metadata": {"labels": {"theirs": "x"}, "annotations": {"theirs": "x"}}}
    eu.api.merge(NAMESPACE.path(name), theirs)
    eu.api.merge(RESOURCE_QUOTA.path("tenantry", name), theirs)
    own_policy = NETWORK_POLICY.new({"name": "own"}, spec={"podSelector": {}})
    eu.api.create(NETWORK_POLICY.path(namespace=name), own_policy)

    fleet.settle()
    assert len(fleet.writes_to(name)) == written


def test_a_namespace_that_an_admin_deletes_is_made_again(fleet, eu):
    name = fleet.synced(members=[person("ada")], quota=PODS, clusters={"names": ["eu"]})
    before = uids(eu, name)
    eu.api.delete(NAMESPACE.path(name))

    fleet.await_tenant(name, "Progressing", "is terminating")
    fleet.await_tenant(name, "Synced")
    after = uids(eu, name)
    assert after.keys() == before.keys()
    assert not set(after.values()) & set(before.values())


def test_mapping_a_role_anew_replaces_its_bindings(fleet, eu):
    name = fleet.synced(members=[person("ada")])
    wait_for("access", lambda: can(eu, "ada", name))
    try:
        platform = {"roles": {"editor": "view"}, "userPrefix": "oidc:"}
        fleet.hub.api.merge(Cluster.kind.path("eu"), {"spec": {"platform": platform}})
        wait_for("the new role", lambda: can(eu, "oidc:ada", name, verb="get"))
        assert not can(eu, "oidc:ada", name)

        fleet.hub.api.merge(
            Cluster.kind.path("eu"), {"spec": {"platform": {"roles": {"editor": "edti"}}}}
        )
        fleet.await_tenant(name, "SyncFailed", "eu: there is no ClusterRole edti")
        assert fleet.cause(name, "eu") == ("RoleNotFound", "edti")
    finally:
        fleet.hub.api.merge(Cluster.kind.path("eu"), {"spec": {"platform": None}})
        fleet.await_cluster("eu", "Healthy")


def test_dns_and_the_api_server_stay_reachable_when_it_moves(fleet, eu):
    name = fleet.synced()

    def reaches(target, port, protocol="TCP"):
        policy = eu.api.get(NETWORK_POLICY.path("tenantry", name))
        return Network({}, [policy]).allows(Endpoint(name), target, port, protocol)

    assert reaches(Endpoint("kube-system", {"k8s-app": "kube-dns"}), 53, "UDP")
    assert reaches(Endpoint(address="10.96.0.1"), 443)
    assert not reaches(Endpoint(address="192.0.2.7"), 6443)

    moved = ENDPOINT_SLICE.new(
        {"name": "moved", "labels": {"kubernetes.io/service-name": "kubernetes"}},
        addressType="IPv4",
        endpoints=[{"addresses": ["192.0.2.7"]}],
        ports=[{"port": 6443}],
    )
    eu.api.create(ENDPOINT_SLICE.path(namespace="default"), moved)
    try:
        wait_for("the new address", lambda: reaches(Endpoint(address="192.0.2.7"), 6443))
    finally:
        eu.api.delete(ENDPOINT_SLICE.path("moved", "default"))
    wait_for("the old address to close", lambda: not reaches(Endpoint(address="192.0.2.7"), 6443))
