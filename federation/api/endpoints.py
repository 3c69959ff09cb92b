"""Paths of the hub's API that compute their response, such as a usage report or a backup.

Each is declared as an `Endpoint`. The server authenticates and authorizes the request, and then
passes it to the endpoint's `answer` as a `Call`. The result is JSON, or `Text` of another type.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from federation.auth.authorizer import Scope
from federation.model.base import Document


@dataclass(frozen=True)
class Call:
    query: Mapping[str, str]
    scope: Scope
    """The tenants whose data the caller may see."""
    user: str
    body: Any = None


@dataclass(frozen=True)
class Text:
    content: str
    media_type: str


@dataclass(frozen=True)
class Endpoint:
    path: str
    answer: Callable[[Call], Awaitable[Document | Text]]
    needs: tuple[str, str] | None = None
    """The verb and resource that the caller must be allowed. If None, `get` on the path itself."""
    method: Literal["GET", "POST"] = "GET"
