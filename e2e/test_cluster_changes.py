"""After each kind of change to a Cluster, a pulled member has what a pushed one has."""

import pytest

from e2e.harness import Fleet, person
from e2e.policies import Policies, ours_in
from e2e.workloads import Applied
from federation.kinds.cluster import Cluster
from federation.model.paths import lookup
from sync.kube.errors import StatusError
from sync.kube.objects import (
    CONFIG_MAP,
    LIMIT_RANGE,
    NAMESPACE,
    NETWORK_POLICY,
    ROLE_BINDING,
    SECRET,
)
from tenantry.server.features import MEMBER_RULES
from testbed import samples
from testbed.agent import Agent
from testbed.hub import Hub
from testbed.members import Members
from testbed.waiting import wait_for

pytestmark = pytest.mark.own_members

PROD = {"selector": {"matchLabels": {"env": "prod"}}}
PEER = [{"cidr": "192.0.2.0/24"}]


@pytest.fixture(scope="module")
def pair(programs, tmp_path_factory):
    """A hub with the members `pushed` and `pulled`."""
    directory = tmp_path_factory.mktemp("pair")
    with Members(directory / "members", nodes="none") as bed, Hub(directory / "hub") as hub:
        pushed, pulled = bed.start(["pushed", "pulled"])
        hub.join("pushed", pushed.kubeconfig, {})
        with Agent(pulled, directory / "agent").invited(hub, {}, MEMBER_RULES) as agent:
            fleet = Fleet(hub, {"pushed": pushed, "pulled": pulled}, {})
            fleet.await_cluster("pulled", "Healthy")
            yield fleet
    assert "Traceback" not in hub.log.read_text() + agent.log.read_text()


def change_both(fleet, patch):
    for name in fleet.members:
        fleet.hub.api.merge(Cluster.kind.path(name), patch)


def labelled(**labels):
    return {"metadata": {"labels": labels}}


def contents(member, namespace):
    """What the hub has put there, without what the member adds."""
    metadata = member.api.get(NAMESPACE.path(namespace))["metadata"]
    found = {
        "labels": metadata["labels"],
        "annotations": metadata["annotations"],
        "settings": lookup(member.api.find(CONFIG_MAP.path("settings", namespace)), ("data",)),
        "policies": {name: each["spec"] for name, each in ours_in(member).items() if "." in name},
    }
    for type_ in (LIMIT_RANGE, NETWORK_POLICY, ROLE_BINDING):
        for each in member.api.get(type_.path(namespace=namespace))["items"]:
            found[f"{type_.kind}/{each['metadata']['name']}"] = each | {"metadata": None}
    return found


def test_push_and_pull_agree_after_each_kind_of_change(pair):
    # Each member has its own API server address, which would otherwise be in its policies.
    change_both(pair, labelled(env="dev", open="yes") | {"spec": {"platform": {"apiServer": PEER}}})
    name = pair.synced(
        clusters={"selector": {"matchLabels": {"open": "yes"}}},
        members=[person("ada"), person("oncall", "owner") | {"clusters": PROD}],
        network={"crossCluster": True},
        overrides=[{"clusters": PROD, "isolation": {"podSecurity": "restricted"}}],
    )
    settings = CONFIG_MAP.new({"name": "settings"}, data={"tier": "usual"})
    patch = {"clusters": PROD, "target": "ConfigMap/settings", "merge": {"data": {"tier": "gold"}}}
    everywhere = {"clusters": {"selector": {}}}
    Applied(pair, name, settings, patches=[patch], placement=everywhere).until("Running")
    Policies(pair).apply(samples.policy("for-prod", "true", clusters=PROD))

    def after(change, present=(), absent=()):
        change_both(pair, change)

        def agree():
            pushed, pulled = (contents(member, name) for member in pair.members.values())
            text = str(pushed)
            is_done = all(it in text for it in present) and not any(it in text for it in absent)
            return is_done and pushed == pulled

        wait_for(f"both members to follow {change}", agree)

    of_prod = ("restricted", "oncall", "gold", "for-prod")
    after(labelled(env="prod"), present=of_prod)
    after(labelled(env=None), absent=of_prod)
    for field, value, sign in (
        ("userPrefix", "oidc:", "oidc:ada"),
        ("roles", {"editor": "view"}, "'view'"),
        ("ingress", [{"namespace": "front-door"}], "front-door"),
        ("dns", [{"cidr": "198.51.100.53/32"}], "198.51.100.53"),
    ):
        after({"spec": {"platform": {field: value}}}, present=[sign])
    after({"spec": {"gatewayCIDRs": ["203.0.113.0/24"]}}, present=["203.0.113.0"])
    after({"spec": {"gatewayCIDRs": None, "platform": {"roles": None}}}, absent=["203.0.113.0"])
    after({"spec": {"taints": [{"key": "old", "effect": "NoSchedule"}]}}, present=["usual"])
    after({"spec": {"taints": None, "scheduling": "Cordoned"}}, present=["usual"])
    after(labelled(open=None) | {"spec": {"scheduling": None}}, absent=["oidc:ada"])
    after(labelled(open="yes", env="prod"), present=["oidc:ada", *of_prod])


def test_a_workloads_secret_reaches_no_cluster_with_other_readers_unless_it_says_so(pair):
    name = pair.synced(clusters={"names": ["pushed"]})
    secret = SECRET.new({"name": "database"}, stringData={"password": "for-prod"})
    stored = Applied(pair, name, secret)
    stored.until("Running")

    narrowed = person("dana") | {"clusters": {"names": ["pulled"]}}
    pair.synced(name, members=[narrowed])
    with pytest.raises(StatusError, match=r"spec\.placement\.clusters: is required.*User dana"):
        Applied(pair, name, CONFIG_MAP.new({"name": "new"}))
    stored.apply(secret | {"stringData": {"password": "rotated"}})
    stored.until("Running")
    assert list(stored.placed) == ["pushed"]
    assert pair.members["pulled"].api.find(SECRET.path("database", name)) is None
    assert "differ in who has access" in pair.hub.run(
        "explain", "workload", stored.name, "-n", name
    )

    stored.apply(secret, placement={"clusters": {"selector": {}}})
    wait_for("the Secret", lambda: pair.members["pulled"].api.find(SECRET.path("database", name)))
