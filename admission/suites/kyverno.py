"""Kyverno's kyverno-test.yaml, run on what the importer makes of its policies."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from admission.importing import Port, ports
from admission.kinds.policy import AdmissionPolicy
from admission.plan.judge import Judge, Request
from admission.plan.planning import wish_of
from admission.plan.variants import bare_policy
from admission.suites.cases import CaseResult, Verdict, objects_in, type_of, without_nulls
from federation.errors import some
from federation.model.base import Document
from federation.model.paths import assigned, lookup
from federation.runtime.cache import FixedViews

_REFUSING = ("fail", "warn", "error")


@dataclass(frozen=True)
class Case:
    name: str
    port: Port
    request: Request | None
    expected: str
    obstacle: str = ""


def run_suite(path: Path, suite: Document) -> list[CaseResult]:
    return [
        CaseResult(str(path), case.name, *_outcome(case)) for case in cases_in(path.parent, suite)
    ]


def judge_of(document: Document) -> Judge:
    wish = wish_of(AdmissionPolicy.from_document(document), FixedViews())
    assert wish is not None  # Only a constraint can lack one.
    return Judge(bare_policy(wish.program, wish.program.params))


def cases_in(directory: Path, suite: Document) -> Iterator[Case]:
    def read(field: str) -> list[Document]:
        listed = suite.get(field) or []
        return [
            it
            for name in ([listed] if isinstance(listed, str) else listed)
            for it in objects_in(directory / name)
        ]

    resources, values = read("resources"), suite.get("values") or next(iter(read("variables")), {})
    user = lookup(next(iter(read("userinfo")), None), ("userInfo",)) or {}
    imported = ports([*read("policies"), *read("paramResources"), *resources])
    for result in suite["results"]:
        policy, rule = (
            result["policy"].rpartition("/")[2],
            re.sub("^autogen-(cronjob-)?", "", result.get("rule", "")),
        )
        own = [it for it in imported if it.policy == policy]
        # Kyverno cuts the name of a rule that it generates.
        named = [it for it in own if it.rule in (rule, "")] or [
            it for it in own if rule and it.rule.startswith(rule)
        ]
        port = next(iter(named), Port(policy, rule))
        for name in result.get("resources") or [result.get("resource", "")]:
            resource = _named(resources, name, result.get("kind"))
            given = _given(values, policy, rule, name.rpartition("/")[2])
            request = resource and _request(resource, given, user, values)
            obstacle = "it has policy exceptions" if suite.get("exceptions") else ""
            yield Case(
                f"{port}/{result.get('kind')}/{name}",
                port,
                request or None,
                result.get("result") or result["status"],
                obstacle,
            )


def _outcome(case: Case) -> tuple[Verdict, str]:
    if cause := case.port.refusal or case.obstacle:
        return "unsupported", cause
    if case.port.document is None or case.request is None:
        return "failed", f"there is no such {'resource' if case.port.document else 'rule'}"
    messages = judge_of(case.port.document).objections(case.request)
    if bool(messages) == (case.expected in _REFUSING):
        return "passed", ""
    return "failed", f"expected {case.expected}, but " + (
        f"it is refused: {some(messages, 2, '; ')}" if messages else "it is admitted"
    )


def _named(resources: list[Document], name: str, kind: str | None) -> Document | None:
    namespace, _, name = name.rpartition("/")
    found = [
        it
        for it in resources
        if lookup(it, ("metadata", "name")) == name
        and namespace in ("", it["metadata"].get("namespace", "default"))
    ]
    return max(found, key=lambda it: it["kind"] == kind, default=None)


def _given(values: Document, policy: str, rule: str, resource: str) -> Document:
    given = dict(values.get("globalValues") or {})
    for each in (it for it in values.get("policies") or () if it["name"] == policy):
        for section, name in (("rules", rule), ("resources", resource)):
            for entry in each.get(section) or ():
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
        request["userInfo"] = {
            "username": f"system:serviceaccount:{name}:{given['serviceAccountName']}"
        }
    described = [
        *(values.get("namespaces") or ()),
        *({"metadata": it} for it in values.get("namespaceSelector") or ()),
    ]
    namespace = next(
        (it for it in described if it["metadata"]["name"] == name), {"metadata": {"name": name}}
    )
    new, old = request.pop("object"), request.pop("oldObject")
    return Request(
        type_, new, namespace if name else None, operation, old, request | {"operation": operation}
    )
