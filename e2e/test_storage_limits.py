"""The limits on what one tenant stores."""

from concurrent.futures import ThreadPoolExecutor

import orjson
import pytest
import yaml

from bench import shapes
from e2e.harness import manifest, person, signed_in
from e2e.limits import new_tenant, renamed, workloads
from federation.api.storage import MAX_BYTES, MAX_OBJECTS
from federation.kinds.revision import NamespacedRevision
from sync.kube.errors import StatusError
from sync.kube.objects import CONFIG_MAP
from tenants.kinds.tenant import Tenant
from testbed.etcd import EtcdServer
from testbed.hub import TENANTRY, Hub

TEXT = 254_000
FITTING = MAX_BYTES // (2 * TEXT + 5000)
"""A Workload's spec counts again for its Revision."""


@pytest.fixture(scope="module")
def replicas(programs, tmp_path_factory):
    """Two, without controllers."""
    directory = tmp_path_factory.mktemp("storage")
    with EtcdServer(directory / "etcd") as etcd:
        flags = f"--etcd={etcd.url}", "--roles=api", f"--keys-dir={directory / 'keys'}"
        with Hub(directory / "a", *flags) as first, Hub(directory / "b", *flags) as second:
            yield first, second
    assert "Traceback" not in first.log.read_text() + second.log.read_text()


@pytest.fixture
def front(replicas):
    return replicas[0]


def large(tenant, name, size=TEXT):
    return renamed(shapes.with_text(size), tenant, name)


def revisions(api, tenant):
    items = api.get(NamespacedRevision.kind.path(namespace=tenant))["items"]
    return [(item["spec"]["object"]["name"], item["spec"]["number"]) for item in items]


def stored_bytes(api, tenant):
    paths = workloads(tenant), NamespacedRevision.kind.path(namespace=tenant)
    return sum(len(api.send("GET", path).data) for path in paths)


def test_a_full_tenant_cannot_grow_even_by_a_race_but_can_shrink_and_delete(replicas):
    front = replicas[0]
    (tenant, owner), (neighbour, other_owner) = new_tenant(front), new_tenant(front)
    for number in range(FITTING - 1):
        front.api.create(workloads(tenant), large(tenant, f"app-{number}"))

    def race(number):
        api, body = replicas[number % 2].api, orjson.dumps(large(tenant, f"racer-{number}"))
        return api.send("POST", workloads(tenant), body, Content_Type="application/json").status

    with ThreadPoolExecutor(8) as threads:
        assert sorted(threads.map(race, range(8))) == [201] + [403] * 7
    with pytest.raises(
        StatusError, match=r"bytes, and the limit is 25,165,824 .*; delete or shrink"
    ):
        owner.create(workloads(tenant), large(tenant, "more"))
    other_owner.create(workloads(neighbour), large(neighbour, "app"))

    owner.merge(workloads(tenant, "app-0"), {"spec": large(tenant, "app-0", 1)["spec"]})
    owner.create(workloads(tenant), large(tenant, "more"))
    owner.delete(workloads(tenant, "app-1"))
    front.api.merge(workloads(tenant, "app-1"), {"metadata": {"finalizers": []}})
    owner.create(workloads(tenant), large(tenant, "yet-more"))

    kept = revisions(owner, tenant)
    assert (("app-0", 1) in kept, ("app-0", 2) in kept) == (False, True)
    assert ("app-1", 1) not in kept
    assert ("app-2", 1) in kept


def test_rewriting_one_object_costs_only_its_tenants_oldest_revisions_and_is_slowed(front):
    (tenant, _), (neighbour, _) = new_tenant(front), new_tenant(front)
    for name in (neighbour, tenant):
        front.api.create(workloads(name), large(name, "app"))
    front.api.merge(workloads(neighbour, "app"), {"spec": large(neighbour, "app", 1)["spec"]})
    owner, path = signed_in(front, tenant), workloads(tenant, "app")
    owner.merge(path, {"metadata": {"annotations": {"padding": "x" * TEXT}}})

    def rewrite():
        for number in range(1, 250):
            owner.merge(path, {"spec": large(tenant, "app", TEXT - number)["spec"]})

    with pytest.raises(StatusError, match="64 MiB of objects at once"):
        rewrite()

    numbers = sorted(number for _, number in revisions(owner, tenant))
    assert numbers[0] > 1
    assert numbers == list(range(numbers[0], owner.get(path)["metadata"]["generation"] + 1))
    assert stored_bytes(front.api, tenant) < 1.01 * MAX_BYTES
    assert revisions(front.api, neighbour) == [("app", 1), ("app", 2)]
    owner.delete(path)


def test_small_values_count_for_the_memory_that_they_take(front):
    tenant, _ = new_tenant(front)
    dense = shapes.workload(CONFIG_MAP.new({"name": shapes.NAME}, unread=[0] * 4900))
    for number in range(25):
        front.api.create(workloads(tenant), renamed(dense, tenant, f"app-{number}"))
    with pytest.raises(StatusError, match="the limit is 25,165,824"):
        front.api.create(workloads(tenant), renamed(dense, tenant, "more"))


def test_the_number_of_a_tenants_objects_is_limited(front):
    tenant, owner = new_tenant(front)
    for first in range(0, MAX_OBJECTS, 10):
        documents = [large(tenant, f"app-{at}", 1) for at in range(first, first + 10)]
        body = yaml.dump_all(documents, Dumper=yaml.CSafeDumper).encode()
        assert (
            front.api.send("POST", workloads(tenant), body, Content_Type="text/yaml").status == 201
        )
    with pytest.raises(StatusError, match="1,001 objects, and the limit is 1,000"):
        owner.create(workloads(tenant), large(tenant, "more", 1))


def test_what_the_release_stored_above_the_limits_opens_shrinks_and_goes(release, tmp_path):
    tenant, members = "old", [person("ada", "owner"), *shapes.with_members(1500)["spec"]["members"]]
    with Hub(tmp_path / "hub", program=release) as hub:
        hub.api.create(Tenant.kind.path(), manifest(tenant, members=members))
        dense = renamed(shapes.workload(shapes.deployment(3000)), tenant, "dense")
        for document in (dense, *(large(tenant, f"app-{at}") for at in range(FITTING + 5))):
            hub.api.create(workloads(tenant), document)
        hub.process.stop()
        hub.program = TENANTRY
        hub.start()
        owner, path = signed_in(hub, "ada"), Tenant.kind.path(tenant)

        assert len(owner.get(path)["spec"]["members"]) == 1501
        with pytest.raises(StatusError, match="the limit is 1,000"):
            owner.merge(path, {"spec": {"members": [*members, person("bob")]}})
        owner.merge(path, {"spec": {"members": members[:-1]}})

        with pytest.raises(StatusError, match="the limit is 25,165,824"):
            owner.create(workloads(tenant), large(tenant, "more", 1))
        smaller = renamed(shapes.workload(shapes.deployment(2999)), tenant, "dense")
        owner.merge(workloads(tenant, "dense") + "?fieldManager=new", {"spec": smaller["spec"]})
        force = {"annotations": {"tenantry.io/force-delete": "true"}}
        owner.merge(workloads(tenant, "dense"), {"metadata": force})
        assert owner.delete(workloads(tenant, "dense"))["metadata"]["deletionTimestamp"]
