// What the audit has found that the admission policies would refuse.

import { pathOf } from "../api.js";
import { number, sum } from "../format.js";
import { Listing, card, empty, heading, link, muted, notice, tiles } from "../parts.js";

export function violations(page) {
  const isPlatform = page.viewer.may("list", "policyreports");
  const reports = page.watch(pathOf(isPlatform ? "policyreports" : "compliancereports"));
  const listing = new Listing(page, "Filter violations");
  const tallies = () => reports.items.flatMap(isPlatform ? ofACluster : ofATenant).filter((it) => it.total);
  const listed = () => tallies().flatMap(({ policy, first = [] }) => first.map((it) => ({ policy, ...it })));

  function summary() {
    const total = sum(tallies().map((it) => it.total));
    const distinct = (field) => number(new Set(listed().map((it) => it[field])).size);
    const failing = reports.items.filter((it) => it.status.failure);
    return [
      tiles(["Violations", number(total), total ? "busy" : null], ["Policies violated", distinct("policy")], ["Clusters", distinct("cluster")]),
      failing.slice(0, 5).map((it) => notice("bad", `${it.metadata.name} is not in force: ${it.status.failure}`)),
      total > listed().length && muted(`${number(listed().length)} are listed: the first few of each policy on each cluster.`),
    ];
  }

  const columns = [
    ["Policy", (it) => it.policy],
    ["Tenant", (it) => (it.tenant ? link("tenants", it.tenant) : muted("none"))],
    ["Cluster", (it) => it.cluster],
    ["Object", (it) => [muted(`${it.kind} `), [it.namespace, it.name].filter(Boolean).join("/")]],
    ["Message", (it) => it.message, "prose"],
  ];
  const textOf = (it) => Object.values(it).join(" ");
  const sorted = () => listed().sort((one, other) => textOf(one).localeCompare(textOf(other)));
  const none = () => empty("No violations", "Each cluster is audited every minute, once there is a policy.");
  return [
    heading("Policy violations", "Existing objects that an admission policy would refuse."),
    page.live(summary),
    card("Objects", page.live(() => listing.draw(columns, sorted(), textOf, none())), listing.field),
  ];
}

// A plan is named after its policy's kind and name, and a report after its plan and cluster.
const title = (plan) => plan.replace(/^admissionpolicy\./, "");
const ofACluster = ({ metadata, status }) => [{ ...status.audit, policy: title(metadata.name.replace(/\.[^.]*$/, "")) }];
const ofATenant = ({ status }) => Object.entries(status.policies).map(([plan, it]) => ({ ...it, policy: title(plan) }));
