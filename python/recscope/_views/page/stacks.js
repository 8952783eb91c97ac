// Builds the tree of a process's stack samples, for one phase or for all.

import d3 from "d3";
import { labelOf, shortLocation } from "./format.js";
import { timeIn } from "./report.js";
import { MergingTree } from "./tree.js";

/**
 * @typedef {Object} FrameFields
 * @property {string} location
 * @property {boolean} isLibrary
 * @property {Map<FrameRow, number>} rows The rows that were merged into it, with their self times.
 * @typedef {MergedNode & FrameFields} Frame
 * @typedef {{root: Frame, weights: Map<Frame, number>, frameOf: Map<FrameRow, Frame>}} Stacks
 */

/**
 * Folding makes one frame of a call into a library and all the library frames below it. A line of
 * the user's that the library reached by several routes then becomes one frame too.
 * @param {Samples} samples
 * @param {?string} phase Null stands for all phases.
 * @param {boolean} isFolded
 * @returns {Stacks}
 */
export function buildStacks({ title, frames: rows }, phase, isFolded) {
  const fields = (name, location, isLibrary) => ({
    label: labelOf(name),
    location,
    isLibrary,
    rows: new Map(),
  });
  const tree = new MergingTree(fields(title, "", false));
  const frameOf = new Map();
  for (const row of rows) {
    const parent = row.parent === null ? tree.root : frameOf.get(rows[row.parent]);
    const key = JSON.stringify([row.function, row.location]);
    const frame =
      isFolded && row.is_library && parent.isLibrary
        ? parent
        : tree.childOf(parent, key, fields(row.function, row.location, row.is_library));
    const ns = phase === null ? d3.sum(Object.values(row.ns)) : timeIn(row.ns, phase);
    frame.self += ns;
    frame.rows.set(row, ns);
    frameOf.set(row, frame);
  }
  return { root: tree.root, weights: tree.finish(), frameOf };
}

/** @param {Frame} frame @returns {[string, number][]} Its lines and self times, longest first. */
export function busiestLines(frame) {
  const lines = d3.rollups(
    [...frame.rows].filter(([, ns]) => ns),
    (rows) => d3.sum(rows, ([, ns]) => ns),
    ([row]) => `${labelOf(row.function)} (${shortLocation(row.location)})`,
  );
  return d3.sort(lines, ([, ns]) => -ns);
}
