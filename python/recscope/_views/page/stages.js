// The stages of the leading process, and its costliest lines.

import d3 from "d3";
import { byId, element, link, plainRow, plainTable, shareBar, showSection, swatch } from "./dom.js";
import { formatDuration, shortLocation, visible } from "./format.js";
import { withTooltip } from "./tooltip.js";

const MOST_LINES = 12;

/**
 * @typedef {Object} Line
 * @property {string} location
 * @property {string} function
 * @property {string} phase
 * @property {number} ns
 */

/** @param {Object<string, number>} stages @param {Line[]} lines @param {Links} links */
export function showStages(stages, lines, { toLine }) {
  showSection("time");
  const life = d3.sum(Object.values(stages)) || 1;
  const row = (names, ns) => plainRow([...names, formatDuration(ns), shareBar(ns / life)]);
  const rows = Object.entries(stages).map(([name, ns]) => row([name], ns));
  byId("stages").append(plainTable(["Stage", "Time", "Share"], rows));
  if (!lines.length) return;

  const lineRow = ({ location, function: name, phase, ns }) => {
    const line = link(shortLocation(location), toLine?.(location));
    withTooltip(line, () => [visible(location)]);
    return row([line, visible(name), element("span", "", swatch(phase), ` ${visible(phase)}`)], ns);
  };
  const headings = ["Line", "Function", "Phase", "Time", "Share"];
  byId("lines").append(plainTable(headings, lines.slice(0, MOST_LINES).map(lineRow)));
}
