// Reading and writing the API's values.

const SCALES = { n: 1e-9, u: 1e-6, m: 1e-3, k: 1e3, M: 1e6, G: 1e9, T: 1e12, P: 1e15, E: 1e18 };
const BINARY = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const UNITS = { d: 86400, h: 3600, m: 60, s: 1 };
const ALARMS = { QuotaNearLimit: "busy", UsageStale: "busy", QuotaOverBudget: "bad", QuotaStalled: "bad", QuotaTampered: "bad" };
const WAITING = ["Progressing", "RollingOut", "Deleting", "RolloutPaused", "Starting"];

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: Math.abs(value) < 1 ? 3 : 1 });

export function amount(quantity = "0") {
  const [, digits, suffix] = /^(-?[\d.]+)(.*)$/.exec(quantity);
  return digits * (SCALES[suffix] ?? 1024 ** BINARY.indexOf(suffix));
}

export function shown(resource, value) {
  if (!/memory|storage$|hugepages/.test(resource) || !value) return number(value);
  const power = Math.max(0, Math.floor(Math.log2(value) / 10));
  return `${number(value / 1024 ** power)} ${BINARY[power]}B`;
}

export function age(time) {
  const seconds = Math.max(0, (Date.now() - Date.parse(time)) / 1000);
  const [unit, size] = Object.entries(UNITS).find(([, it]) => seconds >= 2 * it) ?? ["s", 1];
  return seconds < 60 ? "just now" : `${Math.floor(seconds / size)}${unit} ago`;
}

export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sum = (values) => values.reduce((total, it) => total + it, 0);
export const byName = (one, other) => one.metadata.name.localeCompare(other.metadata.name, "en", { numeric: true });

/** The Ready condition, with the tone in which to show it. */
export function standing(object) {
  const ready = object.status?.conditions?.find((it) => it.type === "Ready");
  if (!ready) return { tone: "busy", reason: "New", message: "not examined yet" };
  const tone = ready.status === "True" ? "good" : WAITING.includes(ready.reason) ? "busy" : "bad";
  return { ...ready, tone };
}

/** What a tenant's budget gives cause for, the worst first. It is Ready all the same. */
export function alarms({ status }) {
  const denied = (status.quota?.shortages ?? [])
    .filter((it) => it.state === "Denied")
    .map((it) => ({ tone: "bad", reason: "OutOfQuota", message: `${it.owner} in ${it.cluster}/${it.namespace}: ${it.message}` }));
  const raised = (status.conditions ?? []).filter((it) => it.type in ALARMS);
  const all = [...denied, ...raised.map((it) => ({ tone: ALARMS[it.type], reason: it.type, message: it.message }))];
  return all.sort((one, other) => (other.tone === "bad") - (one.tone === "bad"));
}

/** A tenant's standing, unless its budget is in worse trouble. */
export function outlook(tenant) {
  const [ready, [alarm]] = [standing(tenant), alarms(tenant)];
  return ready.tone !== "bad" && alarm?.tone === "bad" ? alarm : ready;
}

/** How a tenant stands on one cluster. */
export const toneOn = (state) => (state.ready ? "good" : WAITING.includes(state.reason) ? "busy" : "bad");
