"""Restoring a hub whose member caps tokens at 24 hours, as EKS does: comparing and recovering."""

import shutil
import signal
from contextlib import contextmanager
from datetime import datetime, timedelta

import orjson
import pytest

from e2e.alone import borrowed, fleet_of
from e2e.forgery import aged
from e2e.harness import can, create_pod, one_line_error, person, signed_in, tenantry
from e2e.policies import Policies, ours_in
from federation.kinds.cluster import Cluster
from federation.kinds.restoration import Restoration
from federation.model.clock import now
from federation.rollout import PAUSED_ANNOTATION
from governance.node.protocol import LABEL, LEASE_PREFIX, Announcement, Hold
from sync.kube.objects import CONFIG_MAP, LEASE, NETWORK_POLICY
from sync.lifecycle.enrolment import ACCOUNT
from tenantry.server.features import MEMBER_RULES
from testbed import samples
from testbed.agent import Agent, as_the_hubs_account
from testbed.hub import Hub
from testbed.members import Members
from testbed.proxy import FaultProxy
from testbed.waiting import wait_for

pytestmark = pytest.mark.own_members

CLUSTER = Cluster.kind.path("capped")


@pytest.fixture(scope="module")
def capped_member(programs, tmp_path_factory):
    flags = {"service-account-max-token-expiration": "24h"}
    with Members(tmp_path_factory.mktemp("capped"), nodes="none", api_server_flags=flags) as bed:
        yield bed.start(["capped"])[0]


@pytest.fixture
def member(capped_member):
    with borrowed(capped_member):
        yield capped_member


@contextmanager
def restored(old, backup):
    directory = old.directory.with_name("new")
    shutil.copytree(old.directory / "keys", directory / "keys")
    assert tenantry("restore", backup, "--data-dir", directory).returncode == 0
    with Hub(directory) as hub:
        yield hub
    assert "Traceback" not in hub.log.read_text()


def refused_accept(hub):
    return one_line_error(tenantry("restore", "accept", "--kubeconfig", hub.kubeconfig))


def recorded_hub(member):
    return member.api.get(CONFIG_MAP.path(ACCOUNT, "tenantry-system"))["data"]["hub"]


def token_life(hub):
    expiry = hub.api.get(CLUSTER)["status"]["tokenExpiresAt"]
    return datetime.fromisoformat(expiry) - now()


def give_token(hub, member, seconds_left):
    token = aged(member, as_the_hubs_account(member).token, seconds_left)
    hub.api.merge(CLUSTER, {"spec": {"token": token}})


