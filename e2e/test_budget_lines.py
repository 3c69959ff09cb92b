"""Each line of a budget binds something, and a plain pod starts under it."""

import pytest

from e2e.harness import (
    await_reason,
    create_pod,
    deploy,
    hard,
    manifest,
    pod_count,
    tenantry,
    unique,
)
from federation.model.paths import lookup
from sync.kube.errors import StatusError
from sync.kube.objects import DEPLOYMENT, NAMESPACE, POD, RESOURCE_QUOTA
from tenants.kinds.tenant import Tenant
from testbed.samples import deployment, pod_spec, workload
from testbed.waiting import wait_for
from workloads.kinds.workload import Workload

pytestmark = pytest.mark.both_modes

EU = {"names": ["eu"]}
GPU = {"nvidia.com/gpu": "1"}


def two_containers(**spec):
    return spec | {"containers": [{"name": name, "image": "app"} for name in "ab"]}


@pytest.mark.parametrize(
    ("budget", "limits"),
    [
        ({"requests.ephemeral-storage": "9Gi", "limits.ephemeral-storage": "9Gi"}, None),
        (
            {"cpu": "50m", "limits.cpu": "80m", "requests.memory": "64Mi", "limits.memory": "99Mi"},
            None,
        ),
        ({"requests.cpu": 2, "limits.memory": "4Gi"}, []),
        ({"limits.memory": "4Gi"}, [{"type": "Container", "defaultRequest": {"memory": "1Gi"}}]),
        ({"requests.cpu": 2}, [{"type": "Pod", "min": {"cpu": "250m"}, "max": {"cpu": "300m"}}]),
        ({"limits.cpu": 2}, [{"type": "Container", "maxLimitRequestRatio": {"cpu": 2}}]),
    ],
)
def test_a_plain_pod_starts_and_is_counted_by_every_line(fleet, eu, budget, limits):
    name = fleet.synced(quota={"hard": budget}, limits=limits, clusters=EU)

    create_pod(eu, name)

    used = eu.api.get(RESOURCE_QUOTA.path("tenantry", name))["status"]["used"]
    assert (used.keys(), "0" in used.values()) == (budget.keys(), False)


def test_the_defaults_make_no_valid_pod_invalid(fleet, eu):
    budget = {"requests.memory": "32Gi", "limits.memory": "64Gi"}
    name = fleet.synced(quota={"hard": budget}, clusters=EU)

    large = create_pod(eu, name, resources={"requests": {"memory": "1Gi"}})
    assert large["spec"]["containers"][0]["resources"]["limits"] == {"memory": "1Gi"}
    for resources in ({"requests": {"memory": "200Mi"}}, {"limits": {"memory": "200Mi"}}):
        pod = POD.new({"name": unique("p")}, spec=two_containers(resources=resources))
        eu.api.create(POD.path("", name), pod)

    document = deployment("d", 1, {})
    document["spec"]["template"]["spec"] = two_containers(resources={"requests": {"cpu": "150m"}})
    eu.api.create(DEPLOYMENT.path("", name), document)
    wait_for("its pod", lambda: pod_count(eu, name) == 4)

    own = pod_spec({"requests": {"memory": "1Gi"}, "limits": {"memory": "600Mi"}})
    with pytest.raises(StatusError, match="less than or equal to memory limit"):
        eu.api.create(POD.path("", name), POD.new({"name": "wrong"}, spec=own))


@pytest.mark.own_members
def test_a_workload_that_requests_more_than_the_default_limit_runs_without_the_webhook(fleet, eu):
    name = fleet.synced(quota={"hard": {"limits.memory": "64Gi"}}, clusters=EU)
    document = workload("cache", name, deployment("cache", 1, {"requests": {"memory": "1Gi"}}))

    fleet.hub.api.create(Workload.kind.path(namespace=name), document)

    wait_for("its pod", lambda: pod_count(eu, name) == 1)
    [container] = eu.api.get(DEPLOYMENT.path("cache", name))["spec"]["template"]["spec"][
        "containers"
    ]
    assert container["resources"]["limits"] == {"memory": "1Gi"}


