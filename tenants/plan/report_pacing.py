"""When a worker's observation is worth a report, each of which is a write to etcd."""

from dataclasses import dataclass

from federation.model.quantity import exceeding, highest
from tenants.kinds.report import UsageReportStatus

_PATIENCE = 2.0
"""How long a wait goes unreported. Most end within milliseconds."""
_USAGE_INTERVAL = 0.25
"""A burst of pods is reported this often, or less often if the report is long."""
_NAMESPACES_A_SECOND = 400
_BATCHING_STEP, _MAX_BATCHING = 0.01, 0.12


@dataclass
class Pacing:
    _waiting_since: float | None = None
    _moving_since: float | None = None
    _reported_at: float = float("-inf")
    _freed_at: float = float("-inf")

    def batching_delay(self, moment: float, *, is_moving: bool) -> float:
        """The quotas of one move change together, and one report should cover them all."""
        if is_moving and self._moving_since is None:
            self._moving_since = moment
        if is_moving and self._moving_since and moment - self._moving_since < _MAX_BATCHING:
            return _BATCHING_STEP
        self._moving_since = None
        return 0

    def delay(
        self, seen: UsageReportStatus, last: UsageReportStatus, moment: float, *, urgent: bool
    ) -> float | None:
        """None if there is no news, 0 to report it now, or else the seconds until it is due."""
        if seen.state != "Progressing" or urgent:
            self._waiting_since = None
        elif self._waiting_since is None:
            self._waiting_since = moment
        if all(getattr(seen, field) == getattr(last, field) for field in seen.model_fields_set):
            return None

        due = moment
        if _is_awaited_by_the_ledger(seen, last):
            due = self._reported_at + len(seen.namespaces) / _NAMESPACES_A_SECOND
        elif _has_freed_quota(seen, last) and moment > self._freed_at + _USAGE_INTERVAL:
            due = self._reported_at + len(seen.namespaces) / _NAMESPACES_A_SECOND
            self._freed_at = moment if due <= moment else self._freed_at
        elif (seen.sequence, seen.state) == (last.sequence, last.state):
            due = self._reported_at + max(
                _USAGE_INTERVAL, len(seen.namespaces) / _NAMESPACES_A_SECOND
            )
        elif self._waiting_since is not None:
            due = self._waiting_since + _PATIENCE
        if due > moment:
            return due - moment
        self._reported_at = moment
        return 0


def _is_awaited_by_the_ledger(seen: UsageReportStatus, last: UsageReportStatus) -> bool:
    """Quota cannot move until the hub has heard of a count, a stall, or a new refusal.

    And the webhook may be holding a request until it hears of a changed share.
    """
    before = {each.name: each.receipt for each in last.namespaces if each.receipt}
    if any(before.get(each.name, each.receipt) != each.receipt for each in seen.namespaces):
        return True

    def news(report: UsageReportStatus) -> dict[str, object]:
        found: dict[str, object] = {}
        for each in report.namespaces:
            receipt = each.receipt
            is_routine = receipt and receipt.state == "Enforced" and receipt.counted is None
            if each.asks or (receipt and not is_routine):
                found[each.name] = receipt, [ask.owner for ask in each.asks]
        return found

    return news(seen) != news(last)


def _has_freed_quota(seen: UsageReportStatus, last: UsageReportStatus) -> bool:
    before = {each.name: highest(each.used, each.kept) for each in last.namespaces}
    return any(
        exceeding(before.get(each.name, {}), highest(each.used, each.kept))
        for each in seen.namespaces
    )
