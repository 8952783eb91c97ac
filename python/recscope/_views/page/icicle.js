// Draws a tree as rows of frames, each under its parent and as wide as its weight.

import d3 from "d3";
import { element } from "./dom.js";
import { plural } from "./format.js";
import { withTooltip } from "./tooltip.js";
import { lineage } from "./tree.js";

const FRAME_HEIGHT = 22;
const MIN_FRAME_WIDTH = 3;
const MIN_LABEL_WIDTH = 24;
const LEVELS_ABOVE = 10;
const LEVELS_BELOW = 20;

/**
 * Hashes a label to a shade. It leaves digits out, so that the layers of a model look alike.
 * @param {string} label
 * @returns {number} From 0 to 1.
 */
function shadeOf(label) {
  let hash = 0;
  for (const character of label.replace(/\d+/g, "")) {
    hash = Math.imul(hash ^ character.codePointAt(0), 0x9e3779b1);
  }
  return (hash >>> 0) / 2 ** 32;
}

/**
 * @param {HTMLElement} container
 * @param {Object} view
 * @param {TreeNode} view.focus It is drawn from the left edge, under its nearest ancestors.
 * @param {Map<TreeNode, number>} view.weights
 * @param {number} view.span The weight that fills the width.
 * @param {(node: TreeNode) => string[]} view.caption The texts on a frame, as far as they fit.
 * @param {(node: TreeNode) => string[]} view.describe The lines of a frame's tooltip.
 * @param {(node: TreeNode) => void} view.onClick
 * @param {(node: TreeNode, frame: HTMLElement) => void} [view.decorate] Adds classes to a frame.
 * @param {number} [view.levels] How many rows to draw below the focus.
 * @param {string} [view.noun] What to call the nodes for which there is no room.
 * @returns {Map<TreeNode, HTMLElement>} The frames that were drawn.
 */
export function drawIcicle(container, view) {
  const { focus, weights, span, caption, describe, onClick, decorate } = view;
  const { levels = LEVELS_BELOW, noun = "frame" } = view;
  const fullWidth = container.clientWidth;
  const widthOf = (node) => (span ? (fullWidth * weights.get(node)) / span : 0);
  const frames = new Map();
  const drawn = document.createDocumentFragment();
  let rowCount = 0;

  const place = (className, row, left, width, ...texts) => {
    const spans = width < MIN_LABEL_WIDTH ? [] : texts.map((text) => element("span", "", text));
    const frame = element("div", `frame ${className}`, ...spans);
    frame.style.top = `${row * FRAME_HEIGHT}px`;
    frame.style.left = `${left}px`;
    frame.style.width = `${Math.max(width - 1, 1)}px`;
    rowCount = Math.max(rowCount, row + 1);
    return drawn.appendChild(frame);
  };
  const placeNode = (node, className, row, left, width) => {
    const frame = place(className, row, left, width, ...caption(node));
    frame.style.setProperty("--shade", shadeOf(node.label).toFixed(2));
    frame.addEventListener("click", () => onClick(node));
    decorate?.(node, frame);
    frames.set(node, withTooltip(frame, () => describe(node)));
  };
  const placeRest = (text, row, left, width) =>
    withTooltip(place("rest", row, left, width, text), () => [text, "No room to draw them"]);

  const above = lineage(focus).slice(-LEVELS_ABOVE - 1, -1);
  above.forEach((node, row) => placeNode(node, "ancestor", row, 0, fullWidth));
  const pending = weights.get(focus) ? [[focus, above.length, 0]] : [];
  for (const [node, row, start] of pending) {
    placeNode(node, "", row, start, widthOf(node));
    const children = node.children.filter((child) => weights.get(child));
    if (children.length && row - above.length === levels) {
      placeRest(`deeper ${noun}s`, row + 1, start, widthOf(node));
      continue;
    }
    let left = start;
    const narrow = [];
    for (const child of children) {
      if (widthOf(child) < MIN_FRAME_WIDTH) {
        narrow.push(child);
      } else {
        pending.push([child, row + 1, left]);
        left += widthOf(child);
      }
    }
    const width = d3.sum(narrow, widthOf);
    if (width >= 1) placeRest(plural(narrow.length, `narrow ${noun}`), row + 1, left, width);
  }
  container.replaceChildren(drawn);
  container.style.height = `${rowCount * FRAME_HEIGHT}px`;
  return frames;
}
