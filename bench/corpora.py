"""`make corpora`: the public policy libraries, here and on a real member."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import cyclopts
import uvloop

from admission.importing import import_policies
from admission.kinds.native import NativePolicy
from admission.plan.evaluator import Request
from admission.plan.variants import inline_params
from admission.suites import gatekeeper, kyverno
from admission.suites.cases import objects_in
from admission.suites.runner import run_suites, suites_under
from bench.witness import Witness
from federation.model.base import Document
from testbed.members import Members

_OUTSIDE_DATA = re.compile(
    "'(apiCall|configMap|imageRegistry|globalReference)': {|'(podSecurity|manifests)': {"
)


@dataclass
class Sample:
    name: str
    policy: NativePolicy
    requests: list[Request] = field(default_factory=list)


def main(*, gatekeeper_library: Path, kyverno_policies: Path) -> None:
    """Takes checkouts of open-policy-agent/gatekeeper-library and kyverno/policies."""
    library = [gatekeeper_library / "library"]
    for engine, prefer_rego in (("CEL where there is any", False), ("Rego", True)):
        results = uvloop.run(run_suites(library, prefer_rego=prefer_rego))
        print(f"Gatekeeper, by {engine}: {dict(Counter(result.result for result in results))}")
    samples = {"Gatekeeper's CEL": uvloop.run(_of_gatekeeper(library))}
    for dialect, policies in _kyverno_policies(kyverno_policies).items():
        samples[f"Kyverno's {dialect}"] = [*_of_kyverno(dialect, policies)]
    with (
        tempfile.TemporaryDirectory(prefix="tenantry-") as scratch,
        Members(Path(scratch), nodes="none") as members,
    ):
        witness = Witness(members.start(["member"])[0].api)
        for title, listed in samples.items():
            tally = Counter[str]()
            for sample in listed:
                witness.install(sample.name, sample.policy, tally)
            for sample in listed:
                witness.compare(sample.name, sample.policy, sample.requests, tally)
            witness.clear()
            print(f"{title} on a member: {dict(tally)}", flush=True)


async def _of_gatekeeper(paths: list[Path]) -> list[Sample]:
    samples = []
    for path in suites_under(paths):
        for test in objects_in(path)[0]["tests"]:
            program = await gatekeeper.program_in(path.parent, test)
            if program.rego is None:
                requests = [
                    case.request for case in gatekeeper.cases_in(path.parent, test, program)
                ]
                samples.append(
                    Sample(
                        f"{path.parent.name}/{test['name']}",
                        inline_params(program, program.params),
                        requests,
                    )
                )
    return samples


def _kyverno_policies(root: Path) -> dict[str, dict[Path, Document]]:
    """Those with validate rules alone, which need no outside data."""
    found: dict[str, dict[Path, Document]] = {"patterns and conditions": {}, "CEL": {}}
    for path in sorted(root.rglob("*.yaml")):
        if "/." not in str(path.relative_to(root)) and re.search(
            r"^kind: (Cluster)?Policy$", path.read_text(), re.MULTILINE
        ):
            policy = objects_in(path)[0]
            rules = policy["spec"]["rules"]
            if all("validate" in rule for rule in rules) and not _OUTSIDE_DATA.search(str(rules)):
                is_cel = any("cel" in rule["validate"] for rule in rules)
                found["CEL" if is_cel else "patterns and conditions"][path] = policy
    return found


def _of_kyverno(dialect: str, policies: dict[Path, Document]) -> Iterator[Sample]:
    tally = Counter[str]()
    for path, policy in policies.items():
        config_maps = [
            document
            for file in path.parent.glob(".chainsaw-test/*.yaml")
            if "paramKind" in str(policy)
            for document in objects_in(file)
            if document.get("kind") == "ConfigMap"
        ]
        imported = import_policies([policy, *config_maps])
        refusals = [rule.refusal for rule in imported if rule.refusal]
        tally["refused" if refusals else "ported"] += 1
        if refusals:
            print(f"  refused {path.stem}: {refusals[0]}")
        cases: list[kyverno.Case] = []
        for suite in path.parent.glob(".kyverno-test/kyverno-test.yaml"):
            content = objects_in(suite)[0]
            cases += kyverno.cases_in(suite.parent, content)
            for result in kyverno.run_suite(suite, content):
                tally[f"cases {result.result}"] += 1
                if result.result == "failed":
                    print(f"  failed {result.case}: {result.detail}")
        for rule in imported:
            if rule.document:
                requests = [
                    case.request for case in cases if case.request and case.rule.rule == rule.rule
                ]
                yield Sample(
                    f"{path.parent.parent.name}/{rule}",
                    kyverno.evaluator_of(rule.document).policy,
                    requests,
                )
    print(f"Kyverno's {dialect}: {dict(tally)}", flush=True)


if __name__ == "__main__":
    cyclopts.run(main)
