"""What `tenantry policy import` and `test` print."""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import yaml

from admission.importing import ports
from admission.plan.builtin_kinds import BUILT_IN
from admission.suites.cases import CaseResult
from federation.errors import TenantryError, some
from tenantry.client import printing
from tenantry.client.files import documents_in

_LONG = 80
_IN_NO_NAMESPACE = {it.plural for it in BUILT_IN.values() if not it.namespaced}


class _Dumper(yaml.SafeDumper):
    """It folds long text, and writes nothing as an alias."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = "|" if "\n" in text else ">" if len(text) > _LONG else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def print_imported(files: Sequence[Path], *, whole_cluster: bool) -> None:
    found = ports(
        [each for path in files for each in documents_in(path)], whole_cluster=whole_cluster
    )
    if not found:
        raise TenantryError("the files hold no Kyverno policy and no ValidatingAdmissionPolicy")
    documents = [each.document for each in found if each.document]
    print(
        yaml.dump_all(
            documents, Dumper=_Dumper, sort_keys=False, default_flow_style=None, width=100
        ),
        end="",
    )
    for each in found:
        rules = (
            each.document["spec"]["policy"]["matchConstraints"]["resourceRules"]
            if each.document
            else ()
        )
        beyond = sorted(
            _IN_NO_NAMESPACE.intersection(it for rule in rules for it in rule["resources"])
        )
        if each.refusal:
            print(f"refused {each}: {each.refusal}", file=sys.stderr)
        elif beyond and not whole_cluster:
            print(f"note: {each} needs --whole-cluster to judge {some(beyond)}", file=sys.stderr)
    if refused := len(found) - len(documents):
        raise TenantryError(f"{refused} of {len(found)} rules were not ported")


def print_results(results: Sequence[CaseResult], style: printing.Style) -> Counter[str]:
    counts = Counter[str](each.result for each in results)
    totals = {name: counts[name] for name in ("passed", "failed", "unsupported")}
    if style != "table":
        printing.print_data(totals | {"cases": [*map(asdict, results)]}, style)
        return counts
    rows = [
        [it.result.upper(), it.suite, it.case, " ".join(it.detail.split())]
        for it in results
        if it.result != "passed"
    ]
    if rows:
        printing.print_table(["RESULT", "SUITE", "CASE", "DETAIL"], rows)
    print("; ".join(f"{count} {name}" for name, count in totals.items()))
    return counts
