// The panel for the selected scope.

class Details {
  /** @param {Tree} tree */
  constructor(tree) {
    this.columns = tree.columns;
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
    const mean = scope.count ? scope.total_ns / scope.count : null;
    const figure = (name, text) =>
      element("div", "", element("dt", "", name), element("dd", "", text));
    byId("figures").replaceChildren(
      // The chart above them has the percentiles.
      ...this.columns
        .filter(({ sum }) => sum !== "percentile")
        .map((column) => figure(column.title, formatFigure(scope[column.name], column))),
      figure("Mean", formatDuration(mean)),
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
