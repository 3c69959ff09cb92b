"""The authenticated caller of the hub's API, and the roles that apply across the whole hub."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol

AGENTS = "tenantry:agents"
"""The group of pull agents, which run beside member clusters and call the hub."""
INVITED = "tenantry:invited"
"""The group of invitations: tokens that a new agent exchanges for a token of its own.

The tokens of both groups work only on the API paths that the hub serves for agents.
"""


class HubRole(StrEnum):
    """A user has a role by belonging to the group that is the role's value."""

    ADMIN = "tenantry:admins"
    AUDITOR = "tenantry:auditors"
    GITOPS = "tenantry:gitops"
    METRICS = "tenantry:metrics"
    REPORTER = "tenantry:reporters"
    """For monitoring systems, which may only report and resolve SLO Violations."""


_PLATFORM = frozenset([HubRole.ADMIN, HubRole.GITOPS, HubRole.REPORTER, AGENTS])


@dataclass(frozen=True)
class Identity:
    user: str
    groups: frozenset[str]
    is_valid: Callable[[], bool] = field(default=lambda: True, compare=False)
    """Whether the credential is still valid. A watch checks this for as long as it runs."""

    @property
    def is_platform(self) -> bool:
        """Whether this is an admin or a platform program. Limits on users do not apply to them."""
        return not _PLATFORM.isdisjoint(self.groups)


class Authenticator(Protocol):
    async def identify(self, token: str) -> Identity | None:
        """The identity behind a bearer token, or None if it is another authenticator's type.

        Raises `Unauthorized` if the token is of this authenticator's type, but is not valid.
        """
