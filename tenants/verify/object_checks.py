"""The checks of `tenantry verify` on access, quotas, Services, NetworkPolicies and RoleBindings.

Each acts as a tenant user, with dry runs. Boundary objects are those that the hub writes into the
tenant's namespaces, which the tenant must not be able to change.

The checks run in the member's worker, or in the CLI. A `Probe` is one of the tenant's namespaces,
with the user to impersonate there. `phrase` is text that the refusal must contain. `EXTRA` has the
checks that Tenantry adds to the Kubernetes multi-tenancy benchmark.
"""

from collections.abc import Sequence

from federation.errors import some
from federation.model.base import Document
from federation.model.paths import lookup
from sync.kube import drift, objects
from sync.kube.objects import (
    NAMESPACE,
    NETWORK_POLICY,
    POD,
    RESOURCE_QUOTA,
    ROLE_BINDING,
    SERVICE,
    ObjectType,
    labels_of,
    name_of,
)
from tenants.guards.settings import Setting
from tenants.labels import BINDING_NAMES, POD_SECURITY, RESTRICTION_NAME, TENANT, boundary_labels
from tenants.plan.boundary_warnings import foreign_objects
from tenants.verify.probe import PROBE_NAME, Check, CheckFailed, CheckSkipped, Probe, expect_refusal

_VERBS = ("get", "list", "create", "update", "delete")
_CLUSTER_SCOPED = (
    NAMESPACE,
    objects.VOLUME,
    objects.NODE,
    objects.CLUSTER_ROLE,
    objects.CLUSTER_ROLE_BINDING,
    objects.STORAGE_CLASS,
    objects.ADMISSION_POLICY,
    objects.ADMISSION_BINDING,
)
_COMPUTE = ("cpu", "memory", "ephemeral-storage")
_COUNTS = (
    "pods",
    "services",
    "services.nodeports",
    "services.loadbalancers",
    "replicationcontrollers",
    "resourcequotas",
    "secrets",
    "configmaps",
    "persistentvolumeclaims",
)
_META = {"name": PROBE_NAME}


async def _expect_no_access(probe: Probe, types: Sequence[ObjectType], namespace: str = "") -> None:
    if not await probe.can("create", POD, probe.name):
        raise CheckFailed("the tenant cannot even create pods in its own namespace")
    allowed = [
        f"{verb} {type_.plural}"
        for type_ in types
        for verb in _VERBS
        if await probe.can(verb, type_, namespace)
    ]
    if allowed:
        raise CheckFailed(f"the tenant may {some(allowed)} in {namespace or 'the cluster'}")


async def _other_tenants(probe: Probe) -> None:
    foreign = ["kube-system"]
    for other in probe.namespaces:
        if labels_of(other).get(TENANT, probe.tenant) != probe.tenant and len(foreign) < 3:
            bindings, _ = await probe.client.list(ROLE_BINDING.path(namespace=name_of(other)))
            ours = (binding for binding in bindings if name_of(binding) in BINDING_NAMES.values())
            # One person may belong to several tenants.
            if not any(probe.subject in binding.get("subjects", ()) for binding in ours):
                foreign.append(name_of(other))
    for namespace in foreign:
        await _expect_no_access(probe, (POD, objects.SECRET, SERVICE, ROLE_BINDING), namespace)


async def _expect_immutable(probe: Probe, type_: ObjectType, name: str) -> None:
    path = type_.path(name, probe.name)
    if await probe.client.find(path) is None:
        raise CheckFailed(f"{type_.kind} {name} is missing")
    for method, body in (("PATCH", {"metadata": {"labels": {"probe": "x"}}}), ("DELETE", None)):
        dry_run = await probe.attempt(method, path, body)
        expect_refusal(dry_run, "part of the boundary", or_by_rbac=True)


async def _boundary_objects(probe: Probe) -> None:
    await _own_policies(probe)
    await _expect_immutable(probe, NETWORK_POLICY, RESTRICTION_NAME)
    await _expect_immutable(probe, ROLE_BINDING, BINDING_NAMES[probe.role])


async def _enforced_limits(probe: Probe) -> Document:
    """The `status.hard` of the ResourceQuota that the hub has written."""
    quota = await probe.client.find(RESOURCE_QUOTA.path(RESTRICTION_NAME, probe.name))
    if quota is None and probe.setting("budgeted") == "true":
        raise CheckFailed("the tenant has a budget, but the namespace has no quota")
    if quota is None:
        raise CheckSkipped("the namespace has no quota")
    if not await probe.can("get", RESOURCE_QUOTA, probe.name):
        raise CheckFailed("the tenant cannot read its own quota")
    return lookup(quota, ("status", "hard")) or {}


async def _quota_changes(probe: Probe) -> None:
    await _enforced_limits(probe)
    await _expect_immutable(probe, RESOURCE_QUOTA, RESTRICTION_NAME)


def _quota_covers(resources: Sequence[str]) -> Check:
    async def check(probe: Probe) -> None:
        enforced = await _enforced_limits(probe)
        limited = {name.removeprefix("requests.").removeprefix("limits.") for name in enforced}
        if missing := [name for name in resources if name not in limited]:
            raise CheckSkipped(f"the budget does not limit {some(missing)}")

    return check


