"""Pull mode: joining, renewing, what an agent may see, and life without the hub."""

import base64
import re
import shutil
from dataclasses import replace

import orjson
import pytest

from e2e.alone import borrowed, fleet_of
from e2e.harness import can, person, tenantry
from federation.kinds.access_token import AccessToken
from federation.kinds.cluster import Cluster
from sync.kube.client import Client
from sync.kube.errors import StatusError
from sync.kube.objects import NETWORK_POLICY, SECRET
from sync.lifecycle.enrolment import AGENT_SECRET
from sync.pull import protocol as protocol
from tenantry.server.features import MEMBER_RULES
from tenants.kinds.tenant import Tenant
from testbed.agent import Agent
from testbed.api import Api
from testbed.hub import Hub
from testbed.waiting import wait_for


@pytest.fixture(scope="module")
def pulled(members, tmp_path_factory):
    directory = tmp_path_factory.mktemp("pull")
    with borrowed(members["spare"]) as spare, Hub(directory / "hub") as hub:
        fleet = fleet_of(hub, spare)
        agent = Agent(spare, directory / "agent", "--renew-every=5s").invited(hub, {}, MEMBER_RULES)
        fleet.await_cluster("spare", "NoAgent", "has not joined")
        with agent:
            fleet.await_cluster("spare", "Healthy")
            yield fleet, agent
    assert "Traceback" not in agent.log.read_text() + hub.log.read_text()


def stored_token(agent):
    secret = agent.member.api.get(SECRET.path(AGENT_SECRET, "tenantry-system"))
    return base64.b64decode(secret["data"]["token"]).decode()


def as_the_agent(fleet, agent):
    """With a token that has just been renewed, and so lasts for the test."""
    old = stored_token(agent)
    api = replace(
        fleet.hub.api,
        token=wait_for("a renewal", lambda: (it := stored_token(agent)) != old and it),
    )
    wait_for("the hub to know it", lambda: api.send("GET", "/identity").status == 200)
    return api


def test_the_invitation_is_spent_and_the_hub_holds_no_credential(pulled):
    fleet, agent = pulled
    assert Api.from_kubeconfig(agent.invitation).send("GET", "/identity").status == 401
    assert fleet.hub.api.get(Cluster.kind.path("spare"))["spec"].keys() == {"mode", "platform"}


def test_it_renews_its_credential_and_the_old_ones_end(pulled):
    fleet, agent = pulled
    first = as_the_agent(fleet, agent)
    wait_for("its end", lambda: first.send("GET", "/identity").status == 401)
    assert len(fleet.hub.api.get(AccessToken.kind.path())["items"]) == 2
    fleet.synced()


async def test_it_can_read_and_report_only_what_concerns_its_cluster(pulled):
    fleet, agent = pulled
    fleet.hub.run("cluster", "invite", "other")
    elsewhere = person("far-away") | {"clusters": {"names": ["other"]}}
    mine = fleet.synced(members=[person("ada"), elsewhere], clusters={"names": ["spare"]})
    theirs = fleet.apply(clusters={"names": ["other"]})
    api = as_the_agent(fleet, agent)

    async with Client(api.connection) as client:
        agents = client.with_headers(((protocol.PROTOCOL_HEADER, str(protocol.PROTOCOL)),))
        lines = agents.lines(protocol.FEED, 10)
        seen = orjson.dumps(await anext(lines)).decode()
        await lines.aclose()

    assert f'"{mine}"' in seen
    assert [it for it in (f'"{theirs}"', "far-away", '"other"') if it in seen] == []
    with pytest.raises(StatusError, match="may not list"):
        api.get(Tenant.kind.path())
    for resource, namespace, name, fields in (
        ("clusters", "", "other", []),
        ("clusters", "", "spare", ["held_removals"]),
        ("usagereports", theirs, "spare", []),
        ("usagereports", mine, "other", []),
        ("tenantplans", "", mine, []),
    ):
        report = {"resource": f"{resource}.tenantry.io", "namespace": namespace, "name": name}
        body = orjson.dumps(report | {"status": {}, "fields": fields})
        headers = {
            "Content-Type": "application/json",
            protocol.PROTOCOL_HEADER: str(protocol.PROTOCOL),
        }
        answer = api.send("POST", protocol.REPORTS, body, **headers)
        assert answer.status == 403
        assert re.search("does not concern|may not report", answer.json()["message"])
    fleet.hub.api.delete(Cluster.kind.path("other"))


def test_a_later_protocol_and_a_number_that_is_none_are_refused(pulled):
    api = as_the_agent(*pulled)
    for number, code, cause in (("99", 426, "upgrade the hub"), ("two", 400, "must be a number")):
        answer = api.send("GET", protocol.FEED, **{protocol.PROTOCOL_HEADER: number})
        assert (answer.status, cause in answer.json()["message"]) == (code, True)


def test_it_repairs_drift_while_the_hub_is_away(pulled):
    fleet, agent = pulled
    name, member = fleet.synced(), agent.member
    path = NETWORK_POLICY.path("tenantry", name)
    fleet.hub.process.kill()
    try:
        member.api.delete(path)
        wait_for("the repair", lambda: member.api.find(path))
    finally:
        fleet.hub.start()
    events = f"/api/v1/namespaces/{name}/events?fieldSelector=reason=DriftRepaired"
    wait_for("the event", lambda: fleet.hub.api.get(events)["items"])


@pytest.mark.slow
def test_it_writes_nothing_of_a_backup_until_the_restore_is_accepted(pulled, tmp_path):
    fleet, agent = pulled
    hub, backup = fleet.hub, tmp_path / "backup"
    # With a new invitation, and no renewal to outdate the backup's token.
    earlier = as_the_agent(fleet, agent)
    agent.process.stop()
    agent.flags = ()
    agent.invited(hub, {}, MEMBER_RULES).start()
    wait_for("the lock-out", lambda: earlier.send("GET", "/identity").status == 401)
    name = fleet.synced(members=[person("fired")])
    hub.run("backup", backup)
    fleet.synced(name, members=[person("hired")])

    hub.process.stop()
    shutil.rmtree(hub.directory / "etcd")
    assert tenantry("restore", backup, "--data-dir", hub.directory).returncode == 0
    hub.start()

    wait_for("the difference", lambda: "fired would be let in" in hub.run("restore", "diff"))
    assert not can(agent.member, "fired", name)
    hub.run("restore", "accept")
    wait_for("the backup's access", lambda: can(agent.member, "fired", name))


def test_a_dead_agent_is_noticed_comes_back_without_an_invitation_and_leaves(pulled):
    fleet, agent = pulled
    name = fleet.synced(members=[person("ada")])
    agent.process.kill()
    fleet.await_cluster("spare", "NoAgent", "has been silent")
    fleet.await_tenant(name, "ClusterNotReady")
    said = tenantry("doctor", "--kubeconfig", fleet.hub.kubeconfig).stdout
    assert "1. agent, spare: its agent has been silent" in said
    assert "Affects: cluster/spare, tenant/" in said
    assert f"tenant/{name}" in said
    agent.start()
    fleet.await_cluster("spare", "Healthy")

    fleet.hub.run("cluster", "leave", "spare")

    assert not can(agent.member, "ada", name)
    wait_for("the agent to end", lambda: agent.process.exit_code is not None)
    assert agent.process.exit_code == 0
    assert agent.member.api.find(SECRET.path(AGENT_SECRET, "tenantry-system")) is None
    assert fleet.hub.api.get(AccessToken.kind.path())["items"] == []
