// Builds DOM elements. A string only ever becomes a text node or an attribute, never markup.

/** An HTML element. Children may be nested in arrays, and null, undefined and false are skipped. */
export function h(tag, properties, ...children) {
  return populate(document.createElement(tag), properties, children);
}

export function svg(tag, properties, ...children) {
  return populate(
    document.createElementNS("http://www.w3.org/2000/svg", tag),
    properties,
    children,
  );
}

function populate(element, properties, children) {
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

/** A part of a page with a `redraw` method, which keeps the keyboard focus and scroll positions. */
export function region(draw) {
  const element = h("div", { class: "region" });
  element.redraw = () => {
    const fresh = h("div", { class: "region" }, draw());
    if (fresh.isEqualNode(element)) return;
    const focused = element.contains(document.activeElement) ? document.activeElement : null;
    const scrolled = [...element.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
    element.replaceChildren(...fresh.childNodes);
    element.querySelectorAll(".scroll").forEach((box, index) => {
      box.scrollLeft = scrolled[index] ?? 0;
    });
    if (focused) {
      const matches = [...element.querySelectorAll(FOCUSABLE)].filter(
        (control) => identity(control) === identity(focused),
      );
      (matches.find((control) => rowOf(control) === rowOf(focused)) ?? matches[0])?.focus({
        preventScroll: true,
      });
    }
  };
  return element;
}

const identity = (element) => element.ariaLabel ?? element.href ?? element.textContent;
const rowOf = (element) => element.closest("tr")?.textContent;
