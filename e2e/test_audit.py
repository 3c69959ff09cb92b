"""The audit log, and tampering with it in etcd."""

import orjson
import pytest

from e2e.harness import manifest, one_line_error, person, signed_in, tenantry, unique
from federation.kinds.audit import AuditRecord
from federation.store import layout
from federation.store.etcd import Etcd
from sync.kube.errors import StatusError
from tenants.kinds.tenant import Tenant
from testbed.etcd import EtcdServer
from testbed.hub import Hub
from testbed.waiting import wait_for


def exported(hub, *filters):
    return [orjson.loads(line) for line in hub.run("audit", *filters, "-o", "jsonl").splitlines()]


def test_records_are_filtered_by_tenant_actor_and_time(hub):
    name = unique()
    hub.api.create(Tenant.kind.path(), manifest(name, members=[person("olga", "owner")]))
    members = [person("olga", "owner"), person("ada")]
    signed_in(hub, "olga").merge(Tenant.kind.path(name), {"spec": {"members": members}})

    made, changed = exported(hub, "--tenant", name, "--since", "1h")

    assert (made["spec"]["action"], changed["spec"]["detail"]) == ("create", "spec.members")
    assert [each["spec"] for each in exported(hub, "--tenant", name, "--actor", "olga")] == [
        changed["spec"]
    ]
    assert exported(hub, "--tenant", name, "--until", "1h") == []
    for method in ("PUT", "PATCH", "DELETE"):
        with pytest.raises(StatusError, match="written by the hub alone"):
            hub.api.request(method, AuditRecord.kind.path(made["metadata"]["name"]), made)
    backwards = tenantry("audit", "--since", "1h", "--until", "2h", "--kubeconfig", hub.kubeconfig)
    assert "--since is later than --until" in one_line_error(backwards)


def test_the_controllers_destructive_steps_are_recorded(fleet):
    name = fleet.synced(
        members=[person("ada")], deletionPolicy="Delete", clusters={"names": ["eu"]}
    )
    fleet.delete(name)
    fleet.await_gone(name)

    steps = [each["spec"] for each in exported(fleet.hub, "--tenant", name)]

    assert [each["action"] for each in steps[:3]] == ["apply", "delete", "withdraw-access"]
    assert "delete-namespaces" in [each["action"] for each in steps]
    assert f"eu: Namespace {name}" in [each.get("detail") for each in steps]


KEPT = [1, 2, 3, 4, 20, *range(30, 42), *range(51, 61)]


@pytest.fixture(scope="module")
def small_log(programs, tmp_path_factory):
    """A hub on which one tenant has written more records than it may keep, and its etcd."""
    directory = tmp_path_factory.mktemp("audit")
    with (
        EtcdServer(directory / "etcd") as server,
        Hub(directory / "hub", "--etcd", server.url, "--audit-max-records=10") as hub,
    ):
        owners = [person("olga", "owner")]
        for name in ("quiet", "noisy"):
            hub.api.create(Tenant.kind.path(), manifest(name, members=owners))
        olga = signed_in(hub, "olga")
        for number in range(4, 61):
            name = "quiet" if number in (4, 20) else "noisy"
            patch = {"spec": {"members": [*owners, person(f"u{number}")]}}
            (hub.api if 30 <= number < 42 else olga).merge(Tenant.kind.path(name), patch)
        wait_for("retention", lambda: [*filter(None, numbers_in(hub))] == KEPT)
        yield hub, server


def numbers_in(hub):
    records = hub.api.get(AuditRecord.kind.path())["items"]
    return [record.get("seal", {}).get("sequence") for record in records]


def test_a_tenants_volume_costs_only_its_own_history(small_log):
    hub, _ = small_log

    assert len(exported(hub, "--tenant", "quiet", "--actor", "olga")) == 2
    assert len(exported(hub, "--tenant", "noisy", "--actor", "admin")) == 13
    assert len(exported(hub, "--tenant", "noisy", "--actor", "olga")) == 10
    assert "33 more were dropped early" in hub.run("audit", "verify")


def altered(records):
    records[-7]["spec"]["actor"] = "somebody-else"


def hidden_in_a_gap(records):
    records.pop(4)
    records[4]["gap"]["first"] = 5


def swapped(records):
    records[-7]["seal"], records[-6]["seal"] = records[-6]["seal"], records[-7]["seal"]


@pytest.mark.parametrize(
    ("tamper", "told"),
    [
        (altered, "record 54 "),
        (swapped, "moved in the order"),
        (lambda records: records.pop(-7), "record 54 is missing"),
        (lambda records: records.pop(0), "record 1 is missing"),
        (lambda records: records.pop(4), "records 5 to 29 are missing"),
        (hidden_in_a_gap, "records 5 to 29 are missing"),
        (lambda records: records.pop(), "record 60 is missing"),
    ],
)
async def test_verify_finds_tampering(small_log, tamper, told):
    hub, server = small_log
    assert hub.run("audit", "verify").startswith("27 records are intact, up to 60")
    etcd = Etcd([server.url], None)
    _, found = await etcd.scan(layout.object_key(AuditRecord.kind, "", ""))
    original = {each.key: each.value for each in found}
    records = [orjson.loads(value) for value in original.values()]
    tamper(records)
    forged = {
        layout.object_key(AuditRecord.kind, "", it["metadata"]["name"]): orjson.dumps(it)
        for it in records
    }

    await etcd.transact([], dict.fromkeys(original) | forged | {layout.HEAD: b""})
    done = tenantry("audit", "verify", "--kubeconfig", hub.kubeconfig)
    await etcd.transact([], original | {layout.HEAD: b""})
    await etcd.close()

    assert "tampered with" in one_line_error(done)
    assert told in done.stdout


async def test_verify_finds_a_log_that_was_wiped_whole(small_log):
    hub, server = small_log
    etcd, prefix = Etcd([server.url], None), f"{layout.OBJECTS}audit"
    await etcd.delete_between(prefix, f"{prefix}~")
    await etcd.transact([], {layout.HEAD: b""})
    await etcd.close()

    done = tenantry("audit", "verify", "--kubeconfig", hub.kubeconfig)

    assert "tampered with" in one_line_error(done)
    assert "found to be gone" in done.stdout
