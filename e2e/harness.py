"""What the end-to-end tests drive: a hub, its members, and kubectl."""

import itertools
import signal
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta

import urllib3
import yaml
from prometheus_client.parser import text_string_to_metric_families

from federation.auth.tokens import new_token
from federation.errors import TenantryError
from federation.kinds.access_token import AccessToken
from federation.kinds.audit import AuditRecord
from federation.kinds.cluster import Cluster
from federation.model.paths import lookup
from federation.runtime.programs import fetch
from sync.kube.errors import StatusError
from sync.kube.objects import (
    CLUSTER_ROLE,
    DEPLOYMENT,
    NAMESPACE,
    POD,
    RESOURCE_QUOTA,
    ROLE_BINDING,
    SERVICE_ACCOUNT,
)
from sync.lifecycle.enrolment import ACCOUNT
from tenants.kinds.tenant import Tenant
from tenants.kinds.tenant_class import TenantClass
from tenants.labels import INTERIM_QUOTA
from tenants.plan.render import RESTRICTION_TYPES
from testbed.hub import TENANTRY, Hub
from testbed.samples import deployment
from testbed.waiting import wait_for

BOUNDARY_TYPES = (*RESTRICTION_TYPES, ROLE_BINDING)

_serial = itertools.count()


def unique(prefix="t"):
    return f"{prefix}{next(_serial)}"


def manifest(name, labels=None, **spec):
    metadata = {"name": name} | ({"labels": labels} if labels else {})
    return {
        "apiVersion": "tenantry.io/v1alpha1",
        "kind": "Tenant",
        "metadata": metadata,
        "spec": spec,
    }


def person(name, role="editor"):
    return {"kind": "User", "name": name, "role": role}


def logged_in(member, user):
    """The member as somebody who holds a client certificate in that name."""
    path = member.directory / f"{user}.pem"
    path.write_bytes(member.certify(user))
    return replace(member.api, token="", certificate=path)


def signed_in(hub, user, *groups, life=timedelta(hours=1)):
    token, document = new_token(user, list(groups), life)
    hub.api.create(AccessToken.kind.path(), document)
    return replace(hub.api, token=token)


def tenantry(*arguments, **options):
    command = [*TENANTRY, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=200, **options)


def run(program, *arguments, succeeds=True):
    done = subprocess.run([fetch(program), *map(str, arguments)], capture_output=True, text=True)
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done.stdout if succeeds else done.stderr


def one_line_error(done):
    assert done.returncode != 0, done.stdout
    [line] = done.stderr.splitlines()
    assert line.startswith("error: ")
    return line


class Kubectl:
    def __init__(self, kubeconfig):
        cache = kubeconfig.with_suffix(".cache")
        self.command = ["kubectl", f"--kubeconfig={kubeconfig}", f"--cache-dir={cache}"]

    def attempt(self, *arguments, stdin=None, **options):
        text = yaml.safe_dump(stdin) if isinstance(stdin, dict) else stdin
        command = [*self.command, *map(str, arguments)]
        return subprocess.run(
            command, input=text, capture_output=True, text=True, timeout=120, **options
        )

    def __call__(self, *arguments, **options):
        done = self.attempt(*arguments, **options)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    def refused(self, *arguments, **options):
        done = self.attempt(*arguments, **options)
        assert done.returncode != 0, done.stdout
        return done.stderr


def ready_condition(document):
    """The Ready condition for the current spec, or nothing if there is none yet."""
    conditions = lookup(document, ("status", "conditions")) or [{}]
    current = conditions[0].get("observedGeneration") == document["metadata"]["generation"]
    return conditions[0] if current else {}


def await_reason(api, path, reason, saying=""):
    """Wait for an object's Ready condition to give this reason, and return its message."""
    seen = {}

    def check():
        seen.clear()
        seen.update(ready_condition(api.get(path)))
        return seen.get("reason") == reason and saying in seen["message"]

    try:
        wait_for(f"{path} to be {reason}", check, seconds=90)
    except TenantryError as error:
        raise AssertionError(f"{error}; it is {seen}") from None
    return seen["message"]


def metric(hub, name, **labels):
    """Summed over a hub, or over a fleet's hub and agents."""
    pages = [getattr(hub, "hub", hub).api.send("GET", "/metrics")]
    pages += [
        urllib3.request("GET", f"http://{it.address}/metrics") for it in getattr(hub, "agents", ())
    ]
    families = (it for page in pages for it in text_string_to_metric_families(page.data.decode()))
    samples = (sample for family in families for sample in family.samples)
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def uids(member, namespace):
    """The UID of the namespace and of each boundary object in it."""
    found = {"Namespace": member.api.get(NAMESPACE.path(namespace))["metadata"]["uid"]}
    for type_ in BOUNDARY_TYPES:
        for item in member.api.get(type_.path(namespace=namespace))["items"]:
            found[f"{type_.kind}/{item['metadata']['name']}"] = item["metadata"]["uid"]
    found.pop(f"{RESOURCE_QUOTA.kind}/{INTERIM_QUOTA}", None)
    return found


def pod_security(member, namespace):
    labels = member.api.get(NAMESPACE.path(namespace))["metadata"]["labels"]
    return labels.get("pod-security.kubernetes.io/enforce")


def hard(member, namespace):
    quota = member.api.find(RESOURCE_QUOTA.path("tenantry", namespace))
    return lookup(quota, ("status", "hard"))


def can(member, user, namespace, verb="create", groups=()):
    attributes = {"namespace": namespace, "verb": verb, "resource": "pods"}
    review = {"spec": {"user": user, "groups": list(groups), "resourceAttributes": attributes}}
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    return member.api.create(path, review)["status"]["allowed"]


