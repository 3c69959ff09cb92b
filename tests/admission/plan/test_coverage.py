import pytest

from admission.kinds.policy import AdmissionPolicy
from admission.plan.builtin_kinds import BUILT_IN
from admission.plan.coverage import Coverage
from admission.plan.evaluator import Evaluator
from admission.plan.planning import desired_policy
from federation.errors import Invalid
from federation.model.validation import validated
from federation.runtime.cache import FixedViews
from testbed.samples import policy


def coverage_of(*resources):
    document = policy("it", "false")
    document["spec"]["policy"]["matchConstraints"]["resourceRules"][0]["resources"] = [*resources]
    program = desired_policy(validated(AdmissionPolicy, document), FixedViews()).program
    return Coverage(program, [Evaluator(program.policy)], BUILT_IN.values())


def test_a_misspelt_or_unbound_resource_is_named_beside_good_ones():
    assert [*coverage_of("pods", "pods/exec", "pods/exce", "nodes").gaps()] == [
        "not served here: pods/exce",
        "in no namespace, and so not judged: nodes",
    ]
    assert coverage_of("podz", "pods/exce").why_idle([]) == "no kind that it matches is served"


def test_a_tenants_parameter_that_nothing_uses_and_an_empty_exemption_are_refused():
    special = [{"tenants": {"names": ["a"]}, "params": {"mots": 1}}]
    document = policy("it", "params.most > 0", params={"most": 2}, tenantParams=special)
    [cause] = validated(AdmissionPolicy, document).objections(None, FixedViews())
    assert 'did you mean "most"' in cause.message

    empty = {"names": ["a"], "namespaces": [], "until": "2030-01-01T00:00:00Z", "reason": "x"}
    with pytest.raises(Invalid, match="namespaces"):
        validated(AdmissionPolicy, policy("it", "true", exemptions=[empty]))
