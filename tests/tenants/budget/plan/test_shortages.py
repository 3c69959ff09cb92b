import pytest

from federation.model.quantity import parse_amounts
from tenants.budget.plan.ledger import SlotObservation
from tenants.budget.plan.shortages import ShortageExplainer
from tenants.kinds.ledger import Fence, LedgerEntry, LedgerSpec
from tenants.kinds.report import NamespaceUsage, QuotaAsk
from tests.builders import quota


def pods(count):
    return parse_amounts({"pods": str(count)})


@pytest.mark.parametrize(
    ("granted", "goal", "unspent", "others_run_above_target", "expected"),
    [
        (3, 3, 5, False, ("Granted", "RoomAvailable")),
        (2, 3, 5, False, ("OnItsWay", "Moving")),
        (2, 3, 5, True, ("OnItsWay", "AwaitingPods")),
        (2, 2, 0, False, ("Denied", "BudgetShort")),
        (2, 2, 5, False, ("Denied", "ShareLimited")),
    ],
)
def test_every_shortage_has_a_reason(granted, goal, unspent, others_run_above_target, expected):
    entries = {
        "eu/n": LedgerEntry(fence=Fence(), target=pods(granted), promised=pods(goal)),
        "us/n": LedgerEntry(fence=Fence(), counted_at=pods(3) if others_run_above_target else None),
    }
    usage = NamespaceUsage(name="n", phase="Active", used=pods(2), granted=pods(granted))
    explainer = ShortageExplainer(
        quota({"pods": 10}),
        LedgerSpec(tenant_uid="uid", fence=Fence(), entries=entries),
        dict.fromkeys(entries, SlotObservation("Active", usage)),
        pods(unspent),
    )

    shortage = explainer.shortage("eu/n", QuotaAsk(owner="ReplicaSet/web", each=pods(1)))

    assert (shortage.state, shortage.reason) == expected
