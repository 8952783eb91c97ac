// The panel for the selected scope.

class Details {
  /** @param {Tree} tree */
  constructor(tree) {
    this.hasGpu = tree.hasGpu;
    const chart = byId("distribution");
    onWidthChange(chart, () => drawDistribution(chart, this.scope));
  }

  /** @param {Scope} scope */
  show(scope) {
    this.scope = scope;
    byId("selected").textContent = scope.label;
    byId("path").textContent = scope.depth > 1 ? formatPath(scope) : "A top-level scope";
    drawDistribution(byId("distribution"), scope);
    this.showFigures(scope);
    this.showKernels(scope);
  }

  /** @param {Scope} scope */
  showFigures(scope) {
    const times = [
      ["Total", scope.total_ns],
      ["Self", scope.self_ns],
      ["Min", scope.min_ns],
      ["Mean", scope.count ? scope.total_ns / scope.count : null],
      ["Max", scope.max_ns],
      ["Backward", scope.backward_ns],
    ];
    if (this.hasGpu) times.push(["GPU", scope.gpu_ns], ["GPU bwd", scope.gpu_backward_ns]);
    const figure = (name, text) =>
      element("div", "", element("dt", "", name), element("dd", "", text));
    byId("figures").replaceChildren(
      figure("Calls", formatCount(scope.count)),
      ...times.map(([name, ns]) => figure(name, formatDuration(ns))),
    );
  }

  /** @param {Scope} scope */
  showKernels({ kernels }) {
    const rows = kernels.map((kernel) => {
      const name = visible(kernel.name);
      const row = plainRow([
        withTooltip(element("bdi", "", name), () => [name]),
        kernel.is_backward ? "backward" : "forward",
        formatCount(kernel.count),
        formatDuration(kernel.total_ns),
      ]);
      row.children[1].className = kernel.is_backward ? "backward" : "forward";
      return row;
    });
    byId("kernels").hidden = !rows.length;
    const headings = ["Top GPU kernels", "Pass", "Calls", "Total"];
    byId("kernels").replaceChildren(plainTable(headings, rows));
  }
}
