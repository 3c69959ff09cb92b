"""Builds the ValidatingAdmissionPolicies (guards) and their bindings for one member cluster.

The guards limit what may be done in tenants' namespaces, and the cluster's worker installs them.
Each guard has one binding that denies, for the namespaces of tenants under `enforcement: Enforce`,
and one that only warns, for those under `Observe`. The number of objects does not depend on the
number of tenants.

`with_digest` annotates an object with a digest of itself, by which the worker tells its own changes
from somebody else's.
"""

from collections.abc import Sequence

from federation.kinds.cluster import Platform
from federation.model.base import Document, digest
from sync.kube.drift import with_digest
from sync.kube.objects import ADMISSION_BINDING, ADMISSION_POLICY, MANAGED_BY
from tenants.guards import changes, content
from tenants.guards.guard import Guard, Rule
from tenants.guards.pods import pod_guard
from tenants.guards.storage import claim_guard
from tenants.guards.tokens import token_guard
from tenants.labels import ENFORCEMENT, TENANT


def guard_objects(
    platform: Platform, dedicated_pools: Sequence[str], provisioned: Sequence[str]
) -> tuple[str, list[Document]]:
    """A digest of the guards, and their objects in the order in which to write them.

    `dedicated_pools` has the node labels of each pool that is reserved for one tenant.
    `provisioned` names the member's storage classes that have a provisioner. The last guard quotes
    the digest when it refuses a test request, which shows that all of them are in effect.
    """
    exempt = platform.exempt
    guards = [
        pod_guard(dedicated_pools, provisioned, platform.csi_drivers),
        claim_guard(provisioned),
        content.SERVICES,
        content.NETWORK_POLICIES,
        changes.binding_guard(exempt),
        changes.boundary_guard(exempt),
        token_guard(exempt),
    ]
    objects = [_policy(guard) for guard in guards]
    for guard in guards:
        objects += [
            _binding(guard, "", ["Deny"], _in_namespaces("Enforce")),
            _binding(guard, "-observe", ["Warn", "Audit"], _in_namespaces("Observe")),
        ]
    guards_digest = digest([objects, _policy(changes.namespace_guard(exempt, ""))])
    # This guard denies under Observe too, since other tenants' rules rely on namespace labels.
    last = changes.namespace_guard(exempt, guards_digest)
    labelled = {"objectSelector": {"matchExpressions": [{"key": TENANT, "operator": "Exists"}]}}
    return guards_digest, [*objects, _policy(last), _binding(last, "", ["Deny"], labelled)]


def policy_name(guard: str) -> str:
    return f"tenantry-{guard}"


_MATCH_ALL = {"matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {}}


def _in_namespaces(enforcement: str) -> Document:
    return {"namespaceSelector": {"matchLabels": {ENFORCEMENT: enforcement}}}


def _policy(guard: Guard) -> Document:
    variables = guard.variables.items()
    spec: Document = {
        "failurePolicy": "Fail",
        "matchConstraints": _MATCH_ALL | {"resourceRules": list(guard.matches)},
        "validations": [_validation(rule) for rule in guard.rules],
        "variables": [{"name": name, "expression": _one_line(cel)} for name, cel in variables],
    }
    metadata = {"name": policy_name(guard.name), "labels": MANAGED_BY}
    return with_digest(ADMISSION_POLICY.new(metadata, spec=spec))


def _validation(rule: Rule) -> Document:
    expression, message = _one_line(rule.expression), _one_line(rule.message)
    return {"expression": expression, "messageExpression": message, "reason": "Forbidden"}


def _binding(guard: Guard, suffix: str, actions: list[str], selectors: Document) -> Document:
    name, resources = policy_name(guard.name), _MATCH_ALL | selectors
    spec = {"policyName": name, "validationActions": actions, "matchResources": resources}
    return with_digest(
        ADMISSION_BINDING.new({"name": name + suffix, "labels": MANAGED_BY}, spec=spec)
    )


def _one_line(source: str) -> str:
    """Join the lines of a CEL expression. This is safe because no literal holds a line break."""
    return " ".join(line.strip() for line in source.strip().split("\n"))
