"""Workloads on real members with simulated nodes."""

import base64
from pathlib import Path

import orjson
import pytest
import yaml

from e2e.harness import Kubectl, can, one_line_error, person, pod_count, signed_in, tenantry, unique
from e2e.workloads import Applied, app, failing_job
from sync.kube.errors import StatusError
from sync.kube.objects import CLAIM, CONFIG_MAP, DEPLOYMENT, JOB, POD, ROLE_BINDING, SECRET, SERVICE
from tenants.kinds.ledger import QuotaLedger
from tenants.kinds.tenant import Tenant
from testbed import samples
from testbed.simulated_nodes import add_node
from testbed.waiting import wait_for
from workloads.kinds.workload import Workload

pytestmark = [pytest.mark.own_members, pytest.mark.both_modes]

ON_EU = {"clusters": {"names": ["eu"]}}
EVENLY = {"weights": {"eu": 1, "us": 1}}


def image_in(member, namespace):
    spec = member.api.get(DEPLOYMENT.path("web", namespace))["spec"]["template"]["spec"]
    return spec["containers"][0]["image"]


def with_image(manifest, image):
    manifest["spec"]["template"]["spec"]["containers"][0]["image"] = image
    return manifest


def test_the_example_runs_scales_and_goes_with_kubectl(fleet):
    tenant = fleet.synced(quota={"hard": {"requests.cpu": 6, "pods": 12}})
    example = yaml.safe_load(Path("manifests/workload.yaml").read_text())
    example["metadata"]["namespace"] = tenant
    kubectl = Kubectl(fleet.hub.kubeconfig)

    def deployed():
        found = (it.api.find(DEPLOYMENT.path("indexer", tenant)) for it in fleet.members.values())
        return [each["spec"]["replicas"] for each in found if each]

    kubectl("apply", "-f-", stdin=example)
    kubectl("-n", tenant, "wait", "--for=condition=Ready", "workload/indexer", "--timeout=90s")
    assert "6/6" in kubectl("-n", tenant, "get", "workloads")
    before = deployed()
    assert (sum(before), len(before) >= 2) == (6, True)
    authors = {
        it.get("impersonatedUser", {}).get("username")
        for it in fleet.writes_to(tenant)
        if it["objectRef"]["resource"] in ("deployments", "services")
    }
    assert authors == {f"system:tenantry:workloads:{tenant}"}

    example["spec"]["manifests"][0]["spec"]["replicas"] = 12
    kubectl("apply", "-f-", stdin=example)
    kubectl("-n", tenant, "wait", "--for=condition=Ready", "workload/indexer", "--timeout=90s")
    assert sum(deployed()) == 12

    kubectl("delete", "-f-", stdin=example)
    assert deployed() == []
    binding = ROLE_BINDING.path("tenantry-workloads", tenant)
    wait_for(
        "its rights to go", lambda: not any(it.api.find(binding) for it in fleet.members.values())
    )
    assert "reserved" not in str(fleet.hub.api.get(QuotaLedger.kind.path(tenant)))


def test_growing_past_the_budget_changes_nothing_and_says_why(fleet):
    web = Applied(
        fleet, fleet.synced(quota={"hard": {"requests.cpu": 4}}), app(2, "1"), placement=EVENLY
    )
    web.until_running_on(eu=1, us=1)

    for bigger in (app(5, "1"), app(2, "3")):
        web.apply(bigger)
        assert "the last spec that fitted stays in force" in web.until("Pending", "requests.cpu")
        assert web.status["obstacle"]["reason"] == "InsufficientBudget"
        assert web.deployed() == {"eu": 1, "us": 1}

    fleet.edit(web.tenant, quota={"hard": {"requests.cpu": 8}})
    web.until("Running")


def test_what_can_go_nowhere_is_pending_with_reasons_and_is_placed_when_room_appears(
    fleet, us, tmp_path
):
    tenant = fleet.synced()
    (file := tmp_path / "big.yaml").write_text(
        yaml.safe_dump(samples.workload("big", tenant, app(1, "40")))
    )
    assert (
        fleet.hub.run("explain", "workload", "-f", file).count("refused: no node is large enough")
        == 3
    )
    big = Applied(fleet, tenant, app(1, "40"))
    assert "us: no node is large enough for a replica" in big.until("Pending")

    node = add_node(us.api, unique(), size={"cpu": "48"})
    try:
        big.until_running_on(us=1)
        [answer] = orjson.loads(fleet.hub.run("explain", "workload", big.name, "-o", "json"))[
            "workloads"
        ]
        assert answer["clusters"][0].items() >= {"cluster": "us", "replicas": 1, "room": 1}.items()
    finally:
        us.api.delete(node)


