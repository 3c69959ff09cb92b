"""Core Secrets on the hub, only for Helm and kubectl to record what they have applied."""

from collections.abc import Iterable
from typing import Literal, Self

from federation.errors import Cause
from federation.kinds.namespace import GLOBAL_NAMESPACE
from federation.model.base import OmitEmpty
from federation.model.names import dns_subdomain
from federation.model.resource import Column, Kind, Resource, Views

_PURPOSE = "the hub keeps only Helm's releases and the parents of kubectl's apply sets"


class Secret(Resource):
    """A Helm release, or the parent of an apply set. A Secret for members goes in a Workload."""

    kind = Kind(
        "Secret",
        "secrets",
        group="",
        version="v1",
        namespaced=True,
        sealed=True,
        check_name=dns_subdomain,
        columns=(Column("Type", lambda secret: secret.type),),
    )

    type: Literal["Opaque", "helm.sh/release.v1"] = "Opaque"
    """Only a release may have data."""
    data: OmitEmpty[dict[str, str]] = {}
    """In base64."""

    def objections(self, old: Self | None, views: Views) -> Iterable[Cause]:
        if self.data and self.type == "Opaque":
            yield Cause("data", f"is not allowed: {_PURPOSE}; put this Secret in a Workload")
        if self.metadata.namespace != GLOBAL_NAMESPACE:
            yield Cause("metadata.namespace", f'must be "{GLOBAL_NAMESPACE}": {_PURPOSE}')
