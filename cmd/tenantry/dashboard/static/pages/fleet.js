// The start page: a matrix of the state of every tenant on every cluster.

import { pathOf } from "../api.js";
import { h } from "../dom.js";
import {
  byName,
  number,
  overallState,
  parseQuantity,
  readiness,
  toneOnCluster,
} from "../format.js";
import { badge, card, code, empty, heading, Listing, link, meter, muted, tiles } from "../parts.js";

const SIGNS = { good: "✓", busy: "…", bad: "✕" };
const WORST_FIRST = ["bad", "busy", "good"];

export function fleet(page) {
  const tenants = page.watch(pathOf("tenants"));
  const clusters = page.viewer.may("list", "clusters") ? page.watch(pathOf("clusters")) : null;
  const listing = new Listing(page, "Filter tenants");

  function summary() {
    const tones = tenants.items.map((tenant) => overallState(tenant).tone);
    const count = (tone) => tones.filter((other) => other === tone).length;
    const ready = clusters?.items.filter((cluster) => readiness(cluster).tone === "good").length;
    return tiles(
      ["Tenants", number(tones.length)],
      ["Changing", number(count("busy")), count("busy") ? "busy" : null],
      ["Need attention", number(count("bad")), count("bad") ? "bad" : null],
      ...(clusters
        ? [
            [
              "Clusters ready",
              `${ready} of ${clusters.items.length}`,
              ready < clusters.items.length ? "bad" : null,
            ],
          ]
        : []),
    );
  }

  function matrix() {
    const known = clusters?.items.map((cluster) => cluster.metadata.name);
    const names = [
      ...new Set(
        known ?? tenants.items.flatMap((tenant) => tenant.status.clusters.map(({ name }) => name)),
      ),
    ].sort();
    const rank = (tenant) => WORST_FIRST.indexOf(overallState(tenant).tone);
    const columns = [
      ["Tenant", (tenant) => link("tenants", tenant.metadata.name)],
      ["State", (tenant) => badge(overallState(tenant).tone, overallState(tenant).reason)],
      ...names.map((name) => [
        clusters ? link("clusters", name) : name,
        (tenant) => cell(tenant, name),
        "narrow",
      ]),
      ["Budget used", fullestResource],
      ["Status", (tenant) => muted(overallState(tenant).message), "prose"],
    ];
    const advice = clusters
      ? ["Write one in the editor, or run ", code("kubectl apply"), "."]
      : ["No tenant lists you as a member."];
    const sorted = tenants.items.sort(
      (one, other) => rank(one) - rank(other) || byName(one, other),
    );
    return listing.draw(columns, sorted, searchable, empty("No tenants", advice));
  }

  const create =
    page.viewer.may("create", "tenants") &&
    h("a", { class: "button", href: "#/editor" }, "New tenant");
  return [
    heading("Fleet", "Each tenant on each cluster, with those that need attention first.", create),
    page.live(summary),
    card("Tenants", page.live(matrix), listing.field),
  ];
}

function cell(tenant, cluster) {
  const state = tenant.status.clusters.find((entry) => entry.name === cluster);
  const [tone, text] = state ? [toneOnCluster(state), state.message] : ["idle", "not placed here"];
  return h(
    "span",
    { class: `cell ${tone}`, role: "img", title: `${cluster}: ${text}` },
    SIGNS[tone] ?? "·",
  );
}

function fullestResource({ status: { quota } }) {
  if (!quota) return muted("no budget");
  if (quota.unmeasuredClusters) return muted("not measured");
  const shares = Object.entries(quota.hard).map(([name, hard]) => [
    parseQuantity(quota.used[name]) / (parseQuantity(hard) || 1),
    name,
  ]);
  const [share, name] = shares.reduce((highest, next) => (next[0] > highest[0] ? next : highest));
  return [`${Math.round(share * 100)}% `, share > 0 && muted(name), meter(share, 0, 1)];
}

function searchable(tenant) {
  const labels = Object.entries(tenant.metadata.labels ?? {}).map((label) => label.join("="));
  return [
    tenant.metadata.name,
    overallState(tenant).reason,
    overallState(tenant).message,
    ...labels,
  ].join(" ");
}