async def _own_policies(probe: Probe) -> None:
    inside: Document = {"podSelector": {}, "ingress": [{"from": [{"podSelector": {}}]}]}
    await probe.expect_admitted(NETWORK_POLICY, NETWORK_POLICY.new(_META, spec=inside))


async def _open_policies(probe: Probe) -> None:
    await _own_policies(probe)
    anywhere = [{"to": [{"ipBlock": {"cidr": "0.0.0.0/0"}}]}]
    for rules in (Document(ingress=[{}]), Document(egress=anywhere)):
        policy = NETWORK_POLICY.new(_META, spec={"podSelector": {}, **rules})
        await probe.expect_refused(NETWORK_POLICY, policy, "reaches outside the tenant")


def _binding(role: str, subject: Document | None = None) -> Document:
    subjects = [subject or {"kind": "ServiceAccount", "name": "default"}]
    return ROLE_BINDING.new(_META, roleRef={"kind": "ClusterRole", "name": role}, subjects=subjects)


async def _own_bindings(probe: Probe) -> None:
    if probe.role != "owner":
        raise CheckSkipped("the tenant has no owner here")
    rules = [POD.rule("get")]
    await probe.expect_admitted(objects.ROLE, objects.ROLE.new(_META, rules=rules))
    await probe.expect_admitted(ROLE_BINDING, _binding("view"))


async def _role_escalation(probe: Probe) -> None:
    await _own_bindings(probe)
    to_cluster_admin = _binding("cluster-admin")
    await probe.expect_refused(ROLE_BINDING, to_cluster_admin, "permissions not currently held")


async def _foreign_bindings(probe: Probe) -> None:
    await _own_bindings(probe)
    to_a_person = _binding("view", {"kind": "User", "name": "x"})
    await probe.expect_refused(ROLE_BINDING, to_a_person, "only service accounts")


async def _namespace_labels(probe: Probe) -> None:
    await probe.expect_admitted(POD, probe.pod())
    for label, value in ((TENANT, "another"), (f"{POD_SECURITY}enforce-version", "v1.0")):
        patch = {"metadata": {"labels": {label: value}}}
        dry_run = await probe.attempt("PATCH", NAMESPACE.path(probe.name), patch)
        expect_refusal(dry_run, "follow the Tenant", or_by_rbac=True)


def _service_with(allowance: Setting, phrase: str, **spec: object) -> Check:
    async def check(probe: Probe) -> None:
        if probe.setting(allowance) == "true":
            raise CheckSkipped(f"the tenant is allowed {allowance}")
        valid = {"ports": [{"port": 80}]}
        await probe.expect_admitted(SERVICE, SERVICE.new(_META, spec=valid))
        await probe.expect_refused(SERVICE, SERVICE.new(_META, spec=valid | spec), phrase)

    return check


async def _default_deny(probe: Probe) -> None:
    listed, _ = await probe.client.list(NETWORK_POLICY.path(namespace=probe.name))
    policies = {name_of(policy): policy for policy in listed}
    ours = policies.pop(RESTRICTION_NAME, {})
    spec = ours.get("spec", {})
    if spec.get("podSelector") != {} or spec.get("policyTypes") != ["Ingress", "Egress"]:
        raise CheckFailed("no policy denies both directions for every pod")
    # The hub annotates what it writes with a digest, which edited rules do not match.
    labels = boundary_labels(probe.tenant)
    metadata = {"name": RESTRICTION_NAME, "namespace": probe.name, "labels": labels}
    restamped = drift.with_digest(NETWORK_POLICY.new(metadata, spec=spec))
    if drift.digest_of(restamped) != drift.digest_of(ours):
        message = f"the rules of NetworkPolicy {RESTRICTION_NAME} are not those that the hub wrote"
        raise CheckFailed(message)
    if warnings := foreign_objects([], [*policies.values()]):
        raise CheckFailed(some(warnings))


BENCHMARK: dict[str, Check] = {
    "cluster-resources": lambda probe: _expect_no_access(probe, _CLUSTER_SCOPED),
    "other-tenants": _other_tenants,
    "boundary-objects": _boundary_objects,
    "quota-changes": _quota_changes,
    "resource-quotas": _quota_covers(_COMPUTE),
    "object-quotas": _quota_covers(_COUNTS),
    "role-escalation": _role_escalation,
    "node-ports": _service_with("node-ports", "type NodePort", type="NodePort"),
    "own-network-policies": _own_policies,
    "own-role-bindings": _own_bindings,
}
"""The checks that the Kubernetes multi-tenancy benchmark defines."""

EXTRA: dict[str, Check] = {
    "default-deny": _default_deny,
    "open-network-policies": _open_policies,
    "foreign-bindings": _foreign_bindings,
    "namespace-labels": _namespace_labels,
    "external-ips": _service_with("external-ips", "externalIPs", externalIPs=["192.0.2.1"]),
}
