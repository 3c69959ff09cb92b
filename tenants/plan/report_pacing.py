"""How long a member worker may hold back a tenant's UsageReport, which costs a write to etcd.

News that the hub is waiting for goes at once, such as a failure, or anything that lets the quota
ledger, which divides a tenant's fleet-wide budget among its namespaces, move quota between them.
Routine changes of use are sent a few times a second. The state Progressing is reported only if it
lasts, since it mostly ends within milliseconds. No I/O.
"""

from typing import NamedTuple

from federation.model.quantity import exceeding, highest
from tenants.kinds.report import UsageReportStatus

_WAIT_DEBOUNCE_SECONDS = 2.0
_USAGE_INTERVAL_SECONDS = 0.25
_NAMESPACES_PER_SECOND = 400
"""A report lists all of the tenant's namespaces, so a long one is sent less often."""


class Pace(NamedTuple):
    debounce: float = 0
    """The seconds from the first unsent change until the report is due."""
    min_interval: float = 0
    """The least seconds since the last report."""
    is_for_freed_quota: bool = False
    """The report is hurried because use has fallen, so that another namespace can get the room."""


def pace_of(
    new: UsageReportStatus, last: UsageReportStatus, since_freed: float, *, is_withdrawing: bool
) -> Pace:
    """`since_freed` is the seconds since the last report that was hurried for freed quota."""
    size_interval = len(new.namespaces) / _NAMESPACES_PER_SECOND
    if _is_awaited_by_the_ledger(new, last):
        return Pace(min_interval=size_interval)
    if since_freed > _USAGE_INTERVAL_SECONDS and _has_freed_quota(new, last):
        return Pace(min_interval=size_interval, is_for_freed_quota=True)
    if (new.sequence, new.state) == (last.sequence, last.state):
        return Pace(min_interval=max(_USAGE_INTERVAL_SECONDS, size_interval))
    # While a namespace is being taken from the tenant, the hub's next step needs this report.
    is_waiting = new.state == "Progressing" and not is_withdrawing
    return Pace(debounce=_WAIT_DEBOUNCE_SECONDS if is_waiting else 0)


def _is_awaited_by_the_ledger(new: UsageReportStatus, last: UsageReportStatus) -> bool:
    """Whether a receipt (how far a quota has followed the ledger) or an ask for more has changed.

    Quota cannot move until the hub hears of those, and an admission request may be waiting for it.
    """
    before = {usage.name: usage.receipt for usage in last.namespaces if usage.receipt}
    if any(before.get(usage.name, usage.receipt) != usage.receipt for usage in new.namespaces):
        return True
    return _quota_changes_under_way(new) != _quota_changes_under_way(last)


def _quota_changes_under_way(report: UsageReportStatus) -> dict[str, object]:
    found: dict[str, object] = {}
    for usage in report.namespaces:
        receipt = usage.receipt
        if usage.asks or (receipt and (receipt.state != "Enforced" or receipt.counted is not None)):
            found[usage.name] = receipt, [ask.owner for ask in usage.asks]
    return found


def _has_freed_quota(new: UsageReportStatus, last: UsageReportStatus) -> bool:
    before = {usage.name: highest(usage.used, usage.kept) for usage in last.namespaces}
    after = {usage.name: highest(usage.used, usage.kept) for usage in new.namespaces}
    return any(exceeding(before.get(name, {}), amounts) for name, amounts in after.items())
