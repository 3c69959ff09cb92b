"""Members that are cut off, hung or unwilling, and a hub that dies."""

from datetime import datetime
from itertools import pairwise

import pytest

from e2e.harness import can, hard, person, uids, unique, without_rights
from federation.model.resource import FORCE_ANNOTATION
from sync.kube.objects import (
    NAMESPACE,
    NETWORK_POLICY,
    RESOURCE_QUOTA,
    ROLE_BINDING,
    is_terminating,
)
from tenants.kinds.plan import TenantPlan
from tenants.kinds.tenant import Tenant
from testbed.waiting import wait_for

FULL = {"members": [person("ada")], "quota": {"hard": {"pods": 9}}}


def test_a_member_that_was_cut_off_keeps_its_objects_and_catches_up(fleet, eu):
    name = fleet.synced(**FULL)
    before = uids(eu, name)

    with fleet.fault("eu", "hang"):
        fleet.await_cluster("eu", "Unreachable", "no answer in time")
        fleet.apply(name, members=[person("bob")], quota={"hard": {"pods": 30}})
        fleet.await_tenant(name, "ClusterNotReady", "eu: cluster not ready")
        assert hard(eu, name) == {"pods": "3"}

    fleet.await_tenant(name, "Synced")
    assert uids(eu, name) == before
    wait_for("its share", lambda: hard(eu, name) == {"pods": "10"})
    wait_for("the new access", lambda: can(eu, "bob", name) and not can(eu, "ada", name))


@pytest.mark.slow
def test_a_member_that_never_answers_holds_up_no_other_even_at_start_up(fleet, us):
    def arrive_elsewhere():
        # More than there are workers for one cluster, so shared workers would all be stuck.
        names = [fleet.apply(**FULL) for _ in range(24)]
        wait_for("the others", lambda: all(can(us, "ada", name) for name in names), seconds=25)

    with fleet.fault("eu", "hang"):
        arrive_elsewhere()
        fleet.hub.process.kill()
        fleet.hub.start()
        arrive_elsewhere()
        fleet.await_cluster("eu", "Unreachable")


def test_a_deletion_names_the_cluster_that_blocks_it_and_ends_when_that_returns(fleet, eu, us):
    name = fleet.synced(deletionPolicy="Delete", **FULL)

    with fleet.fault("eu", "refuse"):
        fleet.delete(name)
        wait_for(
            "the others", lambda: [c["name"] for c in fleet.status(name)["clusters"]] == ["eu"]
        )
        message = fleet.await_tenant(name, "Deleting", "waiting for eu: cluster not ready")
        assert FORCE_ANNOTATION in message
        assert us.api.find(NAMESPACE.path(name)) is None

    fleet.await_gone(name)
    assert eu.api.find(NAMESPACE.path(name)) is None


def test_a_forced_deletion_is_audited_and_later_revokes_but_does_not_delete(fleet, eu):
    name = fleet.synced(deletionPolicy="Delete", clusters={"names": ["eu"]}, **FULL)

    with fleet.fault("eu", "refuse"):
        fleet.delete(name)
        force = {"metadata": {"annotations": {FORCE_ANNOTATION: "true"}}}
        fleet.hub.api.merge(Tenant.kind.path(name), force)
        fleet.await_gone(name)
        assert [each["detail"] for each in fleet.audited(name, "force-delete")] == [
            "left behind on eu"
        ]
        assert can(eu, "ada", name)

    wait_for("the plan to end", lambda: not fleet.hub.api.find(TenantPlan.kind.path(name)))
    wait_for("the access to end", lambda: not can(eu, "ada", name))
    assert not is_terminating(eu.api.get(NAMESPACE.path(name)))


def test_access_granted_just_before_a_crash_is_still_removed(fleet):
    name = fleet.synced(**FULL)
    members = fleet.members.values()

    fleet.apply(name, **FULL | {"members": [person("ada"), person("brief", "owner")]})
    wait_for("the grant", lambda: any(can(member, "brief", name) for member in members))
    for proxy in fleet.proxies.values():
        proxy.switch("hang")
    fleet.apply(name, **FULL)
    fleet.hub.process.kill()
    for proxy in fleet.proxies.values():
        proxy.switch("pass")
    assert any(can(member, "brief", name) for member in members)

    fleet.hub.start()
    fleet.await_tenant(name, "Synced")
    wait_for("the access to end", lambda: not any(can(member, "brief", name) for member in members))


