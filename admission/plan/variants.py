"""Turns a policy that is assigned to a cluster into self-contained CEL policies. No I/O.

A cluster's worker enforces and audits these. The input is a `Program` (one version of the policy)
and the cluster's assignment (its tenants and exemptions there). Parameters are written into the CEL
as literals, so a member needs no parameter objects. Tenants can have parameters of their own, so
there is one variant for each set of parameters. Each variant is bound to its tenants by the tenant
label of their namespaces.

Every variant also gets match conditions that let through the system's namespaces, the hub, the
controllers that set up and delete namespaces, the removal of finalizers, and the policy's
exemptions. So even a policy that refuses everything cannot lock anybody out of mending it.
"""

from collections.abc import Collection, Sequence
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Literal

from admission.cel.logic import TRUE, all_of, any_of, negated
from admission.cel.requests import (
    IN_NO_NAMESPACE,
    NAMESPACE,
    USER,
    is_in_a_group,
    is_one_of,
    match_conditions,
)
from admission.kinds.native import MatchConstraints, Named, NativePolicy
from admission.kinds.plan import AssignedPolicy, Program
from admission.kinds.policy import Exemption
from admission.plan.exemptions import is_exempt, is_listed
from federation.cel.text import enclosed, literal, substituted
from federation.model.base import Document, Model
from federation.model.names import HUB_NAMESPACE
from federation.model.selectors import LabelSelector, Requirement
from tenants.labels import TENANT

SYSTEM_NAMESPACES = ("kube-*", "openshift", "openshift-*", HUB_NAMESPACE)

_CONTROL_PLANE = (
    "system:apiserver",
    "system:kube-*",
    "system:node:*",
    "system:serviceaccount:kube-system:*",
)
_HOUSEKEEPING_ACCOUNTS = (
    "system:serviceaccount:kube-system:generic-garbage-collector",
    "system:serviceaccount:kube-system:namespace-controller",
    "system:serviceaccount:kube-system:root-ca-cert-publisher",
    "system:serviceaccount:kube-system:service-account-controller",
)
"""These set up and empty namespaces, and write nothing that a tenant has authored."""
_KEPT_METADATA = ("labels", "annotations", "ownerReferences")
_ONLY_REMOVES_FINALIZERS = all_of(
    "request.operation == 'UPDATE'",
    "size(object.metadata.?finalizers.orValue([]))"
    " < size(oldObject.metadata.?finalizers.orValue([]))",
    *(f"object.metadata.?{field} == oldObject.metadata.?{field}" for field in _KEPT_METADATA),
    "size(object) == size(oldObject)",
    "object.all(key, key == 'metadata' || (key in oldObject && object[key] == oldObject[key]))",
)


class Variant(Model):
    policy: NativePolicy
    namespaces: LabelSelector
    """Selects the namespaces that the variant is bound to."""


def variants(
    assigned: AssignedPolicy,
    process: Literal["webhook", "audit"],
    now: datetime,
    hub_users: Collection[str] = (),
) -> dict[int, Variant]:
    """The policy once for each set of parameters, for admission (`webhook`) or for the audit.

    A key is the position of the variant's tenantParams, counted from 1, or 0 for the default
    parameters. `assignment.special` lists the tenants that get each entry of tenantParams.
    """
    program, assignment = assigned.program, assigned.assignment
    exemptions = [exemption for exemption in assignment.exemptions if exemption.until > now]
    conditions = _exclusion_conditions(program, process, exemptions, hub_users)

    def variant(params: Document, *requirements: Requirement) -> Variant:
        policy = inline_params(program, params, at_admission=process == "webhook")
        return Variant(
            policy=policy.but(match_conditions=[*conditions, *policy.match_conditions]),
            namespaces=LabelSelector(match_expressions=[*requirements]),
        )

    found = {}
    for index, names in enumerate(assignment.special):
        if names:
            params = program.params | program.tenant_params[index].params
            found[index + 1] = variant(params, _tenant_requirement("In", names))
    special = sorted({name for names in assignment.special for name in names})
    if assignment.tenants is None:
        default = [Requirement(key=TENANT, operator="Exists")] if program.tenants else []
        others = [_tenant_requirement("NotIn", special)] if special else []
        found[0] = variant(program.params, *default, *others)
    elif rest := sorted({*assignment.tenants} - {*special}):
        found[0] = variant(program.params, _tenant_requirement("In", rest))
    return found


