"""The record of one pass over a member: what it changed, what failed, and what it waits for."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass, field

from sync.kube.applier import ApplyError, Change, StaleCache
from sync.kube.informer import NotSynced

Step = Awaitable[Change | None]


@dataclass
class Steps:
    changes: list[Change] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    waits: list[str] = field(default_factory=list)

    async def attempt(self, *steps: Step) -> bool:
        """Run the steps side by side, noting what they did. One's failure stops no other."""
        if len(steps) <= 1:
            return not steps or await self._note(steps[0])
        return all(await asyncio.gather(*map(self._note, steps)))

    async def _note(self, step: Step) -> bool:
        try:
            done = await step
        except (ApplyError, NotSynced) as error:
            (self.waits if isinstance(error, StaleCache) else self.failures).append(str(error))
            return False
        self.changes += [done] if done else []
        return True
