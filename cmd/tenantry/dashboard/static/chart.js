// Draws a stacked bar chart over time, in SVG.

import { h, svg } from "./dom.js";
import { number, sum } from "./format.js";

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [520, 200, 46, 10, 24];
const COLOURS = 6;

/** Each bar has a `label`, `values` by series, and `hasGap` if some time was not measured. */
export function stackedBars(title, bars, series) {
  const top = roundedUp(Math.max(...bars.map((bar) => sum([...bar.values.values()]))));
  const y = (value) => HEIGHT - BOTTOM - (value / top) * (HEIGHT - BOTTOM - TOP);
  const step = (WIDTH - LEFT) / bars.length;
  const colour = (name) => `series-${series.indexOf(name) % COLOURS}`;

  const grid = [0, top / 2, top].map((value) => [
    svg("line", { x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value) }),
    svg("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, number(value)),
  ]);
  const columns = bars.map(({ label, values, hasGap }, index) => {
    const block = (from, to, style, text) => {
      const box = {
        x: LEFT + step * (index + 0.12),
        width: step * 0.76,
        y: y(to),
        height: y(from) - y(to),
      };
      return svg("rect", { ...box, class: style }, svg("title", null, `${label}: ${text}`));
    };
    const blocks = [];
    let total = 0;
    for (const [name, value] of values) {
      blocks.push(block(total, total + value, colour(name), `${number(value)} on ${name}`));
      total += value;
    }
    const isLabelled = index % Math.ceil(bars.length / 6) === 0;
    return [
      hasGap && block(0, top, "gap", "not all of it was measured"),
      blocks,
      isLabelled &&
        svg(
          "text",
          { x: LEFT + step * (index + 0.5), y: HEIGHT - 6, "text-anchor": "middle" },
          label,
        ),
    ];
  });
  const legend = series.map((name) =>
    h("span", { class: "row muted" }, h("span", { class: `swatch ${colour(name)}` }), name),
  );
  const picture = svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title },
    grid,
    columns,
  );
  return h(
    "div",
    { class: "inset stack" },
    h("p", null, title),
    picture,
    h("div", { class: "row legend" }, legend),
  );
}

/** The next round number, for the top of the axis. */
function roundedUp(value) {
  const power = 10 ** Math.floor(Math.log10(value || 1));
  return [1, 2, 4, 6, 8, 10].map((factor) => factor * power).find((round) => round >= value);
}
