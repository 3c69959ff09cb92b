"""Suspending the subjects of a RoleBinding, and resuming them. No I/O.

A member's worker does this to the bindings that a tenant wrote itself, when the tenant loses a
namespace. A subject is suspended by rewriting it to a user under whose name nobody can log in. The
name holds the original, so one write both ends the access and keeps what an undo needs. An
admission policy lets tenant users bind only service accounts, so they cannot forge a subject for
the hub to resume.
"""

from collections.abc import Collection
from dataclasses import dataclass

from federation.model.base import Document
from sync.kube.objects import ROLE_BINDING

SUSPENDED = "system:tenantry:suspended:"

_ACCOUNT = "system:serviceaccount:"
_ACCOUNT_PREFIXES = {"User": _ACCOUNT, "Group": "system:serviceaccounts:"}

Identity = tuple[str, str]
"""User or Group, and the name as the authorizer sees it."""


@dataclass(frozen=True)
class Team:
    """The identities that one tenant has, or had, in one member."""

    tenant: str
    uid: str
    namespaces: Collection[str]
    """Every service account in these is the team's."""
    members: Collection[Identity]

    def includes(self, identity: Identity) -> bool:
        return identity in self.members or namespace_of(identity) in self.namespaces


def subjects_of(binding: Document) -> list[Document]:
    return binding.get("subjects") or []


def identity_of(subject: Document, namespace: str = "") -> Identity:
    """A service account that names no namespace is in that of its binding."""
    if subject["kind"] == "ServiceAccount":
        return "User", f"{_ACCOUNT}{subject.get('namespace') or namespace}:{subject['name']}"
    return subject["kind"], subject["name"]


def namespace_of(identity: Identity) -> str | None:
    """The namespace of a service account, or of the group of all accounts in a namespace."""
    kind, name = identity
    prefix = _ACCOUNT_PREFIXES[kind]
    return name.removeprefix(prefix).partition(":")[0] if name.startswith(prefix) else None


def account_namespaces(binding: Document) -> set[str]:
    """The namespaces whose service accounts a ClusterRoleBinding names."""
    identities = map(identity_of, subjects_of(binding))
    return set(filter(None, map(namespace_of, identities)))


def suspended(subject: Document, tenant_uid: str) -> Document:
    parts = (tenant_uid, subject["kind"], subject.get("namespace", ""), subject["name"])
    return {"kind": "User", "apiGroup": ROLE_BINDING.group, "name": SUSPENDED + ":".join(parts)}


def original_of(subject: Document, tenant_uid: str) -> Document | None:
    """What a subject was, if it was suspended as that tenant's."""
    prefix = f"{SUSPENDED}{tenant_uid}:"
    if subject["kind"] != "User" or not subject["name"].startswith(prefix):
        return None
    match subject["name"].removeprefix(prefix).split(":", 2):
        case ["ServiceAccount" as kind, namespace, name]:
            return {"kind": kind, "name": name} | ({"namespace": namespace} if namespace else {})
        case ["User" | "Group" as kind, _, name]:
            return {"kind": kind, "apiGroup": ROLE_BINDING.group, "name": name}
    return None
