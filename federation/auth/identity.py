"""A caller, and the roles that hold across the whole hub."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol

AGENTS = "tenantry:agents"
INVITED = "tenantry:invited"
"""Groups that no grant names. Their tokens are good for the agents' own paths alone."""


class HubRole(StrEnum):
    """Each is held by belonging to the group that is its value."""

    ADMIN = "tenantry:admins"
    AUDITOR = "tenantry:auditors"
    GITOPS = "tenantry:gitops"
    METRICS = "tenantry:metrics"
    REPORTER = "tenantry:reporters"


_PLATFORM = frozenset([HubRole.ADMIN, HubRole.GITOPS, HubRole.REPORTER, AGENTS])


@dataclass(frozen=True)
class Identity:
    user: str
    groups: frozenset[str]
    is_valid: Callable[[], bool] = field(default=lambda: True, compare=False)
    """Whether the credential still holds. A watch outlives the moment at which it was checked."""

    @property
    def is_platform(self) -> bool:
        """An admin, or a program that the platform runs. The limits on users spare these."""
        return not _PLATFORM.isdisjoint(self.groups)


class Authenticator(Protocol):
    async def identify(self, token: str) -> Identity | None:
        """Whose bearer token this is, or None if it is of another sort.

        Raises `Unauthorized` if it is of this sort, but not valid.
        """
