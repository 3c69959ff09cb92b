"""The guards as objects in a member. Their number never depends on the tenants."""

from collections.abc import Sequence

from federation.kinds.cluster import Platform
from federation.model.base import Document, digest
from sync.kube.drift import stamped
from sync.kube.objects import ADMISSION_BINDING, ADMISSION_POLICY, MANAGED_BY
from tenants.guards import changes, content
from tenants.guards.guard import Guard
from tenants.guards.pods import pod_guard
from tenants.guards.storage import claim_guard
from tenants.guards.tokens import token_guard
from tenants.labels import ENFORCEMENT, TENANT


def guard_objects(
    platform: Platform, dedicated_pools: Sequence[str], provisioned: Sequence[str]
) -> tuple[str, list[Document]]:
    """A digest of the guards, and their objects in the order in which to write them.

    `provisioned` names the member's storage classes that have a provisioner.
    """
    exempt = platform.exempt
    guards = [
        pod_guard(dedicated_pools, provisioned, platform.csi_drivers),
        claim_guard(provisioned),
        content.SERVICES,
        content.NETWORK_POLICIES,
        changes.binding_guard(exempt),
        changes.change_guard(exempt),
        token_guard(exempt),
    ]
    objects = [_policy(guard) for guard in guards]
    for guard in guards:
        objects += [
            _binding(guard, "", ["Deny"], _in_namespaces("Enforce")),
            _binding(guard, "-observe", ["Warn", "Audit"], _in_namespaces("Observe")),
        ]
    all_guards = digest([objects, _policy(changes.namespace_guard(exempt, ""))])
    # It never merely warns: the labels that it guards are what other tenants' rules rely on.
    last = changes.namespace_guard(exempt, all_guards)
    labelled = {"objectSelector": {"matchExpressions": [{"key": TENANT, "operator": "Exists"}]}}
    return all_guards, [*objects, _policy(last), _binding(last, "", ["Deny"], labelled)]


def policy_name(guard: str) -> str:
    return f"tenantry-{guard}"


_EVERYTHING = {"matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {}}


def _in_namespaces(enforcement: str) -> Document:
    return {"namespaceSelector": {"matchLabels": {ENFORCEMENT: enforcement}}}


def _policy(guard: Guard) -> Document:
    spec: Document = {
        "failurePolicy": "Fail",
        "matchConstraints": _EVERYTHING | {"resourceRules": list(guard.matches)},
        "validations": [
            {
                "expression": _cel(rule.holds),
                "messageExpression": _cel(rule.refusal),
                "reason": "Forbidden",
            }
            for rule in guard.rules
        ],
        "variables": [
            {"name": name, "expression": _cel(cel)} for name, cel in guard.variables.items()
        ],
    }
    metadata = {"name": policy_name(guard.name), "labels": MANAGED_BY}
    return stamped(ADMISSION_POLICY.new(metadata, spec=spec))


def _binding(guard: Guard, suffix: str, actions: list[str], selectors: Document) -> Document:
    name = policy_name(guard.name)
    spec = {
        "policyName": name,
        "validationActions": actions,
        "matchResources": _EVERYTHING | selectors,
    }
    return stamped(ADMISSION_BINDING.new({"name": name + suffix, "labels": MANAGED_BY}, spec=spec))


def _cel(source: str) -> str:
    """On one line. Only line breaks are touched, and no literal holds one."""
    return " ".join(line.strip() for line in source.strip().split("\n"))