def test_an_extended_resource_that_the_budget_omits_is_refused_but_what_ran_is_replaced(fleet, eu):
    name, other = unique(), unique()
    fleet.synced(name, namespaces=[name, other], clusters=EU)
    path = deploy(eu, name, 2, limits=GPU)
    wait_for("its pods", lambda: pod_count(eu, name) == 2)

    fleet.edit(name, quota={"hard": {"pods": 20}})
    fleet.await_tenant(name, "Synced")

    for limits in (GPU, {"hugepages-2Mi": "2Mi", "cpu": "1"}):
        with pytest.raises(
            StatusError, match="is not in the budget; a platform admin can add requests"
        ):
            create_pod(eu, other, resources={"limits": limits})
    before = {it["metadata"]["uid"] for it in eu.api.get(POD.path("", name))["items"]}
    eu.api.request("DELETE", POD.path("", name))
    wait_for(
        "new pods",
        lambda: (
            len({it["metadata"]["uid"] for it in eu.api.get(POD.path("", name))["items"]} - before)
            == 2
        ),
    )
    eu.api.merge(path, {"spec": {"replicas": 3}})
    wait_for("the cause", lambda: "gpu is not in the budget" in str(fleet.status(name)["quota"]))
    assert pod_count(eu, name) == 2

    eu.api.merge(path, {"spec": {"replicas": 0}})
    wait_for("the cap to fall", lambda: hard(eu, name)["requests.nvidia.com/gpu"] == "0")
    allowed = ("metadata", "annotations", "tenantry.io/extended-resources")
    wait_for("the guard", lambda: not lookup(eu.api.get(NAMESPACE.path(name)), allowed))

    fleet.edit(name, quota={"hard": {"requests.nvidia.com/gpu": 1}})
    fleet.await_tenant(name, "Synced")
    create_pod(eu, other, resources={"limits": GPU})


def test_a_custom_resource_that_no_cluster_has_is_not_shown_as_unused(fleet):
    name = fleet.synced(quota={"hard": {"pods": 3, "count/wigdets.example.com": 3}})

    wait_for("the alarm", lambda: "QuotaNotCounted" in str(fleet.status(name)["conditions"]))

    assert fleet.status(name)["quota"]["used"] == {"pods": "0"}
    told = tenantry("doctor", "tenant", name, "--kubeconfig", fleet.hub.kubeconfig)
    assert "counts nothing" in told.stdout


def test_a_class_that_makes_a_tenants_budget_unusable_shows_in_its_status(fleet):
    with fleet.tenant_class() as class_:
        name = fleet.synced(quota={"hard": {"requests.cpu": 1}}, **{"class": class_})
        limits = [{"type": "Container", "defaultRequest": {"cpu": 2}}]
        fleet.hub.api.merge(
            f"/apis/tenantry.io/v1alpha1/tenantclasses/{class_}", {"spec": {"limits": limits}}
        )

        await_reason(fleet.hub.api, Tenant.kind.path(name), "InvalidBudget")
        fleet.edit(name, members=[{"kind": "User", "name": "ann", "role": "viewer"}])


def test_a_line_that_binds_nothing_is_refused_at_submit(hub):
    with pytest.raises(StatusError, match=r'did you mean "count/deployments\.apps"'):
        hub.api.create(
            Tenant.kind.path(), manifest(unique(), quota={"hard": {"count/deployments": 2}})
        )


def test_doctor_names_an_omitted_gpu_and_a_max_and_the_pod_starts_once_the_gpu_is_added(fleet, eu):
    entries = [{"name": "eu", "max": {"pods": 2}}, {"selector": {"matchLabels": {"env": "prd"}}}]
    name = fleet.synced(quota={"hard": {"pods": 9}, "clusters": entries}, clusters=EU)
    assert "clusters[1].selector matches none" in fleet.await_tenant(name, "Synced")

    def await_doctor(reason, saying):
        wait_for(reason, lambda: reason in str(fleet.status(name)["quota"]))
        told = tenantry("doctor", "tenant", name, "--kubeconfig", fleet.hub.kubeconfig).stdout
        assert saying in " ".join(told.split())

    deploy(eu, name, 3, limits=GPU)
    await_doctor("NotInBudget", "requests.nvidia.com/gpu is not in the budget")

    fleet.edit(name, quota={"hard": {"requests.nvidia.com/gpu": 5}})
    wait_for("its pods", lambda: pod_count(eu, name) == 2)
    await_doctor("ShareLimited", "its cluster has a max of 2 for pods")
    wait_for("the metered CPU", lambda: "200m" in fleet.hub.run("usage", name, "-o", "json"))
