// The page's one tooltip, which follows the pointer.

import { byId, element } from "./dom.js";

/** @type {WeakMap<Element, () => string[]>} */
const tooltips = new WeakMap();

/**
 * @template {Element} T
 * @param {T} target
 * @param {() => string[]} lines Gives the tooltip's lines, of which the first is the heading.
 * @returns {T}
 */
export function withTooltip(target, lines) {
  tooltips.set(target, lines);
  return target;
}

export function startTooltips() {
  const tooltip = byId("tooltip");
  const gap = 14;
  document.addEventListener("mousemove", (event) => {
    let owner = event.target;
    while (owner && !tooltips.has(owner)) owner = owner.parentElement;
    tooltip.hidden = !owner;
    if (!owner) return;
    const lines = tooltips.get(owner)();
    tooltip.replaceChildren(...lines.map((line) => element("div", "", line)));
    const { clientWidth, clientHeight } = document.documentElement;
    const fitsBelow = event.clientY + gap + tooltip.offsetHeight < clientHeight;
    const left = Math.min(event.clientX + gap, clientWidth - tooltip.offsetWidth - gap);
    const top = event.clientY + (fitsBelow ? gap : -gap - tooltip.offsetHeight);
    tooltip.style.translate = `${left}px ${top}px`;
  });
  for (const type of ["scroll", "click", "keydown", "mouseout"]) {
    document.addEventListener(type, () => (tooltip.hidden = true), true);
  }
}
