// The dashboard's entry point: it signs the user in, and shows the page that the URL names.

import { session, viewer } from "./api.js";
import { h } from "./dom.js";
import { Page } from "./page.js";
import { audit } from "./pages/audit.js";
import { clusters } from "./pages/clusters.js";
import { editor } from "./pages/editor.js";
import { fleet } from "./pages/fleet.js";
import { isolations } from "./pages/isolations.js";
import { tenantPage } from "./pages/tenant.js";
import { violations } from "./pages/violations.js";
import { empty, muted, select } from "./parts.js";
import { brand, completeSignIn, signInForm } from "./signin.js";

// A page with a `title` is in the sidebar, if the user has the right that it `needs`.
const PAGES = {
  fleet: { draw: fleet, title: "Fleet" },
  tenants: { draw: tenantPage, under: "fleet" },
  clusters: { draw: clusters, title: "Clusters", needs: ["list", "clusters"] },
  violations: { draw: violations, title: "Policy violations" },
  isolations: { draw: isolations, title: "Isolations" },
  audit: { draw: audit, title: "Audit log", needs: ["list", "auditrecords"] },
  editor: { draw: editor, title: "Editor", needs: ["create", "tenants"] },
};

let [user, page] = [null, null];

async function signIn() {
  try {
    await completeSignIn();
    if (!session.token) return signOut();
    user = await viewer();
  } catch (error) {
    // A used-up link says nothing about the session that another tab may have.
    const isBadLink = error.details?.kind === "DashboardLink";
    return signOut(error.message, { forget: error.code === 401 && !isBadLink });
  }
  show();
}

function signOut(problem, { forget = true } = {}) {
  if (forget) session.forget();
  page?.close();
  [user, page] = [null, null];
  document.title = "Sign in · Tenantry";
  document.body.replaceChildren(signInForm(problem, signIn));
}

function show() {
  const [name, ...rest] = location.hash.slice(2).split("/");
  const current = name || "fleet";
  const chosen = Object.hasOwn(PAGES, current) ? PAGES[current] : null;
  page?.close();
  page = new Page(user, signOut);
  const [header, ...content] = chosen?.draw(page, ...rest) ?? [empty("There is no such page")];
  const main = h("main", { tabindex: -1 }, header, page.statusBanner(), content);
  const skip = h("button", { class: "skip", onclick: () => main.focus() }, "Skip to the page");
  document.body.replaceChildren(
    skip,
    h("div", { class: "frame" }, sidebar(chosen?.under ?? current), main),
  );
  document.title = `${main.querySelector("h1")?.textContent ?? "Not found"} · Tenantry`;
  main.focus({ preventScroll: true });
}

function sidebar(current) {
  const links = Object.entries(PAGES)
    .filter(([, { title, needs }]) => title && (!needs || user.may(...needs)))
    .map(([name, { title }]) =>
      h("a", { href: `#/${name}`, "aria-current": name === current && "page" }, title),
    );
  const theme = select("Theme", ["System", "Light", "Dark"], () => setTheme(theme.value));
  theme.value = localStorage.getItem("theme") ?? "System";
  const footer = h(
    "footer",
    null,
    muted("Signed in as ", user.name),
    theme,
    h("button", { onclick: () => signOut() }, "Sign out"),
  );
  return h("aside", { class: "side" }, h("div", null, brand(), h("nav", null, links), footer));
}

function setTheme(name) {
  localStorage.setItem("theme", name);
  document.documentElement.dataset.theme = name.toLowerCase();
}

addEventListener("hashchange", () =>
  user && !location.hash.startsWith("#ticket") ? show() : signIn(),
);
document.addEventListener("visibilitychange", () => page?.setHidden(document.hidden));
addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});
setTheme(localStorage.getItem("theme") ?? "System");
signIn();
