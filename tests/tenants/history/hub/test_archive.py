from federation.model.quantity import parse_amounts
from tenants.history.hub.archive import Archive
from tenants.history.plan.buckets import DAY, DAYS, HOURS, Interval, Rate, UsageKey

START = 20_000 * DAY


async def test_history_survives_a_repeated_write_and_is_dropped_by_age(server, open_store):
    archive = Archive((await open_store(server.url)).etcd)
    rate = Rate(parse_amounts({"pods": "1"}))
    stretches = [
        Interval(UsageKey(f"t{n}", "", "eu", "n"), rate, START, START + 9) for n in range(70)
    ]
    for _ in range(2):
        await archive.add(stretches, START + 9)

    async def kept(days):
        await archive.drop_old(START + days * DAY)
        found = [await archive.read(scale, START, None) for scale in (HOURS, DAYS)]
        return [
            sum(t.observed for it in each.values() for t in it.tallies.values()) for each in found
        ]

    assert [await kept(days) for days in (7, 8, 397, 398)] == [
        [630, 630],
        [0, 630],
        [0, 630],
        [0, 0],
    ]
