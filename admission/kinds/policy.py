"""The AdmissionPolicy kind."""

import re
from collections.abc import Iterable
from typing import Annotated, Self

from pydantic import Field, model_validator

from admission.kinds.findings import STATUS_COLUMNS, PolicyStatus
from admission.kinds.native import Action, NativePolicy
from federation.cel.text import names_in
from federation.errors import Cause, suggestion
from federation.kinds.cluster import ClusterChoice
from federation.model.base import Document, FieldError, Model, OmitEmpty, T
from federation.model.clock import Timestamp
from federation.model.names import DnsLabel, PrintableName
from federation.model.resource import Column, Kind, Resource, Views
from federation.rollout import Rollout
from tenants.kinds.choice import TenantChoice

MAX_OWN_CONDITIONS = 56
"""Kubernetes allows 64, and the hub adds some."""

_Some = Annotated[list[T], Field(min_length=1)]


class TenantParams(Model):
    """Other values for some tenants."""

    tenants: TenantChoice
    params: Document
    """Each key replaces the one in the policy's own params."""


class Exemption(Model):
    """Lets through a request that meets all of its conditions."""

    tenants: _Some[DnsLabel] | None = None
    namespaces: _Some[DnsLabel] | None = None
    names: _Some[PrintableName] | None = None
    """Of objects. "*" stands for any text."""
    users: _Some[PrintableName] | None = None
    groups: _Some[PrintableName] | None = None
    until: Timestamp
    """When it ends."""
    reason: Annotated[str, Field(min_length=1, max_length=500)]

    @model_validator(mode="after")
    def _is_narrow(self) -> Self:
        if not (self.tenants or self.namespaces or self.names or self.users or self.groups):
            raise ValueError("must name tenants, namespaces, names, users or groups")
        return self


class PolicySpec(Model):
    """What must hold, for whom, and where."""

    policy: NativePolicy
    enforcement: Action = "Deny"
    """Warn tells the client. Audit only marks the request in the member's audit log."""
    tenants: TenantChoice | None = None
    """Whose namespaces it binds. Everybody's if omitted."""
    whole_cluster: OmitEmpty[bool] = False
    """Bind every namespace but the system's, and objects that are in none."""
    clusters: ClusterChoice | None = None
    params: OmitEmpty[Document] = {}
    """What the expressions see as `params`."""
    tenant_params: Annotated[OmitEmpty[list[TenantParams]], Field(max_length=32)] = []
    """A tenant gets the first that matches it."""
    allow_existing_violations: OmitEmpty[bool] = False
    """Under Deny, let an object be updated if it failed the same validation before."""
    skip_audit: OmitEmpty[bool] = False
    """Do not judge existing objects."""
    exemptions: Annotated[OmitEmpty[list[Exemption]], Field(max_length=100)] = []
    """These never wait for a wave, and an undo leaves them alone."""
    rollout: Rollout | None = None

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.whole_cluster and self.tenants:
            raise FieldError("tenants", message="cannot be combined with wholeCluster")
        if not (self.policy.validations or self.policy.audit_annotations):
            raise FieldError("policy", "validations", message="is required")
        if len(self.policy.match_conditions) > MAX_OWN_CONDITIONS:
            cause = f"may be at most {MAX_OWN_CONDITIONS}"
            raise FieldError("policy", "matchConditions", message=cause)
        return self


class AdmissionPolicy(Resource):
    """A ValidatingAdmissionPolicy for the fleet."""

    kind = Kind(
        "AdmissionPolicy",
        "admissionpolicies",
        short_names=("policy", "policies"),
        rolled_out=(
            "policy",
            "enforcement",
            "tenants",
            "wholeCluster",
            "clusters",
            "params",
            "tenantParams",
            "allowExistingViolations",
            "skipAudit",
        ),
        columns=(Column("Enforcement", lambda it: it.spec.enforcement), *STATUS_COLUMNS),
    )

    spec: PolicySpec
    status: PolicyStatus = Field(default_factory=PolicyStatus)

    def objections(self, old: Self | None, views: Views) -> Iterable[Cause]:
        yield from self.spec.policy.objections("spec.policy")
        given = self.spec.params
        for at, each in enumerate(self.spec.tenant_params):
            for name in sorted(each.params.keys() - given.keys()):
                if name not in str(self.spec.policy):
                    cause = f"no expression uses it{suggestion(name, given)}"
                    yield Cause(f"spec.tenantParams[{at}].params.{name}", cause)
        for field, source, _ in self.spec.policy.expressions():
            used = {it.split(".")[1] for it in names_in(source) if it.startswith("params.")}
            for name in sorted(used - given.keys()):
                if not re.search(
                    rf"has\(\s*params\.{name}\b|params\.{name}\s*\(", str(self.spec.policy)
                ):
                    cause = f"spec.params has no {name}{suggestion(name, given)}"
                    yield Cause(f"spec.policy.{field}", cause)
