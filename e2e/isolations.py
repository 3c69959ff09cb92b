"""What the tests of runtime governance share."""

from e2e.harness import unique
from federation.errors import TenantryError
from federation.kinds.audit import AuditRecord
from federation.model.paths import lookup
from governance.kinds.policy import GovernancePolicy
from governance.kinds.task import IsolationTask
from governance.kinds.violation import Violation
from sync.kube.objects import POD
from testbed.samples import governance_policy
from testbed.waiting import wait_for

THROTTLE = {"type": "ThrottleCPU", "cpu": "50m"}
PAUSE, CUT, DESTROY = ({"type": it} for it in ("Pause", "IsolateNetwork", "Destroy"))


class Governed:
    """A tenant on the member eu, and what is done about it."""

    def __init__(self, fleet, **spec):
        self.fleet, self.eu = fleet, fleet.members["eu"]
        self.name = fleet.synced(clusters={"names": ["eu"]}, **spec)

    @property
    def api(self):
        return self.fleet.hub.api

    def policy(self, *actions, **spec):
        """Returns its name, which is also that of its SLO."""
        document = governance_policy(unique("slo"), *actions, **spec)
        return self.api.create(GovernancePolicy.kind.path(), document)["metadata"]["name"]

    def breach(self, slo, severity="Critical", api=None, **target):
        """Returns the path of the Violation."""
        target = {"cluster": "eu", "namespace": self.name} | target
        spec = {"slo": slo, "severity": severity, "target": target}
        document = {"metadata": {"generateName": "it-"}, "spec": spec}
        made = (api or self.api).create(Violation.kind.path("", self.name), document)
        return Violation.kind.path(made["metadata"]["name"], self.name)

    def task_of(self, violation):
        name = wait_for("a task", lambda: lookup(self.api.get(violation), ("status", "task")))
        return IsolationTask.kind.path(name, self.name)

    def isolated(self, slo, **target):
        self.until(task := self.task_of(self.breach(slo, **target)), "Active", reason="InForce")
        return task

    def until(self, task, phase, saying="", *, reason=None):
        status = {}

        def check():
            status.update(self.api.get(task)["status"])
            has_reason = reason in (None, status["reason"])
            return status["phase"] == phase and has_reason and saying in status["message"]

        try:
            wait_for(f"{task} to be {phase}", check, seconds=30)
        except TenantryError as error:
            raise AssertionError(f"{error}; it is {status}") from None
        return status

    def release(self, task):
        self.api.merge(task, {"spec": {"released": True}})
        self.until(task, "Released")

    def tasks(self):
        return self.api.get(IsolationTask.kind.path("", self.name))["items"]

    def steps(self, task):
        query = f"?fieldSelector=spec.object.name={task.rpartition('/')[2]}"
        records = (it["spec"] for it in self.api.get(AuditRecord.kind.path() + query)["items"])
        return [each for each in records if each["actor"] == "system:tenantry"]

    def ready_pods(self, count):
        def found():
            pods = self.eu.api.get(POD.path("", self.name))["items"]
            ready = [
                it for it in pods if _is_ready(it) and "deletionTimestamp" not in it["metadata"]
            ]
            return len(ready) == count and {it["metadata"]["name"]: it for it in ready}

        return wait_for(f"{count} ready pods", found)


def _is_ready(pod):
    return any(
        (it["type"], it["status"]) == ("Ready", "True")
        for it in pod["status"].get("conditions", ())
    )
