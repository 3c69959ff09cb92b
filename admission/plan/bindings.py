"""Imports a ValidatingAdmissionPolicy with one of its bindings, as the spec of an AdmissionPolicy.

An AdmissionPolicy has no separate binding. So the binding's selectors are merged into the policy's,
its resource rules become a match condition, and its parameter object is copied into `params`.
"""

from collections.abc import Sequence

from admission.cel.logic import TRUE, all_of, any_of, negated
from admission.cel.requests import IN_NO_NAMESPACE, is_one_of
from admission.errors import Unportable
from admission.kinds.native import Rule
from federation.model.base import Document
from federation.model.paths import lookup
from federation.model.selectors import LabelSelector, Requirement


def bound_policy(policy: Document, binding: Document, others: Sequence[Document]) -> Document:
    """`others` are the objects among which the parameter object is looked for."""
    native, narrowing = dict(policy["spec"]), binding["spec"].get("matchResources") or {}
    constraints = dict(native["matchConstraints"])
    for field in ("namespaceSelector", "objectSelector"):
        if both := _intersection(constraints.get(field), narrowing.get(field)):
            constraints[field] = both
    if excluded := narrowing.get("excludeResourceRules"):
        own = constraints.get("excludeResourceRules", ())
        constraints["excludeResourceRules"] = [*own, *excluded]
    if rules := narrowing.get("resourceRules"):
        covered = any_of(*(_covers(Rule.model_validate(rule)) for rule in rules))
        condition = {"name": "binding", "expression": covered}
        native["matchConditions"] = [*native.get("matchConditions", ()), condition]
    if narrowing.get("matchPolicy") == "Exact":
        constraints["matchPolicy"] = "Exact"
    actions = binding["spec"].get("validationActions") or ()
    strictest = [action for action in ("Deny", "Warn", "Audit") if action in actions]
    if not strictest:
        raise Unportable("its binding has no validationActions")
    spec: Document = {"enforcement": strictest[0]}
    if kind := native.pop("paramKind", None):
        spec["params"] = parameters_for(kind, binding["spec"].get("paramRef"), others)
    return spec | {"policy": native | {"matchConstraints": constraints}}


def parameters_for(
    kind: Document, reference: Document | None, others: Sequence[Document]
) -> Document:
    if not (reference and reference.get("name")):
        raise Unportable("its parameters are not named, so there may be none or several")
    name, namespace = reference["name"], reference.get("namespace")
    of_kind = (other for other in others if other.get("kind") == kind["kind"])
    named = [other for other in of_kind if lookup(other, ("metadata", "name")) == name]
    if namespace is None and any(lookup(other, ("metadata", "namespace")) for other in named):
        raise Unportable("its parameters differ by namespace; use tenantParams instead")
    for candidate in named:
        if lookup(candidate, ("metadata", "namespace")) in (namespace, None):
            return candidate
    raise Unportable(f"its parameters, the {kind['kind']} {name}, are not among the files")


def _intersection(*selectors: Document | None) -> Document:
    """A label selector that matches what all of these match."""
    requirements = []
    for selector in (LabelSelector.model_validate(written or {}) for written in selectors):
        for key, value in selector.match_labels.items():
            requirements.append(Requirement(key=key, operator="In", values=[value]))
        requirements += selector.match_expressions
    return LabelSelector(match_expressions=requirements).document()


def _covers(rule: Rule) -> str:
    def names(resource: str) -> str:
        plural, _, subresource = resource.partition("/")
        return all_of(
            is_one_of("request.resource.resource", [plural]),
            is_one_of("request.?subResource.orValue('')", [subresource]),
        )

    is_global = any_of(IN_NO_NAMESPACE, "request.resource.resource == 'namespaces'")
    is_named = is_one_of("request.?name.orValue('')", rule.resource_names, "")
    return all_of(
        is_one_of("request.resource.group", rule.api_groups),
        is_one_of("request.resource.version", rule.api_versions),
        is_one_of("request.operation", rule.operations),
        any_of(*map(names, rule.resources)),
        is_named if rule.resource_names else TRUE,
        {"Cluster": is_global, "Namespaced": negated(is_global)}.get(rule.scope, TRUE),
    )
