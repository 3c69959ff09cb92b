"""The AdmissionPolicy kind: a CEL policy with the tenants and clusters that it applies to.

An admin writes it on the hub, and each selected member cluster enforces it as a
ValidatingAdmissionPolicy. A policy "binds" the namespaces that it applies to. `rolled_out` lists
the fields whose changes reach the clusters group by group, and which `tenantry rollout undo`
restores.
"""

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
"""Kubernetes allows 64 match conditions, and the hub adds some of its own."""

_NonEmpty = Annotated[list[T], Field(min_length=1)]


class TenantParams(Model):
    """Parameters that replace the policy's own for some tenants."""

    tenants: TenantChoice
    params: Document
    """Each key replaces the one in the policy's own params."""


class Exemption(Model):
    """Lets through a request that meets all of its conditions."""

    tenants: _NonEmpty[DnsLabel] | None = None
    namespaces: _NonEmpty[DnsLabel] | None = None
    names: _NonEmpty[PrintableName] | None = None
    """Names of objects. "*" stands for any text."""
    users: _NonEmpty[PrintableName] | None = None
    groups: _NonEmpty[PrintableName] | None = None
    until: Timestamp
    """When it ends."""
    reason: Annotated[str, Field(min_length=1, max_length=500)]

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if not (self.tenants or self.namespaces or self.names or self.users or self.groups):
            raise ValueError("must name tenants, namespaces, names, users or groups")
        return self


class PolicySpec(Model):
    """What must hold, for whom, and where."""

    policy: NativePolicy
    enforcement: Action = "Deny"
    """Warn tells the client. Audit only marks the request in the member's audit log."""
    tenants: TenantChoice | None = None
    """The tenants whose namespaces it binds. All tenants if omitted."""
    whole_cluster: OmitEmpty[bool] = False
    """Bind every namespace but the system's, and cluster-scoped objects too."""
    clusters: ClusterChoice | None = None
    params: OmitEmpty[Document] = {}
    """What the expressions see as `params`."""
    tenant_params: Annotated[OmitEmpty[list[TenantParams]], Field(max_length=32)] = []
    """A tenant gets the first that matches it."""
    allow_existing_violations: OmitEmpty[bool] = False
    """Under Deny, let an object be updated if it failed the same validation before."""
    skip_audit: OmitEmpty[bool] = False
    """Do not check existing objects."""
    exemptions: Annotated[OmitEmpty[list[Exemption]], Field(max_length=100)] = []
    """Requests to let through. Changes apply at once, outside any rollout or undo."""
    rollout: Rollout | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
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
        columns=(Column("Enforcement", lambda policy: policy.spec.enforcement), *STATUS_COLUMNS),
    )

    spec: PolicySpec
    status: PolicyStatus = Field(default_factory=PolicyStatus)

    def objections(self, old: Self | None, views: Views) -> Iterable[Cause]:
        """Validation errors: invalid CEL, unused keys of tenantParams, and missing params."""
        yield from self.spec.policy.objections("spec.policy")
        given = self.spec.params
        for index, override in enumerate(self.spec.tenant_params):
            for name in sorted(override.params.keys() - given.keys()):
                if name not in str(self.spec.policy):
                    cause = f"no expression uses it{suggestion(name, given)}"
                    yield Cause(f"spec.tenantParams[{index}].params.{name}", cause)
        for field, source, _ in self.spec.policy.expressions():
            used = {name.split(".")[1] for name in names_in(source) if name.startswith("params.")}
            for name in sorted(used - given.keys()):
                is_optional_or_method = rf"has\(\s*params\.{name}\b|params\.{name}\s*\("
                if not re.search(is_optional_or_method, str(self.spec.policy)):
                    cause = f"spec.params has no {name}{suggestion(name, given)}"
                    yield Cause(f"spec.policy.{field}", cause)
