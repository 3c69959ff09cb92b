"""While a restore of the hub is pending: reporting what accepting it would change in one member.

A hub that was restored from a backup writes nothing to its member clusters until an admin accepts
the restore. Meanwhile each member worker runs this controller. `tenantry restore diff` shows its
reports, which are part of each Cluster's status.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from federation.errors import shortened
from federation.kinds.cluster import RestoreDifferences
from federation.model.base import digest
from sync.runtime.member import Member, MemberController

_INTERVAL = 2
_MAX_LINES = 200
_MAX_LINE_LENGTH = 300


class Comparison(Protocol):
    """One feature's part of the comparison. It writes nothing to the member."""

    async def differences(self) -> Sequence[str]:
        """One line for each difference. Lines with "would be" are listed first, so use those words
        for what grants access or removes something.
        """


ComparisonFactory = Callable[[Member], Comparison]


class RestoreComparer(MemberController):
    """The member controller that runs in place of all others until a restore is accepted."""

    def __init__(
        self, member: Member, request: int, comparisons: Sequence[ComparisonFactory]
    ) -> None:
        """`request` is the Restoration's count of requested comparisons when the worker connected.

        It is reported back, so that the CLI can tell a fresh comparison from an old one.
        """
        self._member = member
        self._request = request
        self._comparisons = [make(member) for make in comparisons]
        self._found: RestoreDifferences | None = None

    async def run(self) -> None:
        while True:
            self._found = await self._compare() if self._can_compare() else None
            self._member.changed.set()
            await asyncio.sleep(_INTERVAL)

    def cluster_status(self) -> Mapping[str, Any]:
        return {"restore_differences": self._found if self._can_compare() else None}

    def cleanup_complete(self) -> bool:
        return False

    def _can_compare(self) -> bool:
        is_watching = not any(informer.problem for informer in self._member.informers)
        return is_watching and self._member.cluster.status.essentials is not None

    async def _compare(self) -> RestoreDifferences:
        lines = [line for part in self._comparisons for line in await part.differences()]
        if self._member.cluster.terminating:
            lines.insert(0, "the cluster would be taken off the hub, as it was leaving")
        lines.sort(key=lambda line: " would be " not in line)
        return RestoreDifferences(
            count=len(lines),
            first=[shortened(line, _MAX_LINE_LENGTH) for line in lines[:_MAX_LINES]],
            digest=digest(sorted(lines)),
            request=self._request,
        )
