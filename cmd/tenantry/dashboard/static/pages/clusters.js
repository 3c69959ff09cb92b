// The clusters, and one of them.

import { pathOf } from "../api.js";
import { h } from "../dom.js";
import { amount, byName, number, shown, standing, toneOn } from "../format.js";
import { Listing, badge, card, chips, code, empty, facts, heading, link, muted, notice, pairs, table, tiles } from "../parts.js";

const size = (amounts, resource) => shown(resource, amount(amounts?.[resource]));
const state = (it) => badge(standing(it).tone, standing(it).reason);

export const clusters = (page, name) => (name ? one(page, name) : all(page));

function all(page) {
  const found = page.watch(pathOf("clusters"));
  const listing = new Listing(page, "Filter clusters");
  const columns = [
    ["Cluster", (it) => link("clusters", it.metadata.name)],
    ["State", state],
    ["Version", (it) => it.status.version],
    ["Nodes", (it) => it.status.nodes],
    ["CPU", (it) => size(it.status.allocatable, "cpu")],
    ["Memory", (it) => size(it.status.allocatable, "memory")],
    ["Labels", (it) => pairs(it.metadata.labels), "prose"],
  ];
  const textOf = (it) => `${it.metadata.name} ${standing(it).reason} ${JSON.stringify(it.metadata.labels)}`;
  const none = () => empty("No cluster has joined", "Run ", code("tenantry cluster join"), ".");
  return [
    heading("Clusters", "The members of this hub."),
    card("Members", page.live(() => listing.draw(columns, found.items.sort(byName), textOf, none())), listing.field),
  ];
}

function one(page, name) {
  const found = page.watch(pathOf("clusters"), { fieldSelector: `metadata.name=${name}` });
  const tenants = page.watch(pathOf("tenants"));
  const listing = new Listing(page, "Filter tenants");
  const about = (draw) => page.live(() => found.items.map(draw));

  function residents() {
    const here = tenants.items.sort(byName).flatMap((tenant) => {
      const on = tenant.status.clusters.filter((it) => it.name === name);
      return on.map((it) => ({ ...it, name: tenant.metadata.name, tone: toneOn(it) }));
    });
    const columns = [
      ["Tenant", (it) => link("tenants", it.name)],
      ["State", (it) => badge(it.tone, it.ready ? "Ready" : "Not ready")],
      ["Status", (it) => muted(it.message), "prose"],
    ];
    const troubledFirst = here.sort((first, second) => first.ready - second.ready);
    return listing.draw(columns, troubledFirst, (it) => `${it.name} ${it.message}`, empty("No tenant is on it"));
  }

  return [
    heading(name, about((it) => it.spec.endpoint ?? "Reached through its agent"), about(state)),
    page.live(() => (found.items.length ? details(found.items[0]) : empty("There is no such cluster", "It may have left."))),
    card("Tenants", page.live(residents), listing.field),
  ];
}

function details(cluster) {
  const { metadata, spec, status } = cluster;
  const { tone, message } = standing(cluster);
  const pools = [
    ["Pool", (it) => it.name],
    ["Ready", (it) => `${it.readyNodes} of ${it.nodes}`],
    ["CPU", (it) => size(it.allocatable, "cpu")],
    ["Memory", (it) => size(it.allocatable, "memory")],
    ["Taints", (it) => chips(it.taints), "prose"],
  ];
  const settings = facts({
    Labels: pairs(metadata.labels),
    Scheduling: spec.scheduling ?? "Open",
    "Network policy": status.networkPolicy.state,
    "Storage classes": chips(status.storageClasses),
    "Runtime classes": chips(status.runtimeClasses),
    "Hourly prices": pairs(spec.prices),
    "Token expires": status.tokenExpiresAt && new Date(status.tokenExpiresAt).toLocaleString(),
  });
  return [
    tone !== "good" && notice(tone, `${message}. `, code(`tenantry doctor cluster ${metadata.name}`), " says what to do."),
    tiles(
      ["Kubernetes", status.version ?? "unknown"],
      ["Nodes", number(status.nodes)],
      ["Allocatable CPU", size(status.allocatable, "cpu")],
      ["Allocatable memory", size(status.allocatable, "memory")],
    ),
    h("div", { class: "columns" }, card("Node pools", status.nodePools ? table(pools, status.nodePools) : empty("It has no nodes")), card("Settings", settings)),
  ];
}
