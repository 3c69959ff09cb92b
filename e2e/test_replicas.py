"""Several hubs on one etcd, and changing keys and certificates under them."""

import signal
import ssl
from contextlib import ExitStack

import orjson
import pytest
from cryptography import x509

from e2e.alone import borrowed, fleet_of
from e2e.harness import can, metric, person, tenantry, unique
from federation.keys import Keys
from federation.kinds.cluster import Cluster
from federation.pki import KeyPair
from federation.store import layout
from federation.store.etcd import Etcd
from federation.store.sealing import key_id, sealed_with
from tenants.kinds.tenant import Tenant
from testbed.etcd import EtcdServer
from testbed.hub import Hub
from testbed.waiting import wait_for


@pytest.fixture(scope="module")
def replicas(members, tmp_path_factory):
    """One that serves the API, and two that do the work."""
    directory = tmp_path_factory.mktemp("replicas")
    with ExitStack() as stack:
        etcd, keys = stack.enter_context(EtcdServer(directory / "etcd")), directory / "keys"
        assert tenantry("keys", "create", keys).returncode == 0
        front, *workers = (
            stack.enter_context(
                Hub(
                    directory / f"hub-{at}",
                    f"--etcd={etcd.url}",
                    f"--keys-dir={keys}",
                    f"--roles={roles}",
                )
            )
            for at, roles in enumerate(["api", "controllers,scheduler", "controllers"])
        )
        spare = stack.enter_context(borrowed(members["spare"]))
        front.join("spare", spare.kubeconfig, {})
        yield fleet_of(front, spare), workers, etcd, keys
    assert not [each for each in (front, *workers) if "Traceback" in each.log.read_text()]


def with_the_cluster_first(workers):
    return sorted(workers, key=lambda each: -metric(each, "tenantry_cluster_ready"))


def test_each_tenant_and_each_cluster_has_one_owner(replicas):
    fleet, workers, _, _ = replicas
    for _ in range(20):
        fleet.synced()
    planned = [
        metric(it, "tenantry_reconciles_total", controller="planner")
        for it in (fleet.hub, *workers)
    ]
    assert [bool(each) for each in planned] == [False, True, True]
    assert sorted(metric(each, "tenantry_cluster_ready") for each in workers) == [0, 1]
    assert b"does not have the role api" in workers[0].api.send("GET", Tenant.kind.path()).data


def test_a_replica_that_stops_has_handed_over_by_the_time_it_exits(replicas):
    fleet, workers, _, _ = replicas
    owner, _ = with_the_cluster_first(workers)
    owner.process.stop()
    fleet.hub.api.get(Tenant.kind.path())
    assert metric(fleet.hub, "tenantry_replicas") == 2
    fleet.synced()
    owner.start()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_the_others_take_over_from_one_that_is_killed_or_paused(replicas, number):
    fleet, workers, _, _ = replicas
    name, spare = fleet.synced(members=[person("ada")]), fleet.members["spare"]
    owner = wait_for(
        "an owner",
        lambda: next((it for it in workers if metric(it, "tenantry_cluster_ready")), None),
    )
    owner.process.send(number)

    fleet.synced(name, members=[person("bob")])

    if number == signal.SIGKILL:
        owner.process.kill()
        owner.start()
    else:
        owner.process.send(signal.SIGCONT)
    wait_for("its return", lambda: metric(fleet.hub, "tenantry_replicas") == 3)
    fleet.synced(unique())
    assert (can(spare, "ada", name), can(spare, "bob", name)) == (False, True)


async def test_the_encryption_key_is_rotated_while_they_run(replicas):
    fleet, workers, server, keys = replicas
    etcd, place = Etcd([server.url]), layout.object_key(Cluster.kind, "", "spare")

    assert tenantry("keys", "rotate", keys).returncode == 0

    new = key_id(Keys.load(keys).encryption_keys[0])
    wait_for(
        "the resealing", lambda: new in str(workers[0].log.read_text() + workers[1].log.read_text())
    )
    assert sealed_with((await etcd.get(place)).value) == new
    assert orjson.loads((await etcd.get(layout.FORMAT)).value)["key"] == new
    await etcd.close()
    (keys / "encryption.key").write_bytes((keys / "encryption.key").read_bytes().split()[0])
    workers[0].process.stop()
    workers[0].start()
    fleet.synced()


def test_a_serving_certificate_is_read_again_and_a_broken_one_is_not(programs, tmp_path):
    authority = KeyPair.authority("theirs")
    (tmp_path / "ca").write_bytes(authority.certificate_pem)

    def issued():
        pair = authority.issue("hub", ["127.0.0.1"])
        (tmp_path / "crt").write_bytes(pair.certificate_pem)
        (tmp_path / "key").write_bytes(pair.key_pem)
        return pair.certificate

    def served():
        host, port = hub.address.split(":")
        return x509.load_pem_x509_certificate(
            ssl.get_server_certificate((host, int(port))).encode()
        )

    first = issued()
    files = (f"--tls-cert={tmp_path}/crt", f"--tls-key={tmp_path}/key", f"--tls-ca={tmp_path}/ca")
    with Hub(tmp_path / "hub", *files) as hub:
        assert (
            metric(hub, "tenantry_certificate_expiry_seconds")
            == first.not_valid_after_utc.timestamp()
        )
        (tmp_path / "key").write_bytes(authority.key_pem)
        wait_for(
            "the complaint", lambda: "keeping the old serving certificate" in hub.log.read_text()
        )
        assert served() == first
        second = issued()
        wait_for("the new one", lambda: served() == second)
