"""Gatekeeper's ConstraintTemplate: a rule in Rego or CEL, and the schema of its parameters.

The hub serves this kind in Gatekeeper's format, so existing templates can be applied to it. Before
it stores one, its API calls `objections` for validation errors, and then `slow_objections` for
those that take OPA to find.
"""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from admission.gatekeeper.parameters import check_schema
from admission.kinds.native import (
    FailurePolicy,
    MatchConstraints,
    Named,
    NativePolicy,
    Operation,
    Rule,
    Validation,
)
from admission.kinds.plan import KindName, rego_objections
from admission.rego.modules import Modules
from federation.errors import BadRequest, Cause
from federation.model.base import Document, FieldError, Model, OmitEmpty
from federation.model.conditions import ConditionedStatus
from federation.model.parsing import parse_json
from federation.model.resource import Column, Kind, Resource, Views
from federation.model.validation import as_field_error

SYNC_ANNOTATION = "metadata.gatekeeper.sh/requires-sync-data"

_ANYTHING = Rule(api_groups=["*"], api_versions=["*"], operations=["*"], resources=["*"])


class TemplateNames(Model):
    kind: Annotated[str, Field(pattern="^[A-Za-z][A-Za-z0-9]{0,62}$")]
    """The kind of its constraints."""


class ParameterRules(Model):
    open_api_v3_schema: Annotated[Document, Field(alias="openAPIV3Schema")] = {}
    """The schema of a constraint's parameters."""
    legacy_schema: OmitEmpty[bool] = False
    """Allow parameters that the schema does not name."""


class DefinitionSpec(Model):
    names: TemplateNames
    validation: ParameterRules = ParameterRules()


class Definition(Model):
    spec: DefinitionSpec


class Source(Model):
    """Rego, or CEL."""

    rego: OmitEmpty[str] = ""
    libs: OmitEmpty[list[str]] = []
    version: Literal["v0", "v1"] | None = None
    """The version of the Rego syntax."""
    validations: OmitEmpty[list[Validation]] = []
    variables: OmitEmpty[list[Named]] = []
    match_conditions: Annotated[
        OmitEmpty[list[Named]], Field(alias="matchCondition", max_length=48)
    ] = []
    failure_policy: FailurePolicy | None = None
    generate_vap: Annotated[Literal[True] | None, Field(alias="generateVAP")] = None
    """CEL always runs in the API server."""


class Code(Model):
    engine: Literal["Rego", "K8sNativeValidation"]
    source: Source

    @model_validator(mode="after")
    def _suits_its_engine(self) -> Self:
        is_rego, stated = self.engine == "Rego", self.source.document()
        if (needed := "rego" if is_rego else "validations") not in stated:
            raise FieldError("source", needed, message="is required")
        for field in stated:
            if is_rego != (field in ("rego", "libs", "version")):
                raise FieldError("source", field, message=f"has no use in the engine {self.engine}")
        return self


class TemplateTarget(Model):
    target: Literal["admission.k8s.gatekeeper.sh"]
    rego: OmitEmpty[str] = ""
    libs: OmitEmpty[list[str]] = []
    code: OmitEmpty[list[Code]] = []
    operations: OmitEmpty[list[Operation]] = []
    """CREATE and UPDATE if omitted."""


class TemplateSpec(Model):
    crd: Definition
    targets: Annotated[list[TemplateTarget], Field(min_length=1, max_length=1)]


class TemplateStatus(ConditionedStatus):
    created: OmitEmpty[bool] = False
    """The hub serves its kind of constraint."""


class ConstraintTemplate(Resource):
    """A rule with parameters. It defines a kind of constraint, which is deleted with it."""

    kind = Kind(
        "ConstraintTemplate",
        "constrainttemplates",
        group="templates.gatekeeper.sh",
        version="v1",
        other_versions=("v1beta1",),
        columns=(Column("Engine", lambda template: "CEL" if template.native else "Rego"),),
    )

    spec: TemplateSpec
    status: TemplateStatus = Field(default_factory=TemplateStatus)

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        try:
            if not (self.native or self.modules):
                raise FieldError("spec", "targets", 0, message="needs rego or code")
        except ValidationError as error:
            cause = str(as_field_error(error))
            raise FieldError("spec", "targets", 0, "code", message=cause) from None
        self.needed_kinds()  # Raises an error if the annotation is malformed.
        return self

    @property
    def defines(self) -> str:
        """The kind of its constraints."""
        return self.spec.crd.spec.names.kind

    @property
    def native(self) -> NativePolicy | None:
        """Its CEL as a policy that matches every request. `params` is the constraint."""
        source = self._source("K8sNativeValidation")
        if source is None:
            return None
        given = [
            Named(name="anyObject", expression="object == null ? oldObject : object"),
            Named(name="params", expression="params.spec.parameters"),
        ]
        return NativePolicy(
            match_constraints=MatchConstraints(resource_rules=[_ANYTHING]),
            match_conditions=source.match_conditions,
            variables=[*given, *source.variables],
            validations=source.validations,
            failure_policy=source.failure_policy or "Fail",
        )

    @property
    def modules(self) -> Modules | None:
        """Its Rego with the libraries, or None if it has only CEL."""
        [target] = self.spec.targets
        source = self._source("Rego") or Source(rego=target.rego, libs=target.libs)
        if not source.rego:
            return None
        return Modules(main=source.rego, libs=source.libs, version=source.version or "v0")

    def needed_kinds(self) -> list[KindName]:
        """The kinds that its requires-sync-data annotation asks for in the inventory."""
        text = self.metadata.annotations.get(SYNC_ANNOTATION, "[]").strip().strip('"')
        try:
            sets: Any = parse_json(text.encode())
            return [
                KindName(group=group, version=version, kind=kind)
                for alternatives in sets
                for entry in alternatives
                for group in entry["groups"]
                for version in entry["versions"]
                for kind in entry["kinds"]
            ]
        except (BadRequest, LookupError, TypeError, ValidationError):
            cause = "must be JSON: lists of lists of objects with groups, versions and kinds"
            raise FieldError("metadata", "annotations", SYNC_ANNOTATION, message=cause) from None

    def objections(self, old: Self | None, views: Views) -> Iterable[Cause]:
        if self.name != (expected := self.defines.lower()):
            yield Cause("metadata.name", f'must be its kind in lower case, "{expected}"')
        if old and old.defines != self.defines:
            yield Cause("spec.crd.spec.names.kind", "cannot be changed")
        if problem := check_schema(self.spec.crd.spec.validation.open_api_v3_schema):
            yield Cause("spec.crd.spec.validation.openAPIV3Schema", problem)
        if native := self.native:
            index = [code.engine for code in self.spec.targets[0].code].index("K8sNativeValidation")
            yield from native.objections(f"spec.targets[0].code[{index}].source", given=2)

    async def slow_objections(self) -> Iterable[Cause]:
        """A template that also has CEL never runs its Rego, so that Rego is not checked."""
        modules = None if self.native else self.modules
        return await rego_objections(modules, "spec.targets[0]") if modules else ()

    def _source(self, engine: str) -> Source | None:
        codes = self.spec.targets[0].code
        return next((code.source for code in codes if code.engine == engine), None)
