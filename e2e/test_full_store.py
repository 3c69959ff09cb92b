"""An etcd that fills up, through the hub or behind its back."""

import asyncio
import itertools
import os
import time
from contextlib import contextmanager

import pytest

from e2e.harness import manifest, metric, person, signed_in, tenantry
from federation import backup
from federation.kinds.access_token import AccessToken
from federation.kinds.audit import AuditRecord
from sync.kube.errors import StatusError
from tenants.kinds.tenant import Tenant
from testbed.etcd import EtcdServer
from testbed.hub import TENANTRY, Hub
from testbed.waiting import wait_for

QUOTA = 16 * 1024**2
TENANTS = Tenant.kind.path()


@contextmanager
def small_hub(directory, program=TENANTRY):
    etcd = EtcdServer(directory / "etcd")
    etcd.flags["quota-backend-bytes"] = QUOTA
    with etcd, Hub(directory / "hub", "--etcd", etcd.url, program=program) as hub:
        hub.api.create(TENANTS, manifest("team", members=[person("olga", "owner"), person("ada")]))
        yield hub, etcd
    assert "Traceback" not in hub.log.read_text()


def padding():
    return {"annotations": {"padding": os.urandom(25_000).hex()}}


def refusal_of(request, *arguments):
    try:
        request(*arguments)
    except StatusError as error:
        return error
    return None


def create_large(hub, name):
    return refusal_of(hub.api.create, TENANTS, {"metadata": {"name": name} | padding()})


def readiness(hub):
    answer = hub.api.send("GET", "/readyz")
    return answer.status, answer.data.decode()


def revoke(hub, api):
    [token] = hub.api.get(AccessToken.kind.path())["items"]
    hub.api.delete(AccessToken.kind.path(token["metadata"]["name"]))
    assert refusal_of(api.get, TENANTS).code == 401


def test_growth_is_refused_early_and_deletions_make_room(programs, tmp_path):
    with small_hub(tmp_path) as (hub, _):
        olga, numbers = signed_in(hub, "olga"), itertools.count()

        refused_since = time.monotonic()
        while time.monotonic() - refused_since < 4:  # A defragmentation may make room once more.
            if not (refusal := create_large(hub, f"t{next(numbers)}")):
                refused_since = time.monotonic()

        assert len(hub.api.get(TENANTS)["items"]) > 60, "history should not count as use"

        def when_full(check):
            """So near the limit, a compaction can make room for one more at any time."""
            wait_for("a full store", lambda: create_large(hub, f"t{next(numbers)}") and check())

        when_full(lambda: "nearly full" in readiness(hub)[1])
        assert (refusal.code, readiness(hub)[0]) == (507, 200)
        assert "of 16 MiB in use; the limit for growth is 75%" in str(refusal)
        assert metric(hub, "tenantry_etcd_bytes", measure="quota") == QUOTA
        when_full(
            lambda: "nearly full" in tenantry("doctor", "--kubeconfig", hub.kubeconfig).stdout
        )
        olga.merge(f"{TENANTS}/team", {"spec": {"members": [person("olga", "owner")]}})
        revoke(hub, olga)
        hub.process.stop()
        hub.start()
        for tenant in hub.api.get(TENANTS)["items"][:60]:
            hub.api.delete(Tenant.kind.path(tenant["metadata"]["name"]))
        wait_for("room", lambda: readiness(hub) == (200, "ok"))
        wait_for("a new tenant", lambda: not create_large(hub, "afterwards"))


def test_history_of_several_times_the_quota_never_fills_it(programs, tmp_path):
    with small_hub(tmp_path) as (hub, _):
        for _ in range(600):
            hub.api.merge(f"{TENANTS}/team", {"metadata": padding()})
        assert readiness(hub) == (200, "ok")


def test_a_full_etcd_still_serves_revocations_and_backups_and_then_recovers(programs, tmp_path):
    with small_hub(tmp_path) as (hub, etcd):
        ada = signed_in(hub, "ada")
        asyncio.run(etcd.fill())
        etcd.process.stop()
        etcd.flags["quota-backend-bytes"] = QUOTA // 2  # So that no defragmentation is enough.
        etcd.start()
        wait_for("etcd", lambda: refusal_of(hub.api.get, TENANTS) is None)
        asyncio.run(etcd.fill())
        wait_for("the alarm", lambda: "[-]etcd-space failed" in readiness(hub)[1])
        hub.process.stop()
        hub.start()

        assert "etcd is full" in str(create_large(hub, "refused"))
        assert "etcd is full" in tenantry("doctor", "--kubeconfig", hub.kubeconfig).stdout
        revoke(hub, ada)
        hub.run("backup", tmp_path / "backup")
        assert any(
            "/team" in key for key in backup.read((tmp_path / "backup").read_bytes()).entries
        )

        asyncio.run(etcd.remove_filling())
        wait_for("a new tenant", lambda: not create_large(hub, "afterwards"))
        wait_for(
            "its status", lambda: hub.api.get(f"{TENANTS}/afterwards")["status"].get("conditions")
        )
        revocations = f"{AuditRecord.kind.path()}?fieldSelector=spec.action=delete"
        wait_for("the record of the revocation", lambda: hub.api.get(revocations)["items"])
        assert "intact" in hub.run("audit", "verify")


@pytest.mark.slow
def test_an_etcd_that_the_release_filled_opens_and_takes_writes(release, tmp_path):
    with small_hub(tmp_path, release) as (hub, _):
        while not refusal_of(hub.api.merge, f"{TENANTS}/team", {"metadata": padding()}):
            pass
        hub.process.stop()

        hub.program = TENANTRY
        hub.start()

        wait_for("a new tenant", lambda: not create_large(hub, "afterwards"))
        assert readiness(hub) == (200, "ok")
