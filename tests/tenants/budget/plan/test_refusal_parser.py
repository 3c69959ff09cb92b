import pytest

from federation.model.clock import now
from federation.model.quantity import parse_amounts
from sync.kube.objects import DAEMON_SET, STATEFUL_SET
from tenants.budget.plan.counting import claim_size
from tenants.budget.plan.owners import missing_pods
from tenants.budget.plan.refusal_parser import refusal_in

MESSAGE = "exceeded quota: tenantry-interim, requested: pods=1, used: pods=2, limited: pods=2"


def event(name="web", message=MESSAGE, **fields):
    metadata = {"creationTimestamp": "2020-01-01T00:00:00Z"}
    return {"metadata": metadata, "involvedObject": {"name": name}, "message": message, **fields}


@pytest.mark.parametrize("stated", ["0000-06-01T00:00:00Z", "9999-01-01T00:00:00Z", None])
def test_a_refusal_is_dated_between_its_creation_and_now(stated):
    refusal = refusal_in(event(lastTimestamp=stated))
    assert (refusal.requested, refusal.at.year >= 2020) == (parse_amounts({"pods": 1}), True)
    assert refusal.at <= now()


@pytest.mark.parametrize("odd", [event(name="a/b"), event(message="x" * 5000 + MESSAGE)])
def test_an_event_that_no_controller_would_write_is_passed_over(odd):
    assert refusal_in(odd) is None


@pytest.mark.parametrize("size", ["1e1002", "9" * 45])
def test_a_number_of_any_length_in_a_members_object_counts_as_very_large(size):
    claim = {"metadata": {}, "spec": {"resources": {"requests": {"storage": size}}}}
    assert claim_size(claim)["requests.storage"].milli > 2**80


def test_an_ordered_stateful_set_wants_one_pod_whichever_is_missing():
    spec = {"replicas": 3, "podManagementPolicy": "OrderedReady"}
    status = {"replicas": 2, "readyReplicas": 1}
    assert missing_pods(STATEFUL_SET, {"metadata": {}, "spec": spec, "status": status}) == 1


def test_a_daemon_set_that_surges_wants_one_more_pod():
    spec = {"updateStrategy": {"rollingUpdate": {"maxSurge": 1}}}
    status = {"desiredNumberScheduled": 3, "currentNumberScheduled": 3}
    assert missing_pods(DAEMON_SET, {"metadata": {}, "spec": spec, "status": status}) == 1
