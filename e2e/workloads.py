"""What the tests of workloads share."""

from e2e.harness import await_reason, unique
from federation.errors import TenantryError
from sync.kube.objects import DEPLOYMENT, JOB
from testbed import samples
from testbed.waiting import wait_for
from workloads.kinds.workload import Workload

APPLY = "application/apply-patch+yaml"


def app(replicas, cpu="100m", name="web", **pod):
    manifest = samples.deployment(name, replicas, {"requests": {"cpu": cpu}})
    manifest["spec"]["template"]["spec"] |= pod
    return manifest


def failing_job(name):
    """Its pod never starts, so it fails at its deadline."""
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "app:broken"}]}
    return JOB.new({"name": name}, spec={"activeDeadlineSeconds": 1, "template": {"spec": pod}})


class Applied:
    """A Workload on the hub."""

    def __init__(self, fleet, tenant, *manifests, name=None, api=None, **spec):
        self.fleet, self.tenant, self.name = fleet, tenant, name or unique("w")
        self.api, self.spec = api or fleet.hub.api, spec
        self.path = Workload.kind.path(self.name, tenant)
        self.apply(*manifests)

    def apply(self, *manifests, **spec):
        self.spec |= spec
        document = samples.workload(self.name, self.tenant, *manifests, **self.spec)
        self.api.request("PATCH", f"{self.path}?fieldManager=test", document, APPLY)

    @property
    def status(self):
        return self.api.get(self.path)["status"]

    @property
    def placed(self):
        return {each["cluster"]: each["replicas"] for each in self.status["placements"]}

    def until(self, reason, saying=""):
        return await_reason(self.api, self.path, reason, saying)

    def until_failed(self, reason, saying=""):
        """Wait until it has failed on a cluster for this reason."""
        wait_for(
            reason, lambda: reason in [it.get("reason") for it in self.status.get("placements", ())]
        )
        return self.until("Failed", saying)

    def until_running_on(self, **counts):
        def is_there():
            status = self.status
            return status["readyReplicas"] == sum(counts.values()) and self.placed == counts

        try:
            wait_for(f"{counts}", is_there, seconds=90)
        except TenantryError as error:
            raise AssertionError(f"{error}; it is {self.status}") from None

    def deployed(self, name="web"):
        """The replicas of its Deployment in each member, as they are there."""
        path = DEPLOYMENT.path(name, self.tenant)
        found = {cluster: member.api.find(path) for cluster, member in self.fleet.members.items()}
        return {cluster: each["spec"]["replicas"] for cluster, each in found.items() if each}
