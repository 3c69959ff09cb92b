"""Who may do what with tenants on the hub."""

from collections.abc import Iterator
from contextlib import contextmanager

from federation.auth.authorizer import EDIT, READ, WRITE, Grant
from federation.auth.identity import HubRole, Identity
from federation.model.resource import Resource, Views
from tenants.kinds.spec import TenantMember
from tenants.kinds.tenant import Tenant
from tenants.kinds.tenant_class import TenantClass

_SPECS = ("tenants", "tenantclasses", "tenantnamespaces")
_OUTCOMES = ("tenantplans", "quotaledgers", "usagereports", "verifications")


def _members(tenant: Resource | None) -> list[TenantMember]:
    return tenant.spec.members if isinstance(tenant, Tenant) else []


def _system_members(old: Resource | None, new: Resource) -> str | None:
    """A group such as system:authenticated would open the tenant to everybody."""
    added = (member for member in _members(new) if member not in _members(old))
    name = next((member.name for member in added if member.name.startswith("system:")), None)
    return f"may not add {name}; ask a platform admin" if name else None


def only_our_finalizer(old: Resource | None, new: Resource) -> str | None:
    """Somebody's own finalizer on it could keep a tenant from ever being deleted."""
    expected = old.metadata.finalizers if old else [*filter(None, [new.kind.finalizer])]
    return "may not set finalizers" if new.metadata.finalizers != expected else None


GRANTS = (
    Grant([HubRole.AUDITOR, HubRole.GITOPS], READ, [*_SPECS, *_OUTCOMES]),
    Grant([HubRole.GITOPS], WRITE, _SPECS),
    Grant(
        ["owner", "editor", "viewer"],
        READ,
        ["tenants", "tenantnamespaces", "usagereports", "events", "namespaces"],
    ),
    Grant(["owner"], WRITE, ["tenantnamespaces"], objection=only_our_finalizer),
    Grant(["owner"], EDIT, ["tenants"], only=[("spec", "members")], objection=_system_members),
)


class Memberships:
    """Which roles somebody has in which tenants. Current while `following` lasts."""

    def __init__(self, views: Views) -> None:
        self._views = views
        self._index: dict[tuple[str, str], list[tuple[str, str]]] | None = None

    def roles_of(self, identity: Identity) -> dict[str, set[str]]:
        if self._index is None:
            self._index = self._indexed()
        roles: dict[str, set[str]] = {}
        for subject in (("User", identity.user), *(("Group", name) for name in identity.groups)):
            for role, tenant in self._index.get(subject, ()):
                roles.setdefault(role, set()).add(tenant)
        return roles

    @contextmanager
    def following(self) -> Iterator[None]:
        tenants, classes = self._views.view(Tenant), self._views.view(TenantClass)
        with tenants.subscribed(self._changed), classes.subscribed(self._changed):
            yield

    def _changed(self, old: Tenant | TenantClass | None, new: Tenant | TenantClass | None) -> None:
        if old is None or new is None or old.spec != new.spec:
            self._index = None

    def _indexed(self) -> dict[tuple[str, str], list[tuple[str, str]]]:
        index: dict[tuple[str, str], list[tuple[str, str]]] = {}
        for tenant in self._views.view(Tenant).list():
            class_ = tenant.class_in(self._views)
            for member in (*tenant.spec.members, *(class_.spec.members if class_ else ())):
                # The hub's objects span the whole tenant, so a role in a part of it only reads.
                partial = member.namespaces is not None or member.clusters is not None
                role = "viewer" if partial else member.role
                index.setdefault((member.kind, member.name), []).append((role, tenant.name))
        return index
