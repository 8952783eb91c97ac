// Helpers that build elements and listen to them. A string only ever becomes a text node, so a name
// cannot become markup.

import { formatPercent } from "./format.js";

/** @param {string} id @returns {HTMLElement} */
export function byId(id) {
  return document.getElementById(id);
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {...(Node|string)} children
 * @returns {HTMLElement}
 */
export function element(tag, className, ...children) {
  const result = document.createElement(tag);
  if (className) result.className = className;
  result.append(...children);
  return result;
}

/**
 * @template {Element} T
 * @param {T} target
 * @param {Object<string, string|number|boolean>} attributes
 * @returns {T}
 */
export function withAttributes(target, attributes) {
  for (const [name, value] of Object.entries(attributes)) target.setAttribute(name, value);
  return target;
}

/** @param {string[]} headings @param {HTMLElement[]} rows @returns {HTMLElement} */
export function plainTable(headings, rows) {
  const head = element("tr", "", ...headings.map((text) => element("th", "", text)));
  return element("table", "", element("thead", "", head), element("tbody", "", ...rows));
}

/** @param {(Node|string)[]} cells @returns {HTMLElement} */
export function plainRow(cells) {
  return element("tr", "", ...cells.map((cell) => element("td", "", cell)));
}

/** @param {number} share From 0 to 1. @returns {HTMLElement} The percentage, on a bar. */
export function shareBar(share) {
  const bar = element("div", "with-bar", formatPercent(share));
  bar.style.setProperty("--share", share);
  return bar;
}

/**
 * @param {string} text
 * @param {?(() => void)} action
 * @returns {HTMLElement} A button that looks like a link, or plain text if there is no action.
 */
export function link(text, action) {
  if (!action) return element("bdi", "", text);
  const button = element("button", "link", text);
  button.addEventListener("click", action);
  return button;
}

/** @param {string} phase @returns {HTMLElement} A square in the phase's colour. */
export function swatch(phase) {
  return withAttributes(element("i", "swatch"), { "data-phase": phase });
}

/** Shows a section, and the link to it if it has one. @param {string} id */
export function showSection(id) {
  for (const each of document.querySelectorAll(`#${id}, nav [href="#${id}"]`)) each.hidden = false;
}

/** Scrolls to an element and gives it the focus. @param {HTMLElement} target */
export function goTo(target) {
  target.scrollIntoView({ block: "nearest" });
  target.focus({ preventScroll: true });
}

/**
 * Keeps one of a group's buttons pressed.
 * @param {HTMLElement} group
 * @param {(value: string) => void} onChange
 */
export function onSwitch(group, onChange) {
  group.addEventListener("click", (event) => {
    const pressed = event.target.closest("button");
    if (!pressed) return;
    for (const button of group.querySelectorAll("button")) {
      button.setAttribute("aria-pressed", button === pressed);
    }
    onChange(pressed.value);
  });
}

/**
 * @param {HTMLElement} target
 * @param {Object<string, () => void>} actions What each key does, by the key's name.
 */
export function onKeys(target, actions) {
  target.addEventListener("keydown", (event) => {
    if (event.target !== target || event.altKey || event.ctrlKey || event.metaKey) return;
    if (!Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key]();
  });
}

/** @param {HTMLElement} target @param {() => void} redraw */
export function onWidthChange(target, redraw) {
  let width = target.clientWidth;
  new ResizeObserver(() => {
    if (target.clientWidth === width) return;
    width = target.clientWidth;
    // Drawing changes the height, and the browser reports an error if that happens in the observer.
    requestAnimationFrame(redraw);
  }).observe(target);
}

/**
 * Returns the actions for `onKeys` that move through a list.
 * @param {string} previous The name of the key that moves back.
 * @param {string} next The name of the key that moves on.
 * @param {(offset: number) => void} move
 * @returns {Object<string, () => void>}
 */
export function listKeys(previous, next, move) {
  return {
    [previous]: () => move(-1),
    [next]: () => move(1),
    Home: () => move(-Infinity),
    End: () => move(Infinity),
  };
}

/** @param {number} index @param {number} length @returns {number} The nearest valid index. */
export function clampIndex(index, length) {
  return Math.min(Math.max(index, 0), length - 1);
}
