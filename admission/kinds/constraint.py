"""Gatekeeper's constraints. The hub serves one kind of them for each ConstraintTemplate.

Their spec is Gatekeeper's own. What only a fleet needs, such as which tenants and clusters a
constraint applies to ("binds"), is given in `policy.tenantry.io/` annotations.

The hub's API calls `defaulted` and `objections` (the validation errors) before it stores a
constraint. `views` gives them read access to the hub's other objects.
"""

from collections.abc import Iterable
from functools import cache
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from admission.gatekeeper.parameters import parameter_errors, with_defaults
from admission.kinds.findings import STATUS_COLUMNS, PolicyStatus
from admission.kinds.native import FailurePolicy
from admission.kinds.template import ConstraintTemplate
from federation.errors import Cause, quoted, suggestion
from federation.kinds.cluster import ClusterChoice
from federation.model.base import Document, FieldError, Model, OmitEmpty
from federation.model.names import dns_label, dns_subdomain
from federation.model.resource import Column, DynamicKinds, Kind, Resource, Views
from federation.model.selectors import LabelSelector
from tenants.kinds.choice import TenantChoice

GROUP = "constraints.gatekeeper.sh"

_PREFIX = "policy.tenantry.io/"
_ALLOWED_VALUES = {"scope": ("Tenants", "WholeCluster"), "failure-policy": ("Fail", "Ignore")}
_ANNOTATIONS = (*_ALLOWED_VALUES, "tenants", "tenant-selector", "clusters", "cluster-selector")

Glob = Annotated[str, Field(pattern=r"^\*?[-:.a-zA-Z0-9]*\*?$", min_length=1)]
"""A name, which may start or end with "*"."""


class Kinds(Model):
    api_groups: OmitEmpty[list[str]] = []
    kinds: OmitEmpty[list[str]] = []


class Match(Model):
    """An object must meet every field that is given."""

    kinds: OmitEmpty[list[Kinds]] = []
    scope: Literal["*", "Cluster", "Namespaced"] | None = None
    namespaces: OmitEmpty[list[Glob]] = []
    excluded_namespaces: OmitEmpty[list[Glob]] = []
    label_selector: LabelSelector | None = None
    namespace_selector: LabelSelector | None = None
    name: Glob | None = None
    source: Literal["All", "Original", "Generated"] | None = None
    """Tenantry does not expand templates into generated objects, so Generated matches nothing."""


class EnforcementPoint(Model):
    name: Literal[
        "*", "validation.gatekeeper.sh", "vap.k8s.io", "audit.gatekeeper.sh", "gator.gatekeeper.sh"
    ]


class ScopedAction(Model):
    action: Literal["deny", "warn", "dryrun"]
    enforcement_points: Annotated[list[EnforcementPoint], Field(min_length=1)]


class ConstraintSpec(Model):
    match: Match = Match()
    parameters: Document | None = None
    """Values for the template's rule. They must fit the template's schema."""
    enforcement_action: Literal["deny", "warn", "dryrun", "scoped"] = "deny"
    scoped_enforcement_actions: OmitEmpty[list[ScopedAction]] = []

    @model_validator(mode="after")
    def _check_scoped_actions(self) -> Self:
        if bool(self.scoped_enforcement_actions) != (self.enforcement_action == "scoped"):
            cause = "goes with enforcementAction: scoped"
            raise FieldError("scopedEnforcementActions", message=cause)
        return self

    def actions_at(self, *points: str) -> set[str]:
        """The actions that apply at any of these enforcement points."""
        return {self.enforcement_action} - {"scoped"} | {
            scoped.action
            for scoped in self.scoped_enforcement_actions
            if any(point.name in ("*", *points) for point in scoped.enforcement_points)
        }


