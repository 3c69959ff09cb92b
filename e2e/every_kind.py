"""Filling a hub with objects of every kind, through its API and its own controllers.

This runs against the last release too, so it waits only on fields which that release has.
"""

from e2e.harness import person, signed_in
from e2e.isolations import PAUSE, Governed
from e2e.policies import Policies, create, pod
from e2e.workloads import APPLY, Applied, app, failing_job
from governance.kinds.policy import SETTINGS
from sync.kube.objects import CLAIM, JOB, SECRET
from testbed import samples
from testbed.waiting import wait_for

OURS = "/apis/tenantry.io/v1alpha1"
MEMBERS = [person("olga", "owner"), person("ada")]


def fill(fleet):
    """The fleet has the members eu and us. Returns a tenant's name, and a session of its owner."""
    api = fleet.hub.api

    def apply(collection, name, **fields):
        path, document = f"{collection}/{name}", {"metadata": {"name": name}, **fields}
        api.request("PATCH", f"{path}?fieldManager=test", document, APPLY)
        return path

    apply(f"{OURS}/tenantclasses", "standard", spec={"members": [person("sre", "viewer")]})
    name = fleet.synced(
        "team",
        members=MEMBERS,
        quota={"hard": {"pods": 30, "requests.cpu": 6}},
        selfService={"maxNamespaces": 2},
        **{"class": "standard"},
    )
    olga = signed_in(fleet.hub, "olga")
    olga.create(f"{OURS}/namespaces/{name}/tenantnamespaces", {"metadata": {"name": "team-ci"}})
    apply(
        "/api/v1/namespaces/default/secrets",
        "release",
        type="helm.sh/release.v1",
        data={"a": "Yg=="},
    )

    _add_workloads(fleet, name)
    apply(f"{OURS}/namespaces/{name}/workloadmoves", "db", spec={"from": "eu", "to": "us"})
    move = f"{OURS}/namespaces/{name}/workloadmoves/db"
    wait_for("the move", lambda: api.get(move)["status"]["phase"] == "AwaitingCopy")

    policies = Policies(fleet)
    create(fleet.members["eu"], name, pod("breaks-the-rule", {"rule": "broken"}))
    rule = "object.metadata.name != 'breaks-the-rule'"
    policies.audited(policies.in_force(samples.policy("no-breakers", rule)), 1)
    policies.apply(samples.template("Anything", cel="true"))
    policies.in_force(samples.constraint("Anything", "anything", {}))
    apply("/apis/config.gatekeeper.sh/v1alpha1/namespaces/gatekeeper-system/configs", "config")
    apply("/apis/syncset.gatekeeper.sh/v1alpha1/syncsets", "none", spec={"gvks": []})
    apply(f"{OURS}/policypreviews", "preview", spec={"cluster": "eu", "orders": {}})

    governed = Governed(fleet)
    create(governed.eu, governed.name, pod("busy"))
    governed.ready_pods(1)
    apply(f"{OURS}/governancesettings", SETTINGS, spec={"maxPerMinute": 30})
    slo = governed.policy(PAUSE, dryRun=True)
    task = governed.task_of(governed.breach(slo, pod="busy"))
    wait_for("the dry run", lambda: api.get(task)["status"]["phase"] == "Simulated")

    check = apply(f"{OURS}/namespaces/{governed.name}/verifications", "it", spec={"cluster": "eu"})
    wait_for("the verification", lambda: api.get(check)["status"].get("done"))
    fleet.await_tenant(name, "Synced")
    return name, olga


def _add_workloads(fleet, tenant):
    secret = SECRET.new({"name": "login"}, stringData={"password": "s3cret"})
    Applied(fleet, tenant, app(4), samples.service("web"), secret, name="web").until("Running")

    template = {"spec": samples.pod_spec({}) | {"restartPolicy": "Never"}}
    job = JOB.new({"name": "once"}, spec={"template": template})
    Applied(fleet, tenant, job, name="once").until("Finished")

    # One Job in each member fails, and is then cleaned up.
    for cluster, member in fleet.members.items():
        name, placement = f"failed-in-{cluster}", {"clusters": {"names": [cluster]}}
        failed = Applied(fleet, tenant, failing_job(name), name=name, placement=placement)
        failed.until("Failed", "the Job has failed")
        member.api.delete(JOB.path(name, tenant))

    storage = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    manifests = CLAIM.new({"name": "data"}, spec=storage), app(1, name="db", volumes=volumes)
    database = Applied(
        fleet, tenant, *manifests, name="db", placement={"clusters": {"names": ["eu"]}}
    )
    database.until_running_on(eu=1)
    database.apply(*manifests, placement={"clusters": {"names": ["eu", "us"]}})
