// Writing a tenant or a policy. Nothing is submitted but what a dry run has shown.

import { call, pathOf } from "../api.js";
import { h } from "../dom.js";
import { card, empty, heading, link, notice, select } from "../parts.js";
import { difference, yamlLines } from "../yaml.js";

const LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration";
const YAML = "application/yaml";
const TONES = { "+": "good", "-": "bad" };
const PODS = { apiGroups: [""], apiVersions: ["v1"], operations: ["CREATE"], resources: ["pods"] };
const KINDS = {
  Tenant: ["tenants", { members: [{ kind: "Group", name: "my-team", role: "owner" }], quota: { hard: { "requests.cpu": 8, pods: 40 } } }],
  TenantClass: ["tenantclasses", { isolation: { podSecurity: "restricted" } }],
  AdmissionPolicy: [
    "admissionpolicies",
    { enforcement: "Warn", policy: { matchConstraints: { resourceRules: [PODS] }, validations: [{ expression: "has(object.metadata.labels)" }] } },
  ],
  GovernancePolicy: ["governancepolicies", { dryRun: true, match: { slo: "cpu-saturation" }, actions: [{ type: "ThrottleCPU", cpu: "250m" }] }],
};

export function editor(page, plural, name) {
  let tried = null;
  const result = h("div", { "aria-live": "polite" });
  const text = h("textarea", { "aria-label": "YAML", spellcheck: "false", oninput: forget, onkeydown });
  const submit = h("button", { class: "primary", onclick: () => attempt(send) }, "Submit");
  const template = select("Template", Object.keys(KINDS), () => load(sample(template.value)));
  const say = (...notices) => result.replaceChildren(h("div", { class: "inset stack" }, notices));
  const attempt = (action) => action().catch((error) => say(complaints(error)));

  function forget() {
    [tried, submit.disabled] = [null, true];
    result.replaceChildren(empty("Nothing has been tried yet", "A dry run shows what would change. Ctrl+Enter starts one."));
  }

  function load(object) {
    text.value = `${yamlLines(editable(object)).join("\n")}\n`;
    forget();
  }

  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) attempt(tryOut);
  }

  async function tryOut() {
    forget();
    const source = text.value;
    const outcome = await dryRun(source);
    if (source !== text.value) return;
    const lines = difference(...[outcome.before, outcome.after].map((it) => (it ? yamlLines(editable(it)) : [])));
    const changes = lines.some(([sign]) => sign !== " ");
    const doomed = outcome.after.status?.deletingNamespaces;
    say(
      notice(changes ? "good" : "idle", `${title(outcome.after)} would ${!changes ? "stay as it is" : outcome.before ? "be changed" : "be created"}.`),
      doomed && notice("bad", `These namespaces would be deleted, with all that is in them: ${doomed.join(", ")}.`),
    );
    result.append(h("pre", { class: "diff" }, lines.map(([sign, line]) => h("span", { class: TONES[sign] }, `${sign} ${line}`))));
    [tried, submit.disabled] = [outcome, !changes];
  }

  async function send() {
    const outcome = tried;
    forget();
    const stored = await outcome.commit();
    say(notice("good", `${title(stored)} is submitted. `, stored.kind === "Tenant" && link("tenants", stored.metadata.name, "Follow it")));
  }

  if (name) attempt(async () => load(await call("GET", pathOf(plural, name))));
  else load(sample("Tenant"));
  submit.disabled = true;
  const actions = [h("button", { onclick: () => attempt(tryOut) }, "Dry run"), submit];
  return [
    heading("Editor", "Write a tenant or a policy, see what it would change, and submit it."),
    h("div", { class: "columns" }, card("Object", text, !name && template), card("Result", result, actions)),
  ];
}

async function dryRun(source) {
  const kind = /^(?:kind|\s{0,4}"kind"):\s*["']?(\w+)/m.exec(source)?.[1];
  if (!Object.hasOwn(KINDS, kind)) throw new Error(`kind: must be ${Object.keys(KINDS).join(", ")}; kubectl applies the others`);
  const [plural] = KINDS[kind];
  const write = (method, name, body, query) =>
    call(method, pathOf(plural, name), { body, type: typeof body === "string" ? YAML : undefined, query: { fieldManager: "dashboard", ...query } });
  const made = await write("POST", "", source, { dryRun: "All" }).catch((error) => error);
  if (made.items) throw new Error("this takes one object at a time");
  if (!(made instanceof Error)) return { after: made, commit: () => write("POST", "", source) };

  // The hub names the object in its refusal, and what is wrong with a new one may be fine in a change.
  const name = made.details?.name;
  const before = name && (await call("GET", pathOf(plural, name)).catch(() => null));
  if (!before) throw made;
  const after = await write("PUT", name, source, { dryRun: "All" });
  async function commit() {
    const { metadata, ...current } = await call("GET", pathOf(plural, name));
    if (JSON.stringify(editable({ metadata, ...current })) !== JSON.stringify(editable(before))) {
      throw new Error("somebody has changed it since the dry run; try it again");
    }
    const annotations = { ...after.metadata.annotations, [LAST_APPLIED]: metadata.annotations?.[LAST_APPLIED] };
    return write("PUT", name, { ...after, metadata: { ...metadata, labels: after.metadata.labels, annotations } });
  }
  return { before, after, commit };
}

function editable({ apiVersion, kind, metadata: { name, labels, annotations = {} }, spec }) {
  const { [LAST_APPLIED]: _, ...notes } = annotations;
  const metadata = { name, ...(labels && { labels }), ...(Object.keys(notes).length && { annotations: notes }) };
  return { apiVersion, kind, metadata, spec };
}

const sample = (kind) => ({ apiVersion: "tenantry.io/v1alpha1", kind, metadata: { name: "example" }, spec: KINDS[kind][1] });
const title = ({ kind, metadata }) => `${kind} ${metadata.name}`;
const complaints = ({ message, details }) => (details?.causes?.map((it) => `${it.field}: ${it.message}`) ?? [message]).map((it) => notice("bad", it));
