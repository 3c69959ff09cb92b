import pytest

from federation.errors import Invalid
from federation.runtime.cache import FixedViews
from governance.kinds.violation import TooManyViolations, require_capacity
from tests.governance.builders import DESTROY, PAUSE, policy, violation

THROTTLE = {"type": "ThrottleCPU", "cpu": 1}


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"actions": [{"type": "ThrottleCPU"}]}, r"actions\[0\].cpu: is required for ThrottleCPU"),
        ({"actions": [PAUSE | {"memory": "1Gi"}]}, "memory: has a use only with LimitMemory"),
        ({"actions": [{"type": "ThrottleCPU", "cpu": 0}]}, "cpu: must be between 10m and"),
        ({"actions": [{"type": "LimitMemory", "memory": "100m"}]}, "must be between 4Mi and"),
        ({"actions": [DESTROY, PAUSE]}, "nothing can follow a Destroy"),
        ({"actions": [PAUSE | {"after": "2m"}, DESTROY]}, "after: must be at least 2m"),
        ({"actions": [PAUSE | {"after": "2h"}]}, "is never reached, since release.ttl is 1h"),
        ({"actions": [THROTTLE, THROTTLE | {"cpu": 2}]}, "adds nothing to the earlier ThrottleCPU"),
        ({"budget": {"maxIsolated": "2"}}, "goes without quotes"),
        ({"release": {"ttl": "0"}}, "ttl: must be between 1s and 24h"),
        ({"budget": {"maxIsolated": "120%"}}, "maxIsolated: .* is neither a number of pods"),
    ],
)
def test_a_policy_that_cannot_work_is_refused_by_field(spec, complaint):
    with pytest.raises(Invalid, match=complaint):
        policy(**spec)


@pytest.mark.parametrize(
    ("when", "complaint"),
    [
        ("violation.target.pod.startsWith('web') && violation.value > 1", ""),
        ("violation.value >", "line 1"),
        ("'text'", "must give a bool"),
        ("violation.value", "must give true or false"),
        ("violation.value > '0.9'", "value is a number"),
        ("int(violation.message) > 3", ""),
        ("object.value > 1", "undeclared reference to 'object"),
        ("violation.valeu > 1", 'there is no violation.valeu; did you mean "value"?'),
        ("violation.target.pods == 'a'", "there is no violation.target.pods"),
    ],
)
def test_a_condition_is_checked_on_submit(when, complaint):
    causes = policy(match={"slo": "cpu", "when": when}).objections(None, FixedViews())
    assert [complaint in each.message for each in causes] == [True] * bool(complaint)


def test_a_target_is_a_pod_or_a_node():
    with pytest.raises(Invalid, match="either a pod or a node"):
        violation(target={"cluster": "eu", "namespace": "team"})


def test_mild_violations_leave_room_for_severe_ones():
    require_capacity("Critical", 1500, 15_000)
    for counts in ((1500, 1500), (0, 15_000)):
        with pytest.raises(TooManyViolations, match="no room for another Warning"):
            require_capacity("Warning", *counts)
