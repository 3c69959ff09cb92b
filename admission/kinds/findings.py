"""What each cluster reports about a policy, and the status that the hub makes of those reports.

A cluster's worker says whether it enforces the policy, and what its audit of existing objects
found. The platform's admins read that in a PolicyReport, and a tenant reads its own part in a
ComplianceReport.

A report is named after the policy's PolicyPlan, in which the hub gives each cluster an assignment:
the version to enforce, and for which tenants. `schema_name` is a model's name in the published
OpenAPI schema.
"""

from typing import Literal

from federation.model.base import Model, OmitEmpty
from federation.model.clock import Timestamp
from federation.model.conditions import ConditionedStatus
from federation.model.names import dns_subdomain
from federation.model.resource import Column, Kind, Resource
from federation.rollout import Progress

MAX_LISTED = 20
"""The most violations in one list. The totals count them all."""

WITHHELD = "the message is shown only to the platform, since it may name other tenants' objects"
"""What a tenant is told in place of a message that Rego made from data.inventory."""

REGO_WEBHOOK_MISSING = "RegoWebhookMissing"
"""A Rego policy is to deny or warn, but the cluster runs no webhook, so it is only audited."""

Enforcer = Literal["Native", "Webhook", "AuditOnly"]


class PolicyViolation(Model):
    """An existing object that a policy would refuse."""

    schema_name = "admission__kinds__findings__Breach"

    cluster: str
    tenant: OmitEmpty[str] = ""
    namespace: OmitEmpty[str] = ""
    kind: str
    name: str
    message: str

    @property
    def rank(self) -> tuple[str, ...]:
        """The sort key that decides which violations are the first few."""
        return self.cluster, self.namespace, self.kind, self.name, self.message


class ViolationCounts(Model):
    """The number of violations, and the first few of them."""

    schema_name = "Tally"

    total: int = 0
    first: OmitEmpty[list[PolicyViolation]] = []


class Audit(ViolationCounts):
    """What a scan of one cluster found."""

    by_tenant: OmitEmpty[dict[str, int]] = {}
    note: OmitEmpty[str] = ""
    """Why the figures are missing or old."""
    idle: OmitEmpty[str] = ""
    """Why the policy can match nothing here."""
    gaps: OmitEmpty[list[str]] = []
    """Resources that the policy names, but that it does not check on this cluster."""
    is_skipped: OmitEmpty[bool] = False
    """The policy is not audited at all. The note says why."""


class PolicyReportStatus(Model):
    """Whether one cluster enforces a policy, and what its audit found."""

    schema_name = "admission__kinds__findings__Outcome"

    given: str = ""
    """The digest of the assignment that this report is about."""
    failure: str = ""
    """Why the policy could not be put in force, for a person."""
    reason: str = ""
    """Why it is not enforced as it asks, as one CamelCase word. Empty if it is."""
    subject: str = ""
    """The name of what the reason blames, such as a webhook, if there is one."""
    enforcer: Enforcer | None = None
    warnings: list[str] = []
    audit: Audit | None = None
    audited_at: Timestamp | None = None

    @property
    def is_audited(self) -> bool:
        return bool(self.audit and self.audited_at and not self.audit.is_skipped)


class PolicyReport(Resource):
    """One cluster's report on one policy. It is named PLAN.CLUSTER."""

    kind = Kind("PolicyReport", "policyreports", read_only=True, check_name=dns_subdomain)

    status: PolicyReportStatus

    @staticmethod
    def name_for(plan: str, cluster: str) -> str:
        return f"{plan}.{cluster}"

    @property
    def plan(self) -> str:
        return self.name.rpartition(".")[0]

    @property
    def cluster(self) -> str:
        return self.name.rpartition(".")[2]


class Compliance(Model):
    policies: dict[str, ViolationCounts] = {}
    """By the name of the policy. A policy that nothing violates is left out."""

    @property
    def total(self) -> int:
        return sum(counts.total for counts in self.policies.values())


class ComplianceReport(Resource):
    """A tenant's violations on the cluster that it is named after."""

    kind = Kind(
        "ComplianceReport",
        "compliancereports",
        namespaced=True,
        read_only=True,
        columns=(
            Column("Violations", lambda report: report.status.total),
            Column("Policies", lambda report: ",".join(report.status.policies)),
        ),
    )

    status: Compliance


class ClusterOutcome(Model):
    """The state of the policy on one cluster."""

    name: str
    ready: bool
    reason: OmitEmpty[str] = ""
    """Why the policy is not ready there, as one CamelCase word."""
    subject: OmitEmpty[str] = ""
    """The name of what the reason blames, such as a webhook, if there is one."""
    message: OmitEmpty[str] = ""
    enforcer: Enforcer | None = None
    """Native is the API server itself. AuditOnly refuses nothing."""
    warnings: OmitEmpty[list[str]] = []
    """From the member's type check, the inventory and the audit."""
    violations: int | None = None
    """Absent until it has been audited."""
    audited_at: Timestamp | None = None
    """Brought up to date when the findings change, and otherwise every ten minutes."""


class PolicyStatus(ConditionedStatus):
    """Where the policy is in force, and what violates it."""

    rollout: Progress | None = None
    clusters: OmitEmpty[list[ClusterOutcome]] = []
    total_violations: int | None = None
    """Absent until a cluster has been audited."""
    violations_by_tenant: OmitEmpty[dict[str, int]] = {}
    violations: OmitEmpty[list[PolicyViolation]] = []
    """The first 20, in a stable order."""

    @property
    def shown_violations(self) -> int | str:
        return "" if self.total_violations is None else self.total_violations


STATUS_COLUMNS = (
    Column("Ready", lambda policy: policy.status.readiness),
    Column("Violations", lambda policy: policy.status.shown_violations),
    Column("Status", lambda policy: policy.status.explanation),
)
