import orjson
import pytest

from federation.errors import TenantryError
from sync.kube.errors import StatusError, ignoring_status


def refusal(message, reason="Forbidden", **more):
    body = orjson.dumps({"kind": "Status", "message": message, "reason": reason, **more})
    return StatusError.from_response(403, body)


@pytest.mark.parametrize(
    ("message", "reason", "subject"),
    [
        ('pods "a" is forbidden: exceeded quota: old, requested: pods=1', "QuotaExceeded", "old"),
        ('admission webhook "a.example" denied the request: no', "WebhookDenied", "a.example"),
        ('failed calling webhook "a.example": timeout', "WebhookUnavailable", "a.example"),
        ("ValidatingAdmissionPolicy 'p' with binding 'b' denied request", "PolicyDenied", "p"),
        ('User "u" cannot list resource "pods" in API group ""', "RBACDenied", "list pods"),
        ("the namespace is being terminated", "Forbidden", ""),
    ],
)
def test_a_refusal_has_the_finest_reason_that_is_known(message, reason, subject):
    error = TenantryError.caused_by(refusal(message), "cannot write")
    assert (error.reason, error.subject) == (reason, subject)


def test_the_servers_own_reason_and_details_are_kept():
    details = {"name": "a", "causes": [{"field": "spec.replicas"}]}
    error = refusal("exceeded quota: old", details=details)
    assert (error.code, error.status_reason, error.details) == (403, "Forbidden", details)


@pytest.mark.parametrize("body", [b"<html>Bad Gateway</html>", b"[]", b"\xff"])
def test_an_answer_that_is_no_status_is_still_an_error_with_its_code(body):
    error = StatusError.from_response(502, body)
    assert (error.code, error.reason) == (502, "Unknown")


def test_only_the_given_statuses_are_ignored():
    with ignoring_status(403, 404):
        raise refusal("no")
    with pytest.raises(StatusError), ignoring_status(404):
        raise refusal("no")
