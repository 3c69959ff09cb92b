"""Authorizes requests to the hub from a fixed table of grants. What is not granted is refused.

A grant is like an RBAC rule with its binding. A hub role, such as admin or auditor, holds its
grants everywhere. A tenant role (owner, editor or viewer) holds them only within the tenants where
the user has that role. On the hub, a tenant's namespace has the tenant's name.

Unlike RBAC, a grant can limit a write to certain fields. Each feature adds grants of its own.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from federation.auth.identity import HubRole, Identity
from federation.errors import Forbidden, some
from federation.model.paths import FieldPath, format_path
from federation.model.redaction import LAST_APPLIED
from federation.model.resource import Resource

READ = ("get", "list", "watch")
EDIT = ("update", "patch")
WRITE = ("create", *EDIT, "delete")
ANY = ("*",)

TenantRoles = Callable[[Identity], Mapping[str, Collection[str]]]
"""Given a user, returns for each tenant role the tenants in which the user has it."""


@dataclass(frozen=True)
class Grant:
    """Lets some roles use some verbs on some resources."""

    roles: Collection[str]
    verbs: Collection[str]
    resources: Collection[str]
    """Plurals, `plural/subresource`, or paths such as `/metrics`."""
    only: Collection[FieldPath] | None = None
    """A write may change nothing but these fields."""
    objection: Callable[[Resource | None, Resource], str | None] = lambda old, new: None
    """Given the old and the new object, returns why the change is refused all the same, or None."""


@dataclass(frozen=True)
class Scope:
    """Which objects of a kind somebody may act on."""

    everywhere: bool = False
    tenants: frozenset[str] = frozenset()

    def covers(self, namespace: str, name: str = "") -> bool:
        # A tenant role is granted a cluster-scoped kind only if each object of that kind is named
        # after a tenant.
        return self.everywhere or (namespace or name) in self.tenants

    def __bool__(self) -> bool:
        return self.everywhere or bool(self.tenants)


_GITOPS_CLUSTER_FIELDS = (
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
_READERS = (HubRole.AUDITOR, HubRole.GITOPS)

HUB_GRANTS = (
    Grant([HubRole.ADMIN], ANY, ANY),
    Grant([HubRole.AUDITOR], READ, ["accesstokens", "auditchains", "auditrecords"]),
    Grant([HubRole.AUDITOR], READ, ["/audit/verification", "/metrics", "/vitals"]),
    Grant(_READERS, READ, ["clusters", "events", "namespaces", "heartbeats"]),
    Grant(_READERS, READ, ["restorations", "revisions", "namespacedrevisions"]),
    Grant([HubRole.GITOPS], EDIT, ["clusters"], only=_GITOPS_CLUSTER_FIELDS),
    Grant([HubRole.GITOPS], (*READ, *WRITE), ["secrets"]),
    Grant([HubRole.METRICS], ["get"], ["/metrics"]),
)


class Authorizer:
    def __init__(self, grants: Sequence[Grant], tenant_roles: TenantRoles) -> None:
        self._grants = grants
        self._tenant_roles = tenant_roles

    def scope(self, identity: Identity, verb: str, resource: str) -> Scope:
        scopes = [scope for _, scope in self._matching_grants(identity, verb, resource)]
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
        for grant, scope in self._matching_grants(identity, verb, resource):
            if not scope.covers(new.metadata.namespace, new.name):
                continue
            if forbidden := [format_path(path) for path in changed if not _allows(grant, path)]:
                allowed = ", ".join(map(format_path, grant.only or ()))
                refusal = f"may not change {some(sorted(forbidden))}, only {allowed}"
            elif objection := grant.objection(old, new):
                refusal = objection
            else:
                return
        raise Forbidden(f'user "{identity.user}" {refusal}')

    def _matching_grants(
        self, identity: Identity, verb: str, resource: str
    ) -> Iterator[tuple[Grant, Scope]]:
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
    return grant.only is None or any(path[: len(prefix)] == prefix for prefix in grant.only)
