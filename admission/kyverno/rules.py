"""One validate rule as the spec of an AdmissionPolicy."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

from admission.cel.layout import laid_out
from admission.cel.logic import FALSE, TRUE, all_of, any_of, implies, negated
from admission.cel.requests import NAMESPACE, USER
from admission.errors import Unportable
from admission.kyverno.checks import Checker, require_known
from admission.kyverno.conditions import sections, tested
from admission.kyverno.expressions import WHOLE_OBJECT, Context, has_variables
from admission.kyverno.selection import CONTROLLERS, OPERATIONS, Filters
from admission.kyverno.shapes import ANY, BOOL, STRING, Shape, shape
from admission.kyverno.values import Names, Value, as_text, constant, selected
from admission.plan.plain import parameters_for
from federation.cel.text import enclosed, literal, substituted
from federation.model.base import Document
from federation.model.paths import lookup

_AUTOGEN = "pod-policies.kyverno.io/autogen-controllers"
_OF_A_POLICY = {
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
_OF_A_RULE = {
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
_OF_A_VALIDATION = {
    "message",
    "pattern",
    "anyPattern",
    "deny",
    "foreach",
    "cel",
    "failureAction",
    "allowExistingViolations",
}
_ACCOUNTS = "system:serviceaccount:"


def ported(policy: Document, rule: Document, others: Sequence[Document]) -> Document:
    """`others` are the objects among which its parameters are looked for."""
    settings, validate = policy["spec"], rule.get("validate")
    if not validate:
        raise Unportable("it is not a validate rule")
    require_known(settings, _OF_A_POLICY, "its policy uses")
    require_known(rule, _OF_A_RULE, "it uses")
    require_known(validate, _OF_A_VALIDATION, "it uses")
    if settings.get("applyRules", "All") != "All":
        raise Unportable("its policy stops at the first rule that applies")
    porter = _Porter(policy, rule)
    native = porter.native()
    spec: Document = {"enforcement": _enforcement(settings, validate)}
    if (
        "cel" not in validate
        and validate.get("allowExistingViolations", True)
        and {"CREATE", "UPDATE"} <= {*porter.operations}
    ):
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
    return (
        "Deny"
        if action.lower() == "enforce"
        else "Warn"
        if settings.get("emitWarning")
        else "Audit"
    )


class _Porter:
    def __init__(self, policy: Document, rule: Document) -> None:
        self._policy, self._rule, self._validate = policy, rule, rule["validate"]
        match, exclude = Filters.parse(rule.get("match")), Filters.parse(rule.get("exclude"))
        if not match.branches:
            raise Unportable("it has no match")
        is_about_pods = all(
            any(it.is_for_pods for it in each.branches) for each in (match, exclude) if each.kinds
        )
        self._controllers = _controllers(policy) if is_about_pods and match.kinds else []
        self._own_shape = reduce(or_, (it.shape for it in match.kinds)) if match.kinds else ANY
        self._match, self._exclude = (
            it.with_controllers(self._controllers) for it in (match, exclude)
        )
        self.operations, self._preconditions = _operations(rule)
        self._rules = self._match.rules(self.operations)
        if not self._rules:
            raise Unportable("it can apply to no request")
        self.operations = sorted(
            {operation for each in self._rules for operation in each.operations}
        )
        self._resource = "variables.resource" if "DELETE" in self.operations else "object"
        webhook = policy["spec"].get("webhookConfiguration") or {}
        self._failure_policy = (
            webhook.get("failurePolicy") or policy["spec"].get("failurePolicy") or "Fail"
        )
        self._conditions = webhook.get("matchConditions") or []

    def native(self) -> Document:
        namespace = lookup(self._policy, ("metadata", "namespace")) or "default"
        conditions = {
            "kinds": self._match.kind_test(),
            "namespace": f"{NAMESPACE} == {literal(namespace)}"
            if self._policy["kind"] == "Policy"
            else TRUE,
        }
        chosen = all_of(
            self._match.test(self._resource, beyond_the_rules=True),
            negated(self._exclude.test(self._resource)),
        )
        body = self._of_cel(chosen) if "cel" in self._validate else self._of_patterns(chosen)
        variables = {
            "resource": "object == null ? oldObject : object",
            "pod": self._pod_of(self._resource),
            "oldPod": self._pod_of("oldObject"),
        }
        for name, expression in reversed(variables.items()):
            if f"variables.{name}" in str(body) and all(
                it["name"] != name for it in body["variables"]
            ):
                body["variables"].insert(0, {"name": name, "expression": laid_out(expression)})
        named = [{"name": name, "expression": it} for name, it in conditions.items() if it != TRUE]
        fields = {
            "failurePolicy": self._failure_policy,
            "matchConstraints": {
                "resourceRules": [it.model_dump(exclude_defaults=True) for it in self._rules]
            },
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

    def _guarded(self, chosen: str, applies: str, variables: list[Document]) -> str:
        """Adds the variable `applies` if there is any need. Returns CEL for it."""
        if (condition := all_of(chosen, applies)) == TRUE:
            return TRUE
        variables.append({"name": "applies", "expression": laid_out(condition)})
        return "variables.applies"

    def _of_patterns(self, chosen: str) -> Document:
        if self._rule.get("celPreconditions"):
            raise Unportable("it has celPreconditions without cel")
        checker, variables = self._checker(), list[Document]()
        preconditions = checker.preconditions(self._preconditions)
        applies = self._guarded(
            chosen, all_of(preconditions.defined, preconditions.holds), variables
        )
        is_sound = any_of(checker.on_error, implies(chosen, preconditions.defined))
        expression = all_of(is_sound, implies(applies, checker.admits(self._validate)))
        return {
            "variables": variables,
            "validations": [{"expression": laid_out(expression)} | self._message(checker)],
        }

    def _of_cel(self, chosen: str) -> Document:
        cel, checker = self._validate["cel"], self._checker()
        require_known(
            cel,
            {"expressions", "variables", "auditAnnotations", "paramKind", "paramRef", "generate"},
            "its cel uses",
        )
        moved = {
            f"{root}.{part}": f"variables.{name}.{part}"
            for root, name in (("object", "pod"), ("oldObject", "oldPod"))
            for part in ("spec", "metadata")
            if self._controllers
        }

        def rewritten(entry: Document) -> Document:
            return {
                key: substituted(it, moved).strip() if key.lower().endswith("expression") else it
                for key, it in entry.items()
            }

        variables = [rewritten(each) for each in cel.get("variables") or ()]
        if {"applies", "pod", "oldPod", "resource"} & {each["name"] for each in variables}:
            raise Unportable("it has a variable named applies, pod, oldPod or resource")
        preconditions = checker.preconditions(self._preconditions)
        if preconditions.defined != TRUE:
            raise Unportable("its preconditions can give an error")
        own = (
            enclosed(rewritten(each)["expression"])
            for each in self._rule.get("celPreconditions") or ()
        )
        applies = self._guarded(chosen, all_of(preconditions.holds, *own), variables)
        validations = [
            self._message(checker) | rewritten(each) for each in cel.get("expressions") or ()
        ]
        for each in validations:
            each["message"] = " ".join(each["message"].split())
            if applies != TRUE:
                each["expression"] = f"!{applies} || {enclosed(each['expression'])}"
        notes = [rewritten(each) for each in cel.get("auditAnnotations") or ()]
        return {"variables": variables, "validations": validations, "auditAnnotations": notes}

    def _checker(self) -> Checker:
        new, old = (
            self._root(self._resource, "variables.pod"),
            self._root("oldObject", "variables.oldPod"),
        )
        account = f"{USER}.startsWith({literal(_ACCOUNTS)}) ? {USER}.split(':')[{{}}] : ''"
        entries = {
            "request": _request(
                new,
                Value(self._resource, self._own_shape),
                old.but(
                    there=TRUE
                    if "CREATE" not in self.operations and "CONNECT" not in self.operations
                    else "oldObject != null"
                ),
            ),
            "serviceAccountNamespace": Value(account.format(2), STRING, is_plain=True),
            "serviceAccountName": Value(account.format(3), STRING, is_plain=True),
        }
        subject = Value("variables.pod", self._own_shape) if self._controllers else new
        on_error = TRUE if self._failure_policy == "Ignore" else FALSE
        return Checker(Context(entries, Names()), subject, on_error).with_entries(
            self._rule.get("context")
        )

    def _root(self, cel: str, pod: str) -> Value:
        own, inner = Value(cel, self._own_shape), Value(pod, self._own_shape)
        members = {
            name: Value(f"{cel}.{name}", STRING, is_plain=True) for name in ("apiVersion", "kind")
        }
        if self._controllers:
            members |= {name: selected(inner, name) for name in ("spec", "metadata")}
        elif "CONNECT" in self.operations:
            members = {}
        else:
            members["metadata"] = Value(f"{cel}.metadata", shape("V1ObjectMeta"))
        return own.but(members=members)

    def _message(self, checker: Checker) -> Document:
        text = " ".join(
            str(self._validate.get("message") or f"the rule {self._rule['name']} failed").split()
        )
        try:
            filled = checker.context.resolve(text) if has_variables(text) else None
            return {"message": text} | (
                {"messageExpression": as_text(filled)} if filled and filled.cel else {}
            )
        except Unportable:
            return {
                "message": text
            }  # Its variables stay as they are written. The verdict is the same.


def _request(new: Value, whole: Value, old: Value) -> Value:
    def text(name: str, **more: Any) -> Value:
        return Value(f"request.{name}", STRING, **more)

    def optional(name: str, kind: Shape = STRING, **more: Any) -> Value:
        return Value(
            f"request.{name}", kind, f"has(request.{name})", f"has(request.{name})", **more
        )

    return Value(
        members={
            "object": new,
            WHOLE_OBJECT: whole,
            "oldObject": old,
            "operation": text("operation", is_plain=True),
            "name": optional("name"),
            "namespace": Value(NAMESPACE, STRING, is_plain=True),
            "subResource": optional("subResource", is_plain=True),
            "dryRun": optional("dryRun", BOOL),
            "userInfo": Value("request.userInfo", shape("V1UserInfo")),
            **{it: Value(f"request.{it}", shape("dict[str, str]")) for it in ("kind", "resource")},
        }
    )


def _controllers(policy: Document) -> list[str]:
    """Those to which Kyverno extends a rule about pods. One narrow rule turns that off for all."""
    filters = (
        Filters.parse(_without_roles(rule.get(it)))
        for rule in policy["spec"]["rules"]
        for it in ("match", "exclude")
    )
    if not all(branch.allows_autogen for each in filters for branch in each.branches):
        return []
    asked = lookup(policy, ("metadata", "annotations", _AUTOGEN)) or "all"
    return [each for each in CONTROLLERS if asked == "all" or each in asked.split(",")]


def _without_roles(written: Any) -> Any:
    if isinstance(written, dict):
        return {
            key: _without_roles(it)
            for key, it in written.items()
            if key not in ("roles", "clusterRoles")
        }
    return [*map(_without_roles, written)] if isinstance(written, list) else written


def _operations(rule: Document) -> tuple[list[str], Any]:
    """Those that it can refuse, and what is left of its preconditions once they are known."""
    validate = rule["validate"]
    judges_deletion = (
        "deny" in validate
        or "oldObject" in str(validate.get("foreach"))
        or ("cel" in validate and "DELETE" in str(rule["match"]))
    )
    operations = [it for it in OPERATIONS if it != "DELETE" or judges_deletion]
    some, each = sections(rule.get("preconditions"))
    if some and len(some) == 1:
        each, some = some + each, None
    rest = []
    for condition in each:
        try:
            verdicts = {it: _holds_for(it, condition) for it in operations}
        except Unportable:
            verdicts = {"": "it is about more than the operation"}
        if set(verdicts.values()) <= {TRUE, FALSE}:
            operations = [it for it in operations if verdicts[it] == TRUE]
        else:
            rest.append(condition)
    return operations, {"any": some, "all": rest}


def _holds_for(operation: str, condition: Document) -> str:
    request = Value(members={"operation": constant(operation)})
    return tested([condition], Context({"request": request}, Names())).holds
