"""Who may do what with the tenants' kinds on the hub's API.

A caller has hub roles, such as auditor, and a role in each tenant that lists it in `spec.members`:
owner, editor or viewer. `GRANTS` says what each role allows, and `Memberships` looks roles up. In
this module a member is such a user or group, and not a cluster. A grant's `objection` returns why a
write that the role allows is refused after all, or None.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from federation.auth.authorizer import EDIT, READ, WRITE, Grant
from federation.auth.identity import HubRole, Identity
from federation.model.base import digest
from federation.model.resource import Resource, Views
from tenants.kinds.tenant import Tenant
from tenants.kinds.tenant_class import TenantClass

_WRITTEN_BY_USERS = ("tenants", "tenantclasses", "tenantnamespaces")
_WRITTEN_BY_THE_HUB = (
    "tenantplans",
    "quotaledgers",
    "quotarequests",
    "usagereports",
    "retainedusages",
    "verifications",
    "deletedtenants",
)
_READ_BY_MEMBERS = ("tenants", "tenantnamespaces", "usagereports", "events", "namespaces")

_Subject = tuple[str, str]
"""A member's kind and name."""


def _system_entries(tenant: Resource | None) -> dict[str, str]:
    """The members' names that start with `system:`, by a digest of each member's whole entry."""
    members = tenant.spec.members if isinstance(tenant, Tenant) else []
    reserved = (member for member in members if member.name.startswith("system:"))
    return {digest(member.document()): member.name for member in reserved}


def _objection_to_system_members(old: Resource | None, new: Resource) -> str | None:
    """An owner may add no `system:` member: system:authenticated would let everybody in."""
    before = _system_entries(old)
    name = next((name for entry, name in _system_entries(new).items() if entry not in before), None)
    return f"may not add {name}; ask a platform admin" if name else None


def objection_to_finalizers(old: Resource | None, new: Resource) -> str | None:
    """A tenant user may set no finalizer, since it could block the deletion of the tenant."""
    expected = old.metadata.finalizers if old else [*filter(None, [new.kind.finalizer])]
    return "may not set finalizers" if new.metadata.finalizers != expected else None


GRANTS = (
    Grant([HubRole.AUDITOR, HubRole.GITOPS], READ, [*_WRITTEN_BY_USERS, *_WRITTEN_BY_THE_HUB]),
    Grant([HubRole.GITOPS], WRITE, _WRITTEN_BY_USERS),
    Grant(["owner", "editor", "viewer"], READ, _READ_BY_MEMBERS),
    Grant(["owner"], WRITE, ["tenantnamespaces"], objection=objection_to_finalizers),
    Grant(
        ["owner"],
        EDIT,
        ["tenants"],
        only=[("spec", "members")],
        objection=_objection_to_system_members,
    ),
)


class Memberships:
    """Which roles a caller has in which tenants. It is kept current within `following()`."""

    def __init__(self, views: Views) -> None:
        self._views = views
        self._roles: dict[_Subject, dict[str, set[str]]] = {}
        """For each subject, its roles by tenant."""
        self._subjects: dict[str, set[_Subject]] = {}
        """For each tenant, the subjects under which `_roles` lists it."""
        self._stale: set[str] = set()
        """The tenants to index again. The handlers only add to it, and so cannot fail halfway."""
        self._all_stale = True

    def roles_of(self, identity: Identity) -> dict[str, set[str]]:
        if self._all_stale:
            tenants = self._views.view(Tenant).list_keys()
            self._stale.update(self._subjects, (name for _, name in tenants))
            self._all_stale = False
        for name in list(self._stale):
            self._index(name)
            self._stale.remove(name)
        roles: dict[str, set[str]] = {}
        for subject in (("User", identity.user), *(("Group", name) for name in identity.groups)):
            for tenant, held in self._roles.get(subject, {}).items():
                for role in held:
                    roles.setdefault(role, set()).add(tenant)
        return roles

    @contextmanager
    def following(self) -> Iterator[None]:
        tenants, classes = self._views.view(Tenant), self._views.view(TenantClass)
        with tenants.subscribed(self._tenant_changed), classes.subscribed(self._class_changed):
            yield

    def _tenant_changed(self, old: Tenant | None, new: Tenant | None) -> None:
        if (tenant := new or old) and _spec(old) != _spec(new):
            self._stale.add(tenant.name)

    def _class_changed(self, old: TenantClass | None, new: TenantClass | None) -> None:
        self._all_stale |= _spec(old) != _spec(new)

    def _index(self, name: str) -> None:
        for subject in self._subjects.pop(name, ()):
            del self._roles[subject][name]
            if not self._roles[subject]:
                del self._roles[subject]
        if (tenant := self._views.view(Tenant).get(name)) is None:
            return
        class_ = tenant.class_in(self._views)
        for member in (*tenant.spec.members, *(class_.spec.members if class_ else ())):
            # Objects on the hub affect the whole tenant, so a member whose role is limited to some
            # namespaces or clusters is only a viewer here.
            is_partial = member.namespaces is not None or member.clusters is not None
            subject, role = (member.kind, member.name), "viewer" if is_partial else member.role
            self._roles.setdefault(subject, {}).setdefault(name, set()).add(role)
            self._subjects.setdefault(name, set()).add(subject)


def _spec(resource: Tenant | TenantClass | None) -> object:
    return resource and resource.spec
