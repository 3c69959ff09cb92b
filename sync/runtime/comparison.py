"""While a restore is pending: gathering what accepting it would change in one member."""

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
        """One line each. Say "would be" of what lets somebody in, or removes something."""


ComparisonFactory = Callable[[Member], Comparison]


class RestoreComparer(MemberController):
    """The member controller that runs in place of all others until a restore is accepted."""

    def __init__(
        self, member: Member, request: int, comparisons: Sequence[ComparisonFactory]
    ) -> None:
        """`request` is the last one that was made before the member's objects were listed."""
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
