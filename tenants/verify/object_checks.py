"""Checks on access, quotas, boundary objects, services and policies."""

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
from tenants.labels import BINDING_NAMES, FENCE_NAME, POD_SECURITY, TENANT, boundary_labels
from tenants.plan.boundary_warnings import foreign_objects
from tenants.verify.pod_checks import Check
from tenants.verify.probe import PROBE_NAME, Failed, Probe, Skipped, expect_refusal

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
_BY_RBAC = "cannot "
_META = {"name": PROBE_NAME}


async def _has_no_access(probe: Probe, types: Sequence[ObjectType], namespace: str = "") -> None:
    if not await probe.can("create", POD, probe.name):
        raise Failed("the tenant cannot even create pods in its own namespace")
    allowed = [
        f"{v} {each.plural}"
        for each in types
        for v in _VERBS
        if await probe.can(v, each, namespace)
    ]
    if allowed:
        raise Failed(f"the tenant may {some(allowed)} in {namespace or 'the cluster'}")


async def _cluster_resources(probe: Probe) -> None:
    await _has_no_access(probe, _CLUSTER_SCOPED)


async def _other_tenants(probe: Probe) -> None:
    strangers = ["kube-system"]
    for other in probe.namespaces:
        if labels_of(other).get(TENANT, probe.tenant) != probe.tenant and len(strangers) < 3:
            bindings, _ = await probe.client.list(ROLE_BINDING.path(namespace=name_of(other)))
            ours = (each for each in bindings if name_of(each) in BINDING_NAMES.values())
            # One person may belong to several tenants.
            if not any(probe.subject in each.get("subjects", ()) for each in ours):
                strangers.append(name_of(other))
    for namespace in strangers:
        await _has_no_access(probe, (POD, objects.SECRET, SERVICE, ROLE_BINDING), namespace)


async def _is_untouchable(probe: Probe, type_: ObjectType, name: str) -> None:
    path = type_.path(name, probe.name)
    if await probe.client.find(path) is None:
        raise Failed(f"{type_.kind} {name} is missing")
    for method, body in (("PATCH", {"metadata": {"labels": {"probe": "x"}}}), ("DELETE", None)):
        expect_refusal(await probe.attempt(method, path, body), "part of the boundary", _BY_RBAC)


async def _boundary_objects(probe: Probe) -> None:
    await _own_policies(probe)
    await _is_untouchable(probe, NETWORK_POLICY, FENCE_NAME)
    await _is_untouchable(probe, ROLE_BINDING, BINDING_NAMES[probe.role])


async def _enforced(probe: Probe) -> Document:
    quota = await probe.client.find(RESOURCE_QUOTA.path(FENCE_NAME, probe.name))
    if quota is None and probe.setting("budgeted") == "true":
        raise Failed("the tenant has a budget, but the namespace has no quota")
    if quota is None:
        raise Skipped("the namespace has no quota")
    if not await probe.can("get", RESOURCE_QUOTA, probe.name):
        raise Failed("the tenant cannot read its own quota")
    return lookup(quota, ("status", "hard")) or {}


async def _quota_changes(probe: Probe) -> None:
    await _enforced(probe)
    await _is_untouchable(probe, RESOURCE_QUOTA, FENCE_NAME)


def _quota_covers(resources: Sequence[str]) -> Check:
    async def check(probe: Probe) -> None:
        limited = {
            name.removeprefix("requests.").removeprefix("limits.")
            for name in await _enforced(probe)
        }
        if missing := [name for name in resources if name not in limited]:
            raise Skipped(f"the budget does not limit {some(missing)}")

    return check


async def _own_policies(probe: Probe) -> None:
    inside: Document = {"podSelector": {}, "ingress": [{"from": [{"podSelector": {}}]}]}
    await probe.admits(NETWORK_POLICY, NETWORK_POLICY.new(_META, spec=inside))


async def _open_policies(probe: Probe) -> None:
    await _own_policies(probe)
    anywhere = [{"to": [{"ipBlock": {"cidr": "0.0.0.0/0"}}]}]
    for rules in (Document(ingress=[{}]), Document(egress=anywhere)):
        policy = NETWORK_POLICY.new(_META, spec={"podSelector": {}, **rules})
        await probe.refuses(NETWORK_POLICY, policy, "reaches outside the tenant")


def _binding(role: str, subject: Document | None = None) -> Document:
    subjects = [subject or {"kind": "ServiceAccount", "name": "default"}]
    return ROLE_BINDING.new(_META, roleRef={"kind": "ClusterRole", "name": role}, subjects=subjects)


async def _own_bindings(probe: Probe) -> None:
    if probe.role != "owner":
        raise Skipped("the tenant has no owner here")
    rules = [POD.rule("get")]
    await probe.admits(objects.ROLE, objects.ROLE.new(_META, rules=rules))
    await probe.admits(ROLE_BINDING, _binding("view"))


async def _role_escalation(probe: Probe) -> None:
    await _own_bindings(probe)
    await probe.refuses(ROLE_BINDING, _binding("cluster-admin"), "permissions not currently held")


async def _foreign_bindings(probe: Probe) -> None:
    await _own_bindings(probe)
    await probe.refuses(
        ROLE_BINDING, _binding("view", {"kind": "User", "name": "x"}), "only service accounts"
    )


async def _namespace_labels(probe: Probe) -> None:
    await probe.admits(POD, probe.pod())
    for label, value in ((TENANT, "another"), (f"{POD_SECURITY}enforce-version", "v1.0")):
        trial = await probe.attempt(
            "PATCH", NAMESPACE.path(probe.name), {"metadata": {"labels": {label: value}}}
        )
        expect_refusal(trial, "follow the Tenant", _BY_RBAC)


def _service_with(allowance: Setting, reason: str, **spec: object) -> Check:
    async def check(probe: Probe) -> None:
        if probe.setting(allowance) == "true":
            raise Skipped(f"the tenant is allowed {allowance}")
        good = {"ports": [{"port": 80}]}
        await probe.admits(SERVICE, SERVICE.new(_META, spec=good))
        await probe.refuses(SERVICE, SERVICE.new(_META, spec=good | spec), reason)

    return check


async def _default_deny(probe: Probe) -> None:
    policies, _ = await probe.client.list(NETWORK_POLICY.path(namespace=probe.name))
    ours: Document = next((each["spec"] for each in policies if name_of(each) == FENCE_NAME), {})
    if ours.get("podSelector") != {} or ours.get("policyTypes") != ["Ingress", "Egress"]:
        raise Failed("no policy denies both directions for every pod")
    metadata = {
        "name": FENCE_NAME,
        "namespace": probe.name,
        "labels": boundary_labels(probe.tenant),
    }
    marks = {drift.digest_of(each) for each in policies if name_of(each) == FENCE_NAME}
    if drift.digest_of(drift.stamped(NETWORK_POLICY.new(metadata, spec=ours))) not in marks:
        raise Failed(f"the rules of NetworkPolicy {FENCE_NAME} are not those that the hub wrote")
    if open_ := foreign_objects([], [each for each in policies if name_of(each) != FENCE_NAME]):
        raise Failed(some(open_))


BENCHMARK: dict[str, Check] = {
    "cluster-resources": _cluster_resources,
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

OURS: dict[str, Check] = {
    "default-deny": _default_deny,
    "open-network-policies": _open_policies,
    "foreign-bindings": _foreign_bindings,
    "namespace-labels": _namespace_labels,
    "external-ips": _service_with("external-ips", "externalIPs", externalIPs=["192.0.2.1"]),
}
