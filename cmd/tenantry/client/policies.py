"""What `tenantry policy import` and `tenantry policy test` print. Neither needs a hub.

`import` translates (ports) Kyverno policies and ValidatingAdmissionPolicies into Tenantry's
AdmissionPolicies. `test` runs Gatekeeper's and Kyverno's test files.
"""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import yaml

from admission.importing import import_policies
from admission.plan.builtin_kinds import BUILT_IN
from admission.suites.cases import CaseResult
from federation.errors import TenantryError, some
from federation.model.paths import lookup
from tenantry.client import printing
from tenantry.client.files import documents_in_all

_FOLD_AFTER = 80
_CLUSTER_SCOPED = {kind.plural for kind in BUILT_IN.values() if not kind.namespaced}


class _Dumper(yaml.SafeDumper):
    """Writes long text as a folded block, and never uses YAML aliases."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = "|" if "\n" in text else ">" if len(text) > _FOLD_AFTER else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def print_imported(files: Sequence[Path], *, whole_cluster: bool) -> None:
    """Print the files' policies as AdmissionPolicies, and name the rules that failed."""
    found = import_policies(documents_in_all(files), whole_cluster=whole_cluster)
    if not found:
        raise TenantryError("the files hold no Kyverno policy and no ValidatingAdmissionPolicy")
    documents = [item.document for item in found if item.document]
    yaml.dump_all(
        documents, sys.stdout, _Dumper, default_flow_style=None, width=100, sort_keys=False
    )
    for item in found:
        rules = lookup(item.document, ("spec", "policy", "matchConstraints", "resourceRules")) or ()
        unscoped = sorted(_CLUSTER_SCOPED & {name for rule in rules for name in rule["resources"]})
        if item.refusal:
            print(f"refused {item}: {item.refusal}", file=sys.stderr)
        elif unscoped and not whole_cluster:
            print(f"note: {item} needs --whole-cluster to judge {some(unscoped)}", file=sys.stderr)
    if refused := len(found) - len(documents):
        raise TenantryError(f"{refused} of {len(found)} rules were not ported")


def print_results(results: Sequence[CaseResult], style: printing.Style, *, strict: bool) -> None:
    """Raises an error if a case failed or, with `strict`, if one is unsupported."""
    counts = Counter[str](case.result for case in results)
    totals = {name: counts[name] for name in ("passed", "failed", "unsupported")}
    if style != "table":
        printing.print_data(totals | {"cases": [*map(asdict, results)]}, style)
    else:
        if rows := [
            [case.result.upper(), case.suite, case.case, " ".join(case.detail.split())]
            for case in results
            if case.result != "passed"
        ]:
            printing.print_table(["RESULT", "SUITE", "CASE", "DETAIL"], rows)
        print("; ".join(f"{count} {name}" for name, count in totals.items()))
    if not_passed := counts["failed"] + counts["unsupported"] * strict:
        raise TenantryError(f"{not_passed} of the cases did not pass")
