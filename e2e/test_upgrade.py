"""What the release stored, and what a later release may store, in today's hub and agent.

The tests run in order on one fleet, with a push member and a pull member.
"""

import asyncio
import shutil
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass

import orjson
import pytest

from e2e.every_kind import fill
from e2e.harness import Fleet, await_reason, can, one_line_error, person, tenantry
from federation import backup
from federation.keys import Keys
from federation.store import layout
from federation.store.etcd import Etcd
from federation.store.sealing import Sealer, sealed_with
from sync.kube import objects
from tenantry.server.features import MEMBER_RULES
from tenantry.server.hub import KINDS
from tenants.kinds.tenant import Tenant
from testbed.agent import Agent
from testbed.api import Api
from testbed.etcd import EtcdServer
from testbed.hub import TENANTRY, Hub
from testbed.members import Members
from testbed.waiting import wait_for
from workloads.kinds.workload import Workload
from workloads.kinds.workload_plan import WorkloadReport

pytestmark = [pytest.mark.slow, pytest.mark.own_members, pytest.mark.timeout(600)]

MEMBER_TYPES = (
    *(objects.NAMESPACE, objects.RESOURCE_QUOTA, objects.LIMIT_RANGE, objects.NETWORK_POLICY),
    *(objects.ROLE_BINDING, objects.SERVICE_ACCOUNT, objects.ADMISSION_POLICY),
    *(objects.ADMISSION_BINDING, objects.DEPLOYMENT, objects.JOB, objects.POD, objects.SERVICE),
    *(objects.SECRET, objects.CLAIM),
)
MODELS = {model.kind.resource: model for model in KINDS}


@dataclass
class Released:
    fleet: Fleet
    etcd: EtcdServer
    tenant: str
    owner: Api
    stored: dict
    """Each object in the release's backup, by its key."""
    uids: dict

    def restart(self, meanwhile=lambda: None):
        """With today's code."""
        processes = [self.fleet.hub, *self.fleet.agents]
        for process in processes:
            process.process.stop()
        meanwhile()
        [agent] = self.fleet.agents
        for process in processes:
            process.log.write_text("")  # What the release logged is not under test.
            process.program = TENANTRY
            process.start()
        wait_for("the agent", lambda: '"working"' in agent.log.read_text())
        for name in self.fleet.members:
            self.fleet.await_cluster(name, "Healthy")
        self.fleet.settle()

    def assert_nothing_was_remade(self):
        now = member_uids(self.fleet)
        assert {place: now.get(place) for place in self.uids} == self.uids
        for cluster, member in self.fleet.members.items():
            assert not member.api.find(objects.JOB.path(f"failed-in-{cluster}", self.tenant))
        for process in (self.fleet.hub, *self.fleet.agents):
            log = process.log.read_text()
            assert "Traceback" not in log, log[log.find("Traceback") :][:5000]


@pytest.fixture(scope="module")
def released(release, tmp_path_factory):
    directory = tmp_path_factory.mktemp("upgrade")
    with ExitStack() as stack:
        eu, us = stack.enter_context(Members(directory)).start(["eu", "us"])
        etcd = stack.enter_context(EtcdServer(directory / "hub-etcd"))
        hub = stack.enter_context(Hub(directory / "hub", "--etcd", etcd.url, program=release))
        hub.join("eu", eu.kubeconfig, {})
        agent = Agent(us, directory / "agent", program=release).invited(hub, {}, MEMBER_RULES)
        fleet = Fleet(hub, {"eu": eu, "us": us}, {}, agents=[stack.enter_context(agent)])
        fleet.await_cluster("us", "Healthy")
        tenant, owner = fill(fleet)
        hub.run("backup", directory / "backup")
        stored = objects_in(directory / "backup", hub)
        yield Released(fleet, etcd, tenant, owner, stored, member_uids(fleet))


def sealer_of(hub):
    return Sealer(Keys.load(hub.directory / "keys").encryption_keys)


def objects_in(file, hub):
    sealer = sealer_of(hub)
    return {
        key: orjson.loads(sealer.unseal(key, value))
        for key, value in backup.read(file.read_bytes()).entries.items()
        if key.startswith(layout.OBJECTS)
    }


def objects_now(hub):
    hub.run("backup", file := hub.directory / "now.backup")
    return objects_in(file, hub)


def member_uids(fleet):
    return {
        (name, type_.path_of(found)): found["metadata"]["uid"]
        for name, member in fleet.members.items()
        for type_ in MEMBER_TYPES
        for found in member.api.get(type_.path())["items"]
        if not found["metadata"].get("deletionTimestamp")
    }


def failed_job_reports(hub, tenant):
    """As stored. They are about the Jobs that failed under the release, and were cleaned up."""
    paths = (WorkloadReport.kind.path(f"failed-in-{it}.{it}", tenant) for it in ("eu", "us"))
    return [hub.api.get(path) for path in paths]


