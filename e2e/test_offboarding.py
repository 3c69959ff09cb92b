"""A team that loses a namespace loses all access to it, and a reused name inherits nothing."""

import orjson
import pytest

from e2e.harness import can, create_pod, hard, person, signed_in, tenantry, unique
from e2e.offboarding import add_robot, bind, is_left_behind, own_bindings, robot_for
from federation.kinds.cluster import Cluster
from federation.model.resource import FORCE_ANNOTATION
from sync.kube.objects import (
    CLUSTER_ROLE_BINDING,
    NAMESPACE,
    NETWORK_POLICY,
    POD,
    RESOURCE_QUOTA,
    SERVICE_ACCOUNT,
    labels_of,
    name_of,
)
from tenants.kinds.tenant import Tenant
from tenants.kinds.tenant_namespace import TenantNamespace
from tenants.labels import boundary_labels
from testbed.waiting import wait_for
from tests.reachability import Endpoint, Network

pytestmark = pytest.mark.both_modes

ON_EU = {"clusters": {"names": ["eu"]}}
OLD = {"members": [person("old", "owner")], **ON_EU}
NEW = {"members": [person("new", "owner")], **ON_EU}
SIDES = ("ingress", "egress")
LEFT = "already exists and was left by a deleted tenant; set spec.adopt"


def offboard(fleet, name):
    fleet.delete(name)
    fleet.await_gone(name)


def left_behind(kubeconfig, *subject):
    done = tenantry("doctor", *subject, "-o", "json", "--kubeconfig", kubeconfig)
    return {each["namespace"]: each for each in orjson.loads(done.stdout)["leftBehind"]}


def await_listed(fleet, namespace, **expected):
    def is_listed():
        listed = fleet.hub.api.get(Cluster.kind.path("eu"))["status"].get("leftBehind", ())
        return any(({"namespace": namespace} | expected).items() <= it.items() for it in listed)

    wait_for(f"{namespace} to be listed with {expected}", is_listed)


def network_of(member, *names):
    policies = [member.api.get(NETWORK_POLICY.path(namespace=it))["items"] for it in names]
    labels = {name: labels_of(member.api.get(NAMESPACE.path(name))) for name in names}
    network = Network(labels, [policy for listed in policies for policy in listed])
    return lambda source, target: network.allows(Endpoint(source), Endpoint(target), 80)


def test_a_deletion_ends_every_credential_of_the_team_and_can_be_undone(fleet, eu):
    name = fleet.synced(**OLD)
    robots = [add_robot(eu, name), add_robot(eu, name, own_role=True)]
    accounts = {"kind": "Group", "name": f"system:serviceaccounts:{name}"}
    monitor = {"kind": "ServiceAccount", "name": "monitor", "namespace": "monitoring"}
    shared = bind(eu, name, {"kind": "User", "name": "old"}, accounts, monitor)
    pod, before = create_pod(eu, name), own_bindings(eu, name)

    offboard(fleet, name)
    assert is_left_behind(eu, name)
    for robot in robots:
        robot.await_status(403)
    assert not can(eu, "old", name)
    assert can(eu, "system:serviceaccount:monitoring:monitor", name)
    assert own_bindings(eu, name).keys() == before.keys()
    granting = [f"RoleBinding {shared.rpartition('/')[2]}"]
    await_listed(fleet, name, reason="TenantDeleted", stillGranting=granting)
    assert left_behind(fleet.hub.kubeconfig)[name]["reason"] == "TenantDeleted"

    fleet.synced(name, adopt=True, **OLD)
    for robot in robots:
        robot.await_status(200)
    assert own_bindings(eu, name) == before
    assert not is_left_behind(eu, name)
    assert eu.api.get(POD.path_of(pod))["metadata"]["uid"] == pod["metadata"]["uid"]


