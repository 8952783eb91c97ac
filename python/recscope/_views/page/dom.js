// Building elements. A string only ever becomes a text node, so a name cannot become markup.

/** @type {WeakMap<Element, () => string[]>} */
const tooltips = new WeakMap();

/** @param {string} id @returns {HTMLElement} */
function byId(id) {
  return document.getElementById(id);
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {...(Node|string)} children
 * @returns {HTMLElement}
 */
function element(tag, className, ...children) {
  const result = document.createElement(tag);
  if (className) result.className = className;
  result.append(...children);
  return result;
}

/**
 * @param {string} tag
 * @param {Object<string, string|number>} attributes
 * @param {...(Node|string)} children
 * @returns {SVGElement}
 */
function shape(tag, attributes, ...children) {
  const result = document.createElementNS("http://www.w3.org/2000/svg", tag);
  result.append(...children);
  return withAttributes(result, attributes);
}

/**
 * @template {Element} T
 * @param {T} target
 * @param {Object<string, string|number|boolean>} attributes
 * @returns {T}
 */
function withAttributes(target, attributes) {
  for (const [name, value] of Object.entries(attributes)) target.setAttribute(name, value);
  return target;
}

/**
 * @template {Element} T
 * @param {T} target
 * @param {() => string[]} lines The first is the heading.
 * @returns {T}
 */
function withTooltip(target, lines) {
  tooltips.set(target, lines);
  return target;
}

/** @param {string[]} headings @param {HTMLElement[]} rows @returns {HTMLElement} */
function plainTable(headings, rows) {
  const head = element("tr", "", ...headings.map((text) => element("th", "", text)));
  return element("table", "", element("thead", "", head), element("tbody", "", ...rows));
}

/** @param {(Node|string)[]} cells @returns {HTMLElement} */
function plainRow(cells) {
  return element("tr", "", ...cells.map((cell) => element("td", "", cell)));
}

/** @param {string} phase @returns {HTMLElement} A square in the phase's colour. */
function swatch(phase) {
  return withAttributes(element("i", "swatch"), { "data-phase": phase });
}

/** Shows a section, and the link to it if it has one. @param {string} id */
function showSection(id) {
  for (const each of document.querySelectorAll(`#${id}, nav [href="#${id}"]`)) each.hidden = false;
}

/** Takes the reader, and the keyboard, to an element. @param {HTMLElement} target */
function goTo(target) {
  target.scrollIntoView({ block: "nearest" });
  target.focus({ preventScroll: true });
}

/**
 * Keeps one of a group's buttons pressed.
 * @param {HTMLElement} group
 * @param {(value: string) => void} onChange
 */
function onSwitch(group, onChange) {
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
 * @param {Object<string, () => void>} actions By the name of the key.
 */
function onKeys(target, actions) {
  target.addEventListener("keydown", (event) => {
    if (event.target !== target || event.altKey || event.ctrlKey || event.metaKey) return;
    if (!Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key]();
  });
}

/** @param {HTMLElement} target @param {() => void} redraw */
function onWidthChange(target, redraw) {
  let width = target.clientWidth;
  new ResizeObserver(() => {
    if (target.clientWidth === width) return;
    width = target.clientWidth;
    // Drawing changes the height, which may not happen inside the observer.
    requestAnimationFrame(redraw);
  }).observe(target);
}

function startTooltips() {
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
