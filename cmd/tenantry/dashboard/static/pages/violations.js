// The page of existing objects that an admission policy would refuse, from the clusters' audits.

import { pathOf } from "../api.js";
import { number, sum } from "../format.js";
import { card, empty, heading, Listing, link, muted, notice, tiles } from "../parts.js";

export function violations(page) {
  const isPlatform = page.viewer.may("list", "policyreports");
  const reports = page.watch(pathOf(isPlatform ? "policyreports" : "compliancereports"));
  const listing = new Listing(page, "Filter violations");
  const audits = () =>
    reports.items
      .flatMap(isPlatform ? auditsOfCluster : auditsOfTenant)
      .filter((audit) => audit.total);
  const listed = () =>
    audits().flatMap(({ policy, first = [] }) => first.map((finding) => ({ policy, ...finding })));

  function summary() {
    const total = sum(audits().map((audit) => audit.total));
    const distinct = (field) => number(new Set(listed().map((finding) => finding[field])).size);
    const failing = reports.items.filter((report) => report.status.failure);
    return [
      tiles(
        ["Violations", number(total), total ? "busy" : null],
        ["Policies violated", distinct("policy")],
        ["Clusters", distinct("cluster")],
      ),
      failing
        .slice(0, 5)
        .map((report) =>
          notice("bad", `${report.metadata.name} is not in force: ${report.status.failure}`),
        ),
      total > listed().length &&
        muted(
          `${number(listed().length)} are listed: the first few of each policy on each cluster.`,
        ),
    ];
  }

  const columns = [
    ["Policy", (finding) => finding.policy],
    ["Tenant", (finding) => (finding.tenant ? link("tenants", finding.tenant) : muted("none"))],
    ["Cluster", (finding) => finding.cluster],
    [
      "Object",
      (finding) => [
        muted(`${finding.kind} `),
        [finding.namespace, finding.name].filter(Boolean).join("/"),
      ],
    ],
    ["Message", (finding) => finding.message, "prose"],
  ];
  const textOf = (finding) => Object.values(finding).join(" ");
  const sorted = () => listed().sort((one, other) => textOf(one).localeCompare(textOf(other)));
  const none = () =>
    empty("No violations", "Each cluster is audited every minute, once there is a policy.");
  return [
    heading("Policy violations", "Existing objects that an admission policy would refuse."),
    page.live(summary),
    card(
      "Objects",
      page.live(() => listing.draw(columns, sorted(), textOf, none())),
      listing.field,
    ),
  ];
}

// A policy's plan is named `KIND.NAME`, and a cluster's report on it `KIND.NAME.CLUSTER`.
const title = (plan) => plan.replace(/^admissionpolicy\./, "");
const auditsOfCluster = ({ metadata, status }) => [
  { ...status.audit, policy: title(metadata.name.replace(/\.[^.]*$/, "")) },
];
const auditsOfTenant = ({ status }) =>
  Object.entries(status.policies).map(([plan, audit]) => ({ ...audit, policy: title(plan) }));