def test_a_reused_name_inherits_nothing_and_adoption_voids_the_old_tokens(fleet, eu):
    name = fleet.synced(quota={"hard": {"pods": 3}}, **OLD)
    kept = {"imagePullSecrets": [{"name": "registry"}], "automountServiceAccountToken": False}
    robot = add_robot(eu, name, metadata={"finalizers": ["example.com/never"]}, **kept)
    default, pod = robot_for(eu, name, "default"), create_pod(eu, name)
    offboard(fleet, name)

    fleet.apply(name, quota={"hard": {"pods": 7}}, **NEW)
    fleet.await_tenant(name, "SyncFailed", f"Namespace {name} {LEFT}")
    assert fleet.cause(name, "eu") == ("NamespaceLeftBehind", name)
    assert not can(eu, "new", name, verb="get")
    assert hard(eu, name) != {"pods": "7"}

    fleet.synced(name, adopt=True, quota={"hard": {"pods": 7}}, **NEW)
    wait_for("access", lambda: can(eu, "new", name))
    assert hard(eu, name) == {"pods": "7"}
    assert robot_for(eu, name, robot.name).status_in(name) == 403
    assert kept.items() <= eu.api.get(SERVICE_ACCOUNT.path(robot.name, name)).items()
    assert eu.api.find(POD.path_of(pod))

    bind(eu, name, robot.subject, default.subject)
    robot_for(eu, name, robot.name).await_status(200)
    robot.await_status(401)
    default.await_status(401)


def test_a_name_that_is_reused_while_its_cluster_is_away_inherits_nothing(fleet, eu):
    name = fleet.synced(**OLD)
    robot = add_robot(eu, name)
    bind(eu, name, {"kind": "User", "name": "old"})

    with fleet.fault("eu", "refuse"):
        fleet.await_cluster("eu", "Unreachable")
        fleet.delete(name)
        force = {"metadata": {"annotations": {FORCE_ANNOTATION: "true"}}}
        fleet.hub.api.merge(Tenant.kind.path(name), force)
        fleet.await_gone(name)
        fleet.apply(name, deletionPolicy="Delete", **NEW)
        fleet.await_tenant(name, "ClusterNotReady")

    fleet.await_tenant(name, "SyncFailed", LEFT)
    wait_for("the label", lambda: is_left_behind(eu, name))
    robot.await_status(403)
    assert not can(eu, "old", name)
    assert not can(eu, "new", name)

    offboard(fleet, name)
    assert eu.api.get(NAMESPACE.path(name))["status"]["phase"] == "Active"


@pytest.mark.parametrize("way", ["unlisted", "request deleted", "cluster deselected"])
def test_a_namespace_that_is_taken_away_is_closed_until_it_is_given_back(fleet, eu, way):
    name = unique()
    taken, requests = f"{name}-more", TenantNamespace.kind.path(namespace=name)
    listed = [name] if way == "request deleted" else [name, taken]

    def give():
        fleet.synced(name, namespaces=listed, selfService={"maxNamespaces": 1}, **OLD)
        if way == "request deleted":
            fleet.hub.api.create(requests, {"metadata": {"name": taken}})
        wait_for("access", lambda: can(eu, "old", taken))

    give()
    inside, outside = add_robot(eu, taken, own_role=True), add_robot(eu, name)
    bind(eu, taken, outside.subject)
    bind(eu, name, inside.subject, outside.subject)
    before = own_bindings(eu, name), own_bindings(eu, taken)

    if way == "unlisted":
        fleet.edit(name, namespaces=[name])
    elif way == "request deleted":
        fleet.hub.api.delete(f"{requests}/{taken}")
        wait_for("the request to go", lambda: not fleet.hub.api.find(f"{requests}/{taken}"))
    else:
        fleet.edit(name, clusters={"names": ["us"]})
    for robot, namespace in ((inside, taken), (outside, taken), (inside, name)):
        robot.await_status(403, namespace)
    outside.await_status(403 if way == "cluster deselected" else 200)
    assert network_of(eu, taken)(taken, taken)
    await_listed(fleet, taken, reason="Retained")

    fleet.hub.api.merge(Tenant.kind.path(name), {"spec": {"namespaces": listed, **ON_EU}})
    give()
    wait_for("the undo", lambda: (own_bindings(eu, name), own_bindings(eu, taken)) == before)
    inside.await_status(200)


