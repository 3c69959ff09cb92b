from contextlib import ExitStack

import pytest

from e2e.existing import ExistingCluster
from e2e.harness import Fleet, Kubectl
from e2e.policies import Policies
from e2e.release import unpack_release
from tenantry.server.features import MEMBER_RULES
from testbed.agent import Agent
from testbed.hub import Hub
from testbed.members import Members
from testbed.proxy import FaultProxy


@pytest.fixture(scope="session")
def members(programs, tmp_path_factory, pytestconfig):
    if kubeconfigs := pytestconfig.getoption("members"):
        named = zip(("eu", "us", "ap", "spare"), kubeconfigs, strict=True)
        yield {name: ExistingCluster(name, it, tmp_path_factory.mktemp(name)) for name, it in named}
        return
    with (
        Members(tmp_path_factory.mktemp("members")) as usual,
        Members(tmp_path_factory.mktemp("bare"), nodes="none") as bare,
    ):
        yield {it.name: it for it in (*usual.start(["eu", "us", "ap"]), *bare.start(["spare"]))}


@pytest.fixture(scope="session")
def shared_fleet(members, tmp_path_factory, pytestconfig):
    joined = {name: member for name, member in members.items() if name != "spare"}
    with ExitStack() as stack:
        proxies = {name: stack.enter_context(FaultProxy(m.port)) for name, m in joined.items()}
        hub = stack.enter_context(Hub(tmp_path_factory.mktemp("fleet") / "hub"))
        fleet = Fleet(hub, joined, proxies)
        for name, member in joined.items():
            if pytestconfig.getoption("pull"):
                agent = Agent(member, hub.directory.with_name(f"agent-{name}"))
                agent.invited(hub, {"name": name}, MEMBER_RULES, proxies[name].port)
                fleet.agents.append(stack.enter_context(agent))
                fleet.await_cluster(name, "Healthy")
            else:
                fleet.join(name)
        yield fleet


@pytest.fixture
def fleet(shared_fleet):
    """A hub with three members. A test has tenants of its own, and leaves the rest as it was."""
    logs = {it.log: it.log.stat().st_size for it in (shared_fleet.hub, *shared_fleet.agents)}
    yield shared_fleet
    shared_fleet.clean_up()
    assert not [log for log, size in logs.items() if b"Traceback" in log.read_bytes()[size:]]


@pytest.fixture
def eu(members):
    return members["eu"]


@pytest.fixture
def us(members):
    return members["us"]


@pytest.fixture(scope="session")
def hub(programs, tmp_path_factory):
    """A hub without members."""
    with Hub(tmp_path_factory.mktemp("lone") / "hub") as running:
        yield running
    assert "Traceback" not in running.log.read_text()


@pytest.fixture(scope="session")
def release(programs, tmp_path_factory):
    """The command that runs `tenantry` as it was released."""
    return unpack_release(tmp_path_factory.mktemp("release"))


@pytest.fixture
def kubectl(hub):
    return Kubectl(hub.kubeconfig)


@pytest.fixture
def policies(fleet):
    yield (applied := Policies(fleet))
    applied.clean_up()
