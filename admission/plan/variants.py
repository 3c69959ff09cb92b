"""From an order to the policies that carry it out: one for each set of parameters. No I/O."""

from collections.abc import Collection, Sequence
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Literal

from admission.cel.logic import TRUE, all_of, any_of, negated
from admission.cel.requests import NAMESPACE, USER, is_in_a_group, is_one_of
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
_HOUSEKEEPERS = tuple(
    f"system:serviceaccount:kube-system:{each}"
    for each in (
        "generic-garbage-collector",
        "namespace-controller",
        "root-ca-cert-publisher",
        "service-account-controller",
    )
)
"""They furnish and clear namespaces, and write nothing that a tenant has worded."""
_KEPT_METADATA = ("labels", "annotations", "ownerReferences")
_ONLY_FINALIZERS_GO = all_of(
    "request.operation == 'UPDATE'",
    " < ".join(f"size({it}.metadata.?finalizers.orValue([]))" for it in ("object", "oldObject")),
    *(f"object.metadata.?{it} == oldObject.metadata.?{it}" for it in _KEPT_METADATA),
    "size(object) == size(oldObject)",
    "object.all(key, key == 'metadata' || (key in oldObject && object[key] == oldObject[key]))",
)


class Variant(Model):
    policy: NativePolicy
    namespaces: LabelSelector
    """Those that it is bound to."""


def variants(
    order: AssignedPolicy,
    process: Literal["webhook", "audit"],
    now: datetime,
    hub_users: Collection[str] = (),
) -> dict[int, Variant]:
    """By the position of their tenantParams, counted from 1. The usual parameters are at 0."""
    program, assignment = order.program, order.assignment
    exemptions = [each for each in assignment.exemptions if each.until > now]
    conditions = _conditions(program, process, exemptions, hub_users)

    def variant(params: Document, *requirements: Requirement) -> Variant:
        policy = bare_policy(program, params, at_admission=process == "webhook")
        return Variant(
            policy=policy.but(match_conditions=[*conditions, *policy.match_conditions]),
            namespaces=LabelSelector(match_expressions=[*requirements]),
        )

    found = {
        at + 1: variant(program.params | program.tenant_params[at].params, _tenants("In", names))
        for at, names in enumerate(assignment.special)
        if names
    }
    special = sorted({name for names in assignment.special for name in names})
    if assignment.tenants is None:
        usual = [Requirement(key=TENANT, operator="Exists")] if program.tenants else []
        found[0] = variant(
            program.params, *usual, *([_tenants("NotIn", special)] if special else [])
        )
    elif rest := sorted({*assignment.tenants} - {*special}):
        found[0] = variant(program.params, _tenants("In", rest))
    return found


def bare_policy(program: Program, params: Document, *, at_admission: bool = True) -> NativePolicy:
    """With its parameters written into it, and for anybody's requests."""
    inlined = {"params": f"dyn({literal(params)})"}
    policy = program.policy.edited(lambda source: substituted(source, inlined))
    if "ephemeralContainers" in str(policy.variables) + str(policy.validations):
        policy = policy.but(match_constraints=_with_ephemeral_containers(policy.match_constraints))
    is_lenient = at_admission and program.allow_existing_violations and program.action == "Deny"
    return _allowing_existing_violations(policy) if is_lenient else policy


def matches_any_glob(name: str, globs: Collection[str]) -> bool:
    return bool(name) and any(fnmatchcase(name, each) for each in globs)


def _tenants(operator: Literal["In", "NotIn"], names: list[str]) -> Requirement:
    return Requirement(key=TENANT, operator=operator, values=names)


def _conditions(
    program: Program,
    process: Literal["webhook", "audit"],
    exemptions: Sequence[Exemption],
    hub_users: Collection[str],
) -> list[Named]:
    in_no_namespace = f"{NAMESPACE} == ''"
    left_out = {
        "system": is_one_of(NAMESPACE, [*SYSTEM_NAMESPACES, *program.unwatched.get(process, ())]),
        # A selector of namespaces lets through whatever is in none.
        "cluster-wide": all_of(
            in_no_namespace, TRUE if program.tenants else is_one_of(USER, _CONTROL_PLANE)
        ),
        "the-hub": any_of(
            is_in_a_group([f"system:serviceaccounts:{HUB_NAMESPACE}"]),
            is_one_of(USER, hub_users, ""),
        ),
        "housekeeping": is_one_of(USER, _HOUSEKEEPERS, ""),
        "a-review": "request.kind.group in ['authentication.k8s.io', 'authorization.k8s.io']",
        "finalizing": _ONLY_FINALIZERS_GO,
        "exempt": is_exempt(exemptions) if process == "webhook" else is_listed(exemptions),
    }
    kept = {name: negated(each) for name, each in left_out.items()}
    return [
        Named(name=f"tenantry.io/not-{name}", expression=it)
        for name, it in kept.items()
        if it != TRUE
    ]


def _with_ephemeral_containers(constraints: MatchConstraints) -> MatchConstraints:
    """They are added through a subresource, which a policy about them must not miss."""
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
    """Each validation is also tried on the old object, as if that were being created."""
    as_before = {"object": "oldObject", "oldObject": "dyn(null)", "request.operation": "'CREATE'"}
    as_before |= {f"variables.{it.name}": f"variables.old_{it.name}" for it in policy.variables}
    earlier = [
        Named(name=f"old_{it.name}", expression=substituted(it.expression, as_before))
        for it in policy.variables
    ]
    # An ephemeral container is new, however the pod was before.
    is_an_update = "request.operation == 'UPDATE' && request.?subResource.orValue('') == ''"

    def lenient(source: str) -> str:
        failed_before = f"!{enclosed(substituted(source, as_before))}"
        return f"{enclosed(source)} || ({is_an_update} && {failed_before})"

    validations = [it.but(expression=lenient(it.expression)) for it in policy.validations]
    return policy.but(variables=[*policy.variables, *earlier], validations=validations)