class Constraint(Resource):
    """A template's rule, with parameters, for the objects that it matches."""

    spec: ConstraintSpec = ConstraintSpec()
    status: PolicyStatus = Field(default_factory=PolicyStatus)

    @model_validator(mode="after")
    def _has_readable_annotations(self) -> Self:
        for key, text in self.metadata.annotations.items():
            try:
                if key.startswith(_PREFIX):
                    _check_annotation(key.removeprefix(_PREFIX), text)
            except ValueError as error:
                raise FieldError("metadata", "annotations", key, message=str(error)) from None
        if self.tenants is None and self._choice("tenant") != {"names": None, "selector": None}:
            cause = "WholeCluster cannot be combined with a choice of tenants"
            raise FieldError("metadata", "annotations", f"{_PREFIX}scope", message=cause)
        return self

    @property
    def tenants(self) -> TenantChoice | None:
        """The tenants whose namespaces it binds, or None if it binds the whole cluster."""
        is_whole = self._annotation("scope") == "WholeCluster"
        return None if is_whole else TenantChoice(**self._choice("tenant"))

    @property
    def clusters(self) -> ClusterChoice:
        return ClusterChoice(**self._choice("cluster"))

    @property
    def failure_policy(self) -> FailurePolicy | None:
        value = self._annotation("failure-policy")
        return None if value is None else "Ignore" if value == "Ignore" else "Fail"

    def template_in(self, views: Views) -> ConstraintTemplate | None:
        return views.view(ConstraintTemplate).get(self.kind.plural)

    def defaulted(self, old: Self | None, views: Views) -> Self:
        template, given = self.template_in(views), self.spec.parameters
        if template is None or given is None:
            return self
        filled = with_defaults(given, template.spec.crd.spec.validation.open_api_v3_schema)
        return self.but(spec=self.spec.but(parameters=filled))

    def objections(self, old: Self | None, views: Views) -> Iterable[Cause]:
        if (template := self.template_in(views)) is None:
            return [Cause("kind", f"there is no ConstraintTemplate {self.kind.plural}")]
        rules = template.spec.crd.spec.validation
        return parameter_errors(
            self.spec.parameters or {}, rules.open_api_v3_schema, is_closed=not rules.legacy_schema
        )

    def _annotation(self, name: str) -> str | None:
        return self.metadata.annotations.get(_PREFIX + name)

    def _choice(self, noun: str) -> Document:
        """The names and the selector that the annotations give, for "tenant" or "cluster"."""
        names, selector = self._annotation(f"{noun}s"), self._annotation(f"{noun}-selector")
        return {
            "names": None if names is None else _parse_names(names),
            "selector": None if selector is None else LabelSelector.parse(selector),
        }


def _parse_names(text: str) -> list[str]:
    return [dns_label(name.strip()) for name in text.split(",")]


def _check_annotation(name: str, text: str) -> None:
    if name not in _ANNOTATIONS:
        raise ValueError(f"is unknown{suggestion(name, _ANNOTATIONS)}")
    if name not in _ALLOWED_VALUES:
        (LabelSelector.parse if name.endswith("-selector") else _parse_names)(text)
    elif text not in _ALLOWED_VALUES[name]:
        raise ValueError(f"{quoted(text)} is not {' or '.join(_ALLOWED_VALUES[name])}")


def _constraint_name(name: str) -> str:
    if len(name) > 63:
        raise ValueError("may have at most 63 characters")
    return dns_subdomain(name)


@cache
def constraint_kind(name: str) -> type[Constraint]:
    """The model of one template's constraints."""
    enforcement = Column("Enforcement", lambda constraint: constraint.spec.enforcement_action)
    kind = Kind(
        name,
        name.lower(),
        group=GROUP,
        version="v1beta1",
        other_versions=("v1",),
        category="constraints",
        check_name=_constraint_name,
        columns=(enforcement, *STATUS_COLUMNS),
    )
    body = {"kind": kind, "__doc__": Constraint.__doc__, "__module__": __name__}
    return type(f"{name}_Constraint", (Constraint,), body)


CONSTRAINTS = DynamicKinds(
    GROUP, ConstraintTemplate, lambda template: template.defines, constraint_kind
)
