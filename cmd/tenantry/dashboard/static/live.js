// A collection of the API, listed once and kept current by a watch.

import { ApiError, call, send } from "./api.js";

// A browser has six connections to a host. Short watches let several windows take turns.
const WATCH_SECONDS = 2;
const SILENCE_MILLISECONDS = 20_000;
const RETRY_MILLISECONDS = 2000;

export class Collection {
  isLoaded = false;
  error = null;
  #objects = new Map();
  #version = null;

  constructor(path, query, changed) {
    Object.assign(this, { path, query, changed });
  }

  get items() {
    return [...this.#objects.values()];
  }

  /** Until the signal. It can be called again, and then goes on where it stopped. */
  async follow(signal) {
    while (!signal.aborted) {
      try {
        if (this.#version === null) await this.#list(impatient(signal));
        await this.#watch(impatient(signal));
      } catch (error) {
        if (signal.aborted) return;
        this.#version = null;
        if (error.code === 410) continue;
        if (error.code === 403) this.#objects.clear();
        this.error = error.name === "TimeoutError" ? new ApiError(0, { message: "it does not answer" }) : error;
        this.changed();
        await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
      }
    }
  }

  async #list(signal) {
    const { items, metadata } = await call("GET", this.path, { query: this.query, signal });
    this.#objects = new Map(items.map((it) => [it.metadata.uid, it]));
    this.#version = metadata.resourceVersion;
    Object.assign(this, { isLoaded: true, error: null });
    this.changed();
  }

  async #watch(signal) {
    const from = { resourceVersion: this.#version, timeoutSeconds: WATCH_SECONDS };
    const query = { ...this.query, ...from, watch: true, allowWatchBookmarks: true };
    for await (const { type, object } of events(await send("GET", this.path, { query, signal }))) {
      if (type === "ERROR") throw new ApiError(object.code, object);
      this.#version = object.metadata.resourceVersion;
      if (type === "BOOKMARK") continue;
      if (type === "DELETED") this.#objects.delete(object.metadata.uid);
      else this.#objects.set(object.metadata.uid, object);
      this.changed();
    }
  }
}

const impatient = (signal) => AbortSignal.any([signal, AbortSignal.timeout(SILENCE_MILLISECONDS)]);

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const lines = (unfinished + chunk.value).split("\n");
    unfinished = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}