def test_a_moved_namespace_joins_neither_team_to_the_other_and_can_be_moved_back(fleet, eu):
    first, second, moving = unique(), unique(), unique("moving")
    fleet.synced(first, namespaces=[first, moving], **OLD)
    inside, outside = add_robot(eu, moving), add_robot(eu, first)
    bind(eu, moving, outside.subject)
    bind(eu, first, inside.subject)
    before = own_bindings(eu, first), own_bindings(eu, moving)

    fleet.edit(first, namespaces=[first])
    fleet.synced(second, namespaces=[second, moving], adopt=True, **NEW)
    successor = robot_for(eu, moving, inside.name)
    assert (successor.status_in(moving), successor.status_in(first)) == (403, 403)
    assert (outside.status_in(moving), outside.status_in(first)) == (403, 200)
    allows = network_of(eu, first, second, moving)
    assert (allows(moving, second), allows(moving, first)) == (True, False)

    fleet.edit(second, namespaces=[second])
    fleet.edit(first, namespaces=[first, moving], adopt=True)
    fleet.await_tenant(first, "Synced")
    wait_for("the undo", lambda: (own_bindings(eu, first), own_bindings(eu, moving)) == before)
    successor.await_status(401)


def test_a_handover_that_is_cut_short_loses_no_account_and_leaves_no_rights(fleet, eu):
    name = fleet.synced(**OLD)
    robot = add_robot(eu, name, metadata={"labels": {"kept": "yes"}})
    account = SERVICE_ACCOUNT.path(robot.name, name)
    offboard(fleet, name)
    before = own_bindings(eu, name)
    full = RESOURCE_QUOTA.new({"name": "full"}, spec={"hard": {"count/serviceaccounts": "0"}})
    quota = RESOURCE_QUOTA.path_of(eu.api.create(RESOURCE_QUOTA.path(namespace=name), full))

    fleet.apply(name, adopt=True, **NEW)
    fleet.await_tenant(name, "SyncFailed", "cannot replace ServiceAccount")
    assert eu.api.find(account) is None
    assert not can(eu, "new", name)
    worker = next((it for it in fleet.agents if it.member is eu), fleet.hub)
    worker.process.kill()
    # As a kill leaves it at any moment while the hub holds its temporary rights.
    hub_account = {"kind": "ServiceAccount", "name": "tenantry-hub", "namespace": "tenantry-system"}
    bind(eu, name, hub_account, role="cluster-admin", name="tenantry-offboarding-0")
    eu.api.delete(quota)
    worker.start()

    fleet.await_tenant(name, "Synced")
    assert labels_of(eu.api.get(account)) == {"kept": "yes"}
    wait_for("the rights to go", lambda: own_bindings(eu, name) == before)
    for cluster in fleet.members:
        fleet.await_cluster(cluster, "Healthy")


def test_a_namespace_that_merely_has_the_label_is_reported_and_is_no_peer(fleet, eu):
    name, friend = unique("known"), unique()
    for one, other in ((name, friend), (friend, name)):
        peers = [{"tenant": other}]
        fleet.synced(one, network={"ingress": peers, "egress": peers}, **OLD)
    original = eu.api.get(NAMESPACE.path(name))["metadata"]
    strays = {
        unique("stray"): {"labels": {"tenant-id": name}},
        unique("stray"): {"labels": boundary_labels(name)},
        unique("stray"): {key: original[key] for key in ("labels", "annotations")},
    }
    for stray, metadata in strays.items():
        eu.api.create(NAMESPACE.path(), NAMESPACE.new({"name": stray, **metadata}))
    labelled, *copies = strays
    robot = add_robot(eu, copies[1])

    for stray in strays:
        await_listed(fleet, stray, reason="StrayLabel", tenant=name)
        wait_for("the warning", lambda it=stray: it in str(fleet.status(name)["clusters"]))
    wait_for("the copies' labels", lambda: all(is_left_behind(eu, each) for each in copies))
    allows = network_of(eu, name, friend, *strays)
    assert allows(name, friend)
    for stray in strays:
        assert not any(allows(stray, it) or allows(it, stray) for it in (name, friend))
    assert fleet.writes_to(labelled) == []
    assert robot.status_in(copies[1]) == 200
    assert left_behind(fleet.hub.kubeconfig, name).keys() == strays.keys()
    assert labelled in fleet.hub.run("doctor", name)

    fleet.edit(name, namespaces=[name, labelled])
    fleet.await_tenant(name, "Synced")
    assert network_of(eu, name, labelled)(labelled, name)


