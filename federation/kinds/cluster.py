"""The Cluster kind: how the hub reaches a member cluster, and what it knows about it.

In Push mode the hub calls the member's API server with a stored token. In Pull mode an agent beside
the member calls the hub, and the hub stores no address or credential.

Terms in the fields below: a tenant's boundary is the objects that confine it in a member, such as
its quotas and NetworkPolicies. The guards are the admission policies that Tenantry installs there
to isolate tenants. A Workload is an application that the hub schedules across clusters. A
Restoration marks a hub that was restored from a backup.
"""

import base64
import hashlib
import re
from collections.abc import Iterable
from typing import Annotated, Literal, Self

from cryptography import x509
from pydantic import AfterValidator, Field, ValidationInfo, model_validator
from yarl import URL

from federation.errors import Cause
from federation.model.base import USER_INPUT, FieldError, Model, OmitEmpty
from federation.model.clock import Duration, Timestamp, parse_duration
from federation.model.conditions import ConditionedStatus
from federation.model.countable import counting_problem
from federation.model.names import (
    DnsLabel,
    DnsSubdomain,
    LabelValue,
    PrintableName,
    QualifiedName,
    Registry,
)
from federation.model.network import Cidr, Peer
from federation.model.price import Prices
from federation.model.quantity import Amounts
from federation.model.resource import Claim, Column, Kind, Resource, Views, WriteOnly
from federation.model.selectors import LabelSelector

CONNECTED = "Connected"
"""The member answers, accepts the credential, and belongs to this hub."""
WATCHING = "Watching"
"""Every watch on the member is live."""
OWNED_BY_ANOTHER_HUB = "OwnedByAnotherHub"
CREDENTIAL_REJECTED = "CredentialRejected"
NO_AGENT = "NoAgent"
AGENT_TOO_OLD = "AgentTooOld"
MAX_UNKNOWN_TENANTS = 1000
"""The most names in `status.unknownTenants`. A list of this length may be incomplete."""
CONFIRM_ANNOTATION = "tenantry.io/confirm-removals"
"""Set by `tenantry cluster confirm`, to allow the removals of tenants in `status.heldRemovals`."""


def _url(text: str, *schemes: str) -> str:
    problem = ValueError(f"must be a URL such as {schemes[0]}://host:6443, with no user or query")
    try:
        url = URL(text)
    except ValueError:
        raise problem from None
    extras = url.user or url.password or url.query_string or url.fragment
    if url.scheme not in schemes or not url.host or extras or re.search(r"\s", text):
        raise problem
    return text


def _certificates(text: str) -> str:
    if "PRIVATE KEY" in (pem := as_pem(text)):
        raise ValueError("holds a private key; give only the CA's certificates")
    try:
        x509.load_pem_x509_certificates(pem.encode())
    except ValueError:
        raise ValueError("must be PEM certificates, as text or in base64") from None
    return text


def as_pem(bundle: str) -> str:
    """A CA bundle may be PEM, or PEM in base64 as a kubeconfig has it."""
    if "-----BEGIN" in bundle:
        return bundle
    try:
        return base64.b64decode(bundle).decode()
    except ValueError:
        raise ValueError("is neither PEM nor base64") from None


def _bearer_token(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text.strip()):
        raise ValueError("must be a bearer token: printable ASCII, with no spaces")
    return text.strip()


def _at_least_one_second(text: str) -> str:
    if parse_duration(text).total_seconds() < 1:
        raise ValueError("must be at least 1s")
    return text


_ProxyUrl = Annotated[str, AfterValidator(lambda text: _url(text, "http", "https", "socks5"))]


class Roles(Model):
    """The ClusterRole that each tenant role is bound to."""

    owner: PrintableName = "admin"
    editor: PrintableName = "edit"
    viewer: PrintableName = "view"


class Exempt(Model):
    """Identities as the member knows them. A service account is system:serviceaccount:NS:NAME."""

    users: OmitEmpty[list[PrintableName]] = []
    groups: OmitEmpty[list[PrintableName]] = []


