"""Evaluates a ValidatingAdmissionPolicy against a request, as an API server would. No I/O.

The audit uses this on existing objects, and `tenantry policy test` on samples. The steps are those
of Kubernetes: the resource rules, the namespace and object selectors, the match conditions, and
then the validations. Some match conditions read only the kind or only the namespace. Those are also
evaluated alone, so that the audit need not list a kind that the policy cannot match.
"""

from dataclasses import dataclass, field
from functools import cached_property

from admission.kinds.native import NativePolicy, Rule, Validation
from admission.kinds.plan import KindName
from federation.cel.engine import CelError, Evaluation, Expression, gives_an_optional
from federation.cel.text import enclosed, names_in, substituted
from federation.errors import shortened
from federation.model.base import Document
from federation.model.paths import lookup
from federation.model.selectors import LabelSelector


@dataclass(frozen=True)
class ServedKind:
    """A kind, as an API server serves it."""

    api_version: str
    kind: str
    plural: str
    namespaced: bool
    subresource: str = ""

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def version(self) -> str:
        return self.api_version.rpartition("/")[2]

    @property
    def kind_name(self) -> KindName:
        return KindName(group=self.group, version=self.version, kind=self.kind)

    @cached_property
    def request_fields(self) -> Document:
        shared = {"group": self.group, "version": self.version}
        fields: Document = dict.fromkeys(("kind", "requestKind"), shared | {"kind": self.kind})
        fields |= dict.fromkeys(("resource", "requestResource"), shared | {"resource": self.plural})
        return fields | ({"subResource": self.subresource} if self.subresource else {})


@dataclass(frozen=True)
class Request:
    """An admission request. `namespace` is the Namespace object that the request is in."""

    type: ServedKind
    object: Document | None
    namespace: Document | None = None
    operation: str = "CREATE"
    old: Document | None = None
    more: Document = field(default_factory=dict)
    """Other fields of an AdmissionRequest, such as userInfo."""

    @cached_property
    def fields(self) -> Document:
        """The value of `request` in CEL."""
        metadata = lookup(self.object or self.old, ("metadata",)) or {}
        name, is_a_namespace = metadata.get("name"), self.type.plural == "namespaces"
        names = {"name": name, "namespace": name if is_a_namespace else metadata.get("namespace")}
        stated = {key: value for key, value in names.items() if value}
        defaults = {"operation": self.operation, "userInfo": {}, "dryRun": False}
        return self.type.request_fields | defaults | stated | self.more

    @cached_property
    def roots(self) -> Document:
        """The top-level names that CEL can read."""
        objects = {"object": self.object, "oldObject": self.old, "namespaceObject": self.namespace}
        return objects | {"request": self.fields}

    @cached_property
    def evaluation(self) -> Evaluation:
        """Shared by all expressions that use no variables."""
        return Evaluation(self.roots)

    @property
    def review(self) -> Document:
        """The request as Gatekeeper gives it to Rego, in `input.review`."""
        objects = {"object": self.object, "oldObject": self.old}
        return as_review(self.fields | objects, self.namespace)


def as_review(request: Document, namespace: Document | None) -> Document:
    review = request | {"object": request.get("object") or request.get("oldObject")}
    return review | ({"namespaceObject": namespace} if namespace else {})


