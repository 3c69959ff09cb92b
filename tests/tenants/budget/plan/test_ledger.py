from dataclasses import replace

from federation.model.quantity import parse_amounts
from tenants.budget.plan.ledger import SlotObservation, balanced, opened
from tenants.budget.plan.reservations import rooms, with_reservations
from tenants.kinds.ledger import Fence, QuotaReceipt
from tenants.kinds.report import NamespaceUsage
from tests.builders import quota

EU, US = "eu/n", "us/n"
BUDGET = quota({"pods": 10})


def pods(count):
    return parse_amounts({"pods": str(count)})


def sight(books=None, where=EU, state="Enforced", *, used=0, granted=0, counted=None, found=None):
    receipt = books and QuotaReceipt(
        fence=books.entries[where].fence,
        state=state,
        counted=None if counted is None else pods(counted),
        found=found,
    )
    usage = NamespaceUsage(
        name="n", phase="Active", used=pods(used), granted=pods(granted), receipt=receipt
    )
    return SlotObservation("Active", usage)


def even():
    return balanced(
        BUDGET, opened("uid", 1, empty=[EU, US], awaited=()), {EU: sight(), US: sight()}
    )


def figures(books, field):
    return [int(float(getattr(entry, field)["pods"])) for entry in books.entries.values()]


def test_a_hold_falls_only_on_a_count_under_the_current_fence():
    first = even()
    lowered = quota({"pods": 10}, mode="Static", clusters=[{"name": "eu", "weight": 4}])
    books = balanced(lowered, first, {EU: sight(), US: sight(first, US, counted=0)})
    assert (figures(books, "target"), figures(books, "hold")) == ([5, 2], [5, 5])
    assert balanced(lowered, books, {EU: sight(), US: sight(books, US)}) == books

    books = balanced(lowered, books, {EU: sight(), US: sight(books, US, counted=4, used=3)})
    assert (figures(books, "target"), figures(books, "hold")) == ([6, 2], [6, 4])

    recounting = balanced(lowered, books, {EU: sight(), US: sight(books, US, counted=4, used=0)})
    assert figures(recounting, "hold") == [6, 4]
    assert recounting.entries[US].fence > books.entries[US].fence


def test_a_member_that_is_ahead_starts_an_epoch_in_which_nothing_grows_until_all_have_answered():
    books, ahead = even(), Fence(epoch=7, sequence=3)
    books = balanced(BUDGET, books, {EU: sight(books, EU, "Superseded", found=ahead), US: sight()})
    assert books.fence > ahead
    away = replace(sight(), reachable=False)

    books = balanced(BUDGET, books, {EU: sight(books, EU, "Surveyed", granted=1), US: away})
    sights = {EU: sight(books, EU, used=1), US: away}
    books = balanced(BUDGET, books, sights)
    assert (books.entries[EU].target, books.awaited) == (pods(1), [US])

    written_off = sights | {US: replace(away, written_off=True)}
    assert balanced(BUDGET, books, written_off).entries[EU].target == pods(10)


def test_a_retained_slot_keeps_its_share_until_it_is_empty():
    books = even()

    def retained(*, vacant=True, **figures):
        usage = sight(books, US, **figures).usage.but(vacant=vacant)
        return {EU: sight(), US: SlotObservation("Retained", usage)}

    assert figures(balanced(BUDGET, books, retained(vacant=False)), "target") == [5, 5]
    books = balanced(BUDGET, books, retained())
    assert (figures(books, "target"), figures(books, "hold")) == ([5, 0], [5, 5])
    assert figures(balanced(BUDGET, books, retained(counted=0)), "target") == [10, 0]


def test_each_reservation_leaves_less_room_for_the_next():
    books, sights = even(), {EU: sight(used=2), US: sight()}
    assert rooms(BUDGET, books, sights)[US] == pods(8)

    books = with_reservations(books, "workload/a", {US: pods(7)})

    assert rooms(BUDGET, books, sights)[EU] == rooms(BUDGET, books, sights)[US] == pods(1)
    assert figures(balanced(BUDGET, books, sights), "goal")[1] >= 7
    protected = quota({"pods": 10}, clusters=[{"name": "eu", "min": {"pods": 3}}])
    assert rooms(protected, books, sights)[US] == pods(0)
