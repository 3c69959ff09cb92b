"""Nothing foreign is taken over, and data is deleted only on an explicit order."""

import pytest

from e2e.harness import POD, can, create_pod, person, uids, unique
from federation.kinds.cluster import Cluster
from federation.runtime.tasks import running
from sync.kube.applier import Applier, StaleCache
from sync.kube.client import Client
from sync.kube.errors import StatusError
from sync.kube.informer import Informer, WatchSpec
from sync.kube.objects import NAMESPACE, ROLE_BINDING, is_terminating
from tenants.labels import boundary_labels
from testbed.waiting import wait_for

FULL = {"members": [person("ada")], "quota": {"hard": {"pods": 9}}}


def existing_namespace(member, labels=None):
    metadata = {"name": unique("old"), "labels": labels or {}}
    return member.api.create(NAMESPACE.path(), NAMESPACE.new(metadata))["metadata"]["name"]


def without_access(objects):
    return {key: uid for key, uid in objects.items() if not key.startswith("RoleBinding")}


def is_intact(member, pod):
    namespace = member.api.get(NAMESPACE.path(pod["metadata"]["namespace"]))
    return not is_terminating(namespace) and member.api.find(POD.path_of(pod)) is not None


def test_an_existing_namespace_is_refused_until_it_is_adopted(fleet, eu, us):
    name = existing_namespace(eu)
    pod, before = create_pod(eu, name), eu.api.get(NAMESPACE.path(name))

    fleet.apply(name, **FULL)
    fleet.await_tenant(name, "SyncFailed", f"eu: Namespace {name} already exists")
    assert fleet.cause(name, "eu") == ("NamespaceExists", name)
    assert eu.api.get(NAMESPACE.path(name)) == before
    assert list(uids(eu, name)) == ["Namespace"]
    wait_for("the other clusters", lambda: can(us, "ada", name))

    fleet.synced(name, adopt=True, **FULL)
    assert uids(eu, name)["Namespace"] == before["metadata"]["uid"]
    assert is_intact(eu, pod)


def test_a_refused_namespace_survives_its_would_be_tenants_deletion(fleet, eu):
    name = existing_namespace(eu)
    pod = create_pod(eu, name)
    fleet.apply(name, deletionPolicy="Delete", clusters={"names": ["eu"]})
    fleet.await_tenant(name, "SyncFailed")
    fleet.delete(name)
    fleet.await_gone(name)
    assert is_intact(eu, pod)


async def test_a_namespace_that_appeared_after_the_cache_was_read_is_not_taken(eu):
    async with Client(eu.api.connection) as client:
        informer = Informer(client, WatchSpec(NAMESPACE))
        async with running(informer=informer.run()):
            await informer.tried.wait()
        name = existing_namespace(eu)
        wanted = NAMESPACE.new({"name": name, "labels": {"taken": "yes"}})

        with pytest.raises(StaleCache):
            await Applier(client, {"Namespace": informer}).ensure(wanted, exclusive=True)
    assert "taken" not in eu.api.get(NAMESPACE.path(name))["metadata"]["labels"]


def test_another_tenants_namespace_is_refused_until_it_is_handed_over(fleet, eu):
    moving, first, second = unique("moving"), unique(), unique()
    fleet.synced(first, namespaces=[first, moving], **FULL)
    pod = create_pod(eu, moving)
    with pytest.raises(StatusError, match=f'already belongs to Tenant "{first}"'):
        fleet.apply(second, namespaces=[moving], adopt=True)

    fleet.apply(first, namespaces=[first], **FULL)
    fleet.synced(second, namespaces=[moving], adopt=True, members=[person("bob", "owner")])

    assert set(uids(eu, moving)) == {
        "Namespace",
        "LimitRange/tenantry",
        "NetworkPolicy/tenantry",
        "RoleBinding/tenantry-owner",
    }
    assert is_intact(eu, pod)
    wait_for("the first to let go", lambda: "retained" not in fleet.status(first))


def test_by_default_deleting_a_tenant_removes_only_its_access(fleet, eu):
    name = fleet.synced(**FULL)
    pod, before = create_pod(eu, name), uids(eu, name)

    fleet.delete(name)
    fleet.await_gone(name)
    assert uids(eu, name) == without_access(before)
    assert is_intact(eu, pod)

    fleet.synced(name, adopt=True, **FULL)
    assert without_access(uids(eu, name)) == without_access(before)


def test_under_delete_only_removal_and_deletion_delete(fleet, eu, us):
    name, removed = unique(), unique("removed")
    policy = {"deletionPolicy": "Delete", **FULL}
    fleet.synced(name, namespaces=[name, removed], **policy)
    pod, order = create_pod(us, name), uids(eu, removed)["Namespace"]
    deselected = uids(us, name)

    fleet.synced(name, namespaces=[name], **policy)
    assert not any(member.api.find(NAMESPACE.path(removed)) for member in fleet.members.values())
    assert any(order in each["detail"] for each in fleet.audited(name, "delete-namespaces"))

    fleet.synced(name, namespaces=[name], clusters={"names": ["eu"]}, **policy)
    fleet.delete(name)
    fleet.await_gone(name)
    assert eu.api.find(NAMESPACE.path(name)) is None
    assert uids(us, name) == without_access(deselected)
    assert is_intact(us, pod)


def test_objects_of_an_unknown_tenant_are_reported_and_left_alone(fleet, eu):
    stranger = unique("a-stranger")
    namespace = existing_namespace(eu, boundary_labels(stranger))
    binding = ROLE_BINDING.new(
        {"name": "tenantry-owner", "labels": boundary_labels(stranger)},
        roleRef={"kind": "ClusterRole", "name": "admin"},
    )
    eu.api.create(ROLE_BINDING.path(namespace=namespace), binding)

    def reported():
        return fleet.hub.api.get(Cluster.kind.path("eu"))["status"].get("unknownTenants", [])

    wait_for("the report", lambda: stranger in reported())
    fleet.settle()
    assert fleet.writes_to(namespace) == []
