from dataclasses import replace

from federation.model.quantity import parse_amounts
from tenants.budget.plan.ledger import SlotObservation, new_ledger, rebalance
from tenants.budget.plan.reservations import rooms, with_reservations
from tenants.kinds.ledger import Fence, QuotaReceipt
from tenants.kinds.report import NamespaceUsage
from tests.builders import quota

EU, US = "eu/n", "us/n"
BUDGET = quota({"pods": 10})


def pods(count):
    return parse_amounts({"pods": str(count)})


def observed(
    ledger=None, where=EU, state="Enforced", *, used=0, granted=0, counted=None, found=None
):
    receipt = ledger and QuotaReceipt(
        fence=ledger.entries[where].fence,
        state=state,
        counted=None if counted is None else pods(counted),
        found=found,
    )
    usage = NamespaceUsage(
        name="n", phase="Active", used=pods(used), granted=pods(granted), receipt=receipt
    )
    return SlotObservation("Active", usage)


def even():
    return rebalance(
        BUDGET, new_ledger("uid", 1, empty=[EU, US], awaited=()), {EU: observed(), US: observed()}
    )


def figures(ledger, field):
    return [int(float(getattr(entry, field)["pods"])) for entry in ledger.entries.values()]


def test_a_hold_falls_only_on_a_count_under_the_current_fence():
    first = even()
    lowered = quota({"pods": 10}, mode="Static", clusters=[{"name": "eu", "weight": 4}])
    ledger = rebalance(lowered, first, {EU: observed(), US: observed(first, US, counted=0)})
    assert (figures(ledger, "target"), figures(ledger, "hold")) == ([5, 2], [5, 5])
    assert rebalance(lowered, ledger, {EU: observed(), US: observed(ledger, US)}) == ledger

    ledger = rebalance(
        lowered, ledger, {EU: observed(), US: observed(ledger, US, counted=4, used=3)}
    )
    assert (figures(ledger, "target"), figures(ledger, "hold")) == ([6, 2], [6, 4])

    recounting = rebalance(
        lowered, ledger, {EU: observed(), US: observed(ledger, US, counted=4, used=0)}
    )
    assert figures(recounting, "hold") == [6, 4]
    assert recounting.entries[US].fence > ledger.entries[US].fence


def test_a_member_that_is_ahead_starts_an_epoch_in_which_nothing_grows_until_all_have_answered():
    ledger, ahead = even(), Fence(epoch=7, sequence=3)
    ledger = rebalance(
        BUDGET, ledger, {EU: observed(ledger, EU, "Superseded", found=ahead), US: observed()}
    )
    assert ledger.fence > ahead
    away = replace(observed(), reachable=False)

    ledger = rebalance(BUDGET, ledger, {EU: observed(ledger, EU, "Surveyed", granted=1), US: away})
    observations = {EU: observed(ledger, EU, used=1), US: away}
    ledger = rebalance(BUDGET, ledger, observations)
    assert (ledger.entries[EU].target, ledger.awaited) == (pods(1), [US])

    written_off = observations | {US: replace(away, written_off=True)}
    assert rebalance(BUDGET, ledger, written_off).entries[EU].target == pods(10)


def test_a_retained_slot_keeps_its_share_until_it_is_empty():
    ledger = even()

    def retained(*, vacant=True, **figures):
        usage = observed(ledger, US, **figures).usage.but(vacant=vacant)
        return {EU: observed(), US: SlotObservation("Retained", usage)}

    assert figures(rebalance(BUDGET, ledger, retained(vacant=False)), "target") == [5, 5]
    ledger = rebalance(BUDGET, ledger, retained())
    assert (figures(ledger, "target"), figures(ledger, "hold")) == ([5, 0], [5, 5])
    assert figures(rebalance(BUDGET, ledger, retained(counted=0)), "target") == [10, 0]


def test_each_reservation_leaves_less_room_for_the_next():
    ledger, observations = even(), {EU: observed(used=2), US: observed()}
    assert rooms(BUDGET, ledger, observations)[US] == pods(8)

    ledger = with_reservations(ledger, "workload/a", {US: pods(7)})

    assert (
        rooms(BUDGET, ledger, observations)[EU]
        == rooms(BUDGET, ledger, observations)[US]
        == pods(1)
    )
    assert figures(rebalance(BUDGET, ledger, observations), "goal")[1] >= 7
    protected = quota({"pods": 10}, clusters=[{"name": "eu", "min": {"pods": 3}}])
    assert rooms(protected, ledger, observations)[US] == pods(0)
