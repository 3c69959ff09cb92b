"""The Violation kind: somebody's word that a pod is in breach of an SLO."""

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

_MOST_OF_A_TENANT = {"Critical": 2000, "Warning": 1500, "Info": 1000}
"""How many may be stored when one comes, so that the mild cannot crowd out the severe."""
_TENANTS_IN_FULL = 10


class Full(Unavailable):
    """No more violations of this severity can be stored for now."""


class Target(Model):
    """A pod, one of its containers, or all of the tenant's pods on a node."""

    cluster: DnsLabel
    namespace: DnsLabel
    """In that cluster. It shows whose pods are meant."""
    pod: DnsSubdomain | None = None
    uid: Uid | None = None
    """The pod's, if known. Without it, a pod that is younger than the breach is left alone."""
    container: DnsLabel | None = None
    """IsolateNetwork and Destroy take the whole pod all the same."""
    node: DnsSubdomain | None = None
    """In place of a pod."""

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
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
    """What policies match on."""
    severity: Severity
    value: Annotated[float | None, Field(allow_inf_nan=False)] = None
    """What was measured."""
    message: Annotated[OmitEmpty[str], Field(max_length=500)] = ""
    target: Target
    started_at: Timestamp | None = None
    """When it began, if before it was reported."""
    resolved: OmitEmpty[bool] = False
    """It is over. Deleting the Violation says the same."""


class Routing(Model):
    """What became of it. Empty while it waits its turn."""

    state: Literal["Matched", "Unmatched"] | None = None
    policy: OmitEmpty[str] = ""
    task: OmitEmpty[str] = ""
    """The IsolationTask that it began or joined."""
    message: OmitEmpty[str] = ""
    resolved_at: Timestamp | None = None


class Violation(Resource):
    """A breach of an SLO. It is dropped after a day, or an hour after it is resolved."""

    kind = Kind(
        "Violation",
        "violations",
        namespaced=True,
        check_name=dns_subdomain,
        selectable=("spec.slo", "spec.severity", "status.state", "status.task"),
        columns=(
            Column("SLO", lambda it: it.spec.slo),
            Column("Severity", lambda it: it.spec.severity),
            Column("Target", lambda it: str(it.spec.target)),
            Column(
                "State", lambda it: "Resolved" if it.spec.resolved else it.status.state or "Waiting"
            ),
            Column("Task", lambda it: it.status.task or it.status.message),
        ),
    )

    spec: ViolationSpec
    status: Routing = Field(default_factory=Routing)

    @property
    def breached_at(self) -> datetime:
        received = self.metadata.creation_timestamp or now()
        return min(self.spec.started_at or received, received)

    def defaulted(self, old: Self | None, views: Views) -> Self:
        if self.spec.resolved:
            return self.but(status=self.status.but(resolved_at=self.status.resolved_at or now()))
        return self.but(status=Routing()) if old and old.spec.resolved else self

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
            require_room(self.spec.severity, len(stored.list(self.tenant)), len(stored.list()))

    def restored(self) -> None:
        """It may long be over. One that lasts is sent again."""


def require_room(severity: Severity, of_its_tenant: int, in_all: int) -> None:
    most = _MOST_OF_A_TENANT[severity]
    if of_its_tenant >= most or in_all >= most * _TENANTS_IN_FULL:
        raise Full(
            f"there is no room for another {severity} violation: the limit is {most} for a tenant "
            f"and {most * _TENANTS_IN_FULL} in all; delete some, or wait until they expire"
        )
