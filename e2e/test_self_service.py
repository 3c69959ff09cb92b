"""Classes, and the namespaces that owners add."""

import pytest

from e2e.harness import await_reason, can, hard, manifest, person, pod_security, signed_in, unique
from sync.kube.errors import StatusError
from sync.kube.objects import NAMESPACE
from tenants.kinds.tenant import Tenant
from tenants.kinds.tenant_class import TenantClass
from tenants.kinds.tenant_namespace import TenantNamespace
from testbed.waiting import wait_for

ON_EU = {"names": ["eu"]}
STRICT = {"podSecurity": "restricted"}


def test_a_class_supplies_what_the_tenant_leaves_out(fleet, eu, us):
    shared = {"members": [person("sre")], "quota": {"hard": {"pods": 4, "services": 2}}}
    with fleet.tenant_class(clusters=ON_EU, isolation=STRICT, **shared) as class_:
        own = {"members": [person("ada")], "quota": {"hard": {"pods": 9}}}
        name = fleet.synced(**{"class": class_}, **own)

        assert pod_security(eu, name) == "restricted"
        assert hard(eu, name) == {"pods": "9", "services": "2"}
        wait_for("access", lambda: can(eu, "sre", name) and can(eu, "ada", name))
        assert us.api.find(NAMESPACE.path(name)) is None

        fleet.hub.api.merge(TenantClass.kind.path(class_), {"spec": {"members": []}})
        wait_for("the revocation", lambda: not can(eu, "sre", name))


def test_the_default_class_goes_to_new_tenants_only(fleet, eu):
    earlier = fleet.synced(clusters=ON_EU)
    with fleet.tenant_class(default=True, isolation=STRICT):
        later, classless = fleet.synced(clusters=ON_EU), fleet.synced(**{"class": ""})
        fleet.synced(earlier, clusters=ON_EU, members=[person("ada")])

        levels = [pod_security(eu, name) for name in (earlier, later, classless)]
        assert levels == ["baseline", "restricted", "baseline"]
        rival = {"metadata": {"name": unique()}, "spec": {"default": True}}
        with pytest.raises(StatusError, match=r"spec\.default"):
            fleet.hub.api.create(TenantClass.kind.path(), rival)


def test_a_class_outlasts_its_deletion_while_a_tenant_names_it(fleet, eu):
    with fleet.tenant_class(isolation=STRICT) as class_:
        name = fleet.synced(**{"class": class_}, clusters=ON_EU)
        fleet.hub.api.delete(TenantClass.kind.path(class_))
        fleet.settle()

        assert fleet.hub.api.find(TenantClass.kind.path(class_))
        assert pod_security(eu, name) == "restricted"
        with pytest.raises(StatusError, match="there is no TenantClass"):
            fleet.hub.api.create(Tenant.kind.path(), manifest(unique(), **{"class": class_}))


@pytest.fixture
def team(fleet):
    return fleet.synced(
        members=[person("olga", "owner")],
        selfService={"maxNamespaces": 1},
        quota={"hard": {"pods": 10}},
        clusters=ON_EU,
    )


def ask(fleet, team, name, user="olga"):
    request = {"metadata": {"name": name}}
    signed_in(fleet.hub, user).create(TenantNamespace.kind.path(namespace=team), request)
    return TenantNamespace.kind.path(name, team)


def test_an_owner_adds_a_namespace_that_shares_the_budget(fleet, team, eu):
    added = f"{team}-ci"
    await_reason(fleet.hub.api, ask(fleet, team, added), "Synced")

    wait_for("the shares", lambda: hard(eu, team) == hard(eu, added) == {"pods": "5"})
    wait_for("access", lambda: can(eu, "olga", added))
    with pytest.raises(StatusError, match="may add 1 namespaces"):
        ask(fleet, team, f"{team}-more")


def test_an_owner_cannot_ask_for_a_name_that_is_not_theirs(fleet, team):
    fleet.synced(namespaces=[f"{team}-taken"], clusters=ON_EU)
    refusals = {"kube-system": "system namespace", "web": "must start with"}
    for name, told in (refusals | {f"{team}-taken": "not available"}).items():
        with pytest.raises(StatusError, match=told):
            ask(fleet, team, name)
    with pytest.raises(StatusError, match="may not create"):
        ask(fleet, team, f"{team}-ci", user="stranger")


def test_a_requested_namespace_never_adopts(fleet, team, eu):
    fleet.edit(team, adopt=True)
    name = f"{team}-legacy"
    eu.api.create(NAMESPACE.path(), NAMESPACE.new({"name": name}))

    await_reason(fleet.hub.api, ask(fleet, team, name), "NotAvailable", "on eu")
    assert pod_security(eu, name) is None
    fleet.await_tenant(team, "Synced")
    annotations = eu.api.get(NAMESPACE.path(team))["metadata"]["annotations"]
    assert (annotations["tenantry.io/namespaces"], hard(eu, team)) == (team, {"pods": "10"})


@pytest.mark.parametrize("policy", ["Retain", "Delete"])
def test_a_namespace_that_is_given_up_follows_the_deletion_policy(fleet, team, eu, policy):
    fleet.edit(team, deletionPolicy=policy)
    added = f"{team}-ci"
    path = ask(fleet, team, added)
    await_reason(fleet.hub.api, path, "Synced")

    signed_in(fleet.hub, "olga").delete(path)

    wait_for("the request to go", lambda: not fleet.hub.api.find(path))
    wait_for("the revocation", lambda: not can(eu, "olga", added))
    assert bool(eu.api.find(NAMESPACE.path(added))) == (policy == "Retain")