def test_a_deleted_tenants_pods_reach_each_other_but_no_namesake_and_no_peer(fleet, eu):
    name, friend, old, new = unique(), unique(), [unique(), unique()], unique()
    to_friend, to_name = ({side: [{"tenant": it}] for side in SIDES} for it in (friend, name))
    fleet.synced(friend, network=to_name, **ON_EU)
    fleet.synced(name, namespaces=old, network=to_friend, **OLD)
    offboard(fleet, name)
    # Under Observe the namesake has no policy of its own to keep the old pods out.
    fleet.synced(name, namespaces=[new], enforcement="Observe", **NEW)
    assert not network_of(eu, new, *old)(old[0], new)
    fleet.synced(name, namespaces=[new], network=to_friend, **NEW)

    allows = network_of(eu, friend, new, *old)
    assert allows(*old)
    assert allows(new, friend)
    assert not any(allows(old[0], it) or allows(it, old[0]) for it in (new, friend))


def test_doctor_names_a_cluster_wide_grant_and_shows_a_team_its_own_retained(fleet, eu, tmp_path):
    name, taken = unique(), unique()
    fleet.synced(name, namespaces=[name, taken], **OLD)
    fleet.synced(name, namespaces=[name], **OLD)
    grant = CLUSTER_ROLE_BINDING.new(
        {"name": unique("grant")},
        roleRef={"kind": "ClusterRole", "name": "view"},
        subjects=[{"kind": "ServiceAccount", "name": "default", "namespace": taken}],
    )
    eu.api.create(CLUSTER_ROLE_BINDING.path(), grant)
    await_listed(fleet, taken, stillGranting=[f"ClusterRoleBinding {name_of(grant)}"])
    assert name_of(grant) in fleet.hub.run("doctor", name)
    eu.api.delete(CLUSTER_ROLE_BINDING.path_of(grant))

    kubeconfig = signed_in(fleet.hub, "old").write_kubeconfig(tmp_path / "config", "old")
    assert list(left_behind(kubeconfig)) == [taken]


def test_a_binding_that_is_too_large_to_suspend_still_stops_granting(fleet, eu):
    name = fleet.synced(**OLD)
    robot = robot_for(eu, name, "default")
    others = ({"kind": "ServiceAccount", "name": f"account-{at}"} for at in range(15_000))
    bind(eu, name, robot.subject, *others)
    robot.await_status(200)
    offboard(fleet, name)
    robot.await_status(403)


def test_the_old_tenants_quota_does_not_keep_its_accounts_from_being_replaced(fleet, eu):
    name = fleet.synced(quota={"hard": {"count/serviceaccounts": 2}}, **OLD)
    robot = add_robot(eu, name)
    offboard(fleet, name)
    none = {"spec": {"hard": {"count/serviceaccounts": "0"}}}
    eu.api.merge(RESOURCE_QUOTA.path("tenantry", name), none)
    wait_for("the quota", lambda: hard(eu, name) == none["spec"]["hard"])

    fleet.synced(name, adopt=True, **NEW)
    assert robot_for(eu, name, robot.name).status_in(name) == 403
