// Parses and formats the API's values, and picks a tone (good, busy or bad) for each state.

const SCALES = { n: 1e-9, u: 1e-6, m: 1e-3, k: 1e3, M: 1e6, G: 1e9, T: 1e12, P: 1e15, E: 1e18 };
const BINARY = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const UNITS = { d: 86400, h: 3600, m: 60, s: 1 };
const ALARMS = {
  QuotaNearLimit: "busy",
  UsageStale: "busy",
  QuotaOverBudget: "bad",
  QuotaStalled: "bad",
  QuotaTampered: "bad",
};
const WAITING = ["Progressing", "RollingOut", "Deleting", "RolloutPaused", "Starting"];

export const number = (value) =>
  value.toLocaleString("en", { maximumFractionDigits: Math.abs(value) < 1 ? 3 : 1 });

export function parseQuantity(quantity = "0") {
  const [, digits, suffix] = /^(-?[\d.]+)(.*)$/.exec(quantity);
  return digits * (SCALES[suffix] ?? 1024 ** BINARY.indexOf(suffix));
}

export function formatAmount(resource, value) {
  if (!/memory|storage$|hugepages/.test(resource) || !value) return number(value);
  const power = Math.max(0, Math.floor(Math.log2(value) / 10));
  return `${number(value / 1024 ** power)} ${BINARY[power]}B`;
}

export function age(time) {
  const seconds = Math.max(0, (Date.now() - Date.parse(time)) / 1000);
  const [unit, size] = Object.entries(UNITS).find(([, length]) => seconds >= 2 * length) ?? [
    "s",
    1,
  ];
  return seconds < 60 ? "just now" : `${Math.floor(seconds / size)}${unit} ago`;
}

export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const byName = (one, other) =>
  one.metadata.name.localeCompare(other.metadata.name, "en", { numeric: true });

/** An object's Ready condition, with the tone in which to show it. */
export function readiness(object) {
  const ready = object.status?.conditions?.find((condition) => condition.type === "Ready");
  if (!ready) return { tone: "busy", reason: "New", message: "not examined yet" };
  const tone = ready.status === "True" ? "good" : WAITING.includes(ready.reason) ? "busy" : "bad";
  return { ...ready, tone };
}

/** The problems with a tenant's budget, the worst first. They do not make the tenant unready. */
export function budgetAlarms({ status }) {
  const denied = (status.quota?.shortages ?? [])
    .filter(({ state }) => state === "Denied")
    .map(({ owner, cluster, namespace, message }) => ({
      tone: "bad",
      reason: "OutOfQuota",
      message: `${owner} in ${cluster}/${namespace}: ${message}`,
    }));
  const raised = (status.conditions ?? [])
    .filter(({ type }) => type in ALARMS)
    .map(({ type, message }) => ({ tone: ALARMS[type], reason: type, message }));
  const all = [...denied, ...raised];
  return all.sort((one, other) => (other.tone === "bad") - (one.tone === "bad"));
}

/** A tenant's readiness, unless its budget has a worse problem. */
export function overallState(tenant) {
  const [ready, [alarm]] = [readiness(tenant), budgetAlarms(tenant)];
  return ready.tone !== "bad" && alarm?.tone === "bad" ? alarm : ready;
}

/** The tone for one entry of a tenant's `status.clusters`. */
export const toneOnCluster = (state) =>
  state.ready ? "good" : WAITING.includes(state.reason) ? "busy" : "bad";
