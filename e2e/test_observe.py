"""Adopting a live namespace, and what the hub reports but does not change."""

import pytest

from e2e.harness import can, create_pod, hard, person, pod_security, unique
from sync.kube.errors import StatusError
from sync.kube.objects import (
    LIMIT_RANGE,
    NAMESPACE,
    NETWORK_POLICY,
    NODE,
    RESOURCE_QUOTA,
    ROLE_BINDING,
    SERVICE,
)
from testbed.waiting import wait_for

ON_EU = {"names": ["eu"]}


def found(fleet, name, field):
    return fleet.status(name)["clusters"][0].get(field, [])


def test_observe_breaks_nothing_and_lists_what_enforce_would_refuse(fleet, eu):
    name = unique("legacy")
    eu.api.create(NAMESPACE.path(), NAMESPACE.new({"name": name}))
    unruly = {"image": "elsewhere.example.com/app", "securityContext": {"privileged": True}}
    bad = create_pod(eu, name, **unruly)["metadata"]["name"]
    create_pod(eu, name, image="registry.example.com/app")
    exposed = SERVICE.new({"name": "web"}, spec={"type": "NodePort", "ports": [{"port": 80}]})
    eu.api.create(SERVICE.path(namespace=name), exposed)

    fleet.synced(
        name,
        adopt=True,
        enforcement="Observe",
        members=[person("ada")],
        quota={"hard": {"pods": 1}},
        isolation={"registries": ["registry.example.com"]},
        clusters=ON_EU,
    )

    listed = wait_for("the findings", lambda: found(fleet, name, "wouldRefuse"))
    told = {"PodSecurity": f"Pod {name}/{bad}", "allowed registry": f"Pod {name}/{bad}"}
    told["NodePort"] = f"Service {name}/web"
    assert {
        cause: each.partition(":")[0] for each in listed for cause in told if cause in each
    } == told
    assert len(listed) == 3
    for type_ in (RESOURCE_QUOTA, LIMIT_RANGE, NETWORK_POLICY):
        assert eu.api.get(type_.path(namespace=name))["items"] == []
    create_pod(eu, name, **unruly)
    wait_for("access", lambda: can(eu, "ada", name))

    fleet.edit(name, enforcement="Enforce")
    fleet.await_tenant(name, "Synced")

    assert (pod_security(eu, name), hard(eu, name)) == ("baseline", {"pods": "1"})
    with pytest.raises(StatusError):
        create_pod(eu, name, **unruly)
    wait_for("the findings to go", lambda: not found(fleet, name, "wouldRefuse"))


def test_foreign_quotas_policies_and_bindings_are_reported_and_kept(fleet, eu):
    name = unique("legacy")
    eu.api.create(NAMESPACE.path(), NAMESPACE.new({"name": name}))
    old_quota = RESOURCE_QUOTA.new({"name": "old"}, spec={"hard": {"pods": "1"}})
    eu.api.create(RESOURCE_QUOTA.path(namespace=name), old_quota)
    wide_open = NETWORK_POLICY.new({"name": "open"}, spec={"podSelector": {}, "ingress": [{}]})
    eu.api.create(NETWORK_POLICY.path(namespace=name), wide_open)
    role = {"kind": "ClusterRole", "name": "admin"}
    for_bob = ROLE_BINDING.new(
        {"name": "bob"}, roleRef=role, subjects=[{"kind": "User", "name": "bob"}]
    )
    eu.api.create(ROLE_BINDING.path(namespace=name), for_bob)

    fleet.synced(name, adopt=True, clusters=ON_EU)

    assert found(fleet, name, "warnings") == [
        f"NetworkPolicy {name}/open allows traffic with anybody",
        f"ResourceQuota {name}/old is not the hub's, and also limits the tenant",
        f"RoleBinding {name}/bob is not the hub's, and lets in bob",
    ]
    eu.api.delete(NETWORK_POLICY.path("open", name))
    wait_for("one warning less", lambda: len(found(fleet, name, "warnings")) == 2)


def test_a_dedicated_pool_is_warned_of_until_it_is_tainted(fleet, eu):
    pool = unique("pool")
    isolation = {"nodePool": {"labels": {"pool": pool}, "dedicated": True}}
    name = fleet.synced(isolation=isolation, clusters=ON_EU)
    assert found(fleet, name, "warnings") == [f"no node is in the pool pool={pool}"]

    eu.api.create(NODE.path(), NODE.new({"name": pool, "labels": {"pool": pool}}))
    try:
        wait_for("the advice", lambda: "taint the pool" in str(found(fleet, name, "warnings")))
        taint = {"key": "pool", "value": pool, "effect": "NoSchedule"}
        eu.api.merge(NODE.path(pool), {"spec": {"taints": [taint]}})
        wait_for("no warning", lambda: not found(fleet, name, "warnings"))
    finally:
        eu.api.delete(NODE.path(pool))
