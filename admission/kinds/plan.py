"""The PolicyPlan, by which the hub hands a policy to clusters, and the PolicyPreview.

A Program is one version of a policy, in the same form whether it was written as an AdmissionPolicy
or as a Gatekeeper constraint. A plan holds the programs that are in use, which are several during a
rollout, and an assignment for each cluster. The assignment names the cluster's version, and lists
the tenants that the policy applies to ("binds") there.

A PolicyPreview asks one cluster which of its existing objects some policies would refuse. Its
`orders` are those policies, by name. They are audited once, and never enforced.
"""

from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from admission.kinds.findings import Audit, Enforcer
from admission.kinds.native import Action, NativePolicy
from admission.kinds.policy import Exemption, TenantParams
from admission.rego.modules import Modules
from federation.errors import Cause
from federation.kinds.cluster import ClusterChoice
from federation.model.base import Document, Model, OmitEmpty, digest
from federation.model.names import DnsLabel, dns_subdomain
from federation.model.resource import Column, Kind, Resource
from federation.rollout import Progress
from tenants.kinds.choice import TenantChoice

NO_VERSION = "none"
"""The version that a cluster has before the first one reaches it."""


class KindName(Model):
    """A kind in one API version."""

    group: str = ""
    version: str
    kind: str


class Rego(Model):
    """What OPA needs to give a verdict."""

    modules: Modules
    parameters: Document = {}
    inventory: OmitEmpty[list[KindName]] = []
    """The kinds that the Rego finds in data.inventory."""


class Program(Model):
    """One version of a policy."""

    policy: NativePolicy
    """The CEL policy. For a Rego program, it only selects the requests."""
    rego: Rego | None = None
    action: Action | None = None
    """What is done at admission, if anything."""
    audited: bool = True
    unwatched: OmitEmpty[dict[Literal["webhook", "audit", "sync"], list[str]]] = {}
    """Namespaces that admission, the audit or the inventory leaves out. "*" is any text."""
    tenants: TenantChoice | None = None
    """The tenants whose namespaces it binds. If absent, it binds the whole cluster."""
    clusters: ClusterChoice = ClusterChoice()
    params: OmitEmpty[Document] = {}
    tenant_params: OmitEmpty[list[TenantParams]] = []
    allow_existing_violations: OmitEmpty[bool] = False

    @property
    def lists_tenants(self) -> bool:
        """Whether its assignments have to list tenants by name."""
        return bool(self.tenant_params or (self.tenants and not self.tenants.matches_all))

    def lacks_webhook(self, enforcer: Enforcer | None) -> bool:
        """Whether it is to deny or warn, and yet is only audited. That happens only to Rego."""
        return enforcer == "AuditOnly" and self.action in ("Deny", "Warn")


class PolicyAssignment(Model):
    """What one cluster is to enforce."""

    schema_name = "admission__kinds__plan__Assignment"

    version: str
    is_void: OmitEmpty[bool] = False
    """The cluster enforces nothing, since the rollout holds it at a version that omits it."""
    tenants: list[str] | None = None
    """The tenants that it binds here. Absent if it binds all tenants, or the whole cluster."""
    special: OmitEmpty[list[list[str]]] = []
    """For each of the program's tenantParams, the tenants that get them."""
    exemptions: OmitEmpty[list[Exemption]] = []
    """The policy's exemptions, with their tenants replaced by those tenants' namespaces."""

    @property
    def digest(self) -> str:
        return digest(self.document())


class PolicyPlanSpec(Model):
    schema_name = "Distribution"

    source_uid: str
    versions: dict[str, Program]
    clusters: dict[str, PolicyAssignment]
    rollout: Progress | None = None


class PolicyPlan(Resource):
    """What each cluster is to enforce of an AdmissionPolicy, or of the constraint KIND.NAME."""

    kind = Kind(
        "PolicyPlan",
        "policyplans",
        read_only=True,
        check_name=dns_subdomain,
        columns=(Column("Clusters", lambda plan: len(plan.spec.clusters)),),
    )

    spec: PolicyPlanSpec

    def assigned_to(self, cluster: str) -> "AssignedPolicy | None":
        assignment = self.spec.clusters.get(cluster)
        if assignment is None or assignment.is_void:
            return None
        return AssignedPolicy(program=self.spec.versions[assignment.version], assignment=assignment)


class AssignedPolicy(Model):
    """All that one cluster needs to know of a policy."""

    schema_name = "admission__kinds__plan__Order"

    program: Program
    assignment: PolicyAssignment


class PreviewSpec(Model):
    cluster: DnsLabel
    orders: dict[str, AssignedPolicy]


class PreviewStatus(Model):
    done: bool = False
    audits: OmitEmpty[dict[str, Audit]] = {}


class PolicyPreview(Resource):
    """Made by `tenantry policy preview`, answered once by a cluster, and kept for an hour."""

    kind = Kind("PolicyPreview", "policypreviews")

    spec: PreviewSpec
    status: PreviewStatus = Field(default_factory=PreviewStatus)

    async def slow_objections(self) -> Iterable[Cause]:
        causes = []
        for name, order in self.spec.orders.items():
            if rego := order.program.rego:
                causes += await rego_objections(rego.modules, f"spec.orders[{name}]")
        return causes


async def rego_objections(modules: Modules, field: str) -> list[Cause]:
    """What `opa check` finds wrong with these modules.

    No other validation of a kind runs an external program. The import is late, so that importing
    the kinds or the planning code brings in nothing that starts a process.
    """
    from admission.rego.check import check_modules

    return await check_modules(modules, field)
