"""The spec of a ValidatingAdmissionPolicy, as the hub's API models and validates it.

"Native" means that a member's API server can run it by itself. An AdmissionPolicy holds one, and
Gatekeeper constraints and imported Kyverno rules are translated into one. `objections` are the
validation errors with which the hub refuses it.
"""

import re
from collections.abc import Callable, Iterator
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from federation.cel import engine
from federation.cel.text import is_identifier, mentions, variables_in
from federation.errors import Cause, quoted, suggestion
from federation.model.base import FieldError, Model, OmitEmpty, require_unique
from federation.model.names import QualifiedName
from federation.model.selectors import LabelSelector

Operation = Literal["CREATE", "UPDATE", "DELETE", "CONNECT", "*"]
Action = Literal["Deny", "Warn", "Audit"]
FailurePolicy = Literal["Fail", "Ignore"]
Cel = Annotated[str, Field(min_length=1, max_length=50_000)]
Names = Annotated[list[str], Field(min_length=1)]


class Rule(Model):
    """Matches requests by their resource and operation. "*" stands for any."""

    api_groups: Names
    """The core group is the empty string."""
    api_versions: Names
    operations: Annotated[list[Operation], Field(min_length=1)]
    resources: Names
    """Plurals in lower case, such as pods, or pods/exec."""
    resource_names: OmitEmpty[list[str]] = []
    scope: Literal["Cluster", "Namespaced", "*"] = "*"

    @model_validator(mode="after")
    def _names_resources(self) -> Self:
        for index, name in enumerate(self.resources):
            if not re.fullmatch(r"(\*|[a-z0-9.-]+)(/(\*|[a-z0-9-]+))?", name):
                cause = f'{quoted(name)} is not a resource; give its plural, as in "pods"'
                raise FieldError("resources", index, message=cause)
        for field in ("apiGroups", "apiVersions", "operations"):
            if "*" in (listed := self.document()[field]) and len(listed) > 1:
                raise FieldError(field, message='"*" must stand alone')
        return self


class MatchConstraints(Model):
    """The requests that a policy is about."""

    resource_rules: Annotated[list[Rule], Field(min_length=1)]
    exclude_resource_rules: OmitEmpty[list[Rule]] = []
    namespace_selector: LabelSelector = LabelSelector()
    object_selector: LabelSelector = LabelSelector()
    match_policy: Literal["Exact", "Equivalent"] = "Equivalent"


class Named(Model):
    """An expression with a name."""

    name: QualifiedName
    expression: Cel


class Validation(Model):
    """A condition that a request must meet."""

    expression: Cel
    message: Annotated[OmitEmpty[str], Field(pattern=r"^\s*[^\n\r]*\s*$")] = ""
    """One line."""
    message_expression: Cel | None = None
    """Used in place of the message, unless it fails."""
    reason: Literal["Unauthorized", "Forbidden", "Invalid", "RequestEntityTooLarge"] | None = None


class AuditAnnotation(Model):
    """A note in the member's audit log."""

    key: QualifiedName
    value_expression: Cel


class NativePolicy(Model):
    """The spec of a ValidatingAdmissionPolicy. It has no paramKind, since `params` are inline."""

    match_constraints: MatchConstraints
    match_conditions: Annotated[OmitEmpty[list[Named]], Field(max_length=64)] = []
    """The policy applies only if all of these hold."""
    variables: OmitEmpty[list[Named]] = []
    validations: OmitEmpty[list[Validation]] = []
    audit_annotations: OmitEmpty[list[AuditAnnotation]] = []
    failure_policy: FailurePolicy = "Fail"
    """Whether an error in an expression refuses the request, or is ignored."""

    @model_validator(mode="after")
    def _names_are_usable(self) -> Self:
        require_unique((condition.name for condition in self.match_conditions), "matchConditions")
        require_unique((variable.name for variable in self.variables), "variables")
        for index, variable in enumerate(self.variables):
            if not is_identifier(variable.name):
                raise FieldError("variables", index, "name", message="must be a CEL identifier")
        return self

    def expressions(self) -> Iterator[tuple[str, str, str | None]]:
        """Every expression as its field, its source, and the type that it must give."""
        for index, condition in enumerate(self.match_conditions):
            yield f"matchConditions[{index}].expression", condition.expression, "bool"
        for index, variable in enumerate(self.variables):
            yield f"variables[{index}].expression", variable.expression, None
        for index, validation in enumerate(self.validations):
            yield f"validations[{index}].expression", validation.expression, "bool"
            if source := validation.message_expression:
                yield f"validations[{index}].messageExpression", source, "string"
        for index, note in enumerate(self.audit_annotations):
            yield f"auditAnnotations[{index}].valueExpression", note.value_expression, "string"

    def mentions(self, *names: str) -> bool:
        return any(mentions(source, *names) for _, source, _ in self.expressions())

    def edited(self, edit: Callable[[str], str]) -> Self:
        """A copy with each expression changed."""

        def applied(part: Model) -> Model:
            found = {name: value for name, value in part if name.endswith("expression") and value}
            return part.but(**{name: edit(source) for name, source in found.items()})

        lists = {name: parts for name, parts in self if isinstance(parts, list)}
        return self.but(**{name: [*map(applied, parts)] for name, parts in lists.items()})

    def objections(self, prefix: str, given: int = 0) -> Iterator[Cause]:
        """The errors in its CEL. The first `given` variables are generated, and are not checked."""
        names = [variable.name for variable in self.variables]
        for field, source, result in self.but(variables=self.variables[given:]).expressions():
            section, _, position = field.partition("]")[0].partition("[")
            visible = {"matchConditions": [], "variables": names[: given + int(position)]}
            known = visible.get(section, names)
            try:
                engine.check(source, result)
                if unknown := min(variables_in(source) - set(known), default=None):
                    hint = suggestion(unknown, known)
                    raise engine.CelError(f"there is no variable {unknown} here{hint}")
                if section == "matchConditions" and mentions(source, "namespaceObject"):
                    raise engine.CelError("a match condition cannot use namespaceObject")
            except engine.CelError as error:
                yield Cause(f"{prefix}.{field}", str(error))