class Platform(Model):
    """What every tenant on this cluster needs."""

    dns: list[Peer] | None = None
    """Where pods resolve names. Replaces status.essentials.dns."""
    api_server: list[Peer] | None = None
    """Where pods reach the API server. Replaces status.essentials.apiServer."""
    ingress: OmitEmpty[list[Peer]] = []
    """Who may connect to every tenant's pods, such as the ingress controller and Prometheus."""
    egress: OmitEmpty[list[Peer]] = []
    """Where every tenant's pods may connect."""
    registries: OmitEmpty[list[Registry]] = []
    """Allowed beside each tenant's own, for sidecars that the platform injects."""
    csi_drivers: OmitEmpty[list[DnsSubdomain]] = []
    """The CSI drivers that every tenant's pods may use for inline volumes, beside its own."""
    exempt: Exempt = Field(default_factory=Exempt)
    """Who may change boundary objects and write any RoleBinding, beside cluster admins."""
    roles: Roles = Field(default_factory=Roles)
    """The ClusterRole that each tenant role is bound to."""
    user_prefix: PrintableName | None = None
    """What this cluster's authenticator puts before user names, such as "oidc:"."""
    group_prefix: PrintableName | None = None
    """What this cluster's authenticator puts before group names."""


class Taint(Model):
    """Keeps off the workloads that do not tolerate it."""

    key: QualifiedName
    value: OmitEmpty[LabelValue] = ""
    effect: Literal["NoSchedule", "NoExecute"]
    """NoExecute also moves away those that are there."""


class ClusterSpec(Model):
    """How to reach the member, and its settings."""

    mode: Literal["Push", "Pull"] | None = None
    """With Pull, `tenantry agent` works beside the member, and the hub has no way to reach it."""
    endpoint: OmitEmpty[Annotated[str, AfterValidator(lambda text: _url(text, "https"))]] = ""
    """The URL of the member's API server."""
    ca_bundle: Annotated[str, AfterValidator(_certificates)] | None = None
    """The CA of that server, as PEM or base64. The system's roots if omitted."""
    token: Annotated[OmitEmpty[str], AfterValidator(_bearer_token), Field(repr=False)] = ""
    """A bearer token for the member. Write-only. Give it again when the address or CA changes."""
    tls_server_name: PrintableName | None = None
    """The name to expect in the server's certificate, if not the endpoint's host."""
    insecure_skip_tls_verify: Annotated[OmitEmpty[bool], Field(alias="insecureSkipTLSVerify")] = (
        False
    )
    """Send the token without checking the server's certificate."""
    proxy_url: Annotated[_ProxyUrl | None, Field(alias="proxyURL")] = None
    """An HTTP or SOCKS5 proxy to connect through."""
    proxy_login: Annotated[OmitEmpty[str], Field(repr=False)] = ""
    """user:password for that proxy. Write-only; an empty string removes it."""
    gateway_cidrs: Annotated[OmitEmpty[list[Cidr]], Field(alias="gatewayCIDRs")] = []
    """The addresses by which other clusters reach this one's pods, and see its traffic."""
    node_pool_label: QualifiedName | None = None
    """The node label that names a pool. The usual ones are tried if omitted."""
    scheduling: Literal["Open", "Cordoned", "Draining"] | None = None
    """Cordoned takes no more replicas of Workloads. Draining also gives up those that it has."""
    taints: OmitEmpty[list[Taint]] = []
    """Keep off the Workloads that do not tolerate them."""
    prices: OmitEmpty[Prices] = {}
    """For chargeback: what an hour of each resource costs, per core, per GiB or per object."""
    quota_on_demand: Literal["Auto", "Off"] | None = None
    """Auto, the default, installs the webhook by which directly created objects ask for quota."""
    policy_audit_interval: Annotated[Duration, AfterValidator(_at_least_one_second)] | None = None
    """How often its objects are checked against the admission policies. 60s if omitted."""
    platform: Platform = Field(default_factory=Platform)
    """What every tenant on this cluster needs."""

    @model_validator(mode="after")
    def _check_mode(self, info: ValidationInfo) -> Self:
        if self.mode == "Pull":
            stated, push_only = self.document(), (*_ADDRESS, "token")
            if field := next((name for name in push_only if name in stated), None):
                raise FieldError(field, message="has no use in the mode Pull")
        elif not self.endpoint:
            raise FieldError("endpoint", message="is required")
        elif not self.token and info.context == USER_INPUT:  # API responses omit the token.
            raise FieldError("token", message="is required")
        return self

    @model_validator(mode="after")
    def _check_tls_and_proxy(self) -> Self:
        if self.ca_bundle and self.insecure_skip_tls_verify:
            raise FieldError("insecureSkipTLSVerify", message="cannot be combined with caBundle")
        if self.proxy_login and not self.proxy_url:
            raise FieldError("proxyLogin", message="needs proxyURL")
        return self


