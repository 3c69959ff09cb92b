// The page of one tenant: its budget (a quota over all clusters), workloads, settings and rollout.

import { call, pathOf } from "../api.js";
import { h } from "../dom.js";
import {
  budgetAlarms,
  byName,
  formatAmount,
  parseQuantity,
  readiness,
  sum,
  toneOnCluster,
} from "../format.js";
import {
  badge,
  card,
  chips,
  code,
  dialog,
  empty,
  facts,
  heading,
  link,
  meter,
  muted,
  notice,
  pairs,
  table,
} from "../parts.js";
import { history } from "./history.js";

const ROLLOUT_TONES = { Complete: "good", Failed: "bad" };

export function tenantPage(page, name = "") {
  const found = page.watch(pathOf("tenants"), { fieldSelector: `metadata.name=${name}` });
  const reports = page.watch(pathOf("usagereports", "", name));
  const workloads = page.watch(pathOf("workloads", "", name));
  const about = (draw) => page.live(() => found.items.map(draw));
  const edit = () =>
    page.viewer.may("update", "tenants") &&
    h("a", { class: "button", href: `#/editor/tenants/${name}` }, "Edit");
  const charts = history(page, name);
  return [
    heading(
      name,
      about((tenant) => readiness(tenant).message),
      about((tenant) => badge(readiness(tenant).tone, readiness(tenant).reason)),
      about(edit),
    ),
    page.live(() => {
      charts.hidden = !found.items[0]?.status.quota;
      return !found.items.length && empty("There is no such tenant", "It may have been deleted.");
    }),
    about((tenant) => [
      warnings(tenant),
      card("Budget", budget(tenant, reports.items.sort(byName))),
    ]),
    charts,
    about((tenant) => [
      card("Workloads", placements(workloads.items.sort(byName))),
      h(
        "div",
        { class: "columns" },
        card("Boundary", boundary(tenant)),
        rollout(tenant, page.viewer),
      ),
    ]),
  ];
}

const warnings = (tenant) =>
  budgetAlarms(tenant).map(({ tone, reason, message }) => notice(tone, `${reason}: ${message}`));

function budget({ status: { quota } }, reports) {
  if (!quota)
    return empty(
      "No budget is enforced",
      "Use is limited and measured once it has a ",
      code("spec.quota"),
      ".",
    );
  if (quota.unmeasuredClusters) {
    const clusters = quota.unmeasuredClusters.join(", ");
    return empty(
      "Use is not measured yet",
      `The tenant is only observed on ${clusters}, so no quota counts there.`,
    );
  }
  const inCluster = ({ status }, field, resource) =>
    sum(status.namespaces.map((namespace) => parseQuantity(namespace[field]?.[resource])));
  const figures = (resource, used, granted, whole) => [
    formatAmount(resource, used),
    muted(` of ${formatAmount(resource, whole ?? granted)}`),
    meter(used, granted, parseQuantity(quota.hard[resource])),
  ];
  // Each row is one cluster's report. The first row has none, and shows the whole budget.
  const column = (resource) => [
    resource,
    (report) =>
      report
        ? figures(
            resource,
            inCluster(report, "used", resource),
            inCluster(report, "granted", resource),
          )
        : figures(
            resource,
            parseQuantity(quota.used[resource]),
            sum(reports.map((row) => inCluster(row, "granted", resource))),
            parseQuantity(quota.hard[resource]),
          ),
  ];
  const place = (report) =>
    report
      ? [report.metadata.name, " ", report.status.stale && badge("busy", "stale")]
      : h("strong", null, "Whole budget");
  return table(
    [["Used of granted", place], ...Object.keys(quota.hard).map(column)],
    [null, ...reports],
  );
}

