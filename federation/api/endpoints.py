"""Paths that answer with something worked out on request, rather than with stored objects."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from federation.auth.authorizer import Scope
from federation.model.base import Document


@dataclass(frozen=True)
class Call:
    query: Mapping[str, str]
    scope: Scope
    """What the caller may see of the endpoint's resource."""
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
    """Open to whoever has this verb on this resource. Otherwise a grant must name the path."""
    method: Literal["GET", "POST"] = "GET"
