"""The record of one pass over a tenant in a member: its changes, its failures, and its waits.

A pass is one reconcile of the tenant. It does not stop at the first error, since one broken
namespace must not hold up the others. Each step notes its outcome here, and the tenant's report is
made from the whole record.
"""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass, field

from federation.errors import TenantryError, shortened, some
from sync.kube.applier import ApplyError, Change, StaleCache
from sync.kube.informer import NotSynced

Step = Awaitable[Change | None]


@dataclass
class Steps:
    changes: list[Change] = field(default_factory=list)
    failures: list[TenantryError] = field(default_factory=list)
    """The pass is retried with backoff, and the report says Failed."""
    waits: list[TenantryError] = field(default_factory=list)
    """A watch event will bring the next pass, and until then the report says Progressing."""

    def fail(self, reason: str, message: str, subject: str = "") -> None:
        self.failures.append(TenantryError(message, reason=reason, subject=subject))

    def wait(self, reason: str, message: str, subject: str = "") -> None:
        self.waits.append(TenantryError(message, reason=reason, subject=subject))

    def check(self, error: TenantryError | None) -> bool:
        """Returns whether there is no error. If there is one, it is noted as a failure."""
        self.failures += [error] if error else []
        return error is None

    def summary(self) -> TenantryError | None:
        """The failures, or else the waits, as one error with the reason of the first."""
        if not (errors := self.failures or self.waits):
            return None
        message = shortened(some([*dict.fromkeys(map(str, errors))], 3, "; "), 1024)
        return TenantryError(message, reason=errors[0].reason, subject=errors[0].subject)

    async def attempt(self, *steps: Step) -> bool:
        """Run the steps concurrently, and return whether all succeeded."""
        if len(steps) <= 1:
            return not steps or await self._run(steps[0])
        return all(await asyncio.gather(*map(self._run, steps)))

    async def _run(self, step: Step) -> bool:
        try:
            change = await step
        except (ApplyError, NotSynced) as error:
            (self.waits if isinstance(error, StaleCache) else self.failures).append(error)
            return False
        self.changes += [change] if change else []
        return True
