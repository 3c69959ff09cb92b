"""Runs a `kyverno-test.yaml` on the AdmissionPolicies that are imported from its policies.

This is part of `tenantry policy test`, and needs no hub and no cluster. Each Kyverno rule is
translated into an AdmissionPolicy, whose CEL is evaluated locally. Each expected result names a
rule and a sample resource. A case passes if the imported policy refuses the sample exactly when
Kyverno is expected to. A rule that cannot be imported is unsupported.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from admission.importing import ImportedRule, import_policies
from admission.kinds.policy import AdmissionPolicy
from admission.plan.evaluator import Evaluator, Request
from admission.plan.planning import desired_policy
from admission.plan.variants import inline_params
from admission.suites.cases import CaseResult, Verdict, objects_in, type_of, without_nulls
from federation.errors import some
from federation.model.base import Document
from federation.model.paths import assigned, lookup
from federation.runtime.cache import FixedViews

_REFUSING_RESULTS = ("fail", "warn", "error")


@dataclass(frozen=True)
class Case:
    name: str
    rule: ImportedRule
    request: Request | None
    expected: str
    obstacle: str = ""
    """Why the case cannot be run, although its rule was imported."""


def run_suite(path: Path, suite: Document) -> list[CaseResult]:
    cases = cases_in(path.parent, suite)
    return [CaseResult(str(path), case.name, *_outcome(case)) for case in cases]


def evaluator_of(document: Document) -> Evaluator:
    desired = desired_policy(AdmissionPolicy.from_document(document), FixedViews())
    assert desired is not None  # Only a constraint can lack one.
    return Evaluator(inline_params(desired.program, desired.program.params))


def cases_in(directory: Path, suite: Document) -> Iterator[Case]:
    def read(field: str) -> list[Document]:
        listed = suite.get(field) or []
        files = [listed] if isinstance(listed, str) else listed
        return [document for file in files for document in objects_in(directory / file)]

    resources, values = read("resources"), suite.get("values") or next(iter(read("variables")), {})
    user = lookup(next(iter(read("userinfo")), None), ("userInfo",)) or {}
    imported = import_policies([*read("policies"), *read("paramResources"), *resources])
    for result in suite["results"]:
        policy = result["policy"].rpartition("/")[2]
        rule = re.sub("^autogen-(cronjob-)?", "", result.get("rule", ""))
        own = [ported for ported in imported if ported.policy == policy]
        named = [ported for ported in own if ported.rule in (rule, "")]
        # Kyverno truncates the name of a rule that it generates.
        named += [ported for ported in own if rule and ported.rule.startswith(rule)]
        ported = next(iter(named), ImportedRule(policy, rule))
        for name in result.get("resources") or [result.get("resource", "")]:
            resource = _find_resource(resources, name, result.get("kind"))
            given = _variable_values(values, policy, rule, name.rpartition("/")[2])
            request = _request(resource, given, user, values) if resource else None
            obstacle = "it has policy exceptions" if suite.get("exceptions") else ""
            expected = result.get("result") or result["status"]
            yield Case(f"{ported}/{result.get('kind')}/{name}", ported, request, expected, obstacle)


def _outcome(case: Case) -> tuple[Verdict, str]:
    if cause := case.rule.refusal or case.obstacle:
        return "unsupported", cause
    if case.rule.document is None or case.request is None:
        return "failed", f"there is no such {'resource' if case.rule.document else 'rule'}"
    messages = evaluator_of(case.rule.document).objections(case.request)
    if bool(messages) == (case.expected in _REFUSING_RESULTS):
        return "passed", ""
    actual = f"it is refused: {some(messages, 2, '; ')}" if messages else "it is admitted"
    return "failed", f"expected {case.expected}, but {actual}"


def _find_resource(resources: list[Document], name: str, kind: str | None) -> Document | None:
    namespace, _, name = name.rpartition("/")
    found = [
        resource
        for resource in resources
        if lookup(resource, ("metadata", "name")) == name
        and namespace in ("", resource["metadata"].get("namespace", "default"))
    ]
    return max(found, key=lambda resource: resource["kind"] == kind, default=None)


def _variable_values(values: Document, policy: str, rule: str, resource: str) -> Document:
    """The values that the suite gives to variables, for one rule and one resource."""
    given = dict(values.get("globalValues") or {})
    own = (entry for entry in values.get("policies") or () if entry["name"] == policy)
    for policy_values in own:
        for section, name in (("rules", rule), ("resources", resource)):
            for entry in policy_values.get(section) or ():
                given |= (entry.get("values") or {}) if entry["name"] == name else {}
    return given


def _request(resource: Document, given: Document, user: Document, values: Document) -> Request:
    type_, resource = type_of(resource, namespaced=True), without_nulls(resource)
    name = resource["metadata"].get("namespace", "default") if type_.namespaced else None
    resource = assigned(resource, ("metadata", "namespace"), name)
    operation = given.get("request.operation") or ("CONNECT" if type_.subresource else "CREATE")
    request = {
        "object": None if operation == "DELETE" else resource,
        "oldObject": resource if operation in ("UPDATE", "DELETE") else None,
        "userInfo": user,
    }
    for key, value in given.items():
        if key.startswith("request."):
            request = assigned(request, tuple(key.split(".")[1:]), value)
    if "serviceAccountName" in given:
        account = f"system:serviceaccount:{name}:{given['serviceAccountName']}"
        request["userInfo"] = {"username": account}
    described = [
        *(values.get("namespaces") or ()),
        *({"metadata": metadata} for metadata in values.get("namespaceSelector") or ()),
    ]
    matching = (namespace for namespace in described if namespace["metadata"]["name"] == name)
    namespace = next(matching, {"metadata": {"name": name}}) if name else None
    new, old = request.pop("object"), request.pop("oldObject")
    return Request(type_, new, namespace, operation, old, request | {"operation": operation})
