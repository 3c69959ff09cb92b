"""The ways in which a request to a Kubernetes API server fails, each with a reason.

An API server answers with the reason `Forbidden` or `Invalid` for many different causes, and tells
them apart only in the message. Controllers such as the ReplicaSet's copy that message into Events
and conditions. This is the one module that reads those words; everything else reads the reason.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self

import orjson

from federation.errors import TenantryError, shortened
from federation.model.base import Document

WEBHOOK_UNAVAILABLE = "WebhookUnavailable"
WEBHOOK_DENIED = "WebhookDenied"
POLICY_DENIED = "PolicyDenied"
QUOTA_EXCEEDED = "QuotaExceeded"
RBAC_DENIED = "RBACDenied"
API_NOT_SERVED = "APINotServed"
HELD_BY_FINALIZER = "HeldByFinalizer"
POD_SECURITY_VIOLATION = "PodSecurityViolation"

_PATTERNS = {
    WEBHOOK_UNAVAILABLE: r'failed calling webhook "([^"]+)"',
    WEBHOOK_DENIED: r'admission webhook "([^"]+)" denied',
    POLICY_DENIED: r"ValidatingAdmissionPolicy '([^']+)'",
    QUOTA_EXCEEDED: r"exceeded quota: ([^, ]+)",
    RBAC_DENIED: r'User "[^"]+" cannot (\w+ resource "[^"]+")',
    API_NOT_SERVED: r"()(?:could not find the requested resource|HTTP 404)",
    HELD_BY_FINALIZER: r"finalizers remaining: ([\w./-]+)",
    POD_SECURITY_VIOLATION: r'violates? PodSecurity "([^"]+)"',
}


class Denial(NamedTuple):
    """Why an API server refused a request."""

    reason: str
    subject: str
    """The webhook, policy, quota, finalizer or Pod Security level. For RBAC, the request."""


def denial_in(message: str) -> Denial | None:
    """The cause that an API server's message names, if it is one that we know."""
    for reason, pattern in _PATTERNS.items():
        if found := re.search(pattern, message):
            return Denial(reason, found[1].replace(" resource ", " ").replace('"', ""))
    return None


class RemoteError(TenantryError):
    """A request that did not succeed."""


class Unreachable(RemoteError):
    """There was no answer. The request may have taken effect all the same."""

    reason = "Unreachable"


class StatusError(RemoteError):
    """The server answered with a `Status`. `reason` is the finest one known, such as a denial's."""

    def __init__(self, status: Document) -> None:
        self.code: int = status.get("code", 500)
        self.status_reason: str = status.get("reason") or "Unknown"
        """`Status.reason` as the server sent it, such as `Forbidden`."""
        self.details: Document = status.get("details") or {}
        message = " ".join(str(status.get("message", "")).split())
        reason, subject = denial_in(message) or (self.status_reason, "")
        if self.code == 401 and message == "Unauthorized":
            message = "the credential was rejected: it is wrong, expired or revoked"
        super().__init__(shortened(message, 1024), reason=reason, subject=subject)

    @classmethod
    def from_response(cls, code: int, body: bytes) -> Self:
        """A proxy in front of the server may answer with a page instead of a `Status`."""
        try:
            status = orjson.loads(body)
        except orjson.JSONDecodeError:
            status = None
        if not (isinstance(status, dict) and "message" in status):
            status = {"message": f"HTTP {code}: {body.decode(errors='replace')}"}
        return cls(status | {"code": code})


@contextmanager
def ignoring_status(*codes: int) -> Iterator[None]:
    """Like `contextlib.suppress`, for a `StatusError` with one of these HTTP codes."""
    try:
        yield
    except StatusError as error:
        if error.code not in codes:
            raise
