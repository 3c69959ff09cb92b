// The page with the hub's audit log.

import { pathOf } from "../api.js";
import { h } from "../dom.js";
import { badge, card, code, empty, heading, Listing, link, muted, when } from "../parts.js";

const TONES = { Ordered: "busy", Failed: "bad" };

export function audit(page) {
  const records = page.watch(pathOf("auditrecords"));
  const listing = new Listing(page, "Filter records");
  const columns = [
    ["Time", (record) => muted(when(record.metadata.creationTimestamp))],
    ["Actor", ({ spec }) => spec.actor],
    [
      "Action",
      ({ spec }) => [
        spec.action,
        " ",
        spec.result !== "Done" && badge(TONES[spec.result], spec.result),
      ],
    ],
    ["Object", ({ spec: { object } }) => [muted(`${object.kind} `), object.name]],
    ["Tenant", ({ spec }) => spec.tenant && link("tenants", spec.tenant)],
    ["Detail", ({ spec }) => [spec.detail, spec.undo && h("p", null, code(spec.undo))], "prose"],
  ];
  const textOf = ({ spec }) =>
    [spec.actor, spec.action, spec.object.kind, spec.object.name, spec.tenant, spec.detail].join(
      " ",
    );
  // A record's name starts with its time, so names sort by age.
  const newestFirst = () =>
    records.items.sort((one, other) => (one.metadata.name < other.metadata.name ? 1 : -1));
  return [
    heading("Audit log", [
      "The newest first. ",
      code("tenantry audit verify"),
      " checks that none was altered.",
    ]),
    card(
      "Records",
      page.live(() =>
        listing.draw(columns, newestFirst(), textOf, empty("Nothing has been recorded yet")),
      ),
      listing.field,
    ),
  ];
}