class NodePool(Model):
    """Nodes that share a pool label."""

    name: str
    """The label's value; "default" for nodes without one."""
    nodes: int
    ready_nodes: int
    allocatable: Amounts
    """The sum over nodes that are ready and schedulable."""
    taints: OmitEmpty[list[str]] = []
    """The taints that all of its nodes carry, as key=value:effect."""


class Essentials(Model):
    """Where pods reach the services that they cannot do without."""

    dns: list[Peer]
    api_server: list[Peer]


class NetworkProbe(Model):
    """The outcome of the last probe with real pods."""

    state: Literal["Unverified", "Enforced", "NotEnforced"] = "Unverified"
    probed_at: Timestamp | None = None


class QuotaOnDemand(Model):
    """The state of the quota webhook in a member."""

    state: Literal["Probing", "Active", "Unavailable", "Off"]
    served_by: Literal["Agent", "Hub"] | None = None
    """Who answers the webhook's calls."""
    reason: OmitEmpty[str] = ""
    """What does not work, as one CamelCase word for programs to read."""
    message: OmitEmpty[str] = ""
    """What does not work."""
    fix: OmitEmpty[str] = ""
    """The step that fixes it."""
    token_digest: OmitEmpty[str] = ""
    """The SHA-256 of the token by which the member's API server is known to the webhook."""


class LeftBehind(Model):
    """A namespace that carries a tenant's label, and is not in use by that tenant."""

    namespace: str
    tenant: str
    """The value of its tenant-id label."""
    reason: Literal["Retained", "TenantDeleted", "UnknownTenant", "StrayLabel"]
    still_granting: OmitEmpty[list[str]] = []
    """Bindings that still give access to it, or to its service accounts."""


class RestoreDifferences(Model):
    """How the member differs from what a restored hub would make of it."""

    count: int
    """How many differences there are."""
    first: list[str]
    """The first of them."""
    digest: OmitEmpty[str] = ""
    """A digest of all the differences, including those that are not listed."""
    request: OmitEmpty[int] = 0
    """The Restoration's request that this answers."""


class RenewedToken(Model):
    token: Annotated[str, Field(repr=False)]
    replaces: str
    """A digest of the spec's token, so that applying the same file again undoes no renewal."""


class ClusterStatus(ConditionedStatus):
    """What the hub last saw of the member."""

    id: str | None = None
    """The UID of the member's kube-system namespace."""
    version: str | None = None
    """Its Kubernetes version."""
    nodes: int = 0
    """How many nodes it has."""
    capacity: OmitEmpty[Amounts] = {}
    """The sum over all nodes."""
    allocatable: OmitEmpty[Amounts] = {}
    """What pods may use, summed over nodes that are ready and schedulable."""
    node_pools: OmitEmpty[list[NodePool]] = []
    storage_classes: OmitEmpty[list[str]] = []
    default_storage_class: str | None = None
    runtime_classes: OmitEmpty[list[str]] = []
    priority_classes: OmitEmpty[list[str]] = []
    apis: OmitEmpty[list[str]] = []
    """The API versions that it serves."""
    essentials: Essentials | None = None
    """DNS and the API server, as found in the member. Open to every tenant."""
    unknown_tenants: OmitEmpty[list[str]] = []
    """Tenants that namespaces here are labelled with but the hub does not know. Left alone."""
    left_behind: OmitEmpty[list[LeftBehind]] = []
    """Up to 200 namespaces that carry a tenant's label and are not in use by it."""
    left_behind_count: OmitEmpty[int] = 0
    """How many there are in all."""
    guards: str | None = None
    """A digest of the admission guards that were last seen to be in effect."""
    network_policy: NetworkProbe = Field(default_factory=NetworkProbe)
    """Whether network policies are enforced. Only `tenantry verify --network` changes this."""
    quota_on_demand: QuotaOnDemand | None = None
    """Whether directly created objects can ask for quota."""
    held_removals: OmitEmpty[list[str]] = []
    """Tenants that stay here until somebody runs `tenantry cluster confirm`."""
    restore_differences: RestoreDifferences | None = None
    """Only while a Restoration awaits acceptance, and the cluster is Ready."""
    released: OmitEmpty[bool] = False
    """The cluster is leaving, and all tenant access has been withdrawn from it."""
    cause: OmitEmpty[str] = ""
    """If the member refuses the hub's requests: a finer reason than Ready's, such as RBACDenied."""
    subject: OmitEmpty[str] = ""
    """What that cause blames, such as a verb and a resource."""
    token_expires_at: Timestamp | None = None
    """When the hub's token runs out, if it does. It is renewed at half its life."""
    renewed_token: RenewedToken | None = None
    """The token that the hub obtained in place of the spec's. The API never returns it."""

    @property
    def connection_reason(self) -> str | None:
        connected = self.condition(CONNECTED)
        return connected.reason if connected else None

    @property
    def is_lost(self) -> bool:
        """Whether Ready is False. It is Unknown if the cluster is new or its agent is too old."""
        return self.readiness == "False"


