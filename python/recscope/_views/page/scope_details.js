// The panel for the selected scope.

import { byId, element, onWidthChange, plainRow, plainTable } from "./dom.js";
import { formatCount, formatDuration, formatFigure, visible } from "./format.js";
import { drawHistogram } from "./histogram.js";
import { withTooltip } from "./tooltip.js";
import { formatPath } from "./tree.js";

export class ScopeDetails {
  /** @param {ScopeTree} tree */
  constructor(tree) {
    this.columns = tree.columns;
    const chart = byId("distribution");
    onWidthChange(chart, () => drawHistogram(chart, this.scope));
  }

  /** @param {Scope} scope */
  show(scope) {
    this.scope = scope;
    byId("selected").textContent = scope.label;
    byId("path").textContent = scope.depth > 1 ? formatPath(scope) : "A top-level scope";
    drawHistogram(byId("distribution"), scope);
    this.showFigures(scope);
    this.showKernels(scope);
  }

  /** @param {Scope} scope */
  showFigures(scope) {
    const mean = scope.count ? scope.total_ns / scope.count : null;
    const figure = (name, text, unit) =>
      element("div", unit, element("dt", "", name), element("dd", "", text));
    byId("figures").replaceChildren(
      // The histogram shows the percentiles, so the list leaves them out.
      ...this.columns
        .filter(({ sum }) => sum !== "percentile")
        .map((each) => figure(each.title, formatFigure(scope[each.name], each), each.unit)),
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
