// The page of isolation tasks, by which the hub throttles or cuts off pods that break an SLO.

import { call, pathOf } from "../api.js";
import { h } from "../dom.js";
import { number } from "../format.js";
import {
  badge,
  card,
  code,
  dialog,
  empty,
  heading,
  Listing,
  link,
  muted,
  notice,
  table,
  tiles,
  when,
} from "../parts.js";

// The tone of each phase, in the order in which tasks are listed.
const TONES = {
  Failed: "bad",
  Active: "busy",
  Releasing: "busy",
  Deferred: "idle",
  Pending: "idle",
  Simulated: "idle",
  Released: "good",
  Completed: "good",
};
const MAX_UNMATCHED = 10;

export function isolations(page) {
  const { may } = page.viewer;
  const tasks = page.watch(pathOf("isolationtasks"));
  const unmatched = page.watch(pathOf("violations"), { fieldSelector: "status.state=Unmatched" });
  const settings = may("list", "governancesettings")
    ? page.watch(pathOf("governancesettings"))
    : null;
  const listing = new Listing(page, "Filter isolations");
  const unresolved = () => unmatched.items.filter((violation) => !violation.spec.resolved);

  function summary() {
    const count = (phase) => tasks.items.filter((task) => task.status.phase === phase).length;
    const figure = (phase) => [
      phase,
      number(count(phase)),
      count(phase) && phase !== "Deferred" ? TONES[phase] : null,
    ];
    return [
      settings?.items[0]?.spec.paused &&
        notice("busy", "Isolation is paused, until ", code("tenantry isolation resume"), "."),
      tiles(...["Active", "Deferred", "Failed"].map(figure), [
        "Unmatched violations",
        number(unresolved().length),
      ]),
    ];
  }

  const columns = [
    ["Phase", ({ status }) => badge(TONES[status.phase], status.phase)],
    ["Tenant", (task) => link("tenants", task.metadata.namespace)],
    ["Target", (task) => place(task.spec.target)],
    [
      "Breach",
      ({ spec }) => [h("p", null, spec.slo), muted(spec.severity, ", ", when(spec.breachedAt))],
    ],
    [
      "Status",
      ({ status }) => [status.message, (status.receipts ?? []).filter(isPodLimit).map(receipt)],
      "prose",
    ],
    ...(may("patch", "isolationtasks") ? [["Action", releaseButton]] : []),
  ];
  const rank = (task) => Object.keys(TONES).indexOf(task.status.phase);
  const sorted = () =>
    tasks.items.sort(
      (one, other) =>
        rank(one) - rank(other) || other.spec.breachedAt.localeCompare(one.spec.breachedAt),
    );
  const textOf = ({ metadata, spec, status }) =>
    [
      metadata.namespace,
      metadata.name,
      spec.policy,
      spec.slo,
      spec.target.cluster,
      status.phase,
    ].join(" ");
  const none = () =>
    empty(
      "Nothing is isolated",
      "A task appears when a violation matches a ",
      code("GovernancePolicy"),
      ".",
    );
  const violationColumns = [
    ["SLO", (violation) => violation.spec.slo],
    ["Target", (violation) => place(violation.spec.target)],
    ["Why", (violation) => violation.status.message, "prose"],
  ];
  return [
    heading("Isolations", "Pods that broke an SLO, and what is done about them."),
    page.live(summary),
    card(
      "Tasks",
      page.live(() => listing.draw(columns, sorted(), textOf, none())),
      listing.field,
    ),
    page.live(
      () =>
        unresolved().length > 0 &&
        card(
          "Violations that match no policy",
          table(violationColumns, unresolved().slice(-MAX_UNMATCHED)),
        ),
    ),
  ];
}

const subject = (target) =>
  target.pod ? [target.pod, target.container].filter(Boolean).join("/") : `node ${target.node}`;
const place = (target) => [
  h("p", null, subject(target)),
  muted(`${target.cluster}/${target.namespace}`),
];
// A receipt records one limit that was changed, and its value before.
const isPodLimit = ({ limit }) => limit !== "cpu of sandbox";
const receipt = ({ limit, previous, applied }) =>
  h("p", { class: "muted" }, `${limit}: ${previous} → ${applied}`);

function releaseButton({ metadata, spec, status }) {
  if (status.endedAt || spec.released || status.phase === "Releasing") return null;
  const run = () =>
    call("PATCH", pathOf("isolationtasks", metadata.name, metadata.namespace), {
      body: { spec: { released: true } },
      type: "application/merge-patch+json",
    });
  const text =
    "Its limits go back to what they were. The same violation will not isolate it again.";
  const onclick = () =>
    dialog(`Release ${subject(spec.target)}?`, h("p", null, text), { label: "Release", run });
  return h("button", { "aria-label": `Release ${metadata.name}`, onclick }, "Release");
}
