import csv
import io
import json
import zlib
from dataclasses import replace

import pytest

from federation.errors import BadRequest
from federation.model.quantity import parse_amounts
from tenants.history.plan import statement
from tenants.history.plan.buckets import (
    DAY,
    DAYS,
    HOUR,
    HOURS,
    Bucket,
    Interval,
    Rate,
    UsageKey,
    split_into_buckets,
)

NOW = 20_000 * DAY + 10 * HOUR + 5
POINT = UsageKey("team", "uid", "eu", "web", (("cost-center", "007"),))
RATE = Rate(
    parse_amounts({"requests.cpu": "1500m", "requests.memory": "48Gi"}),
    {"requests.cpu": "0.1", "requests.memory": "0.01"},
)


def summed(*stretches, by="tenant"):
    bucket, grouping = Bucket(), statement.grouping(by)
    bucket.add(stretches)
    tallies = Bucket.decode(bucket.encode()).tallies
    rows = [statement.row(grouping, grouping.key(at, 0), it) for at, it in tallies.items()]
    return statement.statement(0, DAY, grouping, rows)


def test_use_is_integrated_and_priced_and_a_gap_is_estimated_apart():
    [row] = summed(
        Interval(POINT, RATE, 0, 2 * HOUR),
        Interval(POINT, replace(RATE, is_estimate=True), 2 * HOUR, 5 * HOUR),
    )["rows"]
    assert row == {
        "tenant": "team",
        "hours": {"requests.cpu": 3, "requests.memory": 96},
        "cost": 1.26,
        "observedHours": 2,
        "gapHours": 3,
        "estimatedHours": {"requests.cpu": 4.5, "requests.memory": 144},
        "estimatedCost": 1.89,
    }


def test_a_bucket_from_before_there_were_estimates_opens():
    row = [["team", "uid", "eu", "web", []], {"pods": 5}, "1/2", 7, 9]
    [tally] = Bucket.decode(zlib.compress(json.dumps([16, [row]]).encode())).tallies.values()
    assert (tally.used, tally.gap, tally.estimated, tally.estimated_cost) == ({"pods": 5}, 9, {}, 0)


def test_a_repeated_write_counts_once():
    once, twice = Bucket(), Bucket()
    once.add([Interval(POINT, RATE, 0, 30)])
    twice.add([Interval(POINT, RATE, 0, 20)])
    twice.add([Interval(POINT, RATE, 0, 20), Interval(POINT, RATE, 20, 30)])
    assert once == twice


def test_a_stretch_is_cut_at_each_hour_and_kept_no_longer_than_its_scale():
    pieces = split_into_buckets([Interval(POINT, RATE, NOW - HOUR, NOW)], HOURS, NOW)
    assert [it.end - it.start for each in pieces.values() for it in each["team"]] == [HOUR - 5, 5]
    for scale, count in ((HOURS, 7 * 24 + 11), (DAYS, 398)):
        assert len(split_into_buckets([Interval(POINT, RATE, 0, NOW)], scale, NOW)) == count


def test_a_period_is_widened_to_hours_when_recent_and_to_days_when_old():
    start, end = statement.widened(NOW - 9 * DAY, NOW - HOUR, NOW)
    assert (start, end) == (19_991 * DAY, NOW - 5)
    assert [scale for scale, _ in statement.buckets_between(start, end)] == [DAYS] * 9 + [
        HOURS
    ] * 10


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("4711", "4711"),
        ("007", "007"),
        ("mar-1", "mar-1"),
        ("=1+1", "'=1+1"),
        ("-1+1", "'-1+1"),
        ("@SUM(A1)", "'@SUM(A1)"),
    ],
)
def test_a_name_reaches_a_csv_reader_as_it_is_and_a_formula_stays_text(name, cell):
    point = POINT._replace(labels=(("team", name),))
    text = "".join(statement.csv_lines(summed(Interval(point, RATE, 0, HOUR), by="label:team")))
    [row] = csv.DictReader(io.StringIO(text))
    assert (row["label:team"], row["requests.cpu (core-hours)"]) == (cell, "1.5")


@pytest.mark.parametrize("by", ["team", "label:", "label:a b", "tenant,"])
def test_an_unknown_grouping_is_refused(by):
    with pytest.raises(BadRequest, match="by: "):
        statement.grouping(by)


@pytest.mark.parametrize("period", [(NOW + DAY, NOW + 2 * DAY), (NOW - 1, NOW - 1), (0, DAY)])
def test_a_period_that_is_empty_or_out_of_reach_borrows_no_other_hour(period):
    assert list(statement.buckets_between(*statement.widened(*period, NOW))) == []
