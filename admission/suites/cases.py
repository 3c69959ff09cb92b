"""Reading the sample objects of a policy test, and the result of one test case.

`tenantry policy test` runs Gatekeeper's and Kyverno's test files in the CLI, with no cluster. The
runners of both formats use these helpers.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from admission.plan.builtin_kinds import BUILT_IN, plural_of
from admission.plan.evaluator import ServedKind
from federation.errors import BadRequest, TenantryError
from federation.model.base import Document
from federation.model.parsing import parse_yaml
from federation.model.paths import lookup

Verdict = Literal["passed", "failed", "unsupported"]


@dataclass(frozen=True)
class CaseResult:
    suite: str
    case: str
    result: Verdict
    detail: str = ""


def objects_in(path: Path) -> list[Document]:
    try:
        parsed = parse_yaml(path.read_bytes())
    except BadRequest as error:
        raise TenantryError(f"{path}: {error}") from error
    except OSError as error:
        raise TenantryError(f"{path}: {str(error.strerror).lower()}") from error
    found = [item for document in parsed for item in (lookup(document, ("items",)) or [document])]
    if not all(isinstance(item, dict) for item in found):
        raise TenantryError(f"{path}: holds something that is not an object")
    return found


def type_of(document: Document, *, namespaced: bool) -> ServedKind:
    """The API type of an object. If it is not built in, guess its plural and use `namespaced`."""
    api_version, kind = document.get("apiVersion", "v1"), document["kind"]
    guess, known = ServedKind(api_version, kind, plural_of(kind), namespaced), BUILT_IN.get(kind)
    is_built_in = known and known.group == guess.group
    return replace(BUILT_IN[kind], api_version=api_version) if is_built_in else guess


def without_nulls(value: Any) -> Any:
    """Drop null fields as an API server does. It keeps only the null `rules` of a role."""
    if isinstance(value, dict):
        kept = (key for key, item in value.items() if item is not None or key == "rules")
        return {key: without_nulls(value[key]) for key in kept}
    return [*map(without_nulls, value)] if isinstance(value, list) else value
