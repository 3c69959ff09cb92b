"""Translates one Kyverno validate rule into the spec of an AdmissionPolicy.

This is part of `tenantry policy import`. An AdmissionPolicy is Tenantry's kind for a
ValidatingAdmissionPolicy that is enforced in many clusters.

The rule's kinds and operations become resource rules. The rest of its match, its exclude and its
preconditions become the variable `applies`. Its body (the content of `validate`) becomes one
validation, which also passes when the rule does not apply. A body that is already CEL is kept,
and also passes when the rule does not apply.

Kyverno extends a rule about Pods to the controllers that make them, which it calls autogen. Here
the same policy also matches those controllers, and `variables.pod` is the Pod or the pod template:

    validate: {pattern: {spec: {hostPID: false}}}

    has(variables.pod.spec.hostPID) && !variables.pod.spec.hostPID

A `Value` is a CEL expression with what is known about it, such as its type, which is its `shape`. A
translated condition has two expressions: `holds` is its result, and `defined` is false where
Kyverno would give an error, as for a missing field. The failure policy then decides the request.

A field that the translator does not know raises `Unportable`, since it might change the verdict.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from operator import or_

from admission.cel.layout import wrapped
from admission.cel.logic import FALSE, TRUE, all_of, any_of, implies, negated
from admission.cel.requests import NAMESPACE
from admission.errors import Unportable
from admission.kyverno.checks import BodyTranslator, require_known
from admission.kyverno.conditions import translate_conditions
from admission.kyverno.expressions import Context, has_variables
from admission.kyverno.scope import autogen_controllers, builtin_variables, operations_of
from admission.kyverno.selection import Filters
from admission.kyverno.shapes import ANY, STRING, shape
from admission.kyverno.values import LoopNames, Value, as_text, selected
from admission.plan.bindings import parameters_for
from federation.cel.text import enclosed, literal, substituted
from federation.model.base import Document
from federation.model.paths import lookup

_POLICY_FIELDS = {
    "rules",
    "validationFailureAction",
    "background",
    "failurePolicy",
    "admission",
    "emitWarning",
    "schemaValidation",
    "webhookConfiguration",
    "webhookTimeoutSeconds",
    "useServerSideApply",
    "applyRules",
}
_RULE_FIELDS = {
    "name",
    "match",
    "exclude",
    "context",
    "preconditions",
    "celPreconditions",
    "validate",
    "skipBackgroundRequests",
    "reportProperties",
}
_VALIDATE_FIELDS = {
    "message",
    "pattern",
    "anyPattern",
    "deny",
    "foreach",
    "cel",
    "failureAction",
    "allowExistingViolations",
}
_CEL_FIELDS = {"expressions", "variables", "auditAnnotations", "paramKind", "paramRef", "generate"}


def ported(policy: Document, rule: Document, others: Sequence[Document]) -> Document:
    """The AdmissionPolicy's spec. The rule's parameter object is looked for among `others`."""
    settings, validate = policy["spec"], rule.get("validate")
    if not validate:
        raise Unportable("it is not a validate rule")
    require_known(settings, _POLICY_FIELDS, "its policy uses")
    require_known(rule, _RULE_FIELDS, "it uses")
    require_known(validate, _VALIDATE_FIELDS, "it uses")
    if settings.get("applyRules", "All") != "All":
        raise Unportable("its policy stops at the first rule that applies")
    translator = _RuleTranslator(policy, rule)
    native = translator.native()
    spec: Document = {"enforcement": _enforcement(settings, validate)}
    is_lenient = "cel" not in validate and validate.get("allowExistingViolations", True)
    if is_lenient and {"CREATE", "UPDATE"} <= translator.operations:
        spec["allowExistingViolations"] = True
    if settings.get("background") is False:
        spec["skipAudit"] = True
    if (cel := validate.get("cel") or {}).get("paramKind"):
        spec["params"] = parameters_for(cel["paramKind"], cel.get("paramRef"), others)
    return spec | {"policy": native}


def _enforcement(settings: Document, validate: Document) -> str:
    action = validate.get("failureAction") or settings.get("validationFailureAction") or "Audit"
    if settings.get("admission") is False:
        return "Audit"
    if action.lower() == "enforce":
        return "Deny"
    return "Warn" if settings.get("emitWarning") else "Audit"


class _RuleTranslator:
    def __init__(self, policy: Document, rule: Document) -> None:
        self._policy, self._rule, self._validate = policy, rule, rule["validate"]
        match, exclude = Filters.parse(rule.get("match")), Filters.parse(rule.get("exclude"))
        if not match.branches:
            raise Unportable("it has no match")
        is_about_pods = all(
            any(branch.is_for_pods for branch in filters.branches)
            for filters in (match, exclude)
            if filters.kinds
        )
        self._controllers = autogen_controllers(policy) if is_about_pods and match.kinds else []
        self._resource_shape = (
            reduce(or_, (kind.shape for kind in match.kinds)) if match.kinds else ANY
        )
        self._match = match.with_controllers(self._controllers)
        self._exclude = exclude.with_controllers(self._controllers)
        possible, self._preconditions = operations_of(rule)
        self._rules = self._match.rules(possible)
        if not self._rules:
            raise Unportable("it can apply to no request")
        self.operations = {operation for entry in self._rules for operation in entry.operations}
        self._resource = "variables.resource" if "DELETE" in self.operations else "object"
        webhook = policy["spec"].get("webhookConfiguration") or {}
        stated = webhook.get("failurePolicy") or policy["spec"].get("failurePolicy")
        self._failure_policy = stated or "Fail"
        self._conditions = webhook.get("matchConditions") or []

    def native(self) -> Document:
        """The spec of the ValidatingAdmissionPolicy."""
        namespace = lookup(self._policy, ("metadata", "namespace")) or "default"
        tests = {"kinds": self._match.kind_test()}
        if self._policy["kind"] == "Policy":
            tests["namespace"] = f"{NAMESPACE} == {literal(namespace)}"
        # `beyond_the_rules` leaves out the tests that the resource rules already ensure.
        matches = all_of(
            self._match.test(self._resource, beyond_the_rules=True),
            negated(self._exclude.test(self._resource)),
        )
        body = self._cel_body(matches) if "cel" in self._validate else self._pattern_body(matches)
        variables = {
            "resource": "object == null ? oldObject : object",
            "pod": self._pod_of(self._resource),
            "oldPod": self._pod_of("oldObject"),
        }
        declared = [variable["name"] for variable in body["variables"]]
        for name, expression in reversed(variables.items()):
            if f"variables.{name}" in str(body) and name not in declared:
                body["variables"].insert(0, {"name": name, "expression": wrapped(expression)})
        named = [{"name": name, "expression": cel} for name, cel in tests.items() if cel != TRUE]
        rules = [rule.model_dump(exclude_defaults=True) for rule in self._rules]
        fields = {
            "failurePolicy": self._failure_policy,
            "matchConstraints": {"resourceRules": rules},
            "matchConditions": named + self._conditions,
        }
        return {key: value for key, value in (fields | body).items() if value}

    def _pod_of(self, resource: str) -> str:
        """The pod, or the template from which a controller will make it."""
        template = f"dyn({resource}).spec.template"
        if "CronJob" in self._controllers:
            of_a_job = f"dyn({resource}).spec.jobTemplate.spec.template"
            template = f"request.kind.kind == 'CronJob' ? {of_a_job} : {template}"
        return f"request.kind.kind == 'Pod' ? {resource} : {template}"

    def _declare_applies(self, matches: str, applies: str, variables: list[Document]) -> str:
        """CEL for whether the rule applies. Unless it always does, this adds a variable for it."""
        if (condition := all_of(matches, applies)) == TRUE:
            return TRUE
        variables.append({"name": "applies", "expression": wrapped(condition)})
        return "variables.applies"

    def _pattern_body(self, matches: str) -> Document:
        if self._rule.get("celPreconditions"):
            raise Unportable("it has celPreconditions without cel")
        translator, variables = self._body_translator(), list[Document]()
        preconditions = translate_conditions(self._preconditions, translator.context)
        are_met = all_of(preconditions.defined, preconditions.holds)
        applies = self._declare_applies(matches, are_met, variables)
        # `on_error` is true if the failure policy admits a request on which the rule has an error.
        no_fatal_error = any_of(translator.on_error, implies(matches, preconditions.defined))
        expression = all_of(no_fatal_error, implies(applies, translator.admits(self._validate)))
        validation = {"expression": wrapped(expression)} | self._message(translator)
        return {"variables": variables, "validations": [validation]}

    def _cel_body(self, matches: str) -> Document:
        cel, translator = self._validate["cel"], self._body_translator()
        require_known(cel, _CEL_FIELDS, "its cel uses")
        autogen_paths = {
            f"{root}.{part}": f"variables.{name}.{part}"
            for root, name in (("object", "pod"), ("oldObject", "oldPod"))
            for part in ("spec", "metadata")
            if self._controllers
        }

        def rewritten(entry: Document) -> Document:
            cel_fields = (key for key in entry if key.lower().endswith("expression"))
            return entry | {
                key: substituted(entry[key], autogen_paths).strip() for key in cel_fields
            }

        variables = [rewritten(entry) for entry in cel.get("variables") or ()]
        if {"applies", "pod", "oldPod", "resource"} & {variable["name"] for variable in variables}:
            raise Unportable("it has a variable named applies, pod, oldPod or resource")
        preconditions = translate_conditions(self._preconditions, translator.context)
        if preconditions.defined != TRUE:
            raise Unportable("its preconditions can give an error")
        written = self._rule.get("celPreconditions") or ()
        own = (enclosed(rewritten(entry)["expression"]) for entry in written)
        applies = self._declare_applies(matches, all_of(preconditions.holds, *own), variables)
        validations = [
            self._message(translator) | rewritten(entry) for entry in cel.get("expressions") or ()
        ]
        for validation in validations:
            validation["message"] = " ".join(validation["message"].split())
            if applies != TRUE:
                validation["expression"] = f"!{applies} || {enclosed(validation['expression'])}"
        notes = [rewritten(entry) for entry in cel.get("auditAnnotations") or ()]
        return {"variables": variables, "validations": validations, "auditAnnotations": notes}

    def _body_translator(self) -> BodyTranslator:
        new = self._root(self._resource, "variables.pod")
        old = self._root("oldObject", "variables.oldPod")
        if {"CREATE", "CONNECT"} & self.operations:
            old = old.but(present="oldObject != null")
        entries = builtin_variables(new, Value(self._resource, self._resource_shape), old)
        subject = Value("variables.pod", self._resource_shape) if self._controllers else new
        on_error = TRUE if self._failure_policy == "Ignore" else FALSE
        translator = BodyTranslator(Context(entries, LoopNames()), subject, on_error)
        return translator.with_entries(self._rule.get("context"))

    def _root(self, cel: str, pod: str) -> Value:
        """The new or the old object. Under autogen, its spec and metadata are those of the pod."""
        own, inner = Value(cel, self._resource_shape), Value(pod, self._resource_shape)
        names = ("apiVersion", "kind")
        members = {name: Value(f"{cel}.{name}", STRING, glob_free=True) for name in names}
        if self._controllers:
            members |= {name: selected(inner, name) for name in ("spec", "metadata")}
        elif "CONNECT" in self.operations:
            members = {}
        else:
            members["metadata"] = Value(f"{cel}.metadata", shape("V1ObjectMeta"))
        return own.but(members=members)

    def _message(self, translator: BodyTranslator) -> Document:
        written = self._validate.get("message") or f"the rule {self._rule['name']} failed"
        message = {"message": (text := " ".join(str(written).split()))}
        # If its variables cannot be ported, they stay as they are written. The verdict is the same.
        with suppress(Unportable):
            if has_variables(text) and (filled := translator.context.resolve(text)).cel:
                message["messageExpression"] = as_text(filled)
        return message
