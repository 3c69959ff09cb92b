"""Runs a Gatekeeper `suite.yaml`, as `gator verify` does, with no hub and no cluster.

This is part of `tenantry policy test`. Each test names a template and a constraint. Each of its
cases gives a sample object, and asserts how many violations it has. The constraint is translated
into a `Program` (CEL or Rego, with its match), just as the hub would translate it.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from admission.gatekeeper.program import program_of
from admission.kinds.constraint import constraint_kind
from admission.kinds.plan import Program
from admission.kinds.template import ConstraintTemplate
from admission.plan.evaluator import Evaluator, Request
from admission.plan.variants import inline_params
from admission.rego.opa import Opa
from admission.suites.cases import CaseResult, objects_in, type_of, without_nulls
from federation.errors import Invalid, TenantryError, some
from federation.model.base import Document
from federation.model.paths import lookup
from federation.model.resource import R
from federation.model.validation import validated
from federation.runtime.cache import FixedViews

_RULE_TIMEOUT = 10
_REVIEW_FIELDS = ("name", "namespace", "userInfo", "subResource", "options", "dryRun")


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
    results, file = [], str(path)
    for test in suite["tests"]:
        if suite.get("skip") or test.get("skip"):
            continue
        names = [f"{test['name']}/{case['name']}" for case in test.get("cases") or ()]
        names = names or [test["name"]]
        if "expansion" in test:
            cause = "it expands templates"
            results += [CaseResult(file, name, "unsupported", cause) for name in names]
            continue
        try:
            program = await program_in(path.parent, test, prefer_rego=prefer_rego)
            cases = cases_in(path.parent, test, program)
            problems = [(case.name, await _failed_assertion(case, opa)) for case in cases]
        except TenantryError as error:
            problems = [(name, str(error)) for name in names]
        for name, problem in problems:
            results.append(CaseResult(file, name, "failed" if problem else "passed", problem))
    return results


async def program_in(directory: Path, test: Document, *, prefer_rego: bool = False) -> Program:
    template = await _load(ConstraintTemplate, directory / test["template"], FixedViews())
    views = FixedViews([template])
    model = constraint_kind(template.defines)
    constraint = await _load(model, directory / test["constraint"], views)
    return program_of(constraint, template, views, prefer_rego=prefer_rego)


def cases_in(directory: Path, test: Document, program: Program) -> Iterator[Case]:
    for case in (entry for entry in test.get("cases") or () if not entry.get("skip")):
        files = case.get("inventory") or ()
        inventory = [document for file in files for document in objects_in(directory / file)]
        request = _request(without_nulls(_single_object(directory / case["object"])), inventory)
        name = f"{test['name']}/{case['name']}"
        yield Case(name, program, request, inventory, case.get("assertions") or [])


async def messages_for(case: Case, opa: Opa) -> list[str]:
    """The violations of one case. A suite applies its constraint to every operation."""
    policy = inline_params(case.program, case.program.params)
    rules = [rule.but(operations=["*"]) for rule in policy.match_constraints.resource_rules]
    constraints = policy.match_constraints.but(resource_rules=rules)
    evaluator = Evaluator(policy.but(match_constraints=constraints))
    if case.program.rego is None:
        return evaluator.objections(case.request)
    for document in case.inventory:
        opa.remember(document)
    try:
        reviews = [case.request.review] * evaluator.applies(case.request)
        verdicts = await opa.verdicts(case.program.rego, reviews, _RULE_TIMEOUT)
        return [message for messages in verdicts for message in messages]
    finally:
        for document in case.inventory:
            opa.remember(document, exists=False)


async def _failed_assertion(case: Case, opa: Opa) -> str:
    """Why the case fails. Empty if it passes."""
    messages = await messages_for(case, opa)
    if not case.assertions:
        return "it has no assertions"
    for assertion in case.assertions:
        pattern, wanted = assertion.get("message", ""), assertion.get("violations", True)
        found = sum(bool(re.search(pattern, message)) for message in messages)
        wanted = {"yes": True, "no": False}.get(wanted, wanted)
        if wanted != (bool(found) if isinstance(wanted, bool) else found):
            amount = {"True": "some", "False": "no"}.get(str(wanted), wanted)
            like = f" like {pattern!r}" if pattern else ""
            got = some(messages, 3, "; ") or "none"
            return f"expected {amount} violations{like}, but got: {got}"
    return ""


async def _load(model: type[R], path: Path, views: FixedViews) -> R:
    """Read an object, and default and validate it as the hub would."""
    document = _single_object(path)
    if document.get("kind") != model.kind.name:
        raise TenantryError(f"{path}: is not a {model.kind.name}")
    found = validated(model, document).defaulted(None, views)
    if causes := [*found.objections(None, views)] or [*await found.slow_objections()]:
        raise Invalid(model.kind.name, found.name, causes)
    return found


def _single_object(path: Path) -> Document:
    if len(found := objects_in(path)) != 1:
        raise TenantryError(f"{path}: must hold one object, but holds {len(found)}")
    return found[0]


def _request(subject: Document, inventory: list[Document]) -> Request:
    is_review = subject.get("kind") == "AdmissionReview"
    request: Document = subject["request"] if is_review else {"object": subject}
    new, old = request.get("object"), request.get("oldObject")
    name = request.get("namespace") or lookup(new or old, ("metadata", "namespace"))
    namespaces = (
        document
        for document in inventory
        if (document["kind"], document["metadata"]["name"]) == ("Namespace", name)
    )
    type_ = type_of(new or old or {}, namespaced=bool(name))
    if stated := request.get("kind"):
        api_version = "/".join(filter(None, [stated.get("group"), stated.get("version", "v1")]))
        type_ = replace(type_, api_version=api_version, kind=stated["kind"])
    more = {key: request[key] for key in _REVIEW_FIELDS if key in request}
    operation = request.get("operation", "CREATE")
    return Request(type_, new, next(namespaces, None), operation, old, more)
