"""What the tests of admission policy share."""

import orjson

from admission.kinds.constraint import constraint_kind
from admission.kinds.policy import AdmissionPolicy
from admission.kinds.template import ConstraintTemplate
from e2e.harness import await_reason
from e2e.workloads import APPLY
from sync.kube.objects import ADMISSION_POLICY, POD, SERVICE_ACCOUNT, WEBHOOK
from testbed.samples import pod_spec
from testbed.waiting import wait_for

KINDS = {each.kind.name: each.kind for each in (AdmissionPolicy, ConstraintTemplate)}


class Policies:
    """Those of one test. None is left, on the hub or in a member, when it ends."""

    def __init__(self, fleet):
        self.fleet, self.api, self.paths = fleet, fleet.hub.api, {}

    def apply(self, document):
        kind = KINDS.get(document["kind"]) or constraint_kind(document["kind"]).kind
        path = kind.path(document["metadata"]["name"])
        self.api.request("PATCH", f"{path}?fieldManager=test&force=true", document, APPLY)
        self.paths[path] = None
        return path

    def in_force(self, document):
        self.until(path := self.apply(document), "InForce")
        return path

    def until(self, path, reason, saying=""):
        return await_reason(self.api, path, reason, saying)

    def status(self, path):
        return self.api.get(path)["status"]

    def audited(self, path, total):
        def is_done():
            status = self.status(path)
            is_whole = all("violations" in each for each in status.get("clusters", ()))
            return is_whole and status.get("totalViolations") == total and status

        return wait_for(f"{total} violations", is_done, seconds=90)

    def clean_up(self):
        for path in reversed(self.paths):
            if self.api.find(path):
                self.api.delete(path)
        for member in self.fleet.members.values():
            wait_for("the policies to go", lambda it=member: not ours_in(it))


def ours_in(member):
    listed = (
        member.api.get(f"{it.path()}?labelSelector=tenantry.io/policy")
        for it in (ADMISSION_POLICY, WEBHOOK)
    )
    return {it["metadata"]["name"]: it for each in listed for it in each.get("items") or ()}


def pod(name="it", labels=None, **spec):
    return POD.new({"name": name, "labels": labels or {}}, spec=pod_spec({}) | spec)


def create(member, namespace, document):
    wait_for("the account", lambda: member.api.find(SERVICE_ACCOUNT.path("default", namespace)))
    return POD.path_of(member.api.create(POD.path("", namespace), document))


def tried(member, namespace, document=None, type_=POD):
    """What a dry run is told: its refusal or its warnings, or nothing."""
    if namespace:
        wait_for("the account", lambda: member.api.find(SERVICE_ACCOUNT.path("default", namespace)))
    path, body = f"{type_.path('', namespace)}?dryRun=All", orjson.dumps(document or pod())
    answer = member.api.send("POST", path, body, Content_Type="application/json")
    if answer.status != 201:
        return f"refused: {answer.json()['message']}"
    return "".join(f"warned: {each}" for each in answer.headers.getlist("Warning"))