def includes(whole, part):
    if isinstance(part, dict):
        return all(key in whole and includes(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(includes, whole, part))
    return whole == part


def lost_from(before, after, ignoring=()):
    """The objects that are gone, or whose spec was changed, other than by a controller's right."""

    def is_kept(key, old):
        new, model = after.get(key), MODELS.get(layout.split_object_key(key)[0])
        is_derived = model and model.kind.name.endswith(("Plan", "Ledger", "Report", "Event"))
        content = {"metadata": {"uid": old["metadata"]["uid"]}}
        content |= {} if is_derived else {it: old[it] for it in ("spec", "data") if it in old}
        return new and includes(new, content)

    return [
        key for key, old in before.items() if old["kind"] not in ignoring and not is_kept(key, old)
    ]


def test_the_release_has_stored_every_kind_and_today_reads_every_field(released):
    api, kinds = released.fleet.hub.api, {it["kind"] for it in released.stored.values()}
    groups = [group["preferredVersion"]["groupVersion"] for group in api.get("/apis")["groups"]]
    served = [
        it
        for path in ("/api/v1", *(f"/apis/{it}" for it in groups))
        for it in api.get(path)["resources"]
    ]
    listable = {it["kind"] for it in served if "list" in it["verbs"]}
    # A Namespace is derived from a Tenant, and a Restoration has a test of its own below.
    assert listable - kinds == {"Namespace", "Restoration"}

    for key, document in released.stored.items():
        if model := MODELS.get(layout.split_object_key(key)[0]):
            parsed = model.from_document(document)
            assert (parsed.unknown_fields, includes(parsed.document(), document)) == ([], True), key


@pytest.mark.parametrize("restored_by", ["release", "today"])
def test_the_releases_backup_is_restored_whole(released, release, restored_by, tmp_path):
    old, program = released.fleet.hub, release if restored_by == "release" else TENANTRY
    shutil.copytree(old.directory / "keys", tmp_path / "new" / "keys")
    restore = ["restore", old.directory.with_name("backup"), "--data-dir", tmp_path / "new"]
    subprocess.run([*program, *restore], check=True)

    with Hub(tmp_path / "new") as hub:
        shown = wait_for(
            "the comparison", lambda: "eu: not" not in (it := hub.run("restore", "diff")) and it
        )
        assert not [word for word in ("deleted", "removed", "let in", "missing") if word in shown]
        reports = map(WorkloadReport.from_document, failed_job_reports(hub, released.tenant))
        assert [report.status.reason for report in reports] == ["JobFailed"] * 2
        assert "records are intact" in hub.run("audit", "verify")
        # A restore leaves these out on purpose, since they may have been revoked or released.
        dropped = ("AccessToken", "IsolationTask", "IsolationReport", "Violation")
        assert lost_from(released.stored, objects_now(hub), ignoring=dropped) == []
    assert "Traceback" not in hub.log.read_text()


def test_the_releases_store_opens_whole_and_nothing_in_a_member_is_remade(released, release):
    fleet, tenant = released.fleet, released.tenant
    hub, flags = fleet.hub, ("--etcd", released.etcd.url, f"--keys-dir={fleet.hub.directory}/keys")

    assert not any("reason" in report["status"] for report in failed_job_reports(hub, tenant))

    with Hub(hub.directory.with_name("first-upgraded"), *flags):
        wait_for("the released replica to stop", lambda: hub.process.exit_code is not None)
    serve = [*release, "serve", "--data-dir", hub.directory, "--listen=127.0.0.1:0", *flags]
    refused = subprocess.run(serve, capture_output=True, text=True)
    assert "the store has format 2" in one_line_error(refused)
    released.restart()

    released.owner.merge(
        Tenant.kind.path(tenant), {"spec": {"members": [person("olga", "owner"), person("new")]}}
    )
    fleet.await_tenant(tenant, "Synced")
    await_reason(hub.api, Workload.kind.path("web", tenant), "Running")
    assert all(can(member, "new", tenant) for member in fleet.members.values())
    assert lost_from(released.stored, objects_now(hub)) == [
        layout.object_key(Tenant.kind, "", tenant)
    ]
    assert "records are intact" in hub.run("audit", "verify")
    released.assert_nothing_was_remade()


def test_a_job_that_failed_under_the_release_and_was_cleaned_up_does_not_run_again(released):
    fleet, tenant = released.fleet, released.tenant
    for cluster, member in fleet.members.items():
        name = f"failed-in-{cluster}"
        path = Workload.kind.path(name, tenant)
        await_reason(fleet.hub.api, path, "Failed")
        assert fleet.hub.api.get(path)["status"]["placements"][0]["reason"] == "JobFailed"
        assert member.api.find(objects.JOB.path(name, tenant)) is None


async def add_a_later_field(released):
    """To the spec of every object, or to the object itself if it has none."""
    etcd, sealer = Etcd([released.etcd.url]), sealer_of(released.fleet.hub)
    _, found = await etcd.scan(layout.OBJECTS)
    for key, value, _ in found:
        document = orjson.loads(sealer.unseal(key, value))
        if not document["kind"].startswith(
            ("Audit", "AccessToken")
        ):  # These are signed, or refused.
            document.get("spec", document)["fromLater"] = {"allow": []}
            changed = orjson.dumps(document)
            sealed = sealer.seal(key, changed) if sealed_with(value) else changed
            await etcd.transact([], {key: sealed, layout.HEAD: b""})
    await etcd.close()


def test_fields_from_a_later_release_are_kept_and_stop_nothing_else(released):
    fleet, tenant = released.fleet, released.tenant
    api = fleet.hub.api
    released.restart(meanwhile=lambda: asyncio.run(add_a_later_field(released)))

    api.merge(Tenant.kind.path(tenant), {"spec": {"members": [person("later")]}})

    fleet.await_tenant(tenant, "UnknownField", "spec.fromLater")
    await_reason(api, Workload.kind.path("web", tenant), "UnknownField", "spec.fromLater")
    fleet.settle()
    assert not any(can(member, "later", tenant) for member in fleet.members.values())
    assert "fromLater" in tenantry("doctor", "--kubeconfig", fleet.hub.kubeconfig).stdout
    now = objects_now(fleet.hub)
    with_specs = [key for key, old in released.stored.items() if "spec" in old and key in now]
    unmarked = {now[key]["kind"] for key in with_specs if "fromLater" not in now[key]["spec"]}
    assert unmarked == {"AuditRecord", "AccessToken"}
    released.assert_nothing_was_remade()
