// The flame graph of the scopes. Backward time is spent inside some other scope's total, so it has
// a pane of its own.

import { byId, onSwitch } from "./dom.js";
import { FlameGraph } from "./flame_graph.js";
import { formatDuration, formatPercent, plural } from "./format.js";
import { weigh } from "./tree.js";

// For each clock and pane: the figure that it draws, and its hint.
const CLOCKS = {
  cpu: {
    forward: ["total_ns", "CPU time inside each scope, any call to backward() included"],
    backward: ["backward_ns", "CPU time of the gradients, under the scope that caused them"],
  },
  gpu: {
    forward: ["gpu_ns", "GPU time of the kernels that each scope launched"],
    backward: ["gpu_backward_ns", "GPU time of the gradients, under the scope that caused them"],
  },
};

export class ScopeGraph {
  /** @param {ScopeTree} tree @param {(scope: Scope) => void} select */
  constructor(tree, select) {
    this.tree = tree;
    this.graph = new FlameGraph({
      view: byId("graphs"),
      resetButton: byId("reset-zoom"),
      noun: "scope",
      describe: (node) => this.describe(node),
      onSelect: (node) => node !== tree.root && select(node),
    });
    this.useClock("cpu");
    byId("clock").hidden = !tree.columns.some(({ name }) => name === CLOCKS.gpu.forward[0]);
    onSwitch(byId("clock"), (clock) => this.useClock(clock));
  }

  /** @param {"cpu"|"gpu"} clock */
  useClock(clock) {
    const { root, scopes } = this.tree;
    this.panes = Object.entries(CLOCKS[clock]).map(([direction, [field, hint]]) => {
      const isMeasured = scopes.some((scope) => scope[field] !== null);
      const weights = weigh(scopes, (scope) => scope[field]);
      const whole = isMeasured ? weights.get(root) : null;
      byId(`${direction}-hint`).textContent = isMeasured ? hint : "none was recorded";
      byId(direction).hidden = !isMeasured;
      const time = (node) => (node === root ? whole : node[field]);
      const caption = (node) => [node.label, formatDuration(time(node))];
      return { container: byId(direction), weights, caption, direction, time };
    });
    this.graph.load(root, this.panes, this.graph.focus);
  }

  /** @param {Scope} scope */
  show(scope) {
    this.graph.show(scope);
  }

  /** @param {TreeNode|Scope} node @returns {string[]} */
  describe(node) {
    const { root } = this.tree;
    const lines = [node.label];
    for (const { direction, weights, time } of this.panes) {
      const ns = time(node);
      const share = ns && node !== root ? `, ${formatPercent(ns / weights.get(root))} of all` : "";
      const widened = weights.get(node) > (ns ?? 0) ? " (drawn as wide as its children)" : "";
      lines.push(`${direction} ${formatDuration(ns)}${share}${widened}`);
    }
    if (node.count) lines.push(`${plural(node.count, "call")}, p50 ${formatDuration(node.p50_ns)}`);
    return lines;
  }
}
