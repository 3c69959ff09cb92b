// The page that lists the member clusters, and the page of one cluster.

import { pathOf } from "../api.js";
import { h } from "../dom.js";
import {
  byName,
  formatAmount,
  number,
  parseQuantity,
  readiness,
  toneOnCluster,
} from "../format.js";
import {
  badge,
  card,
  chips,
  code,
  empty,
  facts,
  heading,
  Listing,
  link,
  muted,
  notice,
  pairs,
  table,
  tiles,
} from "../parts.js";

const size = (amounts, resource) => formatAmount(resource, parseQuantity(amounts?.[resource]));
const state = (cluster) => badge(readiness(cluster).tone, readiness(cluster).reason);

export const clusters = (page, name) => (name ? clusterPage(page, name) : listPage(page));

function listPage(page) {
  const found = page.watch(pathOf("clusters"));
  const listing = new Listing(page, "Filter clusters");
  const columns = [
    ["Cluster", (cluster) => link("clusters", cluster.metadata.name)],
    ["State", state],
    ["Version", (cluster) => cluster.status.version],
    ["Nodes", (cluster) => cluster.status.nodes],
    ["CPU", (cluster) => size(cluster.status.allocatable, "cpu")],
    ["Memory", (cluster) => size(cluster.status.allocatable, "memory")],
    ["Labels", (cluster) => pairs(cluster.metadata.labels), "prose"],
  ];
  const textOf = (cluster) =>
    `${cluster.metadata.name} ${readiness(cluster).reason} ${JSON.stringify(cluster.metadata.labels)}`;
  const none = () => empty("No cluster has joined", "Run ", code("tenantry cluster join"), ".");
  return [
    heading("Clusters", "The members of this hub."),
    card(
      "Members",
      page.live(() => listing.draw(columns, found.items.sort(byName), textOf, none())),
      listing.field,
    ),
  ];
}

function clusterPage(page, name) {
  const found = page.watch(pathOf("clusters"), { fieldSelector: `metadata.name=${name}` });
  const tenants = page.watch(pathOf("tenants"));
  const listing = new Listing(page, "Filter tenants");
  const about = (draw) => page.live(() => found.items.map(draw));

  function tenantTable() {
    const here = tenants.items.sort(byName).flatMap((tenant) => {
      const entries = tenant.status.clusters.filter((entry) => entry.name === name);
      return entries.map((entry) => ({
        ...entry,
        name: tenant.metadata.name,
        tone: toneOnCluster(entry),
      }));
    });
    const columns = [
      ["Tenant", (tenant) => link("tenants", tenant.name)],
      ["State", (tenant) => badge(tenant.tone, tenant.ready ? "Ready" : "Not ready")],
      ["Status", (tenant) => muted(tenant.message), "prose"],
    ];
    const unreadyFirst = here.sort((first, second) => first.ready - second.ready);
    return listing.draw(
      columns,
      unreadyFirst,
      (tenant) => `${tenant.name} ${tenant.message}`,
      empty("No tenant is on it"),
    );
  }

  return [
    heading(
      name,
      about((cluster) => cluster.spec.endpoint ?? "Reached through its agent"),
      about(state),
    ),
    page.live(() =>
      found.items.length
        ? details(found.items[0])
        : empty("There is no such cluster", "It may have left."),
    ),
    card("Tenants", page.live(tenantTable), listing.field),
  ];
}

function details(cluster) {
  const { metadata, spec, status } = cluster;
  const { tone, message } = readiness(cluster);
  const pools = [
    ["Pool", (pool) => pool.name],
    ["Ready", (pool) => `${pool.readyNodes} of ${pool.nodes}`],
    ["CPU", (pool) => size(pool.allocatable, "cpu")],
    ["Memory", (pool) => size(pool.allocatable, "memory")],
    ["Taints", (pool) => chips(pool.taints), "prose"],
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
    tone !== "good" &&
      notice(
        tone,
        `${message}. `,
        code(`tenantry doctor cluster ${metadata.name}`),
        " says what to do.",
      ),
    tiles(
      ["Kubernetes", status.version ?? "unknown"],
      ["Nodes", number(status.nodes)],
      ["Allocatable CPU", size(status.allocatable, "cpu")],
      ["Allocatable memory", size(status.allocatable, "memory")],
    ),
    h(
      "div",
      { class: "columns" },
      card(
        "Node pools",
        status.nodePools ? table(pools, status.nodePools) : empty("It has no nodes"),
      ),
      card("Settings", settings),
    ),
  ];
}
