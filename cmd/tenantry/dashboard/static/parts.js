// The components that pages are built from. A tone is a CSS class: good, busy, bad or idle.

import { h } from "./dom.js";
import { age, number } from "./format.js";

const PAGE_SIZE = 50;

export const badge = (tone, text) => h("span", { class: `badge ${tone}` }, text);
export const muted = (...text) => h("span", { class: "muted" }, text);
export const code = (text) => h("code", null, text);
export const link = (page, name, text = name) =>
  h("a", { href: `#/${page}/${encodeURIComponent(name)}` }, text);
export const when = (time) =>
  h("time", { datetime: time, title: new Date(time).toLocaleString() }, age(time));
export const notice = (tone, ...text) =>
  h("p", { class: `notice ${tone}`, role: tone === "bad" ? "alert" : "status" }, text);
export const empty = (title, ...advice) =>
  h("p", { class: "empty" }, h("strong", null, title), advice);

export function heading(title, subtitle, ...actions) {
  const text = h("div", null, h("h1", null, title), h("p", { class: "muted" }, subtitle));
  return h("header", null, text, h("div", { class: "row" }, actions));
}

export function card(title, body, ...actions) {
  const header = h("header", null, h("h2", null, title), h("div", { class: "row" }, actions));
  return h("section", { class: "card", "aria-label": title }, header, body);
}

export function tiles(...figures) {
  const tile = ([label, value, tone]) =>
    h("div", { class: `card inset ${tone ?? ""}` }, muted(label), h("strong", null, value));
  return h("div", { class: "tiles" }, figures.map(tile));
}

export function chips(texts, otherwise = "none") {
  if (!texts?.length) return muted(otherwise);
  return h(
    "span",
    { class: "row" },
    texts.map((text) => h("span", { class: "chip" }, text)),
  );
}

export const pairs = (map, otherwise) =>
  chips(
    Object.entries(map ?? {}).map((entry) => entry.join("=")),
    otherwise,
  );

export function facts(entries) {
  const known = Object.entries(entries).filter(([, value]) => value);
  return h(
    "dl",
    { class: "inset" },
    known.map(([name, value]) => [h("dt", null, name), h("dd", null, value)]),
  );
}

/** A bar that shows what is used on top of what is granted, both as parts of the whole. */
export function meter(used, granted, whole) {
  const width = (value) => ({ width: `${Math.min(100, (100 * value) / (whole || 1))}%` });
  const tone = used > whole ? "bad" : used >= 0.9 * whole && whole ? "busy" : "";
  const bars = [
    h("span", { class: "granted", style: width(granted) }),
    h("span", { style: width(used) }),
  ];
  return h("div", { class: `meter ${tone}`, "aria-hidden": "true" }, bars);
}

/** Each column is `[title, cell, class]`, where `cell` draws an item and the class is optional. */
export function table(columns, items) {
  const titles = columns.map(([title, , style]) => h("th", { scope: "col", class: style }, title));
  const row = (item) =>
    h(
      "tr",
      null,
      columns.map(([, cell, style]) => h("td", { class: style }, cell(item))),
    );
  const grid = h(
    "table",
    null,
    h("thead", null, h("tr", null, titles)),
    h("tbody", null, items.map(row)),
  );
  return h("div", { class: "scroll" }, grid);
}

/** A long table, with a search field and pages. */
export class Listing {
  #first = 0;

  constructor(page, label) {
    this.page = page;
    this.field = h("input", {
      type: "search",
      placeholder: `${label}  /`,
      "aria-label": label,
      oninput: () => this.#showFrom(0),
    });
  }

  draw(columns, items, textOf, otherwise) {
    const words = this.field.value.toLowerCase().split(/\s+/).filter(Boolean);
    const found = items.filter((item) =>
      words.every((word) => textOf(item).toLowerCase().includes(word)),
    );
    if (!found.length)
      return items.length ? empty("Nothing matches", "Try fewer words.") : otherwise;
    if (this.#first >= found.length) this.#first = 0;
    const [first, end] = [this.#first, Math.min(found.length, this.#first + PAGE_SIZE)];
    // A `disabled` button would lose the keyboard focus on the last page.
    const pageButton = (label, isEnabled, to) =>
      h(
        "button",
        { "aria-disabled": `${!isEnabled}`, onclick: () => isEnabled && this.#showFrom(to) },
        label,
      );
    const pager = h(
      "div",
      { class: "pager row" },
      muted(`${number(first + 1)}–${number(end)} of ${number(found.length)}`),
      h(
        "div",
        { class: "row" },
        pageButton("Previous", first > 0, first - PAGE_SIZE),
        pageButton("Next", end < found.length, end),
      ),
    );
    return [table(columns, found.slice(first, end)), found.length > PAGE_SIZE && pager];
  }

  #showFrom(first) {
    this.#first = first;
    this.page.redraw();
  }
}

export function select(label, options, onchange) {
  return h(
    "select",
    { "aria-label": label, onchange },
    options.map((option) => h("option", null, option)),
  );
}

/** A modal dialog. `action` adds a button, and if its `run` fails, the dialog shows the error. */
export function dialog(title, body, action) {
  const failure = h("div", { class: "region" });
  const confirm = () =>
    action.run().then(
      () => element.close(),
      (error) => failure.replaceChildren(notice("bad", error.message)),
    );
  const buttons = h(
    "footer",
    { class: "row" },
    h("button", { onclick: () => element.close(), autofocus: true }, action ? "Cancel" : "Close"),
    action && h("button", { class: "primary", onclick: confirm }, action.label),
  );
  const content = h("div", { class: "stack" }, h("h2", null, title), body, failure, buttons);
  const element = h("dialog", { "aria-label": title, onclose: () => element.remove() }, content);
  document.body.append(element);
  element.showModal();
}
