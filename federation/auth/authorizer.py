"""What each role may do, from a table of grants. Anything that is not granted is refused."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from federation.auth.identity import HubRole, Identity
from federation.errors import Forbidden, some
from federation.model.paths import FieldPath, spelled
from federation.model.redaction import LAST_APPLIED
from federation.model.resource import Resource

READ = ("get", "list", "watch")
EDIT = ("update", "patch")
WRITE = ("create", *EDIT, "delete")
ANY = ("*",)

TenantRoles = Callable[[Identity], Mapping[str, Collection[str]]]
"""The tenants in which somebody has a role, by that role."""


@dataclass(frozen=True)
class Grant:
    """A hub role holds it everywhere. Any other role holds it within its own tenants."""

    roles: Collection[str]
    verbs: Collection[str]
    resources: Collection[str]
    """Plurals, `plural/subresource`, or paths such as `/metrics`."""
    only: Collection[FieldPath] | None = None
    """A write may change nothing but these fields."""
    objection: Callable[[Resource | None, Resource], str | None] = lambda old, new: None
    """Why a change to those fields is refused all the same."""


@dataclass(frozen=True)
class Scope:
    """Which objects of a kind somebody may act on."""

    everywhere: bool = False
    tenants: frozenset[str] = frozenset()

    def covers(self, namespace: str, name: str = "") -> bool:
        # The only global kinds that tenant roles are granted are those named after a tenant.
        return self.everywhere or (namespace or name) in self.tenants

    def __bool__(self) -> bool:
        return self.everywhere or bool(self.tenants)


_CLUSTER_SETTINGS = (
    ("metadata", "labels"),
    ("metadata", "annotations"),
    ("spec", "platform"),
    ("spec", "gatewayCIDRs"),
    ("spec", "nodePoolLabel"),
    ("spec", "policyAuditInterval"),
    ("spec", "prices"),
    ("spec", "scheduling"),
    ("spec", "taints"),
)

HUB_GRANTS = (
    Grant([HubRole.ADMIN], ANY, ANY),
    Grant(
        [HubRole.AUDITOR],
        READ,
        [
            "accesstokens",
            "auditchains",
            "auditrecords",
            "/audit/verification",
            "/metrics",
            "/vitals",
        ],
    ),
    Grant(
        [HubRole.AUDITOR, HubRole.GITOPS],
        READ,
        [
            "clusters",
            "events",
            "namespaces",
            "heartbeats",
            "restorations",
            "revisions",
            "namespacedrevisions",
        ],
    ),
    Grant([HubRole.GITOPS], EDIT, ["clusters"], only=_CLUSTER_SETTINGS),
    Grant([HubRole.GITOPS], (*READ, *WRITE), ["secrets"]),
    Grant([HubRole.METRICS], ["get"], ["/metrics"]),
)


class Authorizer:
    def __init__(self, grants: Sequence[Grant], tenant_roles: TenantRoles) -> None:
        self._grants = grants
        self._tenant_roles = tenant_roles

    def scope(self, identity: Identity, verb: str, resource: str) -> Scope:
        scopes = [scope for _, scope in self._held(identity, verb, resource)]
        if any(scope.everywhere for scope in scopes):
            return Scope(everywhere=True)
        return Scope(tenants=frozenset().union(*(scope.tenants for scope in scopes)))

    def require(
        self, identity: Identity, verb: str, resource: str, namespace: str = "", name: str = ""
    ) -> Scope:
        """Refuse a request, or return what it may see. A list across tenants is filtered."""
        scope = self.scope(identity, verb, resource)
        across_tenants = verb in ("list", "watch") and not namespace
        if not (scope if across_tenants else scope.covers(namespace, name)):
            where = f' in "{namespace}"' if namespace else f' "{name}"' if name else ""
            raise Forbidden(f'user "{identity.user}" may not {verb} {resource}{where}')
        return scope

    def require_change(
        self,
        identity: Identity,
        verb: str,
        resource: str,
        change: tuple[Resource | None, Resource],
        fields: Iterable[FieldPath],
    ) -> None:
        """Refuse a write unless one grant allows all of it."""
        old, new = change
        changed = [path for path in fields if path != LAST_APPLIED]
        refusal = f"may not {verb} {resource}"
        for grant, scope in self._held(identity, verb, resource):
            if not scope.covers(new.metadata.namespace, new.name):
                continue
            if beyond := sorted(spelled(path) for path in changed if not _allows(grant, path)):
                allowed = ", ".join(map(spelled, grant.only or ()))
                refusal = f"may not change {some(beyond)}, only {allowed}"
            elif objection := grant.objection(old, new):
                refusal = objection
            else:
                return
        raise Forbidden(f'user "{identity.user}" {refusal}')

    def _held(self, identity: Identity, verb: str, resource: str) -> Iterator[tuple[Grant, Scope]]:
        tenant_roles = None
        for grant in self._grants:
            if not (_includes(grant.verbs, verb) and _includes(grant.resources, resource)):
                continue
            for role in grant.roles:
                if isinstance(role, HubRole):
                    yield grant, Scope(everywhere=role in identity.groups)
                else:
                    tenant_roles = tenant_roles or self._tenant_roles(identity)
                    yield grant, Scope(tenants=frozenset(tenant_roles.get(role, ())))


def _includes(granted: Collection[str], wanted: str) -> bool:
    return "*" in granted or wanted in granted


def _allows(grant: Grant, path: FieldPath) -> bool:
    return grant.only is None or any(path[: len(each)] == each for each in grant.only)
