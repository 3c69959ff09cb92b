// Every tenant against every cluster.

import { pathOf } from "../api.js";
import { h } from "../dom.js";
import { amount, byName, number, outlook, standing, toneOn } from "../format.js";
import { Listing, badge, card, code, empty, heading, link, meter, muted, tiles } from "../parts.js";

const SIGNS = { good: "✓", busy: "…", bad: "✕" };
const WORST_FIRST = ["bad", "busy", "good"];

export function fleet(page) {
  const tenants = page.watch(pathOf("tenants"));
  const clusters = page.viewer.may("list", "clusters") ? page.watch(pathOf("clusters")) : null;
  const listing = new Listing(page, "Filter tenants");

  function summary() {
    const tones = tenants.items.map((it) => outlook(it).tone);
    const count = (tone) => tones.filter((it) => it === tone).length;
    const well = clusters?.items.filter((it) => standing(it).tone === "good").length;
    return tiles(
      ["Tenants", number(tones.length)],
      ["Changing", number(count("busy")), count("busy") ? "busy" : null],
      ["Need attention", number(count("bad")), count("bad") ? "bad" : null],
      ...(clusters ? [["Clusters ready", `${well} of ${clusters.items.length}`, well < clusters.items.length ? "bad" : null]] : []),
    );
  }

  function matrix() {
    const known = clusters?.items.map((it) => it.metadata.name);
    const names = [...new Set(known ?? tenants.items.flatMap((it) => it.status.clusters.map(({ name }) => name)))].sort();
    const rank = (tenant) => WORST_FIRST.indexOf(outlook(tenant).tone);
    const columns = [
      ["Tenant", (it) => link("tenants", it.metadata.name)],
      ["State", (it) => badge(outlook(it).tone, outlook(it).reason)],
      ...names.map((name) => [clusters ? link("clusters", name) : name, (it) => cell(it, name), "narrow"]),
      ["Budget used", fullest],
      ["Status", (it) => muted(outlook(it).message), "prose"],
    ];
    const advice = clusters ? ["Write one in the editor, or run ", code("kubectl apply"), "."] : ["No tenant lists you as a member."];
    const sorted = tenants.items.sort((one, other) => rank(one) - rank(other) || byName(one, other));
    return listing.draw(columns, sorted, searchable, empty("No tenants", advice));
  }

  const create = page.viewer.may("create", "tenants") && h("a", { class: "button", href: "#/editor" }, "New tenant");
  return [
    heading("Fleet", "Each tenant on each cluster, with those that need attention first.", create),
    page.live(summary),
    card("Tenants", page.live(matrix), listing.field),
  ];
}

function cell(tenant, cluster) {
  const state = tenant.status.clusters.find((it) => it.name === cluster);
  const [tone, text] = state ? [toneOn(state), state.message] : ["idle", "not placed here"];
  return h("span", { class: `cell ${tone}`, role: "img", title: `${cluster}: ${text}` }, SIGNS[tone] ?? "·");
}

function fullest({ status: { quota } }) {
  if (!quota) return muted("no budget");
  if (quota.unmeasuredClusters) return muted("not measured");
  const shares = Object.entries(quota.hard).map(([name, hard]) => [amount(quota.used[name]) / (amount(hard) || 1), name]);
  const [share, name] = shares.reduce((most, it) => (it[0] > most[0] ? it : most));
  return [`${Math.round(share * 100)}% `, share > 0 && muted(name), meter(share, 0, 1)];
}

function searchable(tenant) {
  const labels = Object.entries(tenant.metadata.labels ?? {}).map((it) => it.join("="));
  return [tenant.metadata.name, outlook(tenant).reason, outlook(tenant).message, ...labels].join(" ");
}
