"""Gatekeeper's suite.yaml."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from admission.gatekeeper.program import program_of
from admission.kinds.constraint import constraint_kind
from admission.kinds.plan import Program
from admission.kinds.template import ConstraintTemplate
from admission.plan.judge import Judge, Request
from admission.plan.variants import bare_policy
from admission.rego.opa import Opa
from admission.suites.cases import CaseResult, objects_in, type_of, without_nulls
from federation.errors import Invalid, TenantryError, some
from federation.model.base import Document
from federation.model.paths import lookup
from federation.model.resource import R
from federation.model.validation import validated
from federation.runtime.cache import FixedViews

_RULE_SECONDS = 10
_OF_A_REVIEW = ("name", "namespace", "userInfo", "subResource", "options", "dryRun")


@dataclass(frozen=True)
class Case:
    name: str
    program: Program
    request: Request
    inventory: list[Document]
    assertions: list[Document]


async def run_suite(
    path: Path, suite: Document, opa: Opa, *, prefer_rego: bool
) -> list[CaseResult]:
    results = []
    for test in (each for each in suite["tests"] if not (suite.get("skip") or each.get("skip"))):
        names = [f"{test['name']}/{each['name']}" for each in test.get("cases") or ()] or [
            test["name"]
        ]
        if "expansion" in test:
            results += [
                CaseResult(str(path), it, "unsupported", "it expands templates") for it in names
            ]
            continue
        try:
            program = await program_in(path.parent, test, prefer_rego=prefer_rego)
            problems = [
                (case.name, await _problem(case, opa))
                for case in cases_in(path.parent, test, program)
            ]
        except TenantryError as error:
            problems = [(name, str(error)) for name in names]
        results += [
            CaseResult(str(path), name, "failed" if it else "passed", it) for name, it in problems
        ]
    return results


async def program_in(directory: Path, test: Document, *, prefer_rego: bool = False) -> Program:
    template = await _checked(ConstraintTemplate, directory / test["template"], FixedViews())
    views = FixedViews([template])
    constraint = await _checked(
        constraint_kind(template.defines), directory / test["constraint"], views
    )
    return program_of(constraint, template, views, prefer_rego=prefer_rego)


def cases_in(directory: Path, test: Document, program: Program) -> Iterator[Case]:
    for case in (each for each in test.get("cases") or () if not each.get("skip")):
        inventory = [
            it for name in case.get("inventory") or () for it in objects_in(directory / name)
        ]
        [subject] = _only(directory / case["object"])
        request = _request(without_nulls(subject), inventory)
        yield Case(
            f"{test['name']}/{case['name']}",
            program,
            request,
            inventory,
            case.get("assertions") or [],
        )


async def messages_for(case: Case, opa: Opa) -> list[str]:
    """A suite holds a constraint to any operation."""
    policy = bare_policy(case.program, case.program.params)
    rules = [it.but(operations=["*"]) for it in policy.match_constraints.resource_rules]
    judge = Judge(policy.but(match_constraints=policy.match_constraints.but(resource_rules=rules)))
    if case.program.rego is None:
        return judge.objections(case.request)
    for each in case.inventory:
        opa.remember(each)
    try:
        reviews = [case.request.review] * judge.applies(case.request)
        return [
            it
            for found in await opa.verdicts(case.program.rego, reviews, _RULE_SECONDS)
            for it in found
        ]
    finally:
        for each in case.inventory:
            opa.remember(each, exists=False)


async def _problem(case: Case, opa: Opa) -> str:
    messages = await messages_for(case, opa)
    if not case.assertions:
        return "it has no assertions"
    for assertion in case.assertions:
        pattern, wanted = assertion.get("message", ""), assertion.get("violations", True)
        found = sum(bool(re.search(pattern, each)) for each in messages)
        wanted = {"yes": True, "no": False}.get(wanted, wanted)
        if wanted != (bool(found) if isinstance(wanted, bool) else found):
            amount = {"True": "some", "False": "no"}.get(str(wanted), wanted)
            like = f" like {pattern!r}" if pattern else ""
            return (
                f"expected {amount} violations{like}, but got: {some(messages, 3, '; ') or 'none'}"
            )
    return ""


async def _checked(model: type[R], path: Path, views: FixedViews) -> R:
    [document] = _only(path)
    if document.get("kind") != model.kind.name:
        raise TenantryError(f"{path}: is not a {model.kind.name}")
    found = validated(model, document).defaulted(None, views)
    if causes := [*found.objections(None, views)] or [*await found.slow_objections()]:
        raise Invalid(model.kind.name, found.name, causes)
    return found


def _only(path: Path) -> list[Document]:
    if len(found := objects_in(path)) != 1:
        raise TenantryError(f"{path}: must hold one object, but holds {len(found)}")
    return found


def _request(subject: Document, inventory: list[Document]) -> Request:
    asked: Document = (
        subject["request"] if subject.get("kind") == "AdmissionReview" else {"object": subject}
    )
    new, old = asked.get("object"), asked.get("oldObject")
    name = asked.get("namespace") or lookup(new or old, ("metadata", "namespace"))
    namespaces = (
        it for it in inventory if (it["kind"], it["metadata"]["name"]) == ("Namespace", name)
    )
    type_ = type_of(new or old or {}, namespaced=bool(name))
    if stated := asked.get("kind"):
        api_version = "/".join(filter(None, [stated.get("group"), stated.get("version", "v1")]))
        type_ = replace(type_, api_version=api_version, kind=stated["kind"])
    more = {key: asked[key] for key in _OF_A_REVIEW if key in asked}
    return Request(type_, new, next(namespaces, None), asked.get("operation", "CREATE"), old, more)
