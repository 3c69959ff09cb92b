"""A team's own service accounts in a member, and what they can still do."""

from dataclasses import dataclass, replace

from e2e.harness import unique
from sync.kube.objects import NAMESPACE, ROLE, ROLE_BINDING, SECRET, SERVICE_ACCOUNT, labels_of
from tenants.labels import LEFT_BEHIND
from testbed.api import Api
from testbed.waiting import wait_for


@dataclass(frozen=True)
class Robot:
    """A service account, with a real token."""

    namespace: str
    name: str
    api: Api

    @property
    def subject(self):
        return {"kind": "ServiceAccount", "name": self.name, "namespace": self.namespace}

    def status_in(self, namespace):
        """How the member answers when it lists the Secrets of a namespace."""
        return self.api.send("GET", SECRET.path(namespace=namespace)).status

    def await_status(self, status, namespace=None):
        namespace = namespace or self.namespace
        wanted = f"{self.name} to get {status} in {namespace}"
        wait_for(wanted, lambda: self.status_in(namespace) == status)


def bind(member, namespace, *subjects, role="admin", kind="ClusterRole", name=None):
    """Returns the path of a new RoleBinding."""
    binding = ROLE_BINDING.new(
        {"name": name or unique("binding")},
        roleRef={"kind": kind, "name": role},
        subjects=list(subjects),
    )
    return ROLE_BINDING.path_of(member.api.create(ROLE_BINDING.path(namespace=namespace), binding))


def add_robot(member, namespace, *, own_role=False, **fields):
    """It is bound to the ClusterRole admin, or to a Role in the namespace that reads Secrets."""
    name = unique("robot")
    account = SERVICE_ACCOUNT.new({"name": name, **fields.pop("metadata", {})}, **fields)
    member.api.create(SERVICE_ACCOUNT.path(namespace=namespace), account)
    robot = robot_for(member, namespace, name)
    if own_role:
        role = ROLE.new({"name": name}, rules=[SECRET.rule("list")])
        member.api.create(ROLE.path(namespace=namespace), role)
        # A subject may leave out its namespace, which is then that of the binding.
        bind(member, namespace, {"kind": "ServiceAccount", "name": name}, role=name, kind="Role")
    else:
        bind(member, namespace, robot.subject)
    robot.await_status(200)
    return robot


def robot_for(member, namespace, name):
    """An account that exists, with a new token."""
    path = SERVICE_ACCOUNT.path(name, namespace)
    wait_for("the account", lambda: member.api.find(path))
    token = member.api.create(f"{path}/token", {"spec": {}})["status"]["token"]
    return Robot(namespace, name, replace(member.api, token=token))


def own_bindings(member, namespace):
    """The subjects of each RoleBinding by its UID, but for those of the tenant's roles."""
    return {
        each["metadata"]["uid"]: each.get("subjects")
        for each in member.api.get(ROLE_BINDING.path(namespace=namespace))["items"]
        if each["metadata"]["name"] not in ("tenantry-owner", "tenantry-editor", "tenantry-viewer")
    }


def is_left_behind(member, namespace):
    return LEFT_BEHIND in labels_of(member.api.get(NAMESPACE.path(namespace)))
