// Calls the hub's API with the viewer's own token.

export const API_ROOT = "/apis/tenantry.io/v1alpha1";

export class ApiError extends Error {
  constructor(code, status) {
    super(status.message);
    Object.assign(this, { code, details: status.details });
  }
}

export const session = {
  get token() {
    return sessionStorage.getItem("token") ?? localStorage.getItem("token");
  },
  /**
   * A hub token stays in its tab. The session key of `tenantry dashboard` is shared among tabs,
   * since it stops working when that command ends.
   */
  begin(token, { shared = false } = {}) {
    this.forget();
    (shared ? localStorage : sessionStorage).setItem("token", token);
  },
  forget() {
    for (const storage of [sessionStorage, localStorage]) storage.removeItem("token");
  },
};

export function pathOf(plural, name, tenant) {
  const segments = [...(tenant ? ["namespaces", tenant] : []), plural, ...(name ? [name] : [])];
  return [API_ROOT, ...segments.map(encodeURIComponent)].join("/");
}

/** Returns the response, or throws an ApiError. Its code is 0 if the hub cannot be reached. */
export async function send(
  method,
  path,
  { query, body, type, signal, token = session.token } = {},
) {
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, {
    method,
    signal,
    cache: "no-store",
    headers: { Authorization: `Bearer ${token}`, "Content-Type": type ?? "application/json" },
    body: typeof body === "object" ? JSON.stringify(body) : body,
  }).catch((error) => {
    throw error.name === "AbortError"
      ? error
      : new ApiError(0, { message: "the hub cannot be reached" });
  });
  if (response.ok) return response;
  const status = await response.json().catch(() => ({ message: `HTTP ${response.status}` }));
  throw new ApiError(response.status, status);
}

export const call = async (...request) => (await send(...request)).json();

/** The viewer's name, and `may`, which tells whether they can use a verb in every tenant. */
export async function viewer() {
  const ask = async (path) =>
    (await call("POST", path, { body: { spec: { namespace: "" } } })).status;
  const { userInfo } = await ask("/apis/authentication.k8s.io/v1/selfsubjectreviews");
  const { resourceRules } = await ask("/apis/authorization.k8s.io/v1/selfsubjectrulesreviews");
  const may = (verb, plural) =>
    resourceRules.some(
      (rule) => !rule.resourceNames && rule.verbs[0] === verb && rule.resources[0] === plural,
    );
  return { name: userInfo.username, may };
}
