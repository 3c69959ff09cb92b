"""The hub's `GET /usage`, which answers with a statement of use and cost over a period.

It adds up the hourly and daily totals (buckets) in etcd, and what the hub's usage meter has not
stored yet. A tenant's user sees only their own tenants. Times are milliseconds since 1970.
"""

from collections.abc import AsyncIterator, Collection, Mapping

from federation.api.endpoints import Call, Endpoint, Text
from federation.errors import BadRequest, Forbidden, quoted
from federation.fairness import pause_if_due
from federation.model.base import Document
from federation.model.clock import parse_moment
from federation.model.resource import Views
from tenants.history.hub.meter import UsageMeter, milliseconds
from tenants.history.plan import statement
from tenants.history.plan.buckets import (
    DAYS,
    HOURS,
    Bucket,
    UsageKey,
    UsageTotals,
    split_into_buckets,
)
from tenants.kinds.report import UsageReport
from tenants.kinds.tenant import Tenant

_PARAMETERS = ("from", "to", "by", "tenant", "format")
_MAX_ROWS = 10_000
"""The limit for tenant users, since a statement is built in memory."""


def usage_endpoint(views: Views, meter: UsageMeter) -> Endpoint:
    async def answer(call: Call) -> Document | Text:
        query, scope, now = call.query, call.scope, milliseconds()
        _check_parameters(query)
        only, by = query.get("tenant"), statement.grouping(query.get("by", "tenant"))
        if only and not scope.covers(only):
            raise Forbidden(f"you may not see the usage of {quoted(only)}")
        # By UID, since an earlier tenant of the same name may have been somebody else's.
        visible = map(views.view(Tenant).get, scope.tenants)
        own = {tenant.metadata.uid for tenant in visible if tenant}

        def is_shown(usage_key: UsageKey) -> bool:
            return (scope.everywhere or usage_key.uid in own) and only in (None, usage_key.tenant)

        start, end = statement.widened(*_period(query, now), now)
        if (hourly := HOURS.name in by.titles) and start < HOURS.oldest(now):
            raise BadRequest("by: hours are kept for 7 days; give a later from, or use day")
        tenants = [only] if only else None if scope.everywhere else scope.tenants
        rows: dict[tuple[str, ...], UsageTotals] = {}
        found = _totals(meter, tenants, (start, end), now, hourly=hourly)
        async for bucket_start, usage_key, totals in found:
            if is_shown(usage_key):
                rows.setdefault(by.key(usage_key, bucket_start), UsageTotals()).add(totals)
            if len(rows) > _MAX_ROWS and not scope.everywhere:
                cause = f"the statement has more than the limit of {_MAX_ROWS:,} rows"
                raise BadRequest(f"{cause}; give a shorter period, or group by less")
        written = []
        for key in sorted(rows):
            written.append(statement.row(by, key, rows.pop(key)))
            await pause_if_due()
        document = statement.statement(start, max(start, min(end, now)), by, written)
        if query.get("format") != "csv":
            return document
        lines = []
        for line in statement.csv_lines(document):
            lines.append(line)
            await pause_if_due()
        return Text("".join(lines), "text/csv")

    return Endpoint(statement.PATH, answer, needs=("list", UsageReport.kind.plural))


async def _totals(
    meter: UsageMeter,
    tenants: Collection[str] | None,
    period: tuple[int, int],
    now: int,
    *,
    hourly: bool,
) -> AsyncIterator[tuple[int, UsageKey, UsageTotals]]:
    """The stored and the unsaved use of these tenants, each with the start of its bucket."""
    recent = meter.unsaved(now, tenants)
    unsaved = {scale: split_into_buckets(recent, scale, now) for scale in (DAYS, HOURS)}
    for scale, bucket_start in statement.buckets_between(*period, hourly=hourly):
        buckets = await meter.archive.read(scale, bucket_start, tenants)
        for tenant, intervals in unsaved[scale].get(bucket_start, {}).items():
            buckets.setdefault(tenant, Bucket()).add(intervals)
            await pause_if_due()
        for bucket in buckets.values():
            for usage_key, totals in bucket.tallies.items():
                yield bucket_start, usage_key, totals
                await pause_if_due()


def _check_parameters(query: Mapping[str, str]) -> None:
    for name, value in query.items():
        if name not in _PARAMETERS:
            known = ", ".join(_PARAMETERS)
            raise BadRequest(f"{quoted(name)} is not a parameter; they are {known}")
        if not value:
            raise BadRequest(f"{name}: is empty")
    if query.get("format", "json") not in ("json", "csv"):
        raise BadRequest(f"format: {quoted(query['format'])} is not json or csv")


def _period(query: Mapping[str, str], now: int) -> tuple[int, int]:
    """The period asked for. By default it ends now, and starts with the month in which it ends."""
    given = {}
    for name in query.keys() & {"from", "to"}:
        try:
            given[name] = parse_moment(query[name])
        except ValueError as error:
            raise BadRequest(f"{name}: {error}") from error
    end = int(given["to"].timestamp() * 1000) if "to" in given else now
    if "from" not in given:
        return statement.start_of_month(max(0, min(end, now) - 1)), end
    if (start := int(given["from"].timestamp() * 1000)) > end:
        later = quoted(query["to"]) if "to" in given else "now"
        raise BadRequest(f"from: {quoted(query['from'])} is later than to, {later}")
    return start, end