def inline_params(program: Program, params: Document, *, at_admission: bool = True) -> NativePolicy:
    """The program's policy with these parameters in its CEL, and none of the added conditions."""
    inlined = {"params": f"dyn({literal(params)})"}
    policy = program.policy.edited(lambda source: substituted(source, inlined))
    if "ephemeralContainers" in str(policy.variables) + str(policy.validations):
        policy = policy.but(match_constraints=_with_ephemeral_containers(policy.match_constraints))
    is_lenient = at_admission and program.allow_existing_violations and program.action == "Deny"
    return _allowing_existing_violations(policy) if is_lenient else policy


def matches_any_glob(name: str, globs: Collection[str]) -> bool:
    return bool(name) and any(fnmatchcase(name, glob) for glob in globs)


def _tenant_requirement(operator: Literal["In", "NotIn"], names: list[str]) -> Requirement:
    return Requirement(key=TENANT, operator=operator, values=names)


def _exclusion_conditions(
    program: Program,
    process: Literal["webhook", "audit"],
    exemptions: Sequence[Exemption],
    hub_users: Collection[str],
) -> list[Named]:
    by_control_plane = is_one_of(USER, _CONTROL_PLANE)
    by_hub_account = is_in_a_group([f"system:serviceaccounts:{HUB_NAMESPACE}"])
    left_out = {
        "system": is_one_of(NAMESPACE, [*SYSTEM_NAMESPACES, *program.unwatched.get(process, ())]),
        # A namespaceSelector also matches cluster-scoped objects, so they need a condition.
        "cluster-wide": all_of(IN_NO_NAMESPACE, TRUE if program.tenants else by_control_plane),
        "the-hub": any_of(by_hub_account, is_one_of(USER, hub_users, "")),
        "housekeeping": is_one_of(USER, _HOUSEKEEPING_ACCOUNTS, ""),
        "a-review": "request.kind.group in ['authentication.k8s.io', 'authorization.k8s.io']",
        "finalizing": _ONLY_REMOVES_FINALIZERS,
        "exempt": is_exempt(exemptions) if process == "webhook" else is_listed(exemptions),
    }
    kept = {name: negated(cel) for name, cel in left_out.items()}
    return match_conditions("tenantry.io/not-", kept)


def _with_ephemeral_containers(constraints: MatchConstraints) -> MatchConstraints:
    """Also match the subresource through which ephemeral containers are added to a pod."""
    more = [
        rule.but(api_groups=[""], operations=["UPDATE"], resources=["pods/ephemeralcontainers"])
        for rule in constraints.resource_rules
        if "pods" in rule.resources
        and "pods/ephemeralcontainers" not in rule.resources
        and not {"", "*"}.isdisjoint(rule.api_groups)
        and not {"CREATE", "UPDATE", "*"}.isdisjoint(rule.operations)
    ]
    return constraints.but(resource_rules=[*constraints.resource_rules, *more])


def _allowing_existing_violations(policy: NativePolicy) -> NativePolicy:
    """Let an update pass a validation that the old object, if it were created, would fail too."""
    as_before = {"object": "oldObject", "oldObject": "dyn(null)", "request.operation": "'CREATE'"}
    for variable in policy.variables:
        as_before[f"variables.{variable.name}"] = f"variables.old_{variable.name}"
    earlier = [
        Named(name=f"old_{variable.name}", expression=substituted(variable.expression, as_before))
        for variable in policy.variables
    ]
    # An ephemeral container is new, so the pod's earlier violations do not excuse it.
    is_an_update = "request.operation == 'UPDATE' && request.?subResource.orValue('') == ''"

    def lenient(source: str) -> str:
        failed_before = f"!{enclosed(substituted(source, as_before))}"
        return f"{enclosed(source)} || ({is_an_update} && {failed_before})"

    validations = [
        validation.but(expression=lenient(validation.expression))
        for validation in policy.validations
    ]
    return policy.but(variables=[*policy.variables, *earlier], validations=validations)
