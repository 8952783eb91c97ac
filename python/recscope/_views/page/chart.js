// What the charts share: axes, simple shapes, and columns that the pointer and the keys select.

import d3 from "d3";
import { clampIndex, listKeys, onKeys } from "./dom.js";
import { withTooltip } from "./tooltip.js";

/**
 * @typedef {Object} Selection A selection of d3-selection.
 * @typedef {(value: number) => number} Scale A continuous scale of d3-scale, to pixels.
 * @typedef {[number, number]} Point
 */

export const PLOT = { left: 60, right: 12, top: 12, height: 190 };
// A chart's scale reaches this far beyond its highest value.
export const HEADROOM = 1.15;
const BOTTOM_AXIS_HEIGHT = 36;

/**
 * Puts an empty chart in the container. Screen readers skip it, and read its readout instead.
 * @param {HTMLElement} container
 * @param {number} bottom Where its bottom axis will be.
 * @returns {Selection}
 */
export function createChart(container, bottom) {
  const svg = d3.create("svg").attr("aria-hidden", true);
  svg.attr("width", container.clientWidth).attr("height", bottom + BOTTOM_AXIS_HEIGHT);
  container.replaceChildren(svg.node());
  return svg;
}

/** @param {number} low @param {number} high @param {number} count @returns {number[]} */
export function wholeTicks(low, high, count) {
  return d3.ticks(low, high, Math.max(count, 1)).filter(Number.isInteger);
}

/**
 * Its ticks go on across the plot, as grid lines.
 * @param {Selection} svg
 * @param {Scale} y
 * @param {Scale} x
 * @param {number[]} ticks
 * @param {(value: number) => string} format
 */
export function addLeftAxis(svg, y, x, ticks, format) {
  const [left, right] = d3.extent(x.range());
  const axis = d3.axisLeft(y).tickValues(ticks).tickSize(left - right).tickPadding(6);
  axis.tickFormat((value) => (value ? format(value) : "0"));
  svg.append("g").attr("class", "axis").attr("transform", `translate(${left} 0)`).call(axis);
}

/**
 * @param {Selection} svg
 * @param {Scale} x
 * @param {number} bottom
 * @param {number[]} ticks
 * @param {(value: number) => string} format
 * @param {string} title
 */
export function addBottomAxis(svg, x, bottom, ticks, format, title) {
  const axis = d3.axisBottom(x).tickValues(ticks).tickSize(4).tickFormat(format);
  svg.append("g").attr("class", "axis").attr("transform", `translate(0 ${bottom})`).call(axis);
  addText(svg, "label", title, [d3.mean(d3.extent(x.range())), bottom + 32], "middle");
}

/**
 * @param {Selection} parent
 * @param {string} className
 * @param {string} text
 * @param {Point} at
 * @param {"start"|"middle"|"end"} anchor
 */
export function addText(parent, className, text, [x, y], anchor) {
  const added = parent.append("text").attr("class", className).text(text);
  added.attr("x", x).attr("y", y).attr("text-anchor", anchor);
}

/** @param {Selection} parent @param {string} className @param {Point} from @param {Point} to */
export function addLine(parent, className, [x1, y1], [x2, y2]) {
  const added = parent.append("line").attr("class", className);
  added.attr("x1", x1).attr("y1", y1).attr("x2", x2).attr("y2", y2);
}

/**
 * @param {Selection} parent
 * @param {?string} className
 * @param {Point} topLeft
 * @param {[number, number]} size
 * @returns {Selection}
 */
export function addRect(parent, className, [x, y], [width, height]) {
  const added = parent.append("rect").attr("class", className);
  return added.attr("x", x).attr("y", y).attr("width", width).attr("height", height);
}

/** A chart's columns. Each has a tooltip, and the readout repeats that of the selected one. */
export class Columns {
  /**
   * @param {HTMLElement} container It takes the keys.
   * @param {HTMLElement} readout
   * @param {(item: Object, index: number) => string[]} describe
   */
  constructor(container, readout, describe) {
    this.readout = readout;
    this.describe = describe;
    /** @type {?number} An index into the items. */
    this.selected = null;
    const move = (offset) => {
      this.select(clampIndex((this.selected ?? -1) + offset, this.items.length));
    };
    onKeys(container, listKeys("ArrowLeft", "ArrowRight", move));
  }

  /**
   * @param {Selection} svg
   * @param {string} className
   * @param {Object[]} items
   * @param {(column: Selection, item: Object, index: number) => void} drawColumn
   */
  draw(svg, className, items, drawColumn) {
    this.items = items;
    this.columns = svg.append("g").selectAll("g").data(items).join("g").attr("class", className);
    this.columns.on("click", (item, index) => this.select(index));
    this.columns.each((item, index, nodes) => {
      drawColumn(d3.select(nodes[index]), item, index);
      withTooltip(nodes[index], () => this.describe(item, index));
    });
    this.markSelected();
  }

  /** @param {number} index */
  select(index) {
    this.selected = index;
    this.readout.textContent = this.describe(this.items[index], index).join(" \u00b7 ");
    this.markSelected();
  }

  markSelected() {
    this.columns.classed("selected", (item, index) => index === this.selected);
  }
}
