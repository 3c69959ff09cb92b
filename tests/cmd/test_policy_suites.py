"""`tenantry policy test`, on suites of both kinds."""

import orjson
import pytest
import yaml

from e2e.harness import one_line_error, tenantry
from testbed.samples import constraint, template
from tests.admission.requests import kyverno, pod

TAKEN = """
violation[{"msg": "the name is taken"}] {
    data.inventory.namespace[_].v1.Pod[input.review.object.metadata.name]
}
"""


def write(directory, **documents):
    directory.mkdir()
    for name, document in documents.items():
        (directory / f"{name.replace('_', '-')}.yaml").write_text(yaml.safe_dump(document))


def counts(*arguments):
    done = tenantry("policy", "test", *arguments, "-o", "json")
    found = orjson.loads(done.stdout)
    return done.returncode, found["passed"], found["failed"], found["unsupported"]


@pytest.mark.usefixtures("programs")
def test_a_gatekeeper_suite_passes_and_fails_by_its_assertions(tmp_path):
    def case(name, inventory, **assertion):
        return {
            "name": name,
            "object": "pod.yaml",
            "inventory": inventory,
            "assertions": [assertion],
        }

    cases = [
        case("taken", ["pod.yaml"], violations=1, message="is taken"),
        case("free", [], violations="no"),
        case("mistaken", [], violations="yes"),
    ]
    test = {"name": "it", "template": "rule.yaml", "constraint": "use.yaml", "cases": cases}
    write(
        tmp_path / "unique",
        rule=template("Unique", TAKEN),
        use=constraint("Unique", "it", {}),
        pod=pod() | {"apiVersion": "v1"},
        suite={"kind": "Suite", "tests": [test]},
    )
    assert counts(tmp_path) == (1, 2, 1, 0)


def test_a_kyverno_suite_counts_what_cannot_be_ported_apart(tmp_path):
    result = {"policy": "it", "rule": "rule", "kind": "Pod", "resources": ["it"], "result": "fail"}
    suite = {"policies": ["policy.yaml"], "resources": ["pod.yaml"], "results": [result]}
    for name, validate in (("ported", {"deny": {}}), ("refused", {"podSecurity": {}})):
        write(tmp_path / name, policy=kyverno(validate), pod=pod(), kyverno_test=suite)

    assert counts(tmp_path) == (0, 1, 0, 1)
    assert counts(tmp_path, "--strict") == (1, 1, 0, 1)


def test_a_directory_without_suites_is_an_error(tmp_path):
    assert "has no suite.yaml" in one_line_error(tenantry("policy", "test", tmp_path))
