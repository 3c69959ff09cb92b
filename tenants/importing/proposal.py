"""A Tenant in the making, which takes only what the hub would accept, and notes the rest."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from federation.errors import Invalid, quoted
from federation.model.base import Document
from federation.model.paths import FieldPath, assigned, lookup, spelled
from federation.model.quantity import Amounts, parse_amounts, written
from federation.model.validation import validated
from tenants.kinds.tenant import Tenant

_ACCOUNT = re.compile("system:serviceaccount:(?P<namespace>[^:]+):(?P<name>.+)")
_ROLES = {"admin": "owner", "edit": "editor", "view": "viewer"}


@dataclass
class Proposal:
    document: Document
    notes: list[str] = field(default_factory=list)

    @classmethod
    def begun(cls, title: str, namespaces: Sequence[str], cluster: str) -> "Proposal":
        """With no class and one cluster, so that applying it brings nothing that was not there."""
        name = re.sub("[^a-z0-9]+", "-", title.lower())[:63].strip("-")
        spec = {
            "class": "",
            "adopt": True,
            "enforcement": "Observe",
            "clusters": {"names": [cluster]},
        }
        spec |= {"namespaces": [*namespaces]} if namespaces else {}
        kind = {"apiVersion": Tenant.kind.api_version, "kind": Tenant.kind.name}
        made = cls(kind | {"metadata": {"name": name}, "spec": spec})
        Tenant.kind.check_name(name)
        validated(Tenant, made.document)
        if name != title:
            made.note(f"its name stands for {quoted(title)}")
        return made

    @property
    def name(self) -> str:
        return str(self.document["metadata"]["name"])

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def offer(self, path: FieldPath, value: Any) -> None:
        wider = assigned(self.document, ("spec", *path), value)
        try:
            validated(Tenant, wider)
        except Invalid as error:
            self.note(f"{spelled(path)} is left out: {error.causes[0].message}")
        else:
            self.document = wider

    def offer_more(self, path: FieldPath, item: Any) -> None:
        if item not in (known := lookup(self.document, ("spec", *path)) or []):
            self.offer(path, [*known, item])

    def admit(self, subject: Document, cluster_role: str, only: Sequence[str] = ()) -> None:
        if account := _ACCOUNT.fullmatch(str(subject.get("name"))):
            subject = {"kind": "ServiceAccount", **account.groupdict()}
        who = f"{subject.get('kind')} {subject.get('name')}"
        if cluster_role not in _ROLES:
            self.note(f"{who} has the role {cluster_role}, which is none of {', '.join(_ROLES)}")
        elif str(subject.get("name")).startswith("system:"):
            self.note(f"{who} is the cluster's own, and is not made a member")
        else:
            member = {
                key: subject[key] for key in ("kind", "name", "namespace") if subject.get(key)
            }
            member |= {"role": _ROLES[cluster_role]} | ({"namespaces": [*only]} if only else {})
            self.offer_more(("members",), member)
            if prefix := re.match(r"[^:]+:", member.get("name", "")):
                self.note(
                    f"if the Cluster's spec.platform adds the prefix {prefix[0]} to members, "
                    "take it out of their names here"
                )

    def budget(self, hard: Amounts) -> None:
        for resource, amount in written(hard).items():
            self.offer(("quota", "hard", resource), amount)

    def tightest(self, quotas: Iterable[Mapping[str, Any]]) -> Amounts:
        """What some specs of ResourceQuotas allow together."""
        found: Amounts = {}
        for quota in quotas:
            if quota.get("scopes") or quota.get("scopeSelector"):
                self.note("a quota with scopes is left out: a budget has none")
                continue
            for name, amount in parse_amounts(quota.get("hard")).items():
                name = (
                    f"requests.{name}" if name in ("cpu", "memory", "ephemeral-storage") else name
                )
                found[name] = min(amount, found.get(name, amount))
        return found
