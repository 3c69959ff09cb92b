"""Backup, and a restore that is behind its members."""

import shutil
from dataclasses import replace

import pytest

from e2e.alone import borrowed, fleet_of
from e2e.harness import can, create_pod, hard, one_line_error, person, signed_in, tenantry
from tenants.kinds.ledger import QuotaLedger
from tenants.kinds.tenant import Tenant
from testbed.hub import Hub
from testbed.waiting import wait_for


@pytest.fixture(scope="module")
def lost(members, tmp_path_factory):
    """A hub that was backed up, went on to revoke some access, and is gone."""
    directory = tmp_path_factory.mktemp("backup")
    with borrowed(members["spare"]) as spare:
        with Hub(directory / "old") as hub:
            fleet, quota = fleet_of(hub, spare), {"hard": {"pods": 4}}
            hub.join("spare", spare.kubeconfig, {})
            name = fleet.synced(members=[person("fired")], quota=quota)
            token = signed_in(hub, "fired").token
            assert "saved" in hub.run("backup", directory / "backup")
            fleet.synced(name, members=[person("hired")], quota={"hard": {"pods": 9}})
            later = fleet.synced()
            epoch = hub.api.get(QuotaLedger.kind.path(name))["spec"]["fence"]["epoch"]
        yield directory, spare, name, later, token, epoch


def restored(directory, into, file="backup", keys="old/keys"):
    if keys and not (directory / into).exists():
        shutil.copytree(directory / keys, directory / into / "keys")
    return tenantry("restore", directory / file, "--data-dir", directory / into)


def test_a_restored_hub_shows_the_difference_and_writes_nothing_until_it_is_accepted(lost):
    directory, spare, name, later, token, epoch = lost
    create_pod(spare, name)
    written = len(spare.hub_writes())
    assert restored(directory, "new").returncode == 0

    with Hub(directory / "new") as hub:
        shown = wait_for(
            "the comparison", lambda: "differences" in (it := hub.run("restore", "diff")) and it
        )
        assert f"User fired would be let in as editor of {name}" in shown
        assert f"User hired would be removed as editor of {name}" in shown
        assert f"{later}: is not in the backup" in shown
        assert (len(spare.hub_writes()), can(spare, "fired", name)) == (written, False)
        assert replace(hub.api, token=token).send("GET", Tenant.kind.path()).status == 401
        assert "records are intact" in hub.run("audit", "verify")

        fleet = fleet_of(hub, spare)
        fleet.edit(name, members=[person("hired")])
        wait_for("the mended spec", lambda: "fired" not in hub.run("restore", "diff"))
        hub.run("restore", "accept")

        fleet.await_tenant(name, "Synced")
        assert (can(spare, "fired", name), can(spare, "hired", name)) == (False, True)
        assert hard(spare, name) == {"pods": "4"}
        assert hub.api.get(QuotaLedger.kind.path(name))["spec"]["fence"]["epoch"] > epoch

        with Hub(directory / "old") as old:
            fleet_of(old, spare).await_cluster("spare", "OwnedByAnotherHub", "restored from this")
    assert "Traceback" not in hub.log.read_text()


@pytest.mark.slow
def test_a_restore_needs_an_empty_store_a_whole_file_and_the_right_keys(lost):
    directory = lost[0]
    content = (directory / "backup").read_bytes()
    (directory / "short").write_bytes(content[: len(content) // 2])
    (directory / "flipped").write_bytes(content.replace(b"objects/tenants", b"objects/tenantz", 1))
    tenantry("keys", "create", directory / "strange-keys")

    assert "the store is not empty" in one_line_error(restored(directory, "old"))
    assert "is cut short" in one_line_error(restored(directory, "a", "short"))
    assert "it is damaged" in one_line_error(restored(directory, "a", "flipped"))
    assert "first copy the keys" in one_line_error(restored(directory, "b", keys=None))
    (directory / "a" / "keys" / "ca.key").unlink()
    assert "lacks ca.key" in one_line_error(restored(directory, "a"))
    assert "not the keys of the hub" in one_line_error(
        restored(directory, "c", keys="strange-keys")
    )
