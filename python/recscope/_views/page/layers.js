// The layers and the operators of a mean step, from close-ups.

import { byId, element, plainRow, plainTable, shareBar, showSection } from "./dom.js";
import { formatCount, formatDuration, formatFlops, shortLocation, visible } from "./format.js";
import { withTooltip } from "./tooltip.js";

const MOST_LAYERS = 300;
const MOST_OPERATORS = 40;

/**
 * @typedef {Object} LayerRow
 * @property {string[]} path
 * @property {string} module_class
 * @property {number} forward_ns
 * @property {number} backward_ns
 * @property {?number} flops
 *
 * @typedef {Object} OperatorRow
 * @property {string} name
 * @property {number[][]} shapes
 * @property {string[]} dtypes
 * @property {number} calls
 * @property {number} ns
 * @property {?number} flops
 * @property {?string} location
 */

/** @param {LayerRow[]} layers @param {number} stepNs @returns {HTMLElement} */
function layerTable(layers, stepNs) {
  const timeOf = (layer) => layer.forward_ns + layer.backward_ns;
  // A parent takes at least as long as its children, so the longest rows form a tree.
  const shortest = layers.map(timeOf).sort((a, b) => b - a)[MOST_LAYERS - 1] ?? 0;
  const trains = layers.some((layer) => layer.backward_ns);
  const passes = trains ? ["Forward", "Backward"] : ["Forward"];
  const row = (layer) => {
    const texts = [layer.path.at(-1), layer.module_class].map(visible);
    const name = element("bdi", "", texts[0]);
    name.style.marginLeft = `${layer.path.length - 1}em`;
    const times = [layer.forward_ns, layer.backward_ns].slice(0, passes.length).map(formatDuration);
    const figures = [...times, shareBar(timeOf(layer) / stepNs), formatFlops(layer.flops)];
    return withTooltip(plainRow([name, texts[1], ...figures]), () => texts);
  };
  const rows = layers.filter((layer) => timeOf(layer) >= shortest).map(row);
  return plainTable(["Layer", "Class", ...passes, "Share", "Arithmetic"], rows);
}

/** @param {OperatorRow[]} operators @param {number} stepNs @returns {HTMLElement} */
function operatorTable(operators, stepNs) {
  const row = ({ name, shapes, dtypes, calls, ns, flops, location }) => {
    const sizes = shapes.map((shape) => shape.join("\u00d7") || "scalar").join(", ");
    const inputs = `${[...new Set(dtypes)].join("/")} ${sizes}`;
    const texts = [visible(name), inputs, shortLocation(location ?? "-")];
    const figures = [formatCount(calls), formatDuration(ns), shareBar(ns / stepNs)];
    // The columns cut long texts short, so the tooltip has them in full.
    const lines = () => [visible(name), inputs, visible(location ?? "")];
    return withTooltip(plainRow([...texts, ...figures, formatFlops(flops)]), lines);
  };
  const headings = ["Operator", "Inputs", "Line", "Calls", "Time", "Share", "Arithmetic"];
  return plainTable(headings, operators.slice(0, MOST_OPERATORS).map(row));
}

/** @param {Report} report */
export function showLayers({ layers, operators, mean_step: step }) {
  if (!operators.length) return;
  showSection("model");
  byId("model-title").textContent = step.text;
  if (layers.length) byId("layers").append(layerTable(layers, step.ns));
  byId("operators").append(operatorTable(operators, step.ns));
}
