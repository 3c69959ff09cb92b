// What a page works with while it is shown: its watches, and the regions that they redraw.

import { send } from "./api.js";
import { h, isPressed, region } from "./dom.js";
import { Collection } from "./live.js";
import { code, notice } from "./parts.js";

const REDRAW_MILLISECONDS = 150;
const CLOCK_MILLISECONDS = 30_000;
const PULSE_MILLISECONDS = 5000;

export class Page {
  #collections = [];
  #regions = [];
  #timers = [];
  #watching = new AbortController();
  #pending = null;
  #isHubUnwell = false;

  constructor(viewer, signedOut) {
    Object.assign(this, { viewer, signedOut });
    this.every(CLOCK_MILLISECONDS, this.redraw); // For the ages that it shows.
    this.every(PULSE_MILLISECONDS, () => this.#feelPulse());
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

  /** Drawn once every watch has its first answer. */
  live(draw) {
    return this.#keep(() => this.#collections.every((it) => it.isLoaded) && draw());
  }

  trouble() {
    return this.#keep(() => {
      const failing = this.#collections.find((it) => it.error);
      if (!failing && this.#isHubUnwell) {
        return notice("bad", "The hub is not ready, so this may be out of date. ", code("tenantry doctor"), " says why.");
      }
      if (!failing) return this.#collections.some((it) => !it.isLoaded) && h("p", { class: "muted" }, "Loading…");
      const { message } = failing.error;
      const advice = failing.error.code === 403 ? "Ask an admin for a role." : "What is shown may be out of date. Trying again.";
      return notice("bad", `Cannot read from the hub: ${message}. ${advice}`);
    });
  }

  redraw = () => {
    const rejection = this.#collections.find((it) => it.error?.code === 401)?.error;
    if (rejection) return this.signedOut(rejection.message);
    this.#pending ??= setTimeout(() => {
      this.#pending = null;
      if (isPressed()) return this.redraw(); // A click is lost if its element is replaced halfway.
      this.#regions.forEach((it) => it.redraw());
    }, REDRAW_MILLISECONDS);
  };

  /** A tab in the background gives up its connections. */
  setHidden(isHidden) {
    this.#watching.abort();
    this.#watching = new AbortController();
    if (!isHidden) this.#collections.forEach((it) => it.follow(this.#watching.signal));
  }

  close() {
    this.#watching.abort();
    this.#timers.forEach(clearInterval);
  }

  /** A hub that has lost etcd still serves watches, from its cache. */
  async #feelPulse() {
    const answer = send("GET", "/readyz", { signal: AbortSignal.timeout(2 * PULSE_MILLISECONDS) });
    this.#isHubUnwell = await answer.then(() => false, () => true);
    this.redraw();
  }

  #keep(draw) {
    const made = region(draw);
    this.#regions.push(made);
    this.redraw();
    return made;
  }
}
