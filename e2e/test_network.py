"""Traffic between clusters, and the same rules for Cilium."""

from e2e.harness import unique
from sync.kube.objects import CILIUM_POLICY, NETWORK_POLICY
from testbed.waiting import wait_for

DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def open_ranges(member, namespace):
    spec = member.api.get(NETWORK_POLICY.path("tenantry", namespace))["spec"]
    return [rule["from"][0]["ipBlock"]["cidr"] for rule in spec["ingress"][1:]]


def test_cross_cluster_opens_the_gateways_of_the_tenants_other_clusters_only(fleet, eu, us):
    with (
        fleet.cluster_with("eu", "gatewayCIDRs", ["192.0.2.0/28"]),
        fleet.cluster_with("us", "gatewayCIDRs", ["198.51.100.0/28"]),
        fleet.cluster_with("ap", "gatewayCIDRs", ["203.0.113.0/28"]),
    ):
        both = {"names": ["eu", "us"]}
        name = fleet.synced(clusters=both, network={"crossCluster": True})
        closed = fleet.synced(clusters=both)

        assert open_ranges(eu, name) == ["198.51.100.0/28"]
        assert open_ranges(us, name) == ["192.0.2.0/28"]
        assert open_ranges(eu, closed) == []

        fleet.edit(name, clusters={"names": ["eu"]})
        wait_for("the gateway to close", lambda: open_ranges(eu, name) == [])


def test_a_member_that_starts_to_serve_cilium_gets_the_same_rules(fleet, us):
    name = fleet.synced(network={"ingress": [{"tenant": (peer := unique())}]})
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    definition = {
        "metadata": {"name": f"{CILIUM_POLICY.plural}.cilium.io"},
        "spec": {
            "group": "cilium.io",
            "scope": "Cluster",
            "names": {"kind": CILIUM_POLICY.kind, "plural": CILIUM_POLICY.plural},
            "versions": [
                {
                    "name": "v2",
                    "served": True,
                    "storage": True,
                    "schema": {"openAPIV3Schema": schema},
                }
            ],
        },
    }
    us.api.create(DEFINITIONS, definition)
    path = CILIUM_POLICY.path(f"tenantry-{name}")

    policy = wait_for("the policy", lambda: us.api.find(path))
    sources = [rule["fromEndpoints"][0]["matchLabels"] for rule in policy["spec"]["ingress"]]
    label = "k8s:io.cilium.k8s.namespace.labels.tenant-id"
    assert [labels[label] for labels in sources] == [name, peer]
    us.api.delete(path)
    wait_for("the repair", lambda: us.api.find(path))

    fleet.synced(name, clusters={"names": ["eu"]})
    assert us.api.find(path)
    fleet.delete(name)
    wait_for("the policy to go with its tenant", lambda: not us.api.find(path))