_ADDRESS = ("endpoint", "caBundle", "tlsServerName", "insecureSkipTLSVerify", "proxyURL")
"""The spec fields that decide where the token is sent."""


def _status_cell(cluster: "Cluster") -> str:
    return "leaving" if cluster.terminating else cluster.status.explanation


class Cluster(Resource):
    """A member cluster of the federation."""

    kind = Kind(
        "Cluster",
        "clusters",
        finalizer="tenantry.io/leave",
        write_only=(
            # Otherwise whoever may edit the address could have the token sent to themselves.
            WriteOnly(("spec", "token"), bound_to=tuple(("spec", field) for field in _ADDRESS)),
            WriteOnly(("spec", "proxyLogin"), bound_to=(("spec", "proxyURL"),)),
            WriteOnly(("status", "renewedToken")),
        ),
        columns=(
            Column("Ready", lambda cluster: cluster.status.readiness),
            Column("Version", lambda cluster: cluster.status.version or ""),
            Column("Nodes", lambda cluster: cluster.status.nodes),
            Column("CPU", lambda cluster: str(cluster.status.allocatable.get("cpu", 0))),
            Column("Memory", lambda cluster: str(cluster.status.allocatable.get("memory", 0))),
            Column("Status", _status_cell),
            Column("Scheduling", lambda cluster: cluster.spec.scheduling or "Open", wide=True),
            Column("Endpoint", lambda cluster: cluster.spec.endpoint or "(agent)", wide=True),
        ),
    )

    spec: ClusterSpec
    status: ClusterStatus = Field(default_factory=ClusterStatus)

    @property
    def token(self) -> str:
        """The token to use now: the spec's, or what the hub has renewed it into."""
        renewed = self.status.renewed_token
        return (
            renewed.token if renewed and renewed.replaces == self._token_digest else self.spec.token
        )

    @property
    def is_pulled(self) -> bool:
        return self.spec.mode == "Pull"

    @property
    def agent(self) -> str:
        """Its agent's user name. With the UID, a later Cluster of this name rejects old tokens."""
        return f"agent:{self.name}:{self.metadata.uid}"

    @property
    def belongs_elsewhere(self) -> bool:
        return self.status.connection_reason == OWNED_BY_ANOTHER_HUB

    def with_renewed(self, token: str) -> Self:
        renewed = RenewedToken(token=token, replaces=self._token_digest)
        return self.but(status=self.status.but(renewed_token=renewed))

    @property
    def _token_digest(self) -> str:
        """The SHA-256 of the spec's token."""
        return hashlib.sha256(self.spec.token.encode()).hexdigest()

    def objections(self, old: Self | None, views: Views) -> Iterable[Cause]:
        if old and old.is_pulled != self.is_pulled:
            yield Cause("spec.mode", "cannot be changed; let the cluster leave, and join it again")
        for resource in sorted(self.spec.prices.keys() - (old.spec.prices if old else {}).keys()):
            if problem := counting_problem(resource):
                yield Cause(f"spec.prices.{resource}", problem)

    def restored(self) -> Self:
        return self.but(status=self.status.but(restore_differences=None))

    def claims(self) -> Iterable[Claim]:
        """Reserve the member's ID, so that one cluster cannot join under two names."""
        return [Claim("member", self.status.id, "status.id")] if self.status.id else []


class ClusterChoice(Model):
    """Clusters by name, by labels, or both (their union). All of them if neither is given."""

    names: list[DnsLabel] | None = None
    """Clusters by name."""
    selector: LabelSelector | None = None
    """Clusters by their labels."""

    def matches(self, cluster: Cluster) -> bool:
        if self.names is None and self.selector is None:
            return True
        by_labels = self.selector is not None and self.selector.matches(cluster.metadata.labels)
        return by_labels or cluster.name in (self.names or ())
