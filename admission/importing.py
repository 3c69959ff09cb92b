"""Policies in other dialects, as AdmissionPolicies. What cannot be ported faithfully is refused."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from pydantic import ValidationError

from admission.errors import Unportable
from admission.kinds.policy import AdmissionPolicy
from admission.kyverno import rules
from admission.plan import plain
from federation.errors import Invalid, some
from federation.model.base import Document, digest
from federation.model.paths import lookup, spelled
from federation.model.validation import blamed, validated
from federation.runtime.cache import FixedViews

SOURCE_ANNOTATION = "tenantry.io/imported-from"

_POLICY, _BINDING = "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"


@dataclass(frozen=True)
class Port:
    """What became of one rule, or of one binding."""

    policy: str
    rule: str
    document: Document | None = None
    refusal: str = ""

    def __str__(self) -> str:
        return f"{self.policy}/{self.rule}".removesuffix("/")


def ports(documents: Sequence[Document], *, whole_cluster: bool = False) -> list[Port]:
    """Other objects among them serve as parameters."""
    found, taken = [], set[str]()
    for policy, rule, stem, port in _candidates(documents):
        name = _name(stem, taken)
        try:
            spec = port() | ({"wholeCluster": True} if whole_cluster else {})
            metadata = {"name": name, "annotations": {SOURCE_ANNOTATION: str(Port(policy, rule))}}
            document = {
                "apiVersion": AdmissionPolicy.kind.api_version,
                "kind": AdmissionPolicy.kind.name,
                "metadata": metadata,
                "spec": spec,
            }
            if causes := [*validated(AdmissionPolicy, document).objections(None, FixedViews())]:
                raise Unportable(some([*map(str, causes)], 2, "; "))
        except (Unportable, Invalid) as error:
            found.append(Port(policy, rule, refusal=str(error)))
        except ValidationError as error:
            found.append(
                Port(policy, rule, refusal=f"{spelled(blamed(error).path)}: {blamed(error)}")
            )
        except (LookupError, TypeError, AttributeError) as error:
            # Kyverno's own schema would have refused it.
            cause = (
                f"it lacks {error}" if isinstance(error, KeyError) else "a field has the wrong type"
            )
            found.append(Port(policy, rule, refusal=f"it is malformed: {cause}"))
        else:
            taken.add(name)
            found.append(Port(policy, rule, document))
    return found


def _candidates(
    documents: Sequence[Document],
) -> Iterator[tuple[str, str, str, Callable[[], Document]]]:
    def refused(cause: str) -> Document:
        raise Unportable(cause)

    def name_of(document: Document) -> str:
        return str(lookup(document, ("metadata", "name")))

    policies = {name_of(each): each for each in documents if each.get("kind") == _POLICY}
    bound = {
        str(lookup(it, ("spec", "policyName"))) for it in documents if it.get("kind") == _BINDING
    }
    for document in documents:
        kind, name = document.get("kind"), name_of(document)
        listed = lookup(document, ("spec", "rules"))
        if kind == _BINDING:
            policy = policies.get(str(lookup(document, ("spec", "policyName"))))
            port = (
                partial(plain.bound, policy, document, documents)
                if policy
                else partial(refused, "its policy is not among the files")
            )
            yield name, "", name, port
        elif kind == _POLICY and name not in bound:
            yield name, "", name, partial(refused, "it has no binding among the files")
        elif kind in ("ClusterPolicy", "Policy") and isinstance(listed, list) and listed:
            for rule in listed:
                own = str(lookup(rule, ("name",)))
                yield (
                    name,
                    own,
                    name if len(listed) == 1 else f"{name}-{own}",
                    partial(rules.ported, document, rule, documents),
                )
        elif "kyverno.io/" in str(document.get("apiVersion")):
            cause = (
                "it has no rules"
                if kind in ("ClusterPolicy", "Policy")
                else f"a {kind} cannot be imported"
            )
            yield name, "", name, partial(refused, cause)


def _name(stem: str, taken: set[str]) -> str:
    name = re.sub("[^a-z0-9]+", "-", stem.lower()).strip("-")
    while len(name) > 63 or name in taken or not name:
        name = f"{name[:56]}-{digest([stem, name])[:6]}".lstrip("-")
    return name
