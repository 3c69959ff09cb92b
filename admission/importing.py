"""Turns Kyverno policies and ValidatingAdmissionPolicies into AdmissionPolicies.

This is the work of `tenantry policy import`. Each Kyverno rule, and each binding of a
ValidatingAdmissionPolicy, becomes one AdmissionPolicy. That is Tenantry's kind for a CEL policy
that the hub enforces in many clusters. A rule that would not give the same verdicts afterwards
raises `Unportable`. It is refused with the cause, and never approximated.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from pydantic import ValidationError

from admission.errors import Unportable
from admission.kinds.policy import AdmissionPolicy
from admission.kyverno import rules
from admission.plan import bindings
from federation.errors import Invalid, some
from federation.model.base import Document, digest
from federation.model.paths import format_path, lookup
from federation.model.validation import as_field_error, validated
from federation.runtime.cache import FixedViews

SOURCE_ANNOTATION = "tenantry.io/imported-from"

_POLICY, _BINDING = "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"
_MALFORMED = (LookupError, TypeError, AttributeError)
"""What a translation raises if a field is missing or has the wrong type."""


@dataclass(frozen=True)
class ImportedRule:
    """The AdmissionPolicy that was made from one rule or binding, or why none could be."""

    policy: str
    rule: str
    document: Document | None = None
    refusal: str = ""

    def __str__(self) -> str:
        return f"{self.policy}/{self.rule}".removesuffix("/")


def import_policies(
    documents: Sequence[Document], *, whole_cluster: bool = False
) -> list[ImportedRule]:
    """Import the policies among the documents. The other documents may serve as parameters."""
    found, taken = [], set[str]()
    for policy, rule, stem, translate in _candidates(documents):
        name, source = _unique_name(stem, taken), ImportedRule(policy, rule)
        try:
            spec = translate() | ({"wholeCluster": True} if whole_cluster else {})
            document = {
                "apiVersion": AdmissionPolicy.kind.api_version,
                "kind": AdmissionPolicy.kind.name,
                "metadata": {"name": name, "annotations": {SOURCE_ANNOTATION: str(source)}},
                "spec": spec,
            }
            if causes := [*validated(AdmissionPolicy, document).objections(None, FixedViews())]:
                raise Unportable(some([*map(str, causes)], 2, "; "))
        except (Unportable, Invalid, ValidationError, *_MALFORMED) as error:
            found.append(ImportedRule(policy, rule, refusal=_refusal_message(error)))
        else:
            taken.add(name)
            found.append(ImportedRule(policy, rule, document))
    return found


def _refusal_message(error: Exception) -> str:
    if isinstance(error, Unportable | Invalid):
        return str(error)
    if isinstance(error, ValidationError):
        return f"{format_path(as_field_error(error).path)}: {as_field_error(error)}"
    # Kyverno's own schema would have refused such a rule.
    cause = f"it lacks {error}" if isinstance(error, KeyError) else "a field has the wrong type"
    return f"it is malformed: {cause}"


def _candidates(
    documents: Sequence[Document],
) -> Iterator[tuple[str, str, str, Callable[[], Document]]]:
    """For each rule: its policy's name, its own, a name for the result, and its translation."""

    def refused(cause: str) -> Document:
        raise Unportable(cause)

    def name_of(document: Document) -> str:
        return str(lookup(document, ("metadata", "name")))

    def policy_of(binding: Document) -> str:
        return str(lookup(binding, ("spec", "policyName")))

    policies = {name_of(other): other for other in documents if other.get("kind") == _POLICY}
    bound = {policy_of(other) for other in documents if other.get("kind") == _BINDING}
    for document in documents:
        kind, name = document.get("kind"), name_of(document)
        listed, has_rules = lookup(document, ("spec", "rules")), kind in ("ClusterPolicy", "Policy")
        if kind == _BINDING and (policy := policies.get(policy_of(document))):
            yield name, "", name, partial(bindings.bound_policy, policy, document, documents)
        elif kind == _BINDING:
            yield name, "", name, partial(refused, "its policy is not among the files")
        elif kind == _POLICY and name not in bound:
            yield name, "", name, partial(refused, "it has no binding among the files")
        elif has_rules and isinstance(listed, list) and listed:
            for rule in listed:
                rule_name = str(lookup(rule, ("name",)))
                stem = name if len(listed) == 1 else f"{name}-{rule_name}"
                yield name, rule_name, stem, partial(rules.ported, document, rule, documents)
        elif "kyverno.io/" in str(document.get("apiVersion")):
            cause = "it has no rules" if has_rules else f"a {kind} cannot be imported"
            yield name, "", name, partial(refused, cause)


def _unique_name(stem: str, taken: set[str]) -> str:
    """A DNS label that is not taken yet."""
    name = re.sub("[^a-z0-9]+", "-", stem.lower()).strip("-")
    while len(name) > 63 or name in taken or not name:
        name = f"{name[:56]}-{digest([stem, name])[:6]}".lstrip("-")
    return name
