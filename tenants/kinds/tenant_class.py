"""The TenantClass kind: defaults that many tenants share.

On a write, the hub's API calls `objections` for validation errors, here those of the default quota,
and `claims` for the names that only one object may have. Changes of the `ROLLED_OUT` fields reach
the member clusters one group after another.
"""

from collections.abc import Iterable
from typing import Self

from pydantic import Field

from federation.errors import Cause
from federation.model.base import OmitEmpty
from federation.model.resource import Claim, Column, Kind, Resource, Views
from tenants.kinds.quota_checks import budget_objections
from tenants.kinds.spec import ROLLED_OUT, Defaults

_TERMINATING = "deleted once no tenant names it"


class TenantClassSpec(Defaults):
    """The defaults that tenants of this class get for whatever they leave out."""

    default: OmitEmpty[bool] = False
    """New tenants that name no class get this one. Only one class may say so."""


class TenantClass(Resource):
    """Shared defaults, which tenants name in spec.class. It stays while any of them does."""

    kind = Kind(
        "TenantClass",
        "tenantclasses",
        finalizer="tenantry.io/in-use",
        rolled_out=ROLLED_OUT,
        columns=(
            Column("Default", lambda class_: str(class_.spec.default)),
            Column("Status", lambda class_: _TERMINATING if class_.terminating else ""),
        ),
    )

    spec: TenantClassSpec = Field(default_factory=TenantClassSpec)

    @property
    def is_default(self) -> bool:
        return self.spec.default and not self.terminating

    def objections(self, old: Self | None, views: Views) -> Iterable[Cause]:
        is_unchanged = old and old.spec == self.spec
        return () if is_unchanged else budget_objections(self.spec.quota, self.spec)

    def claims(self) -> Iterable[Claim]:
        """The default class holds a unique key in the store, so that there can be only one."""
        return [Claim("class", "default", "spec.default")] if self.is_default else []
