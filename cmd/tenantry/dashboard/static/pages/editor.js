// The page for editing a tenant or a policy as YAML. It submits only what a dry run has shown.

import { call, pathOf } from "../api.js";
import { h } from "../dom.js";
import { card, dialog, empty, heading, link, notice, select } from "../parts.js";
import { difference, yamlLines } from "../yaml.js";

const LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration";
const YAML = "application/yaml";
const TONES = { "+": "good", "-": "bad" };
const PODS = { apiGroups: [""], apiVersions: ["v1"], operations: ["CREATE"], resources: ["pods"] };
// For each kind that the editor takes, its plural and a sample spec.
const KINDS = {
  Tenant: [
    "tenants",
    {
      members: [{ kind: "Group", name: "my-team", role: "owner" }],
      quota: { hard: { "requests.cpu": 8, pods: 40 } },
    },
  ],
  TenantClass: ["tenantclasses", { isolation: { podSecurity: "restricted" } }],
  AdmissionPolicy: [
    "admissionpolicies",
    {
      enforcement: "Warn",
      policy: {
        matchConstraints: { resourceRules: [PODS] },
        validations: [{ expression: "has(object.metadata.labels)" }],
      },
    },
  ],
  GovernancePolicy: [
    "governancepolicies",
    {
      dryRun: true,
      match: { slo: "cpu-saturation" },
      actions: [{ type: "ThrottleCPU", cpu: "250m" }],
    },
  ],
};

export function editor(page, plural, name) {
  const draftKey = `draft:${page.viewer.name}:${location.hash}`;
  let lastDryRun = null;
  let loaded = null; // The stored object that the text was loaded from.
  const result = h("div", { "aria-live": "polite", tabindex: -1 });
  const text = h("textarea", { "aria-label": "YAML", spellcheck: "false", oninput, onkeydown });
  const submit = h("button", { class: "primary", onclick: () => attempt(send) }, "Submit");
  const template = select("Template", Object.keys(KINDS), () =>
    startOver(async () => sample(template.value)),
  );
  const showNotices = (...notices) =>
    result.replaceChildren(h("div", { class: "inset stack" }, notices));
  const attempt = (action) => action().catch((error) => showNotices(errorNotices(error)));

  function clearResult() {
    [lastDryRun, submit.disabled] = [null, true];
    result.replaceChildren(
      empty(
        "Nothing has been tried yet",
        "A dry run shows what would change. Ctrl+Enter starts one.",
      ),
    );
  }

  function load(object) {
    [loaded, text.value] = [
      object.metadata.uid ? editable(object) : null,
      `${yamlLines(editable(object)).join("\n")}\n`,
    ];
    sessionStorage.removeItem(draftKey);
    clearResult();
  }

  function startOver(find) {
    const run = async () => load(await find());
    if (!sessionStorage.getItem(draftKey)) return attempt(run);
    dialog("Discard your changes?", "They have not been submitted.", { label: "Discard", run });
  }

  function oninput() {
    sessionStorage.setItem(draftKey, JSON.stringify([loaded, text.value]));
    clearResult();
  }

  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) attempt(showDryRun);
  }

  async function showDryRun() {
    clearResult();
    const source = text.value;
    const outcome = await dryRun(source);
    if (source !== text.value) return;
    const isLoadedObject =
      Boolean(outcome.before && loaded) && title(outcome.before) === title(loaded);
    if (isLoadedObject && !isSame(outcome.before, loaded)) {
      throw new Error(
        "somebody has changed it since it was loaded, which this would undo; copy your changes, and start over",
      );
    }
    const lines = difference(
      ...[outcome.before, outcome.after].map((object) =>
        object ? yamlLines(editable(object)) : [],
      ),
    );
    const changes = lines.some(([sign]) => sign !== " ");
    const effect = !changes ? "stay as it is" : outcome.before ? "be changed" : "be created";
    const deleted = outcome.after.status?.deletingNamespaces;
    showNotices(
      notice(changes ? "good" : "idle", `${title(outcome.after)} would ${effect}.`),
      outcome.before &&
        !isLoadedObject &&
        notice("busy", "It exists already, and this replaces all of it."),
      deleted &&
        notice(
          "bad",
          `These namespaces would be deleted, with all that is in them: ${deleted.join(", ")}.`,
        ),
    );
    result.append(
      h(
        "pre",
        { class: "diff" },
        lines.map(([sign, line]) => h("span", { class: TONES[sign] }, `${sign} ${line}`)),
      ),
    );
    [lastDryRun, submit.disabled] = [outcome, !changes];
  }

  async function send() {
    const outcome = lastDryRun;
    clearResult();
    result.focus();
    const stored = await outcome.commit();
    loaded = editable(stored);
    sessionStorage.removeItem(draftKey);
    showNotices(
      notice(
        "good",
        `${title(stored)} is submitted. `,
        stored.kind === "Tenant" && link("tenants", stored.metadata.name, "Follow it"),
      ),
    );
  }

  const first = async () => (name ? call("GET", pathOf(plural, name)) : sample(template.value));
  const draft = JSON.parse(sessionStorage.getItem(draftKey));
  clearResult();
  if (draft) [loaded, text.value] = draft;
  else if (name) startOver(first);
  else load(sample("Tenant"));
  const again = h("button", { onclick: () => startOver(first) }, "Start over");
  const actions = [h("button", { onclick: () => attempt(showDryRun) }, "Dry run"), submit];
  return [
    heading("Editor", "Write a tenant or a policy, see what it would change, and submit it."),
    h(
      "div",
      { class: "columns" },
      card("Object", text, !name && template, again),
      card("Result", result, actions),
    ),
  ];
}

