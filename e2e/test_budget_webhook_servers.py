"""Who serves the quota webhook, and what is said when nobody can."""

import pytest
import uvloop

from bench.move_kills import kill_at_each_step, summarized
from e2e.harness import Fleet, create_pod, hard, tenantry, unique
from e2e.test_budget_on_demand import CONFIGURATION, await_state, cpu
from sync.kube.client import Client
from tenantry.server.features import MEMBER_RULES
from testbed.agent import Agent
from testbed.hub import Hub
from testbed.members import Members
from testbed.ports import LOOPBACK, free_port
from testbed.proxy import FaultProxy

pytestmark = [pytest.mark.slow, pytest.mark.own_members]


@pytest.fixture
def member(programs, tmp_path):
    with Members(tmp_path / "members", nodes="none") as bed:
        yield bed.start(["lone"])[0]


def test_an_agent_that_has_a_url_serves_it(member, tmp_path):
    url = f"https://{LOOPBACK}:{free_port()}"
    with (
        Hub(tmp_path / "hub") as hub,
        Agent(member, tmp_path / "agent", f"--webhook-url={url}").invited(hub, {}, MEMBER_RULES),
    ):
        assert await_state(hub, "lone", "Active")["servedBy"] == "Agent"
        namespaces = [unique(), unique()]
        Fleet(hub, {}, {}).synced(namespaces=namespaces, quota={"hard": {"requests.cpu": 6}})

        create_pod(member, namespaces[0], resources=cpu("6"))

        assert hard(member, namespaces[1]) == {"requests.cpu": "0"}
        hub.run("cluster", "leave", "lone")
        assert member.api.find(CONFIGURATION) is None


def test_a_hub_that_the_member_cannot_call_installs_no_hook_and_doctor_gives_the_step(
    member, tmp_path
):
    with Hub(tmp_path / "hub") as hub, FaultProxy(int(hub.address.partition(":")[2])) as proxy:
        direct, kubeconfig = hub.api, tmp_path / "kubeconfig"
        kubeconfig.write_bytes(hub.kubeconfig.read_bytes())
        hub.process.stop()
        hub.flags = (f"--external-url=https://{LOOPBACK}:{proxy.port}",)
        hub.start()
        proxy.switch("refuse")
        hub.api, hub.kubeconfig = direct, kubeconfig
        hub.join("lone", member.kubeconfig, {})
        Fleet(hub, {}, {}).synced(quota={"hard": {"pods": 6}})

        state = await_state(hub, "lone", "Unavailable")
        told = tenantry("doctor", "--kubeconfig", kubeconfig)

    assert state["reason"] == "WebhookUnreachable"
    assert "/TOKEN/" in state["message"]
    assert [it["name"] for it in member.api.get(CONFIGURATION)["webhooks"]] == [
        "hub-probe.budget.tenantry.io"
    ]
    assert (told.returncode, "--external-url" in told.stdout) == (1, True)


@pytest.mark.timeout(400)
def test_after_a_kill_at_each_step_of_a_move_the_namespace_replaces_its_pods(programs, tmp_path):
    with Members(tmp_path / "members", nodes="none") as bed, Hub(tmp_path / "hub") as hub:
        members = bed.start(["a", "b", "c"])
        for each in members:
            hub.join(each.name, each.kubeconfig, {})

        async def run():
            async with (
                Client(hub.api.connection) as client,
                Client(members[0].api.connection) as first,
            ):
                return await kill_at_each_step(hub, client, [first])

        moves = uvloop.run(run())

    assert summarized(moves).met, moves
