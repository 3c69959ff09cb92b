"""A hub and an agent that speak different protocols, with the released programs."""

import pytest

from e2e.alone import borrowed, fleet_of
from e2e.harness import can, person, tenantry, uids
from e2e.workloads import Applied
from federation.kinds.access_token import AccessToken
from federation.kinds.cluster import Cluster
from federation.kinds.heartbeat import Heartbeat
from sync.kube.objects import CONFIG_MAP, NETWORK_POLICY
from tenantry.server.features import MEMBER_RULES
from tenants.kinds.ledger import QuotaLedger
from testbed.agent import Agent
from testbed.hub import TENANTRY, Hub
from testbed.waiting import wait_for

SETTINGS = CONFIG_MAP.new({"name": "settings"}, data={"colour": "blue"})


@pytest.fixture
def spare(members):
    with borrowed(members["spare"]) as member:
        yield member


def restart(program_runner, program):
    program_runner.process.stop()
    program_runner.program = program
    program_runner.start()


def await_beats(hub, count):
    """They are 4 s apart, so this outlasts any deadline of a second."""
    for _ in range(count):
        last = hub.api.get(Heartbeat.kind.path("spare"))
        wait_for("a heartbeat", lambda last=last: hub.api.get(Heartbeat.kind.path("spare")) != last)


def test_the_released_agent_keeps_enforcing_is_not_lost_and_can_be_upgraded(
    spare, release, tmp_path
):
    with Hub(tmp_path / "hub", program=release) as hub:
        agent = Agent(spare, tmp_path / "agent", "--renew-every=5s", program=release)
        with agent.invited(hub, {}, MEMBER_RULES):
            fleet = fleet_of(hub, spare)
            fleet.await_cluster("spare", "Healthy")
            quota = {"hard": {"pods": 4}, "onClusterLoss": "Reclaim", "reclaimAfter": "1s"}
            name = fleet.synced(members=[person("ada")], quota=quota)
            workload = Applied(fleet, name, SETTINGS, placement={"failover": {"after": "1s"}})
            workload.until("Running")

            restart(hub, TENANTRY)
            fleet.await_cluster("spare", "AgentTooOld", "upgrade the agent")
            policy = NETWORK_POLICY.path("tenantry", name)
            spare.api.delete(policy)
            wait_for("the repair", lambda: spare.api.find(policy))
            objects = uids(spare, name), spare.api.get(CONFIG_MAP.path("settings", name))
            fleet.edit(name, members=[person("ada"), person("bob")])
            fleet.await_tenant(name, "ClusterNotReady", "upgrade the agent")
            assert "upgrade the agent" in tenantry("doctor", "--kubeconfig", hub.kubeconfig).stdout

            # Started anew, it gets no feed and so sends no heartbeat. Outlast the 15 s of silence.
            restart(agent, release)
            tokens = hub.api.get(AccessToken.kind.path())["items"]
            await_beats(hub, 4)
            assert hub.api.get(AccessToken.kind.path())["items"] != tokens
            assert agent.process.exit_code is None
            ready = hub.api.get(Cluster.kind.path("spare"))["status"]["conditions"][0]
            assert (ready["status"], ready["reason"]) == ("Unknown", "AgentTooOld")
            entries = hub.api.get(QuotaLedger.kind.path(name))["spec"]["entries"]
            assert not any(entry.get("lent") for entry in entries.values())
            workload.until("ClusterNotReady")  # It would be Misplaced if it were to fail over.
            assert (can(spare, "ada", name), can(spare, "bob", name)) == (True, False)

            restart(agent, TENANTRY)
            fleet.await_cluster("spare", "Healthy")
            fleet.await_tenant(name, "Synced")
            workload.until("Running")
            assert can(spare, "bob", name)
            assert (uids(spare, name), spare.api.get(CONFIG_MAP.path("settings", name))) == objects
            assert fleet.audited(name, "lend-quota") == []
    assert "Traceback" not in hub.log.read_text() + agent.log.read_text()


def test_a_new_agent_waits_for_an_older_hub_and_says_why(spare, release, tmp_path):
    with Hub(tmp_path / "hub", program=release) as hub:
        agent = Agent(spare, tmp_path / "agent").invited(hub, {}, MEMBER_RULES)
        with agent:
            cause = "the agent speaks protocol 2 and the hub speaks 1; upgrade the hub"
            wait_for("the cause", lambda: cause in agent.log.read_text())
            fleet_of(hub, spare).await_cluster("spare", "NoAgent")

            restart(hub, TENANTRY)
            fleet_of(hub, spare).await_cluster("spare", "Healthy")
    assert "Traceback" not in agent.log.read_text()
