from federation.model.quantity import parse_amounts
from tenants.kinds.report import NamespaceUsage, QuotaAsk, UsageReportStatus
from tenants.plan.report_pacing import Pace, pace_of

SYNCED = UsageReportStatus(sequence=1, state="Synced")
WAITING = UsageReportStatus(sequence=2, state="Progressing")
AT_ONCE = Pace(debounce=0, min_interval=0)


def pace(new, last, since_freed=60, *, is_withdrawing=False):
    return pace_of(new, last, since_freed, is_withdrawing=is_withdrawing)


def using(pods, **more):
    usage = NamespaceUsage(name="a", phase="Active", used=parse_amounts({"pods": pods}), **more)
    return SYNCED.but(namespaces=[usage])


def test_a_wait_is_reported_only_if_it_lasts_or_the_hub_needs_it():
    assert pace(WAITING, SYNCED) == Pace(debounce=2)
    assert pace(WAITING, SYNCED, is_withdrawing=True) == AT_ONCE


def test_a_burst_of_usage_is_coalesced_but_a_failure_is_not():
    assert pace(SYNCED, UsageReportStatus()) == AT_ONCE
    assert pace(using("2"), using("1")) == Pace(min_interval=0.25)
    assert pace(SYNCED.but(state="Failed"), SYNCED) == AT_ONCE


def test_freed_quota_is_hurried_but_not_twice_in_a_row():
    assert pace(using("1"), using("2")) == Pace(min_interval=1 / 400, is_for_freed_quota=True)
    assert pace(using("1"), using("2"), since_freed=0.1) == Pace(min_interval=0.25)


def test_an_ask_for_more_quota_is_hurried():
    asking = using("1", asks=[QuotaAsk(owner="Job a", each=parse_amounts({"pods": "1"}))])
    assert pace(asking, using("1")) == Pace(min_interval=1 / 400)
