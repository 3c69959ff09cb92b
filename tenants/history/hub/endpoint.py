"""`GET /usage`: use and cost over a period."""

from collections.abc import AsyncIterator, Collection, Mapping

from federation.api.endpoints import Call, Endpoint, Text
from federation.errors import BadRequest, Forbidden, quoted
from federation.fairness import pause_if_due
from federation.model.base import Document
from federation.model.clock import parse_moment
from federation.model.resource import Views
from tenants.history.hub.meter import Meter, milliseconds
from tenants.history.plan import statement
from tenants.history.plan.buckets import DAYS, HOURS, Bucket, Meterpoint, Tally, cut
from tenants.kinds.report import UsageReport
from tenants.kinds.tenant import Tenant

_PARAMETERS = ("from", "to", "by", "tenant", "format")
_MAX_ROWS = 10_000
"""For tenant users. A statement is held in memory whole."""


def usage_endpoint(views: Views, meter: Meter) -> Endpoint:
    async def answer(call: Call) -> Document | Text:
        query, scope, moment = call.query, call.scope, milliseconds()
        _check(query)
        only, by = query.get("tenant"), statement.grouping(query.get("by", "tenant"))
        if only and not scope.covers(only):
            raise Forbidden(f"you may not see the usage of {quoted(only)}")
        # By UID, since an earlier tenant of the same name may have been somebody else's.
        own = {it.metadata.uid for name in scope.tenants if (it := views.view(Tenant).get(name))}

        def is_shown(point: Meterpoint) -> bool:
            return (scope.everywhere or point.uid in own) and only in (None, point.tenant)

        start, end = statement.widened(*_period(query, moment), moment)
        if (hourly := HOURS.name in by.titles) and start < HOURS.oldest(moment):
            raise BadRequest("by: hours are kept for 7 days; give a later from, or use day")
        tenants = [only] if only else None if scope.everywhere else scope.tenants
        rows: dict[tuple[str, ...], Tally] = {}
        async for at, point, tally in _tallies(meter, tenants, (start, end), moment, hourly=hourly):
            if is_shown(point):
                rows.setdefault(by.key(point, at), Tally()).add(tally)
            if len(rows) > _MAX_ROWS and not scope.everywhere:
                raise BadRequest(
                    f"the statement has more than the limit of {_MAX_ROWS:,} rows; "
                    "give a shorter period, or group by less"
                )
        written = []
        for key in sorted(rows):
            written.append(statement.row(by, key, rows.pop(key)))
            await pause_if_due()
        document = statement.statement(start, max(start, min(end, moment)), by, written)
        if query.get("format") != "csv":
            return document
        lines = []
        for line in statement.csv_lines(document):
            lines.append(line)
            await pause_if_due()
        return Text("".join(lines), "text/csv")

    return Endpoint(statement.PATH, answer, needs=("list", UsageReport.kind.plural))


async def _tallies(
    meter: Meter,
    tenants: Collection[str] | None,
    period: tuple[int, int],
    moment: int,
    *,
    hourly: bool,
) -> AsyncIterator[tuple[int, Meterpoint, Tally]]:
    """The stored and the unsaved use of these tenants, each with the start of its bucket."""
    recent = meter.unsaved(moment, tenants)
    unsaved = {scale: cut(recent, scale, moment) for scale in (DAYS, HOURS)}
    for scale, at in statement.buckets_between(*period, hourly=hourly):
        buckets = await meter.archive.read(scale, at, tenants)
        for tenant, stretches in unsaved[scale].get(at, {}).items():
            buckets.setdefault(tenant, Bucket()).take_in(stretches)
            await pause_if_due()
        for point, tally in (it for each in buckets.values() for it in each.tallies.items()):
            yield at, point, tally
            await pause_if_due()


def _check(query: Mapping[str, str]) -> None:
    for name, value in query.items():
        if name not in _PARAMETERS:
            raise BadRequest(
                f"{quoted(name)} is not a parameter; they are {', '.join(_PARAMETERS)}"
            )
        if not value:
            raise BadRequest(f"{name}: is empty")
    if query.get("format", "json") not in ("json", "csv"):
        raise BadRequest(f"format: {quoted(query['format'])} is not json or csv")


def _period(query: Mapping[str, str], moment: int) -> tuple[int, int]:
    """By default, from the start of the month in which it ends, until now."""
    given = {}
    for name in query.keys() & {"from", "to"}:
        try:
            given[name] = parse_moment(query[name])
        except ValueError as error:
            raise BadRequest(f"{name}: {error}") from error
    end = int(given["to"].timestamp() * 1000) if "to" in given else moment
    if "from" not in given:
        return statement.start_of_month(max(0, min(end, moment) - 1)), end
    if (start := int(given["from"].timestamp() * 1000)) > end:
        later = quoted(query["to"]) if "to" in given else "now"
        raise BadRequest(f"from: {quoted(query['from'])} is later than to, {later}")
    return start, end
