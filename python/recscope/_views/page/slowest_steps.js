// The slowest steps beside the typical one, and the part of each that made it slow.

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

/** @param {Step} step @param {Scope[]} scopes @returns {Part[]} The first is the step. */
function buildParts(step, scopes) {
  const parts = new Map();
  for (const row of step.parts) {
    const scope = scopes[row.scope];
    const parent = parts.get(scope.parent) ?? parts.get(scopes[step.scope]) ?? null;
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

/** @param {Part[]} parts @returns {Part[]} The parts that made the step slow, worst first. */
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

export class SlowestSteps {
  /**
   * @param {{is_kept: boolean, steps: Step[]}} slowest
   * @param {ScopeTree} tree
   * @param {(scope: Scope) => void} select
   */
  constructor({ is_kept: isKept, steps }, tree, select) {
    this.select = select;
    this.steps = steps.map((step) => {
      const parts = buildParts(step, tree.scopes);
      return { ...step, parts, culprits: findCulprits(parts) };
    });
    this.longest = Math.max(...steps.flatMap((step) => [step.duration_ns, step.typical_ns]));
    showSection("slowest");
    byId(isKept ? "recent-only" : "whole-run").hidden = true;
    byId("steps").append(...this.steps.map((step, index) => this.button(step, index)));
    onSwitch(byId("steps"), (index) => this.show(this.steps[index]));
    onWidthChange(byId("slow-step"), () => this.drawGraphs(this.step));
    this.show(this.steps[0]);
  }

  /** @param {Step & {culprits: Part[]}} step @param {number} index @returns {HTMLElement} */
  button(step, index) {
    const name = visible(step.args ? `${step.name} (${step.args})` : step.name);
    const place = `${visible(step.where)}, at ${formatDuration(step.at_ns)}`;
    const ratio = step.typical_ns ? (step.duration_ns / step.typical_ns).toFixed(1) : null;
    const button = element(
      "button",
      "",
      element("bdi", "name", name),
      element("span", "hint", place),
      this.bar(step.duration_ns, step.typical_ns, this.longest),
      element("b", "", formatDuration(step.duration_ns)),
      element("span", "hint", ratio ? `${ratio}\u00d7 typical` : ""),
    );
    withTooltip(button, () => [name, place, `Typically ${formatDuration(step.typical_ns)}`]);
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

  /** @param {Step & {culprits: Part[]}} step */
  show(step) {
    this.step = step;
    byId("verdict").replaceChildren(...this.verdict(step));
    this.drawGraphs(step);
    const listed = step.culprits.slice(0, PARTS_LISTED);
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
    const headings = ["What took longer", "", "Calls", "This step", "Typical", "Own excess"];
    byId("parts").hidden = !rows.length;
    byId("parts").replaceChildren(
      plainTable(headings, rows),
      element("p", "hint footnote", "Own excess is the extra time that no child accounts for."),
    );
  }

  /** @param {Step & {culprits: Part[]}} step @returns {(Node|string)[]} */
  verdict({ duration_ns: duration, typical_ns: typical, culprits: [culprit] }) {
    const took = `This step took ${formatDuration(duration)}`;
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

  /** @param {{parts: Part[], culprits: Part[]}} step */
  drawGraphs({ parts, culprits: [culprit] }) {
    const [focus] = parts;
    const graphs = [
      ["slow-step", (part) => part.total_ns],
      ["typical-step", (part) => part.typical_ns],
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
          `this step ${formatDuration(part.total_ns)}, ${plural(part.count, "call")}`,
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
