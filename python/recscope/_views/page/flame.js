// The flame graph. Backward time is spent inside some other scope's total, so it has a graph of
// its own, on the same scale and at the same zoom.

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

class FlameGraph {
  /** @param {Tree} tree @param {(scope: Scope) => void} select */
  constructor(tree, select) {
    this.tree = tree;
    this.select = select;
    this.focus = tree.root;
    this.selected = null;
    this.useClock("cpu");

    byId("clock").hidden = !tree.columns.some(({ name }) => name === CLOCKS.gpu.forward[0]);
    onSwitch(byId("clock"), (clock) => this.useClock(clock));
    byId("reset-zoom").addEventListener("click", () => this.zoom(tree.root));
    onWidthChange(byId("graphs"), () => this.zoom(this.focus));
    onIcicleKeys(byId("graphs"), {
      selected: () => this.selected,
      select,
      zoom: (node) => this.zoom(node),
    });
  }

  /** @param {"cpu"|"gpu"} clock */
  useClock(clock) {
    const { root, scopes } = this.tree;
    this.graphs = Object.entries(CLOCKS[clock]).map(([direction, [field, hint]]) => {
      const isMeasured = scopes.some((scope) => scope[field] !== null);
      const weights = weigh(scopes, (scope) => scope[field]);
      const whole = isMeasured ? weights.get(root) : null;
      byId(`${direction}-hint`).textContent = isMeasured ? hint : "none was recorded";
      byId(direction).hidden = !isMeasured;
      const time = (node) => (node === root ? whole : node[field]);
      return { direction, weights, time, frames: new Map() };
    });
    this.zoom(this.focus);
  }

  /** @param {TreeNode} focus */
  zoom(focus) {
    this.focus = focus;
    byId("reset-zoom").disabled = focus === this.tree.root;
    for (const graph of this.graphs) {
      const container = byId(graph.direction);
      graph.frames = drawIcicle(container, {
        focus,
        weights: graph.weights,
        span: this.weightOf(focus),
        time: graph.time,
        describe: (node) => this.describe(node),
        onClick: (node) => {
          this.zoom(node);
          if (node.parent) this.select(node);
        },
      });
      // Otherwise a zoom would move the rest of the page from under the pointer.
      if (focus === this.tree.root) container.style.minHeight = container.style.height;
    }
    this.markSelected();
  }

  /** Marks a scope, and zooms if that is needed to see it. @param {Scope} scope */
  show(scope) {
    this.selected = scope;
    const isDrawn = () => this.graphs.some((graph) => graph.frames.has(scope));
    for (const focus of [this.tree.root, scope.parent, scope]) {
      if (this.weightOf(scope) && !isDrawn()) this.zoom(focus);
    }
    this.markSelected();
  }

  markSelected() {
    for (const { direction, frames } of this.graphs) {
      byId(direction).querySelector(".selected")?.classList.remove("selected");
      frames.get(this.selected)?.classList.add("selected");
    }
  }

  /** @param {TreeNode} node @returns {number} */
  weightOf(node) {
    return Math.max(...this.graphs.map((graph) => graph.weights.get(node)));
  }

  /** @param {TreeNode|Scope} node @returns {string[]} */
  describe(node) {
    const { root } = this.tree;
    const lines = [node.label];
    for (const { direction, weights, time } of this.graphs) {
      const ns = time(node);
      const share = ns && node !== root ? `, ${formatPercent(ns / weights.get(root))} of all` : "";
      const widened = weights.get(node) > (ns ?? 0) ? " (drawn as wide as its children)" : "";
      lines.push(`${direction} ${formatDuration(ns)}${share}${widened}`);
    }
    if (node.count) lines.push(`${plural(node.count, "call")}, p50 ${formatDuration(node.p50_ns)}`);
    return lines;
  }
}
