"""Failures that can be explained to a person, and their form as a Kubernetes `Status`."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from difflib import get_close_matches
from typing import Any, ClassVar, Self


class TenantryError(Exception):
    """An expected failure. Its message explains it fully, so no traceback is shown."""

    reason = "Failed"
    """The cause as one CamelCase word. Programs read this, and people read the message."""
    subject = ""
    """The name of what the reason blames, such as a webhook or a finalizer, if there is one."""

    def __init__(self, message: str = "", *, reason: str = "", subject: str = "") -> None:
        super().__init__(message)
        self.reason = reason or self.reason
        self.subject = subject

    @classmethod
    def caused_by(cls, cause: "TenantryError", context: str) -> Self:
        """An error that adds context to another's message, and keeps its reason and subject."""
        return cls(f"{context}: {cause}", reason=cause.reason, subject=cause.subject)


class UsageError(TenantryError):
    """A mistake in the command line."""


@dataclass(frozen=True)
class Cause:
    """What is wrong with one field."""

    field: str
    message: str
    reason: str = "FieldValueInvalid"

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message


class ApiError(TenantryError):
    """A failure that the API answers with a `Status`."""

    code: ClassVar[int] = 500
    reason = "InternalError"

    def __init__(self, message: str, causes: Sequence[Cause] = (), **details: str) -> None:
        super().__init__(message)
        self.causes = causes
        self.details = details

    def status(self) -> dict[str, Any]:
        details: dict[str, Any] = dict(self.details)
        if self.causes:
            details["causes"] = [asdict(cause) for cause in self.causes]
        return {
            "apiVersion": "v1",
            "kind": "Status",
            "metadata": {},
            "status": "Failure",
            "code": self.code,
            "reason": self.reason,
            "message": str(self),
            "details": details,
        }


class BadRequest(ApiError):
    code, reason = 400, "BadRequest"


class Unauthorized(ApiError):
    code, reason = 401, "Unauthorized"


class Forbidden(ApiError):
    code, reason = 403, "Forbidden"


class NotFound(ApiError):
    code, reason = 404, "NotFound"


class MethodNotAllowed(ApiError):
    code, reason = 405, "MethodNotAllowed"


class NotAcceptable(ApiError):
    code, reason = 406, "NotAcceptable"


class RequestTimeout(ApiError):
    code, reason = 408, "Timeout"


class Conflict(ApiError):
    code, reason = 409, "Conflict"


class WriteConflict(Conflict):
    """A compare-and-swap failed. Deciding again on the current state may succeed."""


class AlreadyExists(ApiError):
    code, reason = 409, "AlreadyExists"


class Expired(ApiError):
    code, reason = 410, "Expired"


class TooLarge(ApiError):
    code, reason = 413, "RequestEntityTooLarge"


class UnsupportedMediaType(ApiError):
    code, reason = 415, "UnsupportedMediaType"


class Invalid(ApiError):
    code, reason = 422, "Invalid"

    def __init__(self, kind: str, name: str, causes: Sequence[Cause]) -> None:
        listed = "; ".join(map(str, causes))
        super().__init__(f'{kind} "{name}" is invalid: {listed}', causes, kind=kind, name=name)


class TooManyRequests(ApiError):
    code, reason = 429, "TooManyRequests"

    def __init__(self, message: str, retry_after: int) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Unavailable(ApiError):
    code, reason = 503, "ServiceUnavailable"


def quoted(value: object, limit: int = 80) -> str:
    """Show a user's value in a message: on one line, and cut to `limit` characters."""
    text = str(value).encode("unicode_escape").decode() if not str(value).isprintable() else value
    return f'"{shortened(str(text), limit)}"'


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def suggestion(word: str, known: Iterable[str]) -> str:
    """A `; did you mean ...?` clause, or nothing if no known word is close."""
    by_lowercase = {candidate.lower(): candidate for candidate in known}
    matches = get_close_matches(word[:80].lower(), by_lowercase, n=1, cutoff=0.7)
    return f'; did you mean "{by_lowercase[matches[0]]}"?' if matches else ""


def some(items: Sequence[str], limit: int = 5, separator: str = ", ") -> str:
    """List the first few items, and count the rest."""
    rest = f" and {len(items) - limit} more" if len(items) > limit else ""
    return separator.join(items[:limit]) + rest
