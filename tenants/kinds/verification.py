"""The Verification kind: a request that one cluster try a tenant's boundary, and its answer."""

from typing import Literal

from pydantic import Field

from federation.model.base import Model, OmitEmpty
from federation.model.names import DnsLabel, PrintableName
from federation.model.resource import Column, Kind, Resource


class CheckResult(Model):
    check: str
    result: Literal["pass", "fail", "skip"]
    """Skipped if the tenant's spec does not ask for what is checked."""
    benchmark: OmitEmpty[bool] = False
    """It is one of the 19 checks of the Kubernetes multi-tenancy benchmark."""
    detail: OmitEmpty[str] = ""


class VerificationSpec(Model):
    """What to try."""

    cluster: DnsLabel
    network_image: PrintableName | None = None
    """If set, probe the network with pods of this image, which must hold BusyBox."""


class VerificationStatus(Model):
    done: bool = False
    checks: OmitEmpty[list[CheckResult]] = []


class Verification(Resource):
    """Made by `tenantry verify`, answered once by the cluster's worker, and kept for an hour."""

    kind = Kind(
        "Verification",
        "verifications",
        namespaced=True,
        columns=(
            Column("Cluster", lambda it: it.spec.cluster),
            Column("Done", lambda it: str(it.status.done)),
            Column("Failed", lambda it: sum(each.result == "fail" for each in it.status.checks)),
        ),
    )

    spec: VerificationSpec
    status: VerificationStatus = Field(default_factory=VerificationStatus)
