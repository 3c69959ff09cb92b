"""How access to one of a tenant's namespaces differs between its clusters. No I/O.

A member here is a user, group or service account in the Tenant's `spec.members`, and can be limited
to some clusters. Whoever has access to a namespace can read what a Workload puts there. So where
access differs, the hub does not choose among the clusters unless the Workload says which ones it
may use. The hub's API and its scheduler both check that.
"""

from collections.abc import Iterable, Sequence

from federation.kinds.cluster import Cluster
from tenants.kinds.spec import TenantMember

Subject = tuple[str, str, str | None]
"""A member's kind, name and namespace."""
ExtraAccess = frozenset[tuple[Subject, int]]
"""Who has a stronger role on one cluster than they have on every cluster, and its strength."""

_STRENGTH = {"viewer": 1, "editor": 2, "owner": 3}


def extra_access(
    members: Sequence[TenantMember], namespace: str, clusters: Iterable[Cluster]
) -> dict[str, ExtraAccess]:
    """By cluster. Empty if no member of the namespace is narrowed to some clusters."""
    present = [
        member for member in members if member.namespaces is None or namespace in member.namespaces
    ]
    everywhere = _strongest_roles(member for member in present if member.clusters is None)
    narrowed = [
        (member, member.clusters)
        for member in present
        if member.clusters and _STRENGTH[member.role] > everywhere.get(_subject(member), 0)
    ]
    if not narrowed:
        return {}

    def access_on(cluster: Cluster) -> ExtraAccess:
        admitted = (member for member, choice in narrowed if choice.matches(cluster))
        return frozenset(_strongest_roles(admitted).items())

    return {cluster.name: access_on(cluster) for cluster in clusters}


def first_difference(access: dict[str, ExtraAccess]) -> str | None:
    """One example of how the clusters differ, for a message. None if they are all alike."""
    names = sorted(access)
    other = next((name for name in names if access[name] != access[names[0]]), None)
    if other is None:
        return None
    first = names[0]
    grant = max(access[first] ^ access[other], key=lambda role: (role[1], role[0][:2]))
    more, less = (first, other) if grant in access[first] else (other, first)
    (kind, name, _), _ = grant
    return f"{kind} {name} has more access on {more} than on {less}"


def _subject(member: TenantMember) -> Subject:
    return member.kind, member.name, member.namespace


def _strongest_roles(members: Iterable[TenantMember]) -> dict[Subject, int]:
    roles: dict[Subject, int] = {}
    for member in members:
        subject = _subject(member)
        roles[subject] = max(roles.get(subject, 0), _STRENGTH[member.role])
    return roles
