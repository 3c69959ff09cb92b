"""The Verification kind: asks one cluster to check a tenant's isolation, and holds the results."""

from typing import Literal

from pydantic import Field

from federation.model.base import Model, OmitEmpty
from federation.model.names import DnsLabel, PrintableName
from federation.model.resource import Column, Kind, Resource


class CheckResult(Model):
    """The result of one check."""

    check: str
    result: Literal["pass", "fail", "skip"]
    """A check is skipped if the tenant's spec does not ask for what it tests."""
    benchmark: OmitEmpty[bool] = False
    """Whether this is one of the 19 checks of the Kubernetes multi-tenancy benchmark."""
    reason: OmitEmpty[str] = ""
    """Why the check did not pass, as one CamelCase word."""
    detail: OmitEmpty[str] = ""
    """The same for people."""


class VerificationSpec(Model):
    """Where to run the checks. The tenant is the one that the object's namespace names."""

    cluster: DnsLabel
    network_image: PrintableName | None = None
    """If set, probe the network with pods of this image, which must hold BusyBox."""


class VerificationStatus(Model):
    done: bool = False
    checks: OmitEmpty[list[CheckResult]] = []

    @property
    def failures(self) -> int:
        return sum(check.result == "fail" for check in self.checks)


class Verification(Resource):
    """Made by `tenantry verify`, answered once by the cluster's worker, and kept for an hour."""

    kind = Kind(
        "Verification",
        "verifications",
        namespaced=True,
        columns=(
            Column("Cluster", lambda request: request.spec.cluster),
            Column("Done", lambda request: str(request.status.done)),
            Column("Failed", lambda request: request.status.failures),
        ),
    )

    spec: VerificationSpec
    status: VerificationStatus = Field(default_factory=VerificationStatus)
