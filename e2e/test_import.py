"""Bringing in a cluster that is in use."""

import yaml

from e2e.harness import Kubectl, admitted, can, create_pod, deploy, one_line_error, tenantry, unique
from sync.kube.objects import (
    LIMIT_RANGE,
    NAMESPACE,
    NETWORK_POLICY,
    POD,
    RESOURCE_QUOTA,
    ROLE_BINDING,
    name_of,
)
from tenants.importing.capsule import CAPSULE_TENANT
from testbed.samples import definition
from testbed.waiting import wait_for

UNRULY = {"securityContext": {"privileged": True}, "resources": {"requests": {"cpu": "10m"}}}


def binding(role, **subject):
    reference = {"kind": "ClusterRole", "name": role}
    return ROLE_BINDING.new(
        {"name": f"{role}-{subject['name']}"}, roleRef=reference, subjects=[subject]
    )


def populate(member, namespace, labels, *objects):
    member.api.create(NAMESPACE.path(), NAMESPACE.new({"name": namespace, "labels": labels}))
    types = {it.kind: it for it in (RESOURCE_QUOTA, LIMIT_RANGE, ROLE_BINDING, NETWORK_POLICY)}
    for each in objects:
        member.api.create(types[each["kind"]].path("", namespace), each)


def test_what_is_imported_and_applied_refuses_and_restarts_nothing(fleet, eu, tmp_path):
    label, team = unique("team"), unique("shop")
    web, jobs = f"{team}-web", f"{team}-jobs"
    leads = binding("admin", kind="Group", name="leads")
    limits = LIMIT_RANGE.new(
        {"name": "it"}, spec={"limits": [{"type": "Container", "defaultRequest": {"cpu": "50m"}}]}
    )
    quotas = [
        RESOURCE_QUOTA.new({"name": "it"}, spec={"hard": it})
        for it in ({"cpu": "2", "pods": "9"}, {"requests.cpu": "500m"})
    ]
    fence = NETWORK_POLICY.new({"name": "fence"}, spec={"podSelector": {}})
    populate(
        eu, web, {label: team}, leads, limits, quotas[0], binding("edit", kind="User", name="ada")
    )
    strict = {label: team, "pod-security.kubernetes.io/enforce": "baseline"}
    populate(
        eu,
        jobs,
        strict,
        leads,
        limits,
        quotas[1],
        fence,
        binding("cluster-admin", kind="User", name="bob"),
    )
    wait_for("the quota", lambda: eu.api.get(RESOURCE_QUOTA.path("it", web))["status"].get("used"))
    create_pod(eu, web, **UNRULY)
    deploy(eu, web, 2)

    def pods():
        return {name_of(it): it["metadata"]["uid"] for it in eu.api.get(POD.path("", web))["items"]}

    wait_for("the pods", lambda: len(pods()) == 3)
    before, versions = pods(), [eu.api.get(NAMESPACE.path(it)) for it in (web, jobs)]

    source = ("--cluster=eu", "--member-kubeconfig", eu.kubeconfig, "--group-by", label)
    done = tenantry("import", *source, "--dir", tmp_path)

    assert versions == [eu.api.get(NAMESPACE.path(it)) for it in (web, jobs)]
    spec = yaml.safe_load((tmp_path / f"{team}.yaml").read_text())["spec"]
    assert spec["members"] == [
        {"kind": "Group", "name": "leads", "role": "owner"},
        {"kind": "User", "name": "ada", "role": "editor", "namespaces": [web]},
    ]
    assert (spec["quota"], len(spec["limits"])) == ({"hard": {"requests.cpu": "2500m"}}, 1)
    for left in ("bob has the role cluster-admin", "no limit on it: pods", f"{jobs}/fence"):
        assert left in done.stderr
    assert "would be overwritten" in tenantry("import", *source, "--dir", tmp_path).stderr

    fleet.tenants.append(team)
    Kubectl(fleet.hub.kubeconfig)("apply", "-f", tmp_path / f"{team}.yaml")
    fleet.await_tenant(team, "Synced")

    assert pods() == before
    create_pod(eu, web, **UNRULY)
    assert (can(eu, "ada", web), can(eu, "ada", jobs), can(eu, "bob", jobs)) == (True, False, True)
    assert strict.items() <= eu.api.get(NAMESPACE.path(jobs))["metadata"]["labels"].items()
    assert "Not measured on eu" in fleet.hub.run("usage", "-n", team)

    fleet.edit(team, enforcement=None)
    fleet.await_tenant(team, "Synced")
    for type_, name in ((RESOURCE_QUOTA, "it"), (LIMIT_RANGE, "it"), (ROLE_BINDING, "edit-ada")):
        eu.api.delete(type_.path(name, web))
    wait_for("a pod that states nothing", lambda: admitted(create_pod, eu, web))
    assert (can(eu, "ada", web), before.items() <= pods().items()) == (True, True)


def test_capsules_tenants_are_read_from_a_cluster_that_has_them(members):
    spare = members["spare"]
    command = ("import", "--cluster=spare", "--capsule", "--member-kubeconfig", spare.kubeconfig)
    assert "does not serve capsule.clastix.io" in one_line_error(tenantry(*command))

    spare.api.create(*definition(CAPSULE_TENANT))
    wait_for("its API", lambda: spare.api.find(CAPSULE_TENANT.path()))
    spare.api.create(
        CAPSULE_TENANT.path(), CAPSULE_TENANT.new({"name": "oil"}, status={"namespaces": ["oil-a"]})
    )

    assert yaml.safe_load(tenantry(*command).stdout)["spec"]["namespaces"] == ["oil-a"]