/** Tries a create and then an update. Returns the object `before` and `after`, and `commit`. */
async function dryRun(source) {
  const kinds = [...source.matchAll(/(?:^kind|"kind"):\s*["']?(\w+)/gm)].map((match) => match[1]);
  const kind = kinds.find((name) => Object.hasOwn(KINDS, name));
  if (!kind)
    throw new Error(`kind: must be ${Object.keys(KINDS).join(", ")}; kubectl applies the others`);
  const [plural] = KINDS[kind];
  const write = (method, name, body, query) =>
    call(method, pathOf(plural, name), {
      body,
      type: typeof body === "string" ? YAML : undefined,
      query: { fieldManager: "dashboard", ...query },
    });
  const created = await write("POST", "", source, { dryRun: "All" }).catch((error) => error);
  if (created.items) throw new Error("this takes one object at a time");
  if (!(created instanceof Error))
    return { after: created, commit: () => write("POST", "", source) };

  // The create was refused, but an update may pass. The refusal gives us the object's name.
  const name = created.details?.name;
  const before = name && (await call("GET", pathOf(plural, name)).catch(() => null));
  if (!before) throw created;
  const after = await write("PUT", name, source, { dryRun: "All" });
  if (
    after.metadata.finalizers?.some((finalizer) => !before.metadata.finalizers?.includes(finalizer))
  ) {
    throw new Error("metadata.finalizers: the editor does not change these; kubectl does");
  }
  async function commit() {
    const { metadata, ...current } = await call("GET", pathOf(plural, name));
    if (!isSame({ metadata, ...current }, before)) {
      throw new Error("somebody has changed it since the dry run; try it again");
    }
    const annotations = {
      ...after.metadata.annotations,
      [LAST_APPLIED]: metadata.annotations?.[LAST_APPLIED],
    };
    return write("PUT", name, {
      ...after,
      metadata: { ...metadata, labels: after.metadata.labels, annotations },
    });
  }
  return { before, after, commit };
}

/** The fields of an object that a person writes. */
function editable({ apiVersion, kind, metadata: { name, labels, annotations = {} }, spec }) {
  const { [LAST_APPLIED]: _, ...notes } = annotations;
  const metadata = {
    name,
    ...(labels && { labels }),
    ...(Object.keys(notes).length && { annotations: notes }),
  };
  return { apiVersion, kind, metadata, spec };
}

const isSame = (one, other) => JSON.stringify(editable(one)) === JSON.stringify(editable(other));
const sample = (kind) => ({
  apiVersion: "tenantry.io/v1alpha1",
  kind,
  metadata: { name: "example" },
  spec: KINDS[kind][1],
});
const title = ({ kind, metadata }) => `${kind} ${metadata.name}`;
const errorNotices = ({ message, details }) =>
  (details?.causes?.map((cause) => `${cause.field}: ${cause.message}`) ?? [message]).map((text) =>
    notice("bad", text),
  );
