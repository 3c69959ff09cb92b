// Making elements. A string only ever becomes a text node or an attribute's value.

export function h(tag, properties, ...children) {
  return filled(document.createElement(tag), properties, children);
}

export function svg(tag, properties, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), properties, children);
}

function filled(element, properties, children) {
  for (const [name, value] of Object.entries(properties ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (isShown(value)) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter(isShown));
  return element;
}

const isShown = (value) => value !== null && value !== undefined && value !== false;

export const isPressed = () => document.querySelector("a:active, button:active") !== null;

const FOCUSABLE = "a, button, input, select";

/** A part of a page that is drawn again when something changes, and keeps the keyboard's place. */
export function region(draw) {
  const element = h("div", { class: "region" });
  element.redraw = () => {
    const fresh = h("div", { class: "region" }, draw());
    if (fresh.isEqualNode(element)) return;
    const focused = element.contains(document.activeElement) ? document.activeElement : null;
    const scrolled = [...element.querySelectorAll(".scroll")].map((it) => it.scrollLeft);
    element.replaceChildren(...fresh.childNodes);
    element.querySelectorAll(".scroll").forEach((it, at) => (it.scrollLeft = scrolled[at] ?? 0));
    if (focused) {
      const twins = [...element.querySelectorAll(FOCUSABLE)].filter((it) => identity(it) === identity(focused));
      (twins.find((it) => rowOf(it) === rowOf(focused)) ?? twins[0])?.focus({ preventScroll: true });
    }
  };
  return element;
}

const identity = (element) => element.ariaLabel ?? element.href ?? element.textContent;
const rowOf = (element) => element.closest("tr")?.textContent;
