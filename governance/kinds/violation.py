"""The Violation kind: a report that a tenant's pod is in breach of an SLO.

The hub matches each Violation to a GovernancePolicy, and records the result in its status. A match
starts or joins an IsolationTask, which throttles, cuts off, pauses or kills the pod.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from federation.errors import Cause, Unavailable, quoted
from federation.kinds.cluster import Cluster
from federation.model.base import FieldError, Model, OmitEmpty
from federation.model.clock import Timestamp, now
from federation.model.names import DnsLabel, DnsSubdomain, PrintableName, dns_subdomain
from federation.model.resource import Column, Kind, Resource, Views
from tenants.kinds.plan import TenantPlan

Severity = Literal["Critical", "Warning", "Info"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
"""The most severe first."""

Uid = Annotated[str, Field(pattern="^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")]

_MAX_PER_TENANT = {"Critical": 2000, "Warning": 1500, "Info": 1000}
"""A new violation is refused once its tenant has this many, so mild ones leave room for severe."""
_FLEET_FACTOR = 10
"""The limit for all tenants together is this many times that for one."""


class TooManyViolations(Unavailable):
    """No more violations of this severity can be stored for now."""


class Target(Model):
    """A pod, one of its containers, or all of the tenant's pods on a node."""

    cluster: DnsLabel
    namespace: DnsLabel
    """The namespace in that cluster. It determines the tenant."""
    pod: DnsSubdomain | None = None
    uid: Uid | None = None
    """The pod's UID, if known. Without it, a pod that is newer than the breach is left alone."""
    container: DnsLabel | None = None
    """IsolateNetwork and Destroy affect the whole pod even if this is set."""
    node: DnsSubdomain | None = None
    """Set this instead of `pod` to mean all of the tenant's pods on a node."""

    @model_validator(mode="after")
    def _check_pod_or_node(self) -> Self:
        if bool(self.pod) == bool(self.node):
            raise ValueError("must name either a pod or a node")
        if self.node and (self.container or self.uid):
            raise FieldError("container" if self.container else "uid", message="needs a pod")
        return self

    def belongs_to(self, tenant: str, views: Views) -> bool:
        plan, cluster = views.view(TenantPlan).get(tenant), views.view(Cluster).get(self.cluster)
        return bool(plan and cluster and plan.spec.has_namespace(self.namespace, cluster))

    def __str__(self) -> str:
        steps = (self.namespace, self.pod, self.container) if self.pod else ("node", self.node)
        return f"{self.cluster}:{'/'.join(filter(None, steps))}"


class ViolationSpec(Model):
    """What is wrong, and where."""

    schema_name = "governance__kinds__violation__Breach"

    slo: PrintableName
    """The name of the SLO, which policies match on."""
    severity: Severity
    value: Annotated[float | None, Field(allow_inf_nan=False)] = None
    """What was measured."""
    message: Annotated[OmitEmpty[str], Field(max_length=500)] = ""
    target: Target
    started_at: Timestamp | None = None
    """When the breach began, if that was before it was reported."""
    resolved: OmitEmpty[bool] = False
    """The breach is over. Deleting the Violation has the same effect."""


class ViolationStatus(Model):
    """The policy and task that the violation was routed to. It is empty until then."""

    schema_name = "Routing"

    state: Literal["Matched", "Unmatched"] | None = None
    policy: OmitEmpty[str] = ""
    task: OmitEmpty[str] = ""
    """The IsolationTask that the violation started or joined."""
    reason: OmitEmpty[str] = ""
    """Why it is Unmatched: NoPolicy, PolicyMismatch or UnknownField."""
    message: OmitEmpty[str] = ""
    resolved_at: Timestamp | None = None


class Violation(Resource):
    """A breach of an SLO. It is deleted after a day, or an hour after it is resolved."""

    kind = Kind(
        "Violation",
        "violations",
        namespaced=True,
        check_name=dns_subdomain,
        selectable=("spec.slo", "spec.severity", "status.state", "status.task"),
        columns=(
            Column("SLO", lambda violation: violation.spec.slo),
            Column("Severity", lambda violation: violation.spec.severity),
            Column("Target", lambda violation: str(violation.spec.target)),
            Column("State", lambda violation: violation.shown_state),
            Column("Task", lambda violation: violation.status.task or violation.status.message),
        ),
    )

    spec: ViolationSpec
    status: ViolationStatus = Field(default_factory=ViolationStatus)

    @property
    def shown_state(self) -> str:
        return "Resolved" if self.spec.resolved else self.status.state or "Waiting"

    @property
    def breached_at(self) -> datetime:
        received = self.metadata.creation_timestamp or now()
        return min(self.spec.started_at or received, received)

    def defaulted(self, old: Self | None, views: Views) -> Self:
        if self.spec.resolved:
            return self.but(status=self.status.but(resolved_at=self.status.resolved_at or now()))
        return self.but(status=ViolationStatus()) if old and old.spec.resolved else self

    def objections(self, old: Self | None, views: Views) -> Iterable[Cause]:
        target, stored = self.spec.target, views.view(type(self))
        if old:
            for field in ("slo", "severity", "target"):
                if getattr(old.spec, field) != getattr(self.spec, field):
                    yield Cause(f"spec.{field}", "cannot be changed; report another violation")
        elif not target.belongs_to(self.tenant, views):
            yield Cause(
                "spec.target.namespace",
                f"the tenant {quoted(self.tenant)} has no namespace {quoted(target.namespace)} "
                f"on a cluster {quoted(target.cluster)}",
            )
        else:
            require_capacity(self.spec.severity, len(stored.list(self.tenant)), len(stored.list()))

    def restored(self) -> None:
        """A violation is not restored, since it may be long over. Its sender repeats it if not."""


def require_capacity(severity: Severity, tenant_count: int, total_count: int) -> None:
    limit = _MAX_PER_TENANT[severity]
    if tenant_count >= limit or total_count >= limit * _FLEET_FACTOR:
        raise TooManyViolations(
            f"there is no room for another {severity} violation: the limit is {limit} for a tenant "
            f"and {limit * _FLEET_FACTOR} in all; delete some, or wait until they expire"
        )
