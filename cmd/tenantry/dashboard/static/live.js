// A collection of API objects that is listed once and then kept current by a watch.

import { ApiError, call, send } from "./api.js";

// A browser opens at most six connections to a host. Short watches let several windows take turns.
const WATCH_SECONDS = 2;
const TIMEOUT_MILLISECONDS = 20_000;
const RETRY_MILLISECONDS = 2000;

export class Collection {
  isLoaded = false;
  error = null;
  #objects = new Map();
  #version = null;

  constructor(path, query, onChange) {
    Object.assign(this, { path, query, onChange });
  }

  get items() {
    return [...this.#objects.values()];
  }

  /** List and watch until the signal aborts. A later call resumes from the last resourceVersion. */
  async follow(signal) {
    while (!signal.aborted) {
      try {
        if (this.#version === null) await this.#list(withTimeout(signal));
        await this.#watch(withTimeout(signal));
      } catch (error) {
        if (signal.aborted) return;
        this.#version = null;
        if (error.code === 410) continue;
        if (error.code === 403) this.#objects.clear();
        this.error =
          error.name === "TimeoutError"
            ? new ApiError(0, { message: "it does not answer" })
            : error;
        this.onChange();
        await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
      }
    }
  }

  async #list(signal) {
    const { items, metadata } = await call("GET", this.path, { query: this.query, signal });
    this.#objects = new Map(items.map((object) => [object.metadata.uid, object]));
    this.#version = metadata.resourceVersion;
    Object.assign(this, { isLoaded: true, error: null });
    this.onChange();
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
      this.onChange();
    }
  }
}

const withTimeout = (signal) =>
  AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MILLISECONDS)]);

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (unfinished + chunk.value).split("\n");
    unfinished = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}
