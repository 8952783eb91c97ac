// The slowest calls of one scope beside a typical call, and the part of each that made it slow.

import d3 from "d3";
import {
  byId,
  element,
  link,
  onSwitch,
  onWidthChange,
  plainRow,
  plainTable,
  showSection,
  withAttributes,
} from "./dom.js";
import {
  formatChange,
  formatCount,
  formatDuration,
  formatPercent,
  plural,
  visible,
} from "./format.js";
import { drawIcicle } from "./icicle.js";
import { withTooltip } from "./tooltip.js";
import { addNode, formatPath, lineage, weigh } from "./tree.js";

const PARTS_LISTED = 6;

/**
 * @typedef {Object} PartFigures
 * @property {Scope} scope
 * @property {number} excess Its time beyond the typical.
 * @property {number} unexplained The excess that is not its children's.
 * @typedef {PartRow & TreeNode & PartFigures} Part
 */

/** @param {SlowCall} call @param {Scope[]} scopes @returns {Part[]} The first is the call. */
function buildParts(call, scopes) {
  const parts = new Map();
  for (const row of call.parts) {
    const scope = scopes[row.scope];
    const parent = parts.get(scope.parent) ?? parts.get(scopes[call.scope]) ?? null;
    const excess = row.total_ns - row.typical_ns;
    const fields = { ...row, scope, label: scope.label, excess, unexplained: excess };
    parts.set(scope, addNode(parent, fields));
    if (parent) parent.unexplained -= excess;
  }
  return [...parts.values()];
}

/**
 * A part is blamed for no more than its own excess, however much faster its children were.
 * @param {Part} part
 * @returns {number}
 */
function blame(part) {
  return Math.min(part.unexplained, part.excess);
}

/** @param {Part[]} parts @returns {Part[]} The parts that made the call slow, worst first. */
function findCulprits(parts) {
  const [{ excess }] = parts;
  if (excess <= 0) return [];
  return parts
    .filter((part) => blame(part) > 0)
    .sort((a, b) => blame(b) - blame(a) || b.depth - a.depth)
    .filter((part, rank) => rank === 0 || blame(part) >= excess / 1000);
}

/** @param {Part} part @param {number} [most] @returns {string} */
function partName(part, most) {
  return part.parent ? formatPath(part, most) : part.label;
}

export class SlowestCalls {
  /**
   * @param {{is_kept: boolean, calls: SlowCall[]}} slowest
   * @param {ScopeTree} tree
   * @param {(scope: Scope) => void} select
   */
  constructor({ is_kept: isKept, calls }, tree, select) {
    this.select = select;
    this.calls = calls.map((call) => {
      const parts = buildParts(call, tree.scopes);
      return { ...call, parts, culprits: findCulprits(parts) };
    });
    this.longest = Math.max(...calls.flatMap((call) => [call.duration_ns, call.typical_ns]));
    showSection("slowest");
    byId(isKept ? "recent-only" : "whole-run").hidden = true;
    byId("calls").append(...this.calls.map((call, index) => this.button(call, index)));
    onSwitch(byId("calls"), (index) => this.show(this.calls[index]));
    onWidthChange(byId("slow-call"), () => this.drawGraphs(this.call));
    this.show(this.calls[0]);
  }

  /** @param {SlowCall & {culprits: Part[]}} call @param {number} index @returns {HTMLElement} */
  button(call, index) {
    const name = visible(call.args ? `${call.name} (${call.args})` : call.name);
    const place = `${visible(call.where)}, at ${formatDuration(call.at_ns)}`;
    const ratio = call.typical_ns ? (call.duration_ns / call.typical_ns).toFixed(1) : null;
    const button = element(
      "button",
      "",
      element("bdi", "name", name),
      element("span", "hint", place),
      this.bar(call.duration_ns, call.typical_ns, this.longest),
      element("b", "", formatDuration(call.duration_ns)),
      element("span", "hint", ratio ? `${ratio}\u00d7 typical` : ""),
    );
    withTooltip(button, () => [name, place, `Typically ${formatDuration(call.typical_ns)}`]);
    return withAttributes(button, { value: index, "aria-pressed": index === 0 });
  }

  /** @param {number} ns @param {number} typical @param {number} span @returns {HTMLElement} */
  bar(ns, typical, span) {
    const segment = (className, length) => {
      const result = element("span", className);
      result.style.width = `${(100 * length) / (span || 1)}%`;
      return result;
    };
    const usual = Math.min(ns, typical);
    return element("span", "stack", segment("usual", usual), segment("excess", ns - usual));
  }

  /** @param {SlowCall & {culprits: Part[]}} call */
  show(call) {
    this.call = call;
    byId("verdict").replaceChildren(...this.verdict(call));
    this.drawGraphs(call);
    const listed = call.culprits.slice(0, PARTS_LISTED);
    const span = Math.max(...listed.map((part) => part.total_ns));
    const rows = listed.map((part) => {
      const name = link(partName(part, 3), () => this.select(part.scope));
      return plainRow([
        withTooltip(name, () => [partName(part)]),
        this.bar(part.total_ns, part.typical_ns, span),
        formatCount(part.count),
        formatDuration(part.total_ns),
        formatDuration(part.typical_ns),
        formatChange(blame(part)),
      ]);
    });
    const headings = ["What took longer", "", "Calls", "This call", "Typical", "Own excess"];
    byId("parts").hidden = !rows.length;
    byId("parts").replaceChildren(
      plainTable(headings, rows),
      element("p", "hint footnote", "Own excess is the extra time that no child accounts for."),
    );
  }

  /** @param {SlowCall & {culprits: Part[]}} call @returns {(Node|string)[]} */
  verdict({ duration_ns: duration, typical_ns: typical, culprits: [culprit] }) {
    const took = `This call took ${formatDuration(duration)}`;
    if (!culprit) return [`${took}, no longer than the typical ${formatDuration(typical)}.`];
    const excess = duration - typical;
    const share = Math.min(blame(culprit) / excess, 1);
    const lead =
      share >= 0.5
        ? `${share === 1 ? "All" : formatPercent(share)} of that is in `
        : `That is spread over several parts. The largest share, ${formatPercent(share)}, is in `;
    return [
      `${took}, ${formatDuration(excess)} more than the typical ${formatDuration(typical)}. `,
      lead,
      element("strong", "", partName(culprit)),
      culprit.children.length ? ", outside its children." : ".",
    ];
  }

  /** @param {{parts: Part[], culprits: Part[]}} call */
  drawGraphs({ parts, culprits: [culprit] }) {
    const [focus] = parts;
    const graphs = [
      ["slow-call", (part) => part.total_ns],
      ["typical-call", (part) => part.typical_ns],
    ].map(([id, time]) => ({ id, time, weights: weigh(parts, time) }));
    const involved = new Set(culprit ? lineage(culprit) : []);
    for (const { id, time, weights } of graphs) {
      drawIcicle(byId(id), {
        focus,
        weights,
        span: d3.max(graphs, (graph) => graph.weights.get(focus)),
        noun: "scope",
        caption: (part) => [part.label, formatDuration(time(part))],
        describe: (part) => [
          partName(part),
          `this call ${formatDuration(part.total_ns)}, ${plural(part.count, "call")}`,
          `typical ${formatDuration(part.typical_ns)} (${formatChange(part.excess)} here)`,
        ],
        decorate: (part, frame) => {
          if (involved.has(part)) frame.classList.add(part === culprit ? "culprit" : "involved");
        },
        onClick: (part) => this.select(part.scope),
      });
    }
  }
}