function placements(workloads) {
  if (!workloads.length)
    return empty(
      "No workloads",
      "Apply a ",
      code("Workload"),
      ", and the hub places it where there is room.",
    );
  const why = (workload) =>
    h(
      "button",
      { "aria-label": `Why ${workload.metadata.name} is there`, onclick: () => explain(workload) },
      "Why there?",
    );
  return table(
    [
      ["Workload", (workload) => workload.metadata.name],
      ["State", (workload) => badge(readiness(workload).tone, readiness(workload).reason)],
      ["Strategy", (workload) => workload.spec.placement.strategy],
      [
        "Ready replicas",
        (workload) =>
          workload.status.placements
            .map(
              (placement) =>
                `${placement.cluster} ${placement.readyReplicas}/${placement.replicas}`,
            )
            .join(", ") || muted("nowhere"),
      ],
      [
        "Status",
        (workload) => readiness(workload).tone !== "good" && muted(readiness(workload).message),
        "prose",
      ],
      ["Placement", why],
    ],
    workloads,
  );
}

async function explain(workload) {
  const columns = [
    ["Cluster", (verdict) => verdict.cluster],
    ["Replicas", (verdict) => verdict.replicas],
    ["Score", (verdict) => verdict.score ?? "–"],
    ["Room", (verdict) => verdict.room ?? "–"],
    [
      "Why",
      (verdict) =>
        verdict.refusedBy ? `refused: ${verdict.refusedBy}` : `limited by ${verdict.limitedBy}`,
      "prose",
    ],
  ];
  const body = await call("POST", "/explain", { body: workload }).then(
    ({ problem, clusters }) => [problem && notice("busy", problem), table(columns, clusters)],
    (error) => notice("bad", error.message),
  );
  dialog(`Where ${workload.metadata.name} can run`, body);
}

function boundary({ metadata, spec }) {
  const peer = ({ tenant, namespace, cidr, ports }) =>
    [tenant ?? namespace ?? cidr, ports?.map(({ port }) => port).join(",")]
      .filter(Boolean)
      .join(" :");
  const { podSecurity, ...isolation } = spec.isolation ?? {};
  const orClass = (usual) => (spec.class ? `as in the class ${spec.class}` : usual);
  const withClass = (values) =>
    spec.class && values?.length ? [...values, `and any of the class ${spec.class}`] : values;
  const rules = Object.entries(isolation).map(
    ([field, value]) =>
      `${field}: ${Array.isArray(value) ? value.join(", ") || "none" : JSON.stringify(value)}`,
  );
  return facts({
    Class: spec.class,
    Enforcement:
      spec.enforcement === "Observe"
        ? "Observe: no rule below is imposed"
        : (spec.enforcement ?? orClass("Enforce")),
    Namespaces: chips(spec.namespaces.map((namespace) => namespace.name ?? namespace)),
    Members: chips(
      withClass(spec.members?.map((member) => `${member.name}: ${member.role}`)),
      orClass("nobody"),
    ),
    "Pod Security": podSecurity ?? orClass("baseline"),
    Isolation: chips(withClass(rules), orClass("the defaults")),
    "Traffic in": chips(
      withClass(spec.network?.ingress?.map(peer)),
      orClass("only its own and the platform's"),
    ),
    "Traffic out": chips(
      withClass(spec.network?.egress?.map(peer)),
      orClass("only its own and the platform's"),
    ),
    Overrides: spec.overrides && `${spec.overrides.length}, on some clusters`,
    "On deletion": spec.deletionPolicy,
    Labels: metadata.labels && pairs(metadata.labels),
  });
}

function rollout(tenant, viewer) {
  const { clusters, rollout: progress } = tenant.status;
  const notes = (state) => [
    state.message,
    ...(state.warnings ?? []),
    ...(state.wouldRefuse ?? []).map((what) => `would refuse ${what}`),
  ];
  const columns = [
    ["Cluster", ({ name }) => (viewer.may("list", "clusters") ? link("clusters", name) : name)],
    ["State", (state) => badge(toneOnCluster(state), state.ready ? "Ready" : "Not ready")],
    ["Status", (state) => notes(state).map((note) => h("p", { class: "muted" }, note)), "prose"],
  ];
  const body = clusters.length
    ? table(columns, clusters)
    : empty("It is on no cluster", readiness(tenant).message);
  return card(
    "Rollout",
    body,
    muted(progress?.message),
    progress && badge(ROLLOUT_TONES[progress.phase] ?? "busy", progress.phase),
  );
}
