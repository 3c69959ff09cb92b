// One tenant: its budget, its boundary, its workloads and its rollout.

import { call, pathOf } from "../api.js";
import { h } from "../dom.js";
import { alarms, amount, byName, shown, standing, sum, toneOn } from "../format.js";
import { badge, card, chips, code, dialog, empty, facts, heading, link, meter, muted, notice, pairs, table } from "../parts.js";
import { history } from "./history.js";

const ROLLOUT_TONES = { Complete: "good", Failed: "bad" };

export function tenant(page, name = "") {
  const found = page.watch(pathOf("tenants"), { fieldSelector: `metadata.name=${name}` });
  const reports = page.watch(pathOf("usagereports", "", name));
  const workloads = page.watch(pathOf("workloads", "", name));
  const about = (draw) => page.live(() => found.items.map(draw));
  const edit = () => page.viewer.may("update", "tenants") && h("a", { class: "button", href: `#/editor/tenants/${name}` }, "Edit");
  const charts = history(page, name);
  return [
    heading(name, about((it) => standing(it).message), about((it) => badge(standing(it).tone, standing(it).reason)), about(edit)),
    page.live(() => {
      charts.hidden = !found.items[0]?.status.quota;
      return !found.items.length && empty("There is no such tenant", "It may have been deleted.");
    }),
    about((it) => [warnings(it), card("Budget", budget(it, reports.items.sort(byName)))]),
    charts,
    about((it) => [
      card("Workloads", placements(workloads.items.sort(byName))),
      h("div", { class: "columns" }, card("Boundary", boundary(it)), rollout(it, page.viewer)),
    ]),
  ];
}

const warnings = (it) => alarms(it).map(({ tone, reason, message }) => notice(tone, `${reason}: ${message}`));

function budget({ status: { quota } }, reports) {
  if (!quota) return empty("No budget is enforced", "Use is limited and measured once it has a ", code("spec.quota"), ".");
  if (quota.unmeasuredClusters) {
    const clusters = quota.unmeasuredClusters.join(", ");
    return empty("Use is not measured yet", `The tenant is only observed on ${clusters}, so no quota counts there.`);
  }
  const inCluster = ({ status }, field, resource) => sum(status.namespaces.map((it) => amount(it[field]?.[resource])));
  const figures = (resource, used, granted, whole) => [
    shown(resource, used),
    muted(` of ${shown(resource, whole ?? granted)}`),
    meter(used, granted, amount(quota.hard[resource])),
  ];
  const column = (resource) => [
    resource,
    (report) =>
      report
        ? figures(resource, inCluster(report, "used", resource), inCluster(report, "granted", resource))
        : figures(resource, amount(quota.used[resource]), sum(reports.map((it) => inCluster(it, "granted", resource))), amount(quota.hard[resource])),
  ];
  const place = (report) =>
    report ? [report.metadata.name, " ", report.status.stale && badge("busy", "stale")] : h("strong", null, "Whole budget");
  return table([["Used of granted", place], ...Object.keys(quota.hard).map(column)], [null, ...reports]);
}

function placements(workloads) {
  if (!workloads.length) return empty("No workloads", "Apply a ", code("Workload"), ", and the hub places it where there is room.");
  const why = (it) => h("button", { "aria-label": `Why ${it.metadata.name} is there`, onclick: () => explain(it) }, "Why there?");
  return table(
    [
      ["Workload", (it) => it.metadata.name],
      ["State", (it) => badge(standing(it).tone, standing(it).reason)],
      ["Strategy", (it) => it.spec.placement.strategy],
      ["Ready replicas", (it) => it.status.placements.map((on) => `${on.cluster} ${on.readyReplicas}/${on.replicas}`).join(", ") || muted("nowhere")],
      ["Status", (it) => standing(it).tone !== "good" && muted(standing(it).message), "prose"],
      ["Placement", why],
    ],
    workloads,
  );
}

async function explain(workload) {
  const columns = [
    ["Cluster", (it) => it.cluster],
    ["Replicas", (it) => it.replicas],
    ["Score", (it) => it.score ?? "–"],
    ["Room", (it) => it.room ?? "–"],
    ["Why", (it) => (it.refusedBy ? `refused: ${it.refusedBy}` : `limited by ${it.limitedBy}`), "prose"],
  ];
  const body = await call("POST", "/explain", { body: workload }).then(
    ({ problem, clusters }) => [problem && notice("busy", problem), table(columns, clusters)],
    (error) => notice("bad", error.message),
  );
  dialog(`Where ${workload.metadata.name} can run`, body);
}

function boundary({ metadata, spec }) {
  const peer = (it) => [it.tenant ?? it.namespace ?? it.cidr, it.ports?.map(({ port }) => port).join(",")].filter(Boolean).join(" :");
  const { podSecurity, ...isolation } = spec.isolation ?? {};
  const unless = (usual) => (spec.class ? `as in the class ${spec.class}` : usual);
  const added = (values) => (spec.class && values?.length ? [...values, `and any of the class ${spec.class}`] : values);
  const rules = Object.entries(isolation).map(([field, it]) => `${field}: ${Array.isArray(it) ? it.join(", ") || "none" : JSON.stringify(it)}`);
  return facts({
    Class: spec.class,
    Enforcement: spec.enforcement === "Observe" ? "Observe: no rule below is imposed" : (spec.enforcement ?? unless("Enforce")),
    Namespaces: chips(spec.namespaces.map((it) => it.name ?? it)),
    Members: chips(added(spec.members?.map((it) => `${it.name}: ${it.role}`)), unless("nobody")),
    "Pod Security": podSecurity ?? unless("baseline"),
    Isolation: chips(added(rules), unless("the defaults")),
    "Traffic in": chips(added(spec.network?.ingress?.map(peer)), unless("only its own and the platform's")),
    "Traffic out": chips(added(spec.network?.egress?.map(peer)), unless("only its own and the platform's")),
    Overrides: spec.overrides && `${spec.overrides.length}, on some clusters`,
    "On deletion": spec.deletionPolicy,
    Labels: metadata.labels && pairs(metadata.labels),
  });
}

function rollout(tenant, viewer) {
  const { clusters, rollout: progress } = tenant.status;
  const notes = (it) => [it.message, ...(it.warnings ?? []), ...(it.wouldRefuse ?? []).map((each) => `would refuse ${each}`)];
  const columns = [
    ["Cluster", ({ name }) => (viewer.may("list", "clusters") ? link("clusters", name) : name)],
    ["State", (it) => badge(toneOn(it), it.ready ? "Ready" : "Not ready")],
    ["Status", (it) => notes(it).map((each) => h("p", { class: "muted" }, each)), "prose"],
  ];
  const body = clusters.length ? table(columns, clusters) : empty("It is on no cluster", standing(tenant).message);
  return card("Rollout", body, muted(progress?.message), progress && badge(ROLLOUT_TONES[progress.phase] ?? "busy", progress.phase));
}
