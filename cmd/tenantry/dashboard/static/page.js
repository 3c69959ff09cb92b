// The state of the page that is shown: its watches and timers, and the regions that they redraw.

import { send } from "./api.js";
import { h, isPressed, region } from "./dom.js";
import { Collection } from "./live.js";
import { code, notice } from "./parts.js";

const REDRAW_MILLISECONDS = 150;
const CLOCK_MILLISECONDS = 30_000;
const READINESS_MILLISECONDS = 5000;

export class Page {
  #collections = [];
  #regions = [];
  #timers = [];
  #watching = new AbortController();
  #redrawTimer = null;
  #isHubUnready = false;

  constructor(viewer, signedOut) {
    Object.assign(this, { viewer, signedOut });
    this.every(CLOCK_MILLISECONDS, this.redraw); // This keeps ages such as "5m ago" current.
    this.every(READINESS_MILLISECONDS, () => this.#checkReadiness());
  }

  watch(path, query) {
    const collection = new Collection(path, query, this.redraw);
    this.#collections.push(collection);
    collection.follow(this.#watching.signal);
    return collection;
  }

  every(milliseconds, action) {
    this.#timers.push(setInterval(() => document.hidden || action(), milliseconds));
  }

  /** A region that is drawn once every watch has its first list, and again after each change. */
  live(draw) {
    return this.#addRegion(
      () => this.#collections.every((collection) => collection.isLoaded) && draw(),
    );
  }

  /** A region that says that the page is still loading, or why it may be out of date. */
  statusBanner() {
    return this.#addRegion(() => {
      const failing = this.#collections.find((collection) => collection.error);
      if (!failing && this.#isHubUnready) {
        return notice(
          "bad",
          "The hub is not ready, so this may be out of date. ",
          code("tenantry doctor"),
          " says why.",
        );
      }
      if (!failing)
        return (
          this.#collections.some((collection) => !collection.isLoaded) &&
          h("p", { class: "muted" }, "Loading…")
        );
      const { message } = failing.error;
      const advice =
        failing.error.code === 403
          ? "Ask an admin for a role."
          : "What is shown may be out of date. Trying again.";
      return notice("bad", `Cannot read from the hub: ${message}. ${advice}`);
    });
  }

  redraw = () => {
    const rejection = this.#collections.find((collection) => collection.error?.code === 401)?.error;
    if (rejection) return this.signedOut(rejection.message);
    if (this.#redrawTimer !== null) return;
    this.#redrawTimer = setTimeout(() => {
      this.#redrawTimer = null;
      if (isPressed()) return this.redraw(); // A click is lost if its element is replaced halfway.
      for (const live of this.#regions) live.redraw();
    }, REDRAW_MILLISECONDS);
  };

  /** A tab in the background gives up its connections. */
  setHidden(isHidden) {
    this.#watching.abort();
    this.#watching = new AbortController();
    if (isHidden) return;
    for (const collection of this.#collections) collection.follow(this.#watching.signal);
  }

  close() {
    this.#watching.abort();
    this.#timers.forEach(clearInterval);
  }

  /** A hub that has lost etcd still serves watches from its cache, so only /readyz shows that. */
  async #checkReadiness() {
    const answer = send("GET", "/readyz", {
      signal: AbortSignal.timeout(2 * READINESS_MILLISECONDS),
    });
    this.#isHubUnready = await answer.then(
      () => false,
      () => true,
    );
    this.redraw();
  }

  #addRegion(draw) {
    const element = region(draw);
    this.#regions.push(element);
    this.redraw();
    return element;
  }
}
