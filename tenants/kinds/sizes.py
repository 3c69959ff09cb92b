"""How large a Tenant may be. docs/api.md lists these limits.

The hub handles one Tenant without yielding to other work, so each limit bounds how long a single
tenant can stall the API or a controller. A tenant's members are the users, groups and service
accounts with a role in it. Each becomes a RoleBinding subject in each of its namespaces.
"""

from federation.model.base import Document
from federation.model.limits import METADATA_LIMITS, SizeLimit, entry_limit, items_at, value_limit
from federation.model.paths import lookup
from federation.model.resource import Views
from tenants.kinds.tenant_class import TenantClass

MAX_MEMBERS = 1000
MAX_SUBJECTS = 10_000

_USE_GROUPS = "name groups instead of their users"


def _count_subjects(tenant: Document, views: Views) -> int:
    """Counts the RoleBinding subjects in one cluster, if all self-service namespaces existed."""
    allowance = lookup(tenant, ("spec", "selfService", "maxNamespaces"))
    class_name = lookup(tenant, ("spec", "class"))
    if not isinstance(allowance, int):
        class_ = views.view(TenantClass).get(class_name) if isinstance(class_name, str) else None
        self_service = class_.spec.self_service if class_ else None
        allowance = self_service.max_namespaces if self_service else 0
    namespaces = max(1, len(items_at(tenant, "spec", "namespaces"))) + allowance
    members = items_at(tenant, "spec", "members")
    return sum(len(items_at(member, "namespaces")) or namespaces for member in members)


TENANT_LIMITS = (
    *METADATA_LIMITS,
    entry_limit(("spec", "members"), MAX_MEMBERS, _USE_GROUPS),
    value_limit(("spec", "members"), 8000, _USE_GROUPS),
    SizeLimit(
        "spec.members", MAX_SUBJECTS, "members times namespaces", _count_subjects, _USE_GROUPS
    ),
)
