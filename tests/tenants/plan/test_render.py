import orjson
import pytest

from federation.model.selectors import LabelSelector
from sync.kube.inventory import api_server_peers, dns_peers
from tenants.labels import LEFT_BEHIND, TENANT, boundary_labels
from tenants.plan.render import narrowed, render, render_cilium
from tests.builders import cluster, plan_for, tenant
from tests.reachability import Endpoint, Network

ESSENTIALS = {
    "dns": [peer.document() for peer in dns_peers([])],
    "apiServer": [peer.document() for peer in api_server_peers(None, [], "https://192.0.2.1:6443")],
}
EU = cluster("eu", {"env": "prod"}, status={"essentials": ESSENTIALS})


def rendered(wanted, on=EU):
    return render(wanted.name, plan_for(wanted, [on]), on)


def fence(boundary, kind):
    return next((each for each in boundary.restrictions if each["kind"] == kind), None)


def grants(boundary):
    return {
        each["roleRef"]["name"]: [s["name"] for s in each["subjects"]] for each in boundary.access
    }


def user(name, role="viewer", **more):
    return {"kind": "User", "name": name, "role": role, **more}


def test_members_can_be_limited_to_namespaces_and_clusters():
    members = [
        user("all"),
        user("in-b", "editor", namespaces=["b"]),
        user("elsewhere", "owner", clusters={"names": ["us"]}),
    ]
    boundaries = rendered(tenant(namespaces=["a", "b"], members=members))
    assert grants(boundaries["a"]) == {"view": ["all"]}
    assert grants(boundaries["b"]) == {"view": ["all"], "edit": ["in-b"]}


def test_a_cluster_sets_its_own_roles_and_prefixes():
    platform = {"roles": {"viewer": "reader"}, "userPrefix": "oidc:", "groupPrefix": "g:"}
    members = [
        user("ada"),
        user("devs", kind="Group"),
        user("ci", kind="ServiceAccount", namespace="x"),
    ]
    boundary = rendered(tenant(members=members), cluster("eu", platform=platform))["team"]
    assert grants(boundary) == {"reader": ["g:devs", "ci", "oidc:ada"]}


def test_the_order_of_members_changes_nothing():
    one, other = [user("a"), user("b")], [user("b"), user("a"), user("b")]
    assert rendered(tenant(members=one)) == rendered(tenant(members=other))


def test_overrides_apply_in_order_and_leave_the_rest():
    overrides = [
        {"clusters": {}, "isolation": {"podSecurity": "privileged"}, "limits": []},
        {"clusters": {"names": ["eu"]}, "isolation": {"podSecurity": "restricted"}},
        {"clusters": {"names": ["us"]}, "isolation": {"podSecurity": "baseline"}},
        {"clusters": {}, "network": {"egress": []}},
    ]
    network = {"ingress": [{"tenant": "kept"}], "egress": [{"tenant": "dropped"}]}
    boundary = rendered(tenant(network=network, overrides=overrides))["team"]

    labels = boundary.namespace["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "restricted"
    assert fence(boundary, "LimitRange") is None
    policy = str(fence(boundary, "NetworkPolicy"))
    assert "kept" in policy
    assert "dropped" not in policy


def test_narrowing_a_binding_removes_subjects_and_adds_none():
    [live] = rendered(tenant(members=[user("stays"), user("goes")]))["team"].access
    [wanted] = rendered(tenant(members=[user("stays"), user("comes")]))["team"].access
    assert [each["name"] for each in narrowed(wanted, live)["subjects"]] == ["stays"]
    assert narrowed(wanted, None) is None
    assert narrowed(live, live) is live


SHOP, PAY, PAY_BATCH, OTHER = (Endpoint(name) for name in ("shop", "pay", "pay-batch", "other"))


@pytest.mark.parametrize(
    ("source", "target", "port", "protocol", "allowed"),
    [
        (PAY, PAY_BATCH, 80, "TCP", True),
        (PAY, Endpoint("kube-system", {"k8s-app": "kube-dns"}), 53, "UDP", True),
        (PAY, Endpoint(address="169.254.20.10"), 53, "TCP", True),
        (PAY, Endpoint(address="192.0.2.1"), 6443, "TCP", True),
        (PAY, Endpoint(address="192.0.2.1"), 22, "TCP", False),
        (PAY, Endpoint("kube-system", {"k8s-app": "metrics"}), 53, "UDP", False),
        (PAY, Endpoint(address="203.0.113.9"), 445, "TCP", True),
        (PAY, Endpoint(address="203.0.113.9"), 445, "UDP", False),
        (PAY, Endpoint(address="198.51.100.9"), 443, "TCP", False),
        (SHOP, PAY, 8443, "TCP", True),
        (SHOP, PAY, 80, "TCP", False),
        (PAY, SHOP, 8443, "TCP", False),
        (OTHER, PAY, 8443, "TCP", False),
        (Endpoint("edge", {"app": "proxy"}), PAY, 80, "TCP", True),
        (Endpoint("edge", {"app": "else"}), PAY, 80, "TCP", False),
    ],
)
def test_only_what_is_declared_or_essential_is_reachable(source, target, port, protocol, allowed):
    pay = {
        "ingress": [
            {"tenant": "shop", "ports": [{"port": 8443}]},
            {"namespace": "edge", "podSelector": {"matchLabels": {"app": "proxy"}}},
        ],
        "egress": [{"cidr": "203.0.113.0/24", "ports": [{"port": 443, "endPort": 450}]}],
    }
    boundaries = {
        **rendered(tenant("pay", namespaces=["pay", "pay-batch"], network=pay)),
        **rendered(tenant("shop", network={"egress": [{"tenant": "pay"}]})),
        **rendered(tenant("other", network={"egress": [{"tenant": "pay"}]})),
    }
    network = Network(
        {name: each.namespace["metadata"]["labels"] for name, each in boundaries.items()},
        [fence(each, "NetworkPolicy") for each in boundaries.values()],
    )
    assert network.allows(source, target, port, protocol) is allowed


@pytest.mark.parametrize(
    ("labels", "is_selected"),
    [
        (boundary_labels, True),
        (lambda name: {TENANT: name}, False),
        (lambda name: boundary_labels(name) | {LEFT_BEHIND: "uid"}, False),
    ],
    ids=["the tenant's", "a stray label", "a deleted tenant's"],
)
def test_cilium_selects_only_namespaces_that_a_tenant_has(labels, is_selected):
    peers = [{"tenant": "shop"}]
    pay = tenant("pay", network={"ingress": peers, "egress": peers})
    spec = render_cilium("pay", plan_for(pay, [EU]), EU)["spec"]
    selectors = [
        ("pay", spec["endpointSelector"]),
        ("pay", spec["ingress"][0]["fromEndpoints"][0]),
        ("pay", spec["egress"][0]["toEndpoints"][0]),
        ("shop", spec["ingress"][1]["fromEndpoints"][0]),
        ("shop", spec["egress"][-2]["toEndpoints"][0]),
    ]
    for name, selector in selectors:
        # Cilium gives a pod each label of its namespace, under this prefix.
        plain = orjson.dumps(selector).replace(b"k8s:io.cilium.k8s.namespace.labels.", b"")
        assert LabelSelector.model_validate_json(plain).matches(labels(name)) is is_selected
