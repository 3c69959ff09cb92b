"""A Tenant that `tenantry import` builds up one field at a time.

The CLI derives it from existing namespaces or from a Capsule Tenant. A value is set only if the hub
would accept the result. Anything else becomes a note for the user.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from federation.errors import Invalid, quoted
from federation.model.base import Document
from federation.model.paths import FieldPath, assigned, format_path, lookup
from federation.model.quantity import Amounts, parse_amounts, written
from federation.model.validation import validated
from tenants.kinds.tenant import Tenant

_ACCOUNT = re.compile("system:serviceaccount:(?P<namespace>[^:]+):(?P<name>.+)")
_SUBJECT_FIELDS = ("kind", "name", "namespace")
_ROLES = {"admin": "owner", "edit": "editor", "view": "viewer"}


@dataclass
class Proposal:
    document: Document
    notes: list[str] = field(default_factory=list)

    @classmethod
    def new(cls, title: str, namespaces: Sequence[str], cluster: str) -> "Proposal":
        """The Tenant has no class and one cluster, so that applying it adds nothing new."""
        name = re.sub("[^a-z0-9]+", "-", title.lower())[:63].strip("-")
        clusters = {"names": [cluster]}
        spec = {"class": "", "adopt": True, "enforcement": "Observe", "clusters": clusters}
        spec |= {"namespaces": [*namespaces]} if namespaces else {}
        kind = {"apiVersion": Tenant.kind.api_version, "kind": Tenant.kind.name}
        proposal = cls(kind | {"metadata": {"name": name}, "spec": spec})
        Tenant.kind.check_name(name)
        validated(Tenant, proposal.document)
        if name != title:
            proposal.note(f"its name stands for {quoted(title)}")
        return proposal

    @property
    def name(self) -> str:
        return str(self.document["metadata"]["name"])

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def try_set(self, path: FieldPath, value: Any) -> None:
        """Set a field of the spec, unless that makes the Tenant invalid."""
        changed = assigned(self.document, ("spec", *path), value)
        try:
            validated(Tenant, changed)
        except Invalid as error:
            self.note(f"{format_path(path)} is left out: {error.causes[0].message}")
        else:
            self.document = changed

    def add_member(self, subject: Document, cluster_role: str, only: Sequence[str] = ()) -> None:
        """Make a RoleBinding's subject a member. `only` limits it to some of the namespaces."""
        if account := _ACCOUNT.fullmatch(str(subject.get("name"))):
            subject = {"kind": "ServiceAccount", **account.groupdict()}
        who = f"{subject.get('kind')} {subject.get('name')}"
        if cluster_role not in _ROLES:
            self.note(f"{who} has the role {cluster_role}, which is none of {', '.join(_ROLES)}")
        elif str(subject.get("name")).startswith("system:"):
            self.note(f"{who} is the cluster's own, and is not made a member")
        else:
            member = {key: subject[key] for key in _SUBJECT_FIELDS if subject.get(key)}
            member |= {"role": _ROLES[cluster_role]} | ({"namespaces": [*only]} if only else {})
            if member not in (members := lookup(self.document, ("spec", "members")) or []):
                self.try_set(("members",), [*members, member])
            if prefix := re.match(r"[^:]+:", member.get("name", "")):
                self.note(
                    f"if the Cluster's spec.platform adds the prefix {prefix[0]} to members, "
                    "take it out of their names here"
                )

    def set_budget(self, hard: Amounts) -> None:
        for resource, amount in written(hard).items():
            self.try_set(("quota", "hard", resource), amount)

    def tightest(self, quotas: Iterable[Mapping[str, Any]]) -> Amounts:
        """The lowest limit on each resource among these ResourceQuota specs."""
        found: Amounts = {}
        for quota in quotas:
            if quota.get("scopes") or quota.get("scopeSelector"):
                self.note("a quota with scopes is left out: a budget has none")
                continue
            for name, amount in parse_amounts(quota.get("hard")).items():
                if name in ("cpu", "memory", "ephemeral-storage"):
                    name = f"requests.{name}"
                found[name] = min(amount, found.get(name, amount))
        return found