@pytest.mark.slow
def test_the_diff_lists_what_would_go_back_in_time_and_is_never_stale(member, tmp_path):
    backup, allows_all = tmp_path / "backup", "object.metadata.name != 'x'"
    template = samples.template("Strict", cel=allows_all)
    with FaultProxy(member.port) as proxy:
        with Hub(tmp_path / "old") as old:
            old.join("capped", member.kubeconfig, {}, f"--endpoint=https://127.0.0.1:{proxy.port}")
            fleet = fleet_of(old, member)
            policies = Policies(fleet)
            name = fleet.synced(members=[person("ada")], quota={"hard": {"pods": 4}})
            unlimited = fleet.synced()
            policies.in_force(samples.policy("same", allows_all))
            policies.in_force(samples.policy("edited", allows_all))
            dropped = policies.in_force(samples.policy("dropped", allows_all))
            policies.apply(template)
            policies.in_force(
                samples.constraint("Strict", "hardened", {}, enforcementAction="warn")
            )
            paused = policies.in_force(samples.policy("paused", allows_all))
            pause = {"metadata": {"annotations": {PAUSED_ANNOTATION: "true"}}}
            old.api.merge(paused, pause | {"spec": samples.policy("paused", "true")["spec"]})
            wait_for("the pause", lambda: "Paused" in str(policies.status(paused)))
            old.run("backup", backup)
            change_after_the_backup(fleet, policies, name, unlimited, dropped)
        pod, lease = isolated_pod(member, name)
        with restored(old, backup) as hub:
            written = len(member.hub_writes())
            _, heading, *lines, _, rollout = hub.run("restore", "diff").splitlines()
            assert rollout.strip() == "policy/paused"
            lines = [line.strip() for line in lines]
            assert heading == f"capped: {len(lines)} differences"
            for expected in (
                "the policy added would be removed",
                "the policy dropped would be enforced again",
                "the policy edited would be put back to the backup's rules",
                "strict.hardened would be put back to the backup's version (Deny to Warn)",
                "the guards would be rewritten",
                f"the isolation of the pod {name}/{pod} would be lifted",
                f"{name}: Pod Security of {name} would be changed from restricted to baseline",
                f"{name}: each editor of {name} would be bound to the ClusterRole edit, not view",
                f"{name}: ResourceQuota {name}/tenantry would be lowered",
                f"{unlimited}: ResourceQuota {unlimited}/tenantry would be deleted",
            ):
                assert any(expected in line for line in lines), (expected, lines)
            assert not [line for line in lines if "same" in line]

            member.api.delete(lease)
            member.api.delete(NETWORK_POLICY.path("tenantry", name))
            assert "have changed since they were shown" in refused_accept(hub)
            auditor = signed_in(hub, "eve", "tenantry:auditors")
            auditor.write_kubeconfig(tmp_path / "auditor", "hub")
            seen = tenantry("restore", "diff", "--kubeconfig", tmp_path / "auditor").stdout
            assert f"NetworkPolicy {name}/tenantry is missing" in seen

            proxy.switch("hang")
            assert "capped: not compared yet: cannot reach" in hub.run("restore", "diff")
            assert "restoreDifferences" not in hub.api.get(CLUSTER)["status"]
            assert "capped has not been compared" in refused_accept(hub)
            proxy.switch("pass")
            fleet = fleet_of(hub, member)
            fleet.await_cluster("capped", "Healthy")
            assert len(member.hub_writes()) == written

            hub.run("restore", "diff")
            hub.run("restore", "accept")
            wait_for("the policy to go", lambda: "tenantry-policy.added" not in ours_in(member))


def isolated_pod(member, namespace):
    """A pod, and the Lease of a node agent that says that it holds that pod."""
    security = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    metadata = create_pod(member, namespace, securityContext=security)["metadata"]
    hold = Hold(
        task=metadata["uid"], pod=metadata["uid"], sequence=1, deadline=now() + timedelta(hours=1)
    )
    said = Announcement(address="node.invalid:1", run="1", plain_runtimes=[], holds=[hold])
    lease = LEASE.new(
        {
            "name": f"{LEASE_PREFIX}one",
            "labels": {LABEL: "true"},
            "annotations": {LABEL: orjson.dumps(said.document()).decode()},
        }
    )
    created = member.api.create(LEASE.path(namespace="tenantry-system"), lease)
    return metadata["name"], LEASE.path_of(created)


def change_after_the_backup(fleet, policies, name, unlimited, dropped):
    fleet.hub.api.delete(dropped)
    policies.in_force(samples.policy("added", "object.metadata.name != 'y'"))
    policies.in_force(samples.policy("edited", "object.metadata.name != 'y'"))
    policies.in_force(samples.constraint("Strict", "hardened", {}, enforcementAction="deny"))
    platform = {"exempt": {"users": ["argo"]}, "roles": {"editor": "view"}}
    fleet.hub.api.merge(CLUSTER, {"spec": {"platform": platform}})
    fleet.edit(name, quota={"hard": {"pods": 9}}, isolation={"podSecurity": "restricted"})
    fleet.edit(unlimited, quota={"hard": {"pods": 9}})
    for tenant in (name, unlimited):
        fleet.await_tenant(tenant, "Synced")