def test_the_tenants_node_pool_and_each_clusters_patches_are_filled_in(fleet, eu, us):
    tenant = fleet.synced(isolation={"nodePool": {"labels": {"pool": "batch"}, "dedicated": True}})
    swap = {"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "us/app"}
    patches = [{"clusters": {"names": ["us"]}, "target": "Deployment/web", "json": [swap]}]

    web = Applied(fleet, tenant, app(1), placement={"strategy": "Duplicated"}, patches=patches)

    web.until_running_on(ap=1, eu=1, us=1)
    assert [it["spec"]["nodeName"] for it in eu.api.get(POD.path("", tenant))["items"]] == [
        "sim-batch-1"
    ]
    assert (image_in(eu, tenant), image_in(us, tenant)) == ("registry.example.com/app:1", "us/app")


def test_drift_is_repaired_and_otherwise_nothing_is_written_even_after_a_restart(fleet, eu):
    tenant, settings = fleet.synced(**ON_EU), CONFIG_MAP.new({"name": "settings"}, data={"a": "1"})
    manifest = app(2, 0.5)
    manifest["spec"]["template"]["spec"]["containers"][0] |= {
        "ports": [{"containerPort": 80}],
        "env": [],
    }
    web = Applied(fleet, tenant, manifest, samples.service("web"), settings)
    web.until("Running")

    eu.api.merge(DEPLOYMENT.path("web", tenant), {"spec": {"replicas": 9}})
    eu.api.merge(CONFIG_MAP.path("settings", tenant), {"data": None})
    eu.api.merge(SERVICE.path("web", tenant), {"metadata": {"labels": None}})
    wait_for("the replicas", lambda: web.deployed() == {"eu": 2})
    wait_for("the data", lambda: eu.api.get(CONFIG_MAP.path("settings", tenant)).get("data"))
    wait_for(
        "the labels", lambda: eu.api.get(SERVICE.path("web", tenant))["metadata"].get("labels")
    )
    fleet.settle()
    written = len(fleet.writes_to(tenant))
    fleet.hub.process.stop()
    fleet.hub.start()
    Applied(fleet, fleet.synced(**ON_EU), app(1)).until("Running")
    assert len(fleet.writes_to(tenant)) == written

    web.apply(manifest)
    wait_for("the pruning", lambda: not eu.api.find(CONFIG_MAP.path("settings", tenant)))


def test_a_change_goes_in_waves_stops_at_a_bad_canary_and_is_undone(fleet, eu, us):
    rollout = {"waves": [{"clusters": {"names": ["eu"]}}]}
    web = Applied(fleet, fleet.synced(), app(2), placement=EVENLY, rollout=rollout)
    web.until("Running")

    web.apply(with_image(app(4), "app:broken"))
    web.until("RollingOut", "waiting for eu")
    wait_for("the scaling", lambda: web.deployed() == {"eu": 2, "us": 2})
    assert (image_in(eu, web.tenant), image_in(us, web.tenant)) == (
        "app:broken",
        "registry.example.com/app:1",
    )

    fleet.hub.run("rollout", "undo", "workload", web.name)
    assert "is rolled out" in fleet.hub.run(
        "rollout", "status", "workload", web.name, "-n", web.tenant
    )
    assert image_in(eu, web.tenant) == "registry.example.com/app:1"


def test_a_job_runs_once_and_again_only_when_it_is_changed(fleet, eu):
    def job(image):
        pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": image}]}
        return JOB.new({"name": "batch"}, spec={"parallelism": 2, "template": {"spec": pod}})

    tenant = fleet.synced(**ON_EU)
    batch = Applied(fleet, tenant, job("one"))
    batch.until("Finished")
    eu.api.delete(JOB.path("batch", tenant))
    fleet.settle()
    assert eu.api.find(JOB.path("batch", tenant)) is None

    for image in ("two", "three"):
        batch.apply(job(image))
        batch.until("Finished")
        assert image in str(eu.api.get(JOB.path("batch", tenant))["spec"])


def test_a_failed_job_that_was_cleaned_up_does_not_run_again(fleet, eu):
    tenant = fleet.synced(**ON_EU)
    batch = Applied(fleet, tenant, failing_job("batch"))
    batch.until_failed("JobFailed")

    eu.api.delete(JOB.path("batch", tenant))
    # The deployer has to wait for its RoleBinding, and must not forget the failure meanwhile.
    eu.api.delete(ROLE_BINDING.path("tenantry-workloads", tenant))
    fleet.settle()

    assert eu.api.find(JOB.path("batch", tenant)) is None
    batch.until_failed("JobFailed")


def test_a_spread_over_more_clusters_than_the_tenant_has_is_blamed_on_the_spread(fleet):
    tenant = fleet.synced(quota={"hard": {"pods": 60}}, **ON_EU)
    web = Applied(fleet, tenant, app(2), placement={"spread": {"minClusters": 2}})
    assert "budget" not in web.until("Pending", "spread.minClusters needs 2 clusters")
    assert web.status["obstacle"] == {"reason": "SpreadUnsatisfiable", "subject": "minClusters"}


def test_a_stateful_set_is_divided_and_its_claims_outlive_it(fleet, eu):
    claim = {
        "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    }
    manifest = app(2) | {"kind": "StatefulSet"}
    manifest["spec"]["volumeClaimTemplates"] = [claim]
    database = Applied(
        fleet, fleet.synced(quota={"hard": {"requests.storage": "2Gi"}}), manifest, placement=EVENLY
    )
    database.until_running_on(eu=1, us=1)

    refusal = one_line_error(
        tenantry(
            "workload",
            "move",
            database.name,
            "--from=eu",
            "--to=ap",
            "--kubeconfig",
            fleet.hub.kubeconfig,
        )
    )
    assert "the budget lacks requests.storage=1Gi for the copy" in refusal
    fleet.edit(database.tenant, quota={"hard": {"requests.storage": "3Gi"}})
    assert "data-web-0" in fleet.hub.run("workload", "move", database.name, "--from=eu", "--to=ap")
    assert (
        pod_count(eu, database.tenant),
        bool(fleet.members["ap"].api.find(CLAIM.path("data-web-0", database.tenant))),
    ) == (0, True)
    fleet.hub.run("workload", "move", database.name, "--abort")
    database.until("Running")
    database.until_running_on(eu=1, us=1)

    fleet.hub.api.delete(database.path)
    wait_for("its end", lambda: not fleet.hub.api.find(database.path))
    assert eu.api.find(CLAIM.path("data-web-0", database.tenant))


def test_decide_only_reserves_and_publishes_and_applies_nothing(fleet, eu):
    tenant = fleet.synced(quota={"hard": {"pods": 6}})
    web = Applied(fleet, tenant, app(5), mode="DecideOnly", placement=ON_EU)
    web.until("Decided")
    assert (web.placed, web.deployed()) == ({"eu": 5}, {})
    Applied(fleet, tenant, app(2, name="other")).until("Pending", "pods")

    eu.api.create(DEPLOYMENT.path("", tenant), app(5))

    web.until_running_on(eu=5)
    wait_for(
        "the reservation to end",
        lambda: "reserved" not in str(fleet.hub.api.get(QuotaLedger.kind.path(tenant))),
    )


def test_a_secret_reaches_the_member_and_shows_nowhere_on_the_hub(fleet, eu):
    tenant = fleet.synced(**ON_EU)
    kubectl, values = Kubectl(fleet.hub.kubeconfig), ["first-s3cret-value", "second-s3cret-value"]

    def in_member():
        found = eu.api.find(SECRET.path("login", tenant))
        return found and base64.b64decode(found["data"]["password"]).decode()

    for value in values:
        document = samples.workload(
            "login", tenant, SECRET.new({"name": "login"}, stringData={"password": value})
        )
        for _ in range(2):
            kubectl("apply", "-f-", stdin=document)
        wait_for("the secret", lambda it=value: in_member() == it)
    kubectl(
        "apply",
        "-f-",
        stdin=document | {"spec": fleet.hub.api.get(Workload.kind.path("login", tenant))["spec"]},
    )
    assert fleet.hub.api.get(Workload.kind.path("login", tenant))["metadata"]["generation"] == 2
    fleet.hub.run("rollout", "undo", "workload/login", "-n", tenant)
    wait_for("the undo", lambda: in_member() == values[0])

    kinds = "workloads,workloadplans,workloadreports,namespacedrevisions,events,auditrecords"
    shown = kubectl("-n", tenant, "get", kinds, "-ojson") + fleet.hub.log.read_text()
    stored = b"".join(
        it.read_bytes() for it in (fleet.hub.directory / "etcd").rglob("*") if it.is_file()
    )
    assert b"hidden:" in stored
    for text in (*values, *(base64.b64encode(it.encode()).decode() for it in values)):
        assert text not in shown
        assert text.encode() not in stored


def test_it_has_no_right_that_an_editor_lacks_and_takes_over_nothing(fleet, eu):
    tenant = fleet.synced(members=[person("ed")], **ON_EU)
    editor = signed_in(fleet.hub, "ed")
    eu.api.create(CONFIG_MAP.path("", tenant), CONFIG_MAP.new({"name": "theirs"}, data={"a": "1"}))
    good = Applied(fleet, tenant, app(1), api=editor)
    good.until("Running")
    deployer = f"system:tenantry:workloads:{tenant}"
    assert (can(eu, deployer, tenant), can(eu, deployer, "default")) == (True, False)

    exposed = samples.service("exposed")
    exposed["spec"]["type"] = "NodePort"
    Applied(fleet, tenant, exposed, api=editor).until_failed(
        "PolicyDenied", "NodePort are not allowed"
    )
    Applied(fleet, tenant, app(1, name="root", hostPID=True), api=editor).until_failed(
        "PodSecurityViolation", "hostPID"
    )
    Applied(fleet, tenant, CONFIG_MAP.new({"name": "theirs"}), api=editor).until_failed(
        "NotOwned", "theirs exists"
    )
    with pytest.raises(StatusError, match=f'already belongs to Workload "{good.name}"'):
        Applied(fleet, tenant, app(1), api=editor)
    with fleet.cluster_with("eu", "platform", {"roles": {"editor": "view"}}):
        wait_for("the lesser role", lambda: not can(eu, deployer, tenant))
        good.apply(app(2))
        good.until_failed("RBACDenied", "cannot patch")


def test_deleting_the_tenant_leaves_what_runs(fleet):
    web = Applied(fleet, fleet.synced(**ON_EU), app(1))
    web.until("Running")
    fleet.delete(web.tenant)
    fleet.await_gone(web.tenant)
    wait_for("the workload to go", lambda: not fleet.hub.api.find(web.path))
    assert web.deployed() == {"eu": 1}


def changed(manifest, **metadata):
    return manifest | {"metadata": manifest["metadata"] | metadata}


@pytest.mark.parametrize(
    ("manifests", "spec", "told"),
    [
        (
            [ROLE_BINDING.new({"name": "x"})],
            {},
            r'manifests\[0\].kind: "RoleBinding" is not allowed',
        ),
        ([changed(app(1), namespace="kube-system")], {}, "must be the target namespace"),
        ([app(1)], {"targetNamespace": "kube-system"}, "is not one of the tenant's namespaces"),
        ([changed(app(1), labels={"tenant-id": "x"})], {}, r"labels\[tenant-id\]: is reserved"),
        ([changed(app(1), ownerReferences=[])], {}, "metadata.ownerReferences: is not allowed"),
        (
            [app(1, "2 cores")],
            {},
            r'containers\[0\].resources.requests.cpu: "2 cores" is not a quantity',
        ),
        ([SECRET.new({"name": "s"}, stringdata={"a": "b"})], {}, "stringdata: is not allowed"),
        ([app(-1)], {}, r"spec.replicas: must be greater"),
        ([app(1), app(1, name="two")], {}, "give each a Workload of its own"),
        ([app(1)], {"placement": {"spread": {"minClusters": 2}}}, "1 replicas cannot lie on 2"),
        ([SECRET.new({"name": "s"}, data={"a": "not base64!"})], {}, "is not base64"),
        (
            [app(1)],
            {"patches": [{"clusters": {}, "target": "Deployment/web", "merge": {"kind": "Role"}}]},
            "may not change kind",
        ),
    ],
)
def test_a_bad_workload_is_refused_by_field(hub, manifests, spec, told):
    tenant = unique()
    hub.api.create(Tenant.kind.path(), {"metadata": {"name": tenant}})
    with pytest.raises(StatusError, match=told):
        hub.api.create(
            Workload.kind.path(namespace=tenant), samples.workload("w", tenant, *manifests, **spec)
        )
