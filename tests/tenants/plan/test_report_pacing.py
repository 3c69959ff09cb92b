from tenants.kinds.report import NamespaceUsage, UsageReportStatus
from tenants.plan.report_pacing import Pacing

SYNCED = UsageReportStatus(sequence=1, state="Synced")
WAITING = UsageReportStatus(sequence=2, state="Progressing")


def test_what_the_hub_already_has_is_not_sent():
    assert Pacing().delay(SYNCED, SYNCED.but(stale=True), 0, urgent=False) is None


def test_a_wait_is_reported_only_if_it_lasts_or_the_hub_needs_it():
    pacing = Pacing()
    assert pacing.delay(WAITING, SYNCED, 10, urgent=False) == 2
    assert pacing.delay(WAITING, SYNCED, 12, urgent=False) == 0
    assert Pacing().delay(WAITING, SYNCED, 10, urgent=True) == 0


def test_a_burst_of_usage_is_coalesced_but_a_failure_is_not():
    pacing = Pacing()
    busier = SYNCED.but(namespaces=[NamespaceUsage(name="a", phase="Active")])
    assert pacing.delay(SYNCED, UsageReportStatus(), 10, urgent=False) == 0
    assert pacing.delay(busier, SYNCED, 10, urgent=False) == 0.25
    assert pacing.delay(SYNCED.but(state="Failed"), SYNCED, 10, urgent=False) == 0