def test_a_backup_whose_tokens_have_expired_is_recovered_without_fencing_the_old_hub(
    member, tmp_path
):
    backup = tmp_path / "backup"
    with FaultProxy(member.port) as proxy, Hub(tmp_path / "old") as old:
        old.join("capped", member.kubeconfig, {"env": "prod"})
        assert timedelta(hours=23) < token_life(old) <= timedelta(hours=24)
        old_fleet, valid = fleet_of(old, member), as_the_hubs_account(member).token
        name = old_fleet.synced(members=[person("ada")])
        # As a Cluster from a file may, it has an address that no kubeconfig has.
        address = {"endpoint": f"https://127.0.0.1:{proxy.port}", "tlsServerName": "localhost"}
        settings = {"token": aged(member, valid, -3600), "prices": {"requests.cpu": "0.03"}}
        old.api.merge(CLUSTER, {"spec": address | settings})
        old.run("backup", backup)
        old.api.merge(CLUSTER, {"spec": {"token": valid}})
        before, record = old.api.get(CLUSTER), recorded_hub(member)

        with restored(old, backup) as hub:
            command = "tenantry cluster join capped --member-kubeconfig FILE"
            wait_for("the advice", lambda: command in hub.run("restore", "diff"))
            assert command in refused_accept(hub)
            hub.run(*command.replace("FILE", str(member.kubeconfig)).split()[1:])

            after = hub.api.get(CLUSTER)
            assert after["spec"] == before["spec"]
            for field in ("uid", "labels"):
                assert after["metadata"][field] == before["metadata"][field]
            assert hub.api.get(Restoration.kind.path())["items"]
            assert recorded_hub(member) == record
            old_fleet.synced(name, members=[person("bob")])
            assert "ada would be let in" in hub.run("restore", "diff")

            give_token(hub, member, seconds_left=600)
            events = "/api/v1/events?fieldSelector=reason=TokenRenewed"
            wait_for("the renewal", lambda: hub.api.get(events)["items"])
            wait_for("the new token", lambda: token_life(hub) > timedelta(hours=23))

            hub.run("restore", "accept")
            old_fleet.await_cluster("capped", "OwnedByAnotherHub")
            wait_for("the backup's access", lambda: can(member, "ada", name))

            # A long outage, with no restore.
            give_token(hub, member, seconds_left=-3600)
            fleet_of(hub, member).await_cluster("capped", "CredentialRejected")
            hub.join("capped", member.kubeconfig, {})
            assert hub.api.get(CLUSTER)["spec"] == before["spec"]


@pytest.mark.slow
def test_a_pulled_cluster_is_compared_afresh_and_not_at_all_once_its_agent_is_silent(
    member, tmp_path
):
    backup = tmp_path / "backup"
    with Hub(tmp_path / "old") as old:
        with Agent(member, tmp_path / "agent").invited(old, {}, MEMBER_RULES) as agent:
            fleet = fleet_of(old, member)
            fleet.await_cluster("capped", "Healthy")
            fleet.synced(members=[person("ada")])
            old.run("backup", backup)
            Policies(fleet).in_force(samples.policy("added", "object.metadata.name != 'y'"))
        record = recorded_hub(member)

    with restored(old, backup) as hub, agent.invited(hub, {}, MEMBER_RULES):

        def compared():
            return orjson.loads(hub.run("restore", "diff", "-o", "json"))["clusters"]["capped"]

        lines = wait_for("the comparison", compared)["first"]
        own = [line for line in lines if "is not in the backup" not in line]
        assert own == ["the policy added would be removed, and no longer be enforced"]
        assert recorded_hub(member) == record

        agent.process.send(signal.SIGSTOP)
        try:
            assert "`tenantry cluster invite capped`" in refused_accept(hub)
            assert compared() is None
        finally:
            agent.process.send(signal.SIGCONT)
        wait_for("the comparison", compared)
        hub.run("restore", "accept")
        wait_for("the policy to go", lambda: not ours_in(member))
