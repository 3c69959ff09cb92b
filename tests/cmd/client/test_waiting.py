"""How commands wait for the hub, and how they give up."""

import pytest

from federation.errors import TenantryError
from tenantry.client import rollouts
from tenantry.client.lookup import poll
from tenants.kinds.tenant import Tenant

SUBJECT = rollouts.Subject(Tenant.kind, "a", "")


class HubWithReasons:
    """Answers each read of a Tenant with the next Ready reason, and then keeps to the last."""

    def __init__(self, *reasons):
        self._reasons = list(reasons)

    async def get(self, path):
        reason = self._reasons.pop(0) if len(self._reasons) > 1 else self._reasons[0]
        ready = {
            "type": "Ready",
            "status": str(reason == "Synced"),
            "reason": reason,
            "message": reason,
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        }
        return {
            "metadata": {"name": "a", "generation": 1},
            "status": {"observedGeneration": 1, "conditions": [ready]},
        }


async def test_polling_returns_the_last_value_whether_or_not_it_is_done():
    values = iter(range(10))

    async def read():
        return next(values)

    assert await poll(read, lambda value: value == 2, timeout=10, interval=0) == 2
    assert await poll(read, lambda value: False, timeout=0) == 3


async def test_a_rollout_that_is_stuck_for_a_moment_is_followed_to_its_end(capsys):
    await rollouts.follow(HubWithReasons("RolloutPaused", "Synced"), SUBJECT, 10)
    assert capsys.readouterr().out.endswith("tenant/a is rolled out\n")


async def test_an_unfinished_rollout_is_an_error_only_after_waiting_for_it():
    await rollouts.follow(HubWithReasons("RollingOut"), SUBJECT, None)
    with pytest.raises(TenantryError, match="not complete for tenant/a"):
        await rollouts.follow(HubWithReasons("RollingOut"), SUBJECT, 0)


async def test_without_waiting_a_stuck_rollout_is_an_error_at_once():
    with pytest.raises(TenantryError, match="stopped for tenant/a"):
        await rollouts.follow(HubWithReasons("RolloutFailed"), SUBJECT, None)