class Evaluator:
    def __init__(self, policy: NativePolicy, namespaces: LabelSelector | None = None) -> None:
        self.policy = policy
        self._constraints = policy.match_constraints
        self._namespaces = [self._constraints.namespace_selector, namespaces or LabelSelector()]
        self._conditions = [Expression(named.expression) for named in policy.match_conditions]
        self._about_kinds = _depending_only_on(policy, "request.kind.", "request.resource.")
        self._about_namespaces = _depending_only_on(policy, "request.namespace")
        self._variables: dict[str, Expression] = {}
        inlined: dict[str, str] = {}
        for variable in policy.variables:
            source = substituted(variable.expression, inlined)
            if gives_an_optional(source):
                inlined[f"variables.{variable.name}"] = enclosed(source)
            self._variables[variable.name] = Expression(source)
        policy = policy.edited(lambda source: substituted(source, inlined))
        self._validations = [
            (check, Expression(check.expression), Expression(check.message_expression or "''"))
            for check in policy.validations
        ]

    def concerns(self, type_: ServedKind, operation: str | None = None) -> bool:
        """Whether the policy can apply to any object of a kind."""
        constraints = self._constraints
        if not any(covers(rule, type_, operation) for rule in constraints.resource_rules):
            return False
        excluding = (rule for rule in constraints.exclude_resource_rules if not rule.resource_names)
        if any(covers(rule, type_, operation or "*") for rule in excluding):
            return False
        evaluation = Evaluation({"request": type_.request_fields})
        return not any(evaluation.outcome(condition) is False for condition in self._about_kinds)

    def binds(self, namespace: Document | None) -> bool:
        """Whether the namespace selectors match."""
        return all(selector.matches(_labels(namespace)) for selector in self._namespaces)

    def reaches(self, namespace: Document) -> bool:
        """Whether the policy can apply to any object in a namespace."""
        evaluation = Evaluation({"request": {"namespace": namespace["metadata"]["name"]}})
        ruled_out = (evaluation.outcome(condition) is False for condition in self._about_namespaces)
        return self.binds(namespace) and not any(ruled_out)

    def applies(self, request: Request) -> bool:
        """Whether the policy matches the request. Raises `CelError` if a match condition fails."""
        type_, constraints = request.type, self._constraints

        def covered(rules: list[Rule]) -> bool:
            name = request.fields.get("name", "")
            named = (rule for rule in rules if name in (rule.resource_names or [name]))
            return any(covers(rule, type_, request.operation) for rule in named)

        if not covered(constraints.resource_rules) or covered(constraints.exclude_resource_rules):
            return False
        if type_.plural == "namespaces" and not self.binds(request.object or request.old):
            return False
        if type_.namespaced and not self.binds(request.namespace):
            return False
        labels = map(_labels, filter(None, (request.object, request.old)))
        if not any(map(constraints.object_selector.matches, labels)):
            return False
        failure = None
        for condition in self._conditions:
            if (outcome := request.evaluation.outcome(condition)) is False:
                return False
            failure = outcome if isinstance(outcome, CelError) else failure
        if failure:
            raise failure
        return True

    def objections(self, request: Request) -> list[str]:
        """The message of each validation that fails."""
        try:
            if not self.applies(request):
                return []
        except CelError as error:
            return self.failed(error)
        messages, variables = [], self._variables
        evaluation = Evaluation(request.roots, variables) if variables else request.evaluation
        for validation, holds, explanation in self._validations:
            outcome = evaluation.outcome(holds)
            if isinstance(outcome, CelError):
                messages += self.failed(outcome)
            elif outcome is not True:
                messages.append(_message(validation, evaluation.outcome(explanation)))
        return messages

    def failed(self, error: Exception) -> list[str]:
        return [f"the policy failed: {error}"] if self.policy.failure_policy == "Fail" else []


def _labels(document: Document | None) -> Document:
    return lookup(document, ("metadata", "labels")) or {}


def _depending_only_on(policy: NativePolicy, *names: str) -> list[Expression]:
    """The policy's match conditions that read nothing but names with these prefixes."""
    return [
        Expression(condition.expression)
        for condition in policy.match_conditions
        if all(
            name.startswith(names) or name in ("in", "false")
            for name in names_in(condition.expression.replace(".?", "."))
        )
    ]


def _message(validation: Validation, computed: object) -> str:
    if isinstance(computed, str) and computed.strip() and "\n" not in computed.strip():
        return computed.strip()
    fallback = f"failed expression: {shortened(' '.join(validation.expression.split()), 200)}"
    return validation.message.strip() or fallback


def covers(rule: Rule, type_: ServedKind, operation: str | None) -> bool:
    def matches(resource: str) -> bool:
        plural, _, subresource = resource.partition("/")
        return plural in ("*", type_.plural) and subresource in ("*", type_.subresource)

    return (
        not {"*", type_.group}.isdisjoint(rule.api_groups)
        and not {"*", type_.version}.isdisjoint(rule.api_versions)
        and (operation is None or not {"*", operation}.isdisjoint(rule.operations))
        and rule.scope in ("*", "Namespaced" if type_.namespaced else "Cluster")
        and any(map(matches, rule.resources))
    )
