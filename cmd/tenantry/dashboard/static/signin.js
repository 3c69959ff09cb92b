// Signs the user in: by the link from `tenantry dashboard`, with a token, or through OIDC.

import { call, session } from "./api.js";
import { h } from "./dom.js";
import { code, muted, notice } from "./parts.js";

const HOME = `${location.origin}${location.pathname}`;

export const brand = () =>
  h("div", { class: "brand" }, h("img", { src: "mark.svg", alt: "", width: 26 }), "Tenantry");

/** Redeems a one-time ticket or an OIDC code in the URL, and removes it from the history. */
export async function completeSignIn() {
  const ticket = new URLSearchParams(location.hash.slice(1)).get("ticket");
  const answer = new URLSearchParams(location.search);
  if (!ticket && !answer.has("state")) return;
  const asked = JSON.parse(sessionStorage.getItem("oidc"));
  sessionStorage.removeItem("oidc");
  history.replaceState(null, "", HOME + (asked?.page ?? ""));
  if (ticket)
    return session.begin((await call("POST", "/ticket", { token: ticket })).token, {
      shared: true,
    });
  if (answer.get("state") !== asked?.state)
    throw new Error("this tab did not ask for that sign-in");
  if (answer.has("error")) throw new Error(answer.get("error_description") ?? answer.get("error"));
  const body = { code: answer.get("code"), code_verifier: asked.verifier, redirect_uri: HOME };
  session.begin((await call("POST", "oidc", { body })).token);
}

export function signInForm(problem, signedIn) {
  const warning = problem && notice("bad", `You are not signed in: ${problem}.`);
  if (location.protocol === "http:") {
    // Only the local proxy of `tenantry dashboard` serves plain HTTP, and it takes no hub token.
    const advice = muted("Run ", code("tenantry dashboard"), " again to sign in.");
    return h(
      "div",
      { class: "sign-in card stack" },
      brand(),
      h("h1", null, "Signed out"),
      warning,
      advice,
    );
  }
  const field = h("input", {
    type: "password",
    required: true,
    autocomplete: "off",
    pattern: " *[!-~]+ *",
  });
  const issuer = h("div", { class: "region" });
  call("GET", "oidc").then(
    (oidc) =>
      oidc.endpoint &&
      issuer.append(
        h(
          "button",
          { type: "button", onclick: () => redirectToIssuer(oidc) },
          "Sign in with your organisation",
        ),
      ),
    (error) => issuer.append(muted(`Single sign-on is not available: ${error.message}.`)),
  );
  const onsubmit = (event) => {
    event.preventDefault();
    session.begin(field.value.trim());
    signedIn();
  };
  queueMicrotask(() => field.focus());
  return h(
    "form",
    { class: "sign-in card stack", onsubmit },
    brand(),
    h("h1", null, "Sign in"),
    warning,
    h("label", null, "Token", field),
    h("button", { class: "primary" }, "Sign in"),
    issuer,
    muted(
      "It is in your kubeconfig for the hub. Or run ",
      code("tenantry dashboard"),
      ", which signs you in.",
    ),
  );
}

/** Starts OIDC's authorization code flow, with PKCE. */
async function redirectToIssuer({ endpoint, clientId, scope }) {
  const [state, verifier] = [0, 1].map(() => base64(crypto.getRandomValues(new Uint8Array(32))));
  const challenge = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(verifier));
  sessionStorage.setItem("oidc", JSON.stringify({ state, verifier, page: location.hash }));
  const url = new URL(endpoint);
  const request = {
    response_type: "code",
    client_id: clientId,
    redirect_uri: HOME,
    scope,
    state,
    code_challenge: base64(new Uint8Array(challenge)),
    code_challenge_method: "S256",
  };
  for (const [name, value] of Object.entries(request)) url.searchParams.set(name, value);
  location.assign(url);
}

const base64 = (bytes) =>
  btoa(String.fromCharCode(...bytes))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");