def create_pod(member, namespace, **container):
    wait_for("the account", lambda: member.api.find(SERVICE_ACCOUNT.path("default", namespace)))
    spec = {"containers": [{"name": "main", "image": "app", **container}]}
    return member.api.create(
        POD.path(namespace=namespace), POD.new({"name": unique("p")}, spec=spec)
    )


def pod_count(member, namespace):
    return len(member.api.get(POD.path(namespace=namespace))["items"])


def deploy(member, namespace, replicas, limits=None, **requests):
    """Returns the path of a new Deployment."""
    document = deployment(unique("app"), replicas, {"requests": requests, "limits": limits or {}})
    return DEPLOYMENT.path_of(member.api.create(DEPLOYMENT.path(namespace=namespace), document))


def admitted(attempt, *arguments):
    try:
        return attempt(*arguments)
    except StatusError:
        return None


@contextmanager
def stalled_controllers(member):
    member.controllers.send(signal.SIGSTOP)
    try:
        yield
    finally:
        member.controllers.send(signal.SIGCONT)


@contextmanager
def without_rights(member, type_, *verbs):
    path = CLUSTER_ROLE.path(ACCOUNT)
    rules = member.api.get(path)["rules"]
    reduced = [
        rule | {"verbs": sorted(set(rule["verbs"]) - set(verbs))}
        if {type_.plural, "*"} & set(rule["resources"])
        else rule
        for rule in rules
    ]
    member.api.merge(path, {"rules": reduced})
    review = {
        "resourceAttributes": {"verb": verbs[0], "resource": type_.plural, "group": type_.group}
    }
    review["user"] = f"system:serviceaccount:tenantry-system:{ACCOUNT}"
    reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    wait_for(
        "the refusal", lambda: not member.api.create(reviews, {"spec": review})["status"]["allowed"]
    )
    try:
        yield
    finally:
        member.api.merge(path, {"rules": rules})


@dataclass
class Fleet:
    """A hub and the members that have joined it, each behind a fault proxy."""

    hub: Hub
    members: dict
    proxies: dict
    tenants: list = field(default_factory=list)
    agents: list = field(default_factory=list)

    def apply(self, name=None, **spec):
        name = name or unique()
        self.tenants.append(name)
        path = f"{Tenant.kind.path(name)}?fieldManager=test"
        self.hub.api.request("PATCH", path, manifest(name, **spec), "application/apply-patch+yaml")
        return name

    def synced(self, name=None, **spec):
        name = self.apply(name, **spec)
        self.await_tenant(name, "Synced")
        return name

    def edit(self, name, **spec):
        self.hub.api.merge(Tenant.kind.path(name), {"spec": spec})

    def status(self, name):
        return self.hub.api.get(Tenant.kind.path(name))["status"]

    def await_tenant(self, name, reason, saying=""):
        return await_reason(self.hub.api, Tenant.kind.path(name), reason, saying)

    def cause(self, name, cluster):
        """The finer reason for which a tenant is not in sync on a cluster, and what it blames."""
        [state] = [state for state in self.status(name)["clusters"] if state["name"] == cluster]
        return state.get("cause"), state.get("subject")

    def await_cluster(self, name, reason, saying=""):
        return await_reason(self.hub.api, Cluster.kind.path(name), reason, saying)

    def delete(self, name):
        self.hub.api.delete(Tenant.kind.path(name))

    def await_gone(self, name):
        wait_for(f"{name} to go", lambda: not self.hub.api.find(Tenant.kind.path(name)), 120)

    def join(self, name, *flags):
        endpoint = f"--endpoint=https://127.0.0.1:{self.proxies[name].port}"
        self.hub.join(name, self.members[name].kubeconfig, {"name": name}, endpoint, *flags)

    def audited(self, name, action):
        query = f"?fieldSelector=spec.object.name={name},spec.action={action}"
        return [each["spec"] for each in self.hub.api.get(AuditRecord.kind.path() + query)["items"]]

    def settle(self):
        """Return once a change made now has gone all the way round, behind whatever was queued."""
        wait_for("empty queues", lambda: metric(self, "tenantry_queue_depth") == 0)
        self.synced(unique("marker"))

    def writes_to(self, namespace):
        """What the hub has sent to any member about a namespace."""
        sent = (each for member in self.members.values() for each in member.hub_writes())
        return [each for each in sent if each["objectRef"].get("namespace") == namespace]

    @contextmanager
    def cluster_with(self, name, field, value):
        """Set one field of a Cluster's spec for a while."""
        self.hub.api.merge(Cluster.kind.path(name), {"spec": {field: value}})
        try:
            yield
        finally:
            self.hub.api.merge(Cluster.kind.path(name), {"spec": {field: None}})

    @contextmanager
    def tenant_class(self, **spec):
        name = unique("class")
        self.hub.api.create(TenantClass.kind.path(), {"metadata": {"name": name}, "spec": spec})
        try:
            yield name
        finally:
            self.clean_up()
            if self.hub.api.find(TenantClass.kind.path(name)):
                self.hub.api.delete(TenantClass.kind.path(name))
            wait_for("the class to go", lambda: not self.hub.api.find(TenantClass.kind.path(name)))

    @contextmanager
    def fault(self, name, mode):
        self.proxies[name].switch(mode)
        try:
            yield
        finally:
            self.proxies[name].switch("pass")
            if self.hub.api.find(Cluster.kind.path(name)):
                self.await_cluster(name, "Healthy")

    def clean_up(self):
        names = [name for name in set(self.tenants) if self.hub.api.find(Tenant.kind.path(name))]
        for name in names:
            admitted(self.delete, name)  # One that the test has deleted may just have gone.
        for name in names:
            self.await_gone(name)
        self.tenants.clear()
