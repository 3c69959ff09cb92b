// The charts of a tenant's use and cost over time, which are part of the tenant's page.

import { call } from "../api.js";
import { stackedBars } from "../chart.js";
import { h, region } from "../dom.js";
import { number, sum } from "../format.js";
import { card, code, empty, notice, select } from "../parts.js";

const HOUR = 3_600_000;
const REFRESH_MILLISECONDS = 15_000;
const DAYS = {
  by: "day",
  length: 24 * HOUR,
  label: { month: "short", day: "numeric", timeZone: "UTC" },
};
const PERIODS = {
  "24 hours": {
    by: "hour",
    length: HOUR,
    count: 24,
    label: { hour: "2-digit", minute: "2-digit", hourCycle: "h23" },
  },
  "7 days": { ...DAYS, count: 7 },
  "30 days": { ...DAYS, count: 30 },
};

export function history(page, tenant) {
  let [statement, failure, times] = [null, null, []];
  const period = select("Period", Object.keys(PERIODS), load);
  const resource = select("Resource", [], () => charts.redraw());
  const charts = region(() =>
    failure ? h("div", { class: "inset" }, notice("bad", failure.message)) : statement && draw(),
  );

  async function load() {
    const chosen = period.value;
    const { by, length, count } = PERIODS[chosen];
    const last = Date.now() - (Date.now() % length);
    const starts = Array.from({ length: count }, (_, index) => last - (count - 1 - index) * length);
    const query = { tenant, by: `${by},cluster`, from: new Date(starts[0]).toISOString() };
    const answer = await call("GET", "/usage", { query }).catch((error) => error);
    if (chosen !== period.value) return;
    [statement, failure, times] =
      answer instanceof Error ? [null, answer, []] : [answer, null, starts];
    const listed = [...resource.options].map((option) => option.value);
    const added = Object.keys(statement?.units ?? {}).filter((name) => !listed.includes(name));
    resource.append(
      ...added.map((name) =>
        h("option", { selected: !listed.length && name.endsWith("cpu") }, name),
      ),
    );
    resource.hidden = !resource.options.length;
    charts.redraw();
  }

  function draw() {
    const { rows, units } = statement;
    const { by, label } = PERIODS[period.value];
    if (!rows.length) return empty("Nothing has been measured yet");
    const clusters = [...new Set(rows.map((row) => row.cluster))].sort();
    const chart = (what, unit, measure) => {
      const bars = times.map((time) => {
        const rowsOfBar = rows.filter((row) => Date.parse(row[by]) === time);
        return {
          label: new Date(time).toLocaleString("en", label),
          values: new Map(rowsOfBar.map((row) => [row.cluster, measure(row)])),
          hasGap: rowsOfBar.some((row) => row.gapHours > 0.05 * row.observedHours),
        };
      });
      return stackedBars(
        `${what}: ${number(sum(rows.map(measure)))} ${unit} in ${period.value}`,
        bars,
        clusters,
      );
    };
    const use = chart(
      "Use",
      units[resource.value] ?? "hours",
      (row) => row.hours[resource.value] ?? 0,
    );
    const unpriced = empty(
      "No cost",
      "It is worked out from each Cluster's ",
      code("spec.prices"),
      ".",
    );
    return h(
      "div",
      { class: "columns" },
      use,
      rows.some((row) => row.cost) ? chart("Cost", "", (row) => row.cost) : unpriced,
    );
  }

  load();
  page.every(REFRESH_MILLISECONDS, load);
  return card("Use and cost", charts, resource, period);
}