def test_a_missing_permission_is_named_grants_nothing_and_is_retried_ever_more_slowly(fleet, eu):
    def attempts():
        sent = [each for each in fleet.writes_to(name) if each["responseStatus"]["code"] == 403]
        return [datetime.fromisoformat(each["requestReceivedTimestamp"]) for each in sent]

    with without_rights(eu, NETWORK_POLICY, "patch"):
        name = fleet.apply(**FULL)
        message = fleet.await_tenant(name, "SyncFailed", f"eu: cannot write NetworkPolicy {name}/")
        assert "is forbidden" in message
        assert not can(eu, "ada", name)

        wait_for(
            "a pause", lambda: any((b - a).total_seconds() > 2 for a, b in pairwise(attempts()))
        )
        assert len(attempts()) < 12

    fleet.await_tenant(name, "Synced")


def test_health_is_not_green_over_a_dead_watch_and_nothing_is_pruned_from_it(fleet, eu):
    name = fleet.synced(**FULL)
    before = uids(eu, name)

    with without_rights(eu, NETWORK_POLICY, "watch"):
        fleet.proxies["eu"].switch("pass")
        fleet.await_cluster("eu", "WatchFailed", "cannot watch networkpolicies")
        fleet.await_tenant(name, "SyncFailed", "eu: cannot watch networkpolicies")
        assert uids(eu, name) == before
        eu.api.delete(NETWORK_POLICY.path("tenantry", name))

    fleet.await_cluster("eu", "Healthy")
    fleet.await_tenant(name, "Synced")
    assert eu.api.find(NETWORK_POLICY.path("tenantry", name))


def test_a_finalizer_on_a_binding_keeps_nobody_in(fleet, eu):
    held, other = unique(), unique()
    spec = {"namespaces": [held, other], "clusters": {"names": ["eu"]}}
    name = fleet.synced(members=[person("ada"), person("bob")], **spec)
    binding = ROLE_BINDING.path("tenantry-editor", held)
    eu.api.merge(binding, {"metadata": {"finalizers": ["example.com/never"]}})
    eu.api.delete(binding)

    fleet.synced(name, members=[person("ada")], **spec)
    wait_for("the removal", lambda: can(eu, "ada", held) and not can(eu, "bob", held))
    fleet.delete(name)
    fleet.await_gone(name)
    wait_for("the rest", lambda: not can(eu, "ada", held) and not can(eu, "ada", other))


def test_bindings_disguised_during_an_outage_are_still_the_hubs(fleet, eu):
    name = fleet.synced(members=[person("ada"), person("bob", "owner")])

    with fleet.fault("eu", "refuse"):
        eu.api.merge(ROLE_BINDING.path("tenantry-owner", name), {"metadata": {"labels": None}})
        eu.api.delete(ROLE_BINDING.path("tenantry-editor", name))
        impostor = ROLE_BINDING.new(
            {"name": "tenantry-editor"}, roleRef={"kind": "ClusterRole", "name": "view"}
        )
        eu.api.create(ROLE_BINDING.path(namespace=name), impostor)
        fleet.apply(name, members=[person("ada")])

    fleet.await_tenant(name, "Synced")
    wait_for("the repair", lambda: can(eu, "ada", name) and not can(eu, "bob", name))


def test_a_full_foreign_quota_is_named(fleet, eu):
    name = unique()
    eu.api.create(NAMESPACE.path(), NAMESPACE.new({"name": name}))
    full = RESOURCE_QUOTA.new({"name": "theirs"}, spec={"hard": {"count/limitranges": "0"}})
    path = RESOURCE_QUOTA.path_of(eu.api.create(RESOURCE_QUOTA.path(namespace=name), full))
    wait_for("the quota", lambda: eu.api.get(path)["status"].get("used"))

    fleet.apply(name, adopt=True)
    assert "exceeded quota: theirs" in fleet.await_tenant(
        name, "SyncFailed", "eu: cannot write LimitRange"
    )

    eu.api.delete(path)
    fleet.await_tenant(name, "Synced")


def test_a_fight_with_another_controller_is_called_off(fleet, eu):
    name = fleet.synced(clusters={"names": ["eu"]})

    def fight():
        eu.api.merge(NETWORK_POLICY.path("tenantry", name), {"spec": {"ingress": [{}]}})
        return "keeps being changed" in str(fleet.status(name))

    wait_for("the hub to say so", fight)
    fleet.await_tenant(name, "Synced")
