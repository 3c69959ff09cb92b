"""A statement of use and cost over a period, as JSON, as a table and as CSV. No I/O.

Usage history is stored in buckets, each with one tenant's totals for an hour or a day. A statement
adds up the buckets of a period, with a row for each group, such as each tenant. The hub builds it
for `GET /usage`, and the CLI formats it too. A gap is a time for which the use is only estimated.
Times are milliseconds since 1970.
"""

import csv
import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from fractions import Fraction

from federation.errors import BadRequest, quoted
from federation.model.base import Document
from federation.model.names import qualified_name
from federation.model.quota_names import is_bytes, is_cpu
from tenants.history.plan.buckets import (
    DAY,
    DAYS,
    HOUR,
    HOURS,
    Scale,
    UsageKey,
    UsageTotals,
    in_hours,
)

PATH = "/usage"

_DECIMAL_PLACES = 6
_MAX_DIMENSIONS = 20
_FIGURES = ("cost", "observedHours", "gapHours", "estimatedCost")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_SCALES = {scale.name: scale for scale in (HOURS, DAYS)}
_DIMENSIONS = ("tenant", "cluster", "namespace", *_SCALES)


@dataclass(frozen=True)
class Grouping:
    titles: tuple[str, ...]

    def key(self, whose: UsageKey, bucket_start: int) -> tuple[str, ...]:
        """A row's key, from whose use it is and the start of its bucket."""
        return tuple(_dimension_value(whose, bucket_start, title) for title in self.titles)


def _dimension_value(whose: UsageKey, bucket_start: int, title: str) -> str:
    if scale := _SCALES.get(title):
        return _time(scale.floor(bucket_start))
    label = title.removeprefix("label:")
    return str(getattr(whose, title)) if label == title else dict(whose.labels).get(label, "")


def grouping(by: str) -> Grouping:
    """Parse the `by` parameter. Several dimensions, with commas, give a row per combination."""
    titles: dict[str, None] = {}
    if by.count(",") >= _MAX_DIMENSIONS:
        raise BadRequest(f"by: has more than the limit of {_MAX_DIMENSIONS} entries")
    for dimension in by.split(","):
        if dimension.startswith("label:"):
            try:
                qualified_name(dimension.removeprefix("label:"))
            except ValueError as error:
                raise BadRequest(f"by: {error}") from error
        elif dimension not in _DIMENSIONS:
            known = "tenant, cluster, namespace, hour, day or label:KEY"
            raise BadRequest(f"by: {quoted(dimension)} is not {known}")
        titles |= dict.fromkeys(["tenant", dimension] if dimension == "namespace" else [dimension])
    return Grouping(tuple(titles))


def widened(start: int, end: int, now: int) -> tuple[int, int]:
    """Widen a period to whole buckets that are still kept: hours if recent, and days before."""

    def finest(time: int) -> Scale:
        return HOURS if time >= HOURS.oldest(now) else DAYS

    if start == end or start > now or end <= DAYS.oldest(now):
        return start, start
    start, end = (max(DAYS.oldest(now), min(time, now)) for time in (start, end))
    return finest(start).floor(start), end + -end % finest(end).length


def start_of_month(time: int) -> int:
    day = datetime.fromtimestamp(time // 1000, UTC).day
    return DAYS.floor(time) - (day - 1) * DAY


def buckets_between(start: int, end: int, *, hourly: bool = False) -> Iterator[tuple[Scale, int]]:
    while start < end:
        scale = DAYS if start % DAY == 0 and start + DAY <= end and not hourly else HOURS
        yield scale, start
        start += scale.length


def row(by: Grouping, key: tuple[str, ...], tally: UsageTotals) -> Document:
    return dict(zip(by.titles, key, strict=True)) | {
        "hours": _hours(tally.used),
        "cost": _number(tally.cost),
        "observedHours": _number(Fraction(tally.observed, HOUR)),
        "gapHours": _number(Fraction(tally.gap, HOUR)),
        "estimatedHours": _hours(tally.estimated),
        "estimatedCost": _number(tally.estimated_cost),
    }


def statement(start: int, end: int, by: Grouping, rows: list[Document]) -> Document:
    resources = sorted({name for row in rows for name in row["hours"] | row["estimatedHours"]})
    return {
        "from": _time(start),
        "to": _time(end),
        "by": list(by.titles),
        "units": {name: _unit(name) for name in resources},
        "rows": rows,
    }


def as_table(document: Document) -> tuple[list[str], list[list[str]]]:
    estimated = _estimated(document)
    return _titles(document), [_cells(document, row, estimated) for row in document["rows"]]


def _titles(document: Document) -> list[str]:
    resources = (f"{name} ({unit})" for name, unit in document["units"].items())
    estimates = (f"estimated {name} ({document['units'][name]})" for name in _estimated(document))
    return [*document["by"], *resources, *_FIGURES, *estimates]


def _estimated(document: Document) -> list[str]:
    """The resources for which some row has an estimate."""
    return sorted({name for row in document["rows"] for name in row["estimatedHours"]})


def _cells(document: Document, row: Document, estimated: list[str]) -> list[str]:
    """An empty cell is a resource that was not measured, which is not the same as 0."""
    hours = row["hours"]
    return [
        *(row[title] for title in document["by"]),
        *(_decimal(hours[name]) if name in hours else "" for name in document["units"]),
        *(_decimal(row[figure]) for figure in _FIGURES),
        *(_decimal(row["estimatedHours"].get(name, 0)) for name in estimated),
    ]


def csv_lines(document: Document) -> Iterator[str]:
    yield _csv_line(["from", "to", *_titles(document)])
    period, names = (document["from"], document["to"]), len(document["by"])
    estimated = _estimated(document)
    for row in document["rows"]:
        cells = _cells(document, row, estimated)
        yield _csv_line([*period, *map(_escape_formula, cells[:names]), *cells[names:]])


def _csv_line(cells: list[str]) -> str:
    text = io.StringIO()
    csv.writer(text).writerow(cells)
    return text.getvalue()


def _escape_formula(name: str) -> str:
    """Quote a cell that starts like a formula, since a spreadsheet would run it."""
    return f"'{name}" if name.startswith(_FORMULA_STARTS) else name


def _hours(used: Mapping[str, int]) -> dict[str, float]:
    return {name: _number(in_hours(name, amount)) for name, amount in sorted(used.items())}


def _unit(resource: str) -> str:
    return "core-hours" if is_cpu(resource) else "GiB-hours" if is_bytes(resource) else "hours"


def _number(exact: Fraction) -> float:
    return float(round(exact, _DECIMAL_PLACES))


def _decimal(number: float) -> str:
    return f"{number:.{_DECIMAL_PLACES}f}".rstrip("0").removesuffix(".")


def _time(milliseconds: int) -> str:
    return f"{datetime.fromtimestamp(max(0, milliseconds) // 1000, UTC):%FT%TZ}"
