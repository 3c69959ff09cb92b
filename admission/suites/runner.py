"""Finds Gatekeeper's and Kyverno's test files and runs them, for `tenantry policy test`."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from admission.rego.opa import Opa
from admission.suites import gatekeeper, kyverno
from admission.suites.cases import CaseResult, objects_in
from federation.errors import TenantryError

_NAMES = ("suite.yaml", "suite.yml", "kyverno-test.yaml", "kyverno-test.yml")


def suites_under(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.exists():
            raise TenantryError(f"{path}: no such file or directory")
        files = (file for file in path.rglob("*.y*ml") if file.name in _NAMES)
        if not (found := sorted(files) if path.is_dir() else [path]):
            raise TenantryError(f"{path}: has no suite.yaml and no kyverno-test.yaml")
        yield from found


async def run_suites(paths: Sequence[Path], *, prefer_rego: bool = False) -> list[CaseResult]:
    results = []
    async with Opa() as opa:
        for path in dict.fromkeys(suites_under(paths)):
            try:
                results += await _run(path, opa, prefer_rego=prefer_rego)
            except TenantryError as error:
                results.append(CaseResult(str(path), "", "failed", str(error)))
            except (LookupError, TypeError, AttributeError, ValueError, re.error) as error:
                cause = f"something in it lacks {error}" if isinstance(error, KeyError) else error
                results.append(CaseResult(str(path), "", "failed", f"it is malformed: {cause}"))
    return results


async def _run(path: Path, opa: Opa, *, prefer_rego: bool) -> list[CaseResult]:
    match objects_in(path):
        case [{"kind": "Suite"} as suite]:
            return await gatekeeper.run_suite(path, suite, opa, prefer_rego=prefer_rego)
        case [{"results": _} as suite]:
            return kyverno.run_suite(path, suite)
    raise TenantryError("it is neither a Gatekeeper Suite nor a Kyverno Test with results")
